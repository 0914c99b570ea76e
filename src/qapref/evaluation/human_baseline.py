"""Reference levels for τ: a held-out listener and each model against the same target, and the noise ceiling."""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from qapref.agreement.reliability import RatingArrays, estimate_noise_ceiling, get_individual_ratings
from qapref.corpora.corpus import Corpus
from qapref.evaluation.missing_values import average_ignoring_nan
from qapref.rank_correlation import compute_concordance_counts, compute_tau_from_counts, sum_by_group

_BASELINE_SCHEMA = pl.Schema(
    dict.fromkeys(("attribute", "corpus", "method"), pl.String())
    | dict.fromkeys(("listener_tau", "model_tau", "ceiling"), pl.Float64())
)
_TARGET_HELD_OUT_RATINGS = 100_000  # over all draws of one test set, for an error in τ of about 0.002
_MAX_DRAWS = 200


def compute_human_baseline(
    scores: pl.DataFrame | pl.LazyFrame, split: pl.DataFrame, corpora: dict[str, Corpus], methods: Sequence[str]
) -> pl.DataFrame:
    """Return `listener_tau`, `model_tau` and `ceiling` per attribute, test corpus and method in `methods`.

    `listener_tau` compares one held-out rating per clip with the mean of the others, and `model_tau` compares `scores`
    with that same mean. Each is computed within folds (for traces, within recordings) and then averaged. Test sets in
    which no clip has two ratings are omitted.
    """
    scores = scores.lazy()
    test_rows = split.filter(part="test").select("corpus", "source", "fold", "clip", "recording")
    cases = scores.group_by("attribute", "corpus", maintain_order=True).agg(seeds=pl.col("seed").max() + 1)
    rows = []
    for attribute, name, seed_count in cases.collect(engine="streaming").rows():
        case_scores = scores.filter(attribute=attribute, corpus=name)
        clips = test_rows.filter(corpus=name).join(
            case_scores.select("fold", "clip").unique().collect(), ["fold", "clip"], "semi"
        )
        corpus = corpora[clips["source"][0]]
        ratings = clips.join(get_individual_ratings(corpus, attribute), "clip").sort("fold", "clip", "rater", "value")
        multiply_rated = ratings.filter(pl.len().over("fold", "clip") > 1)
        if multiply_rated.is_empty():
            continue
        min_draws = min(_TARGET_HELD_OUT_RATINGS // multiply_rated.n_unique(["fold", "clip"]) + 1, _MAX_DRAWS)
        draw_count = seed_count * math.ceil(min_draws / seed_count)
        folds = {
            fold: _HeldOutRatings(table, draw_count)
            for (fold,), table in multiply_rated.partition_by("fold", as_dict=True).items()
        }
        listener_tau = float(
            average_ignoring_nan([draws.compute_tau_against_other_raters(draws.held_out) for draws in folds.values()])
        )
        ceiling = _estimate_mean_noise_ceiling(ratings, votes=corpus.attributes[attribute].kind == "vote")
        for method in methods:
            method_scores = case_scores.filter(method=method).select("fold", "seed", "clip", "score").collect()
            taus = [draws.compute_model_tau(method_scores.filter(fold=fold)) for fold, draws in folds.items()]
            rows.append((attribute, name, method, listener_tau, float(average_ignoring_nan(taus)), ceiling))
    return pl.DataFrame(rows, _BASELINE_SCHEMA, orient="row").fill_nan(None)


class _HeldOutRatings:
    """Random draws of one held-out rating per clip, and the mean of the clip's other ratings, as [draws, clips]."""

    def __init__(self, ratings: pl.DataFrame, draw_count: int) -> None:
        self._clips = ratings.unique("clip", maintain_order=True)
        value, clip, _ = RatingArrays.from_table(ratings)
        rating_counts = np.bincount(clip)
        fixed_point = np.rint(value * 1e9)  # integers add exactly, so equal means tie
        held_out_indices = (
            np.cumsum(rating_counts)
            - rating_counts
            + np.random.default_rng(0).integers(rating_counts, size=(draw_count, len(rating_counts)))
        )
        self.held_out = fixed_point[held_out_indices]
        self._other_means = (np.bincount(clip, fixed_point) - self.held_out) / (rating_counts - 1)
        recording = self._clips["recording"].rank("dense").fill_null(0).cast(pl.Int64).to_numpy()
        self._group = (np.arange(draw_count)[:, None] * (recording.max() + 1) + recording).ravel()

    def compute_tau_against_other_raters(self, scores: NDArray) -> float:
        """Return the mean τ, over draws and recordings, of `scores` [draws, clips] against the other ratings' means."""
        counts = sum_by_group(
            compute_concordance_counts(scores.ravel(), self._other_means.ravel(), self._group), self._group
        )
        return float(average_ignoring_nan(compute_tau_from_counts(counts)))

    def compute_model_tau(self, scores: pl.DataFrame) -> float:
        """Return `compute_tau` of the table `scores` (`seed`, `clip`, `score`), cycling through the seeds."""
        sorted_scores = scores.join(self._clips, "clip", "semi").sort("seed", "clip")["score"].to_numpy()
        if not len(sorted_scores) or not np.isfinite(sorted_scores).all():
            return np.nan
        return self.compute_tau_against_other_raters(np.resize(sorted_scores, self._other_means.shape))


def _estimate_mean_noise_ceiling(ratings: pl.DataFrame, *, votes: bool) -> float:
    """Return the noise ceiling of `ratings`, averaged over folds and recordings. `votes` marks class votes."""
    groups = ratings.partition_by("fold", "recording")
    return float(
        average_ignoring_nan([estimate_noise_ceiling(RatingArrays.from_table(group), votes=votes) for group in groups])
    )
