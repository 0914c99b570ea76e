"""The study's significance test over speakers, for your own scores."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from qapref.arrays import to_array, to_list
from qapref.errors import QaprefError
from qapref.evaluation.method_comparison import compute_significance_and_verdict_tables
from qapref.evaluation.metric_tables import compute_metric_tables


def speaker_test(scores: Mapping[str, Any], truth: Any, speakers: Any, *, significance: float = 0.05) -> pl.DataFrame:
    """Return a row for each ordered pair of methods, with the difference in τ, its interval and the report's verdict.

    `scores` has each method's scores of the test clips, as [clips] or [seeds, clips]. `truth` and `speakers` are
    [clips]. Clips whose `truth` is NaN are excluded, and those whose speaker is None form one group. `significance` is
    the level of the verdict, after Holm's correction.
    """
    truth = to_array(truth, np.float64)
    # Only NaN differs from itself.
    speaker_ids = [None if speaker is None or speaker != speaker else str(speaker) for speaker in to_list(speakers)]
    truth = truth[:, 0] if truth.shape[1:] == (1,) else truth
    if not isinstance(scores, Mapping) or len(scores) < 2:
        raise QaprefError("Give the scores of two methods or more, such as {'mine': scores, 'baseline': others}.")
    if truth.shape != (len(speaker_ids),) or not np.isfinite(truth).any():
        raise QaprefError(
            f"`truth` has shape {list(truth.shape)}. Give a truth for each of the {len(speaker_ids)} clips in "
            "`speakers`, with at least one finite value."
        )
    if not 0 < significance < 1:
        raise QaprefError(f"`significance` is {significance}. Give a level such as 0.05.")
    is_rated = np.isfinite(truth)
    clips = pl.DataFrame({"speaker": pl.Series(speaker_ids, dtype=pl.String), "truth": truth}).with_row_index("clip")
    clips = clips.filter(is_rated).with_columns(corpus=pl.lit(""), attribute=pl.lit(""), fold=0, part=pl.lit("test"))
    score_tables = [
        clips.with_columns(method=pl.lit(str(method)), seed=pl.lit(seed), score=seed_scores[is_rated])
        for method, method_scores in scores.items()
        for seed, seed_scores in enumerate(_to_score_matrix(method, method_scores, is_rated))
    ]
    null_text = pl.lit(None, pl.String)
    tables = compute_metric_tables(
        pl.concat(score_tables), clips.with_columns(gender=null_text, recording=null_text), list(map(str, scores))
    )
    tests, verdicts = compute_significance_and_verdict_tables(*tables, significance)
    verdicts = verdicts.join(tests.filter(test="speaker").select("a", "b", "p"), ["a", "b"], maintain_order="left")
    return verdicts.select("a", "b", "difference", "low", "high", "p", "p_holm", "speakers", "verdict", "reason")


def _to_score_matrix(method: str, method_scores: Any, is_rated: np.ndarray) -> np.ndarray:
    """Return `method_scores` as [seeds, clips]. Raise `QaprefError` unless they are finite where `is_rated`."""
    scores = to_array(method_scores, np.float64)
    scores = np.atleast_2d(scores[..., 0] if scores.ndim > 1 and scores.shape[-1] == 1 else scores)
    if scores.ndim != 2 or scores.shape[1] != len(is_rated):
        raise QaprefError(
            f"Give {method} a score for each of the {len(is_rated)} clips, not shape {list(scores.shape)}."
        )
    if non_finite_count := np.count_nonzero(~np.isfinite(scores[:, is_rated])):
        raise QaprefError(
            f"{non_finite_count} of {method}'s scores are not finite. Exclude those clips for every method."
        )
    return scores
