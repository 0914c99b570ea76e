"""Select the comparisons or ratings of a subset of clips, and compute the subset's ground truth."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from qapref.corpora.corpus import Corpus, build_mean_rating_expression

_DECIMALS = 6  # clips with the same record must tie, whatever the solver's last digits


class ComparisonArrays(NamedTuple):
    """Comparisons as parallel arrays. `first` and `second` are indices into a list of clips."""

    first: np.ndarray
    second: np.ndarray
    lead: np.ndarray
    weight: np.ndarray


def select_comparisons(corpus: Corpus, attribute: str, clips: pl.Series) -> ComparisonArrays:
    """Return the comparisons of `attribute` in `corpus` whose two clips are both in `clips`."""
    clip_indices = pl.col("first", "second").cast(pl.Enum(clips), strict=False).to_physical().cast(pl.Int64)
    rows = (
        corpus.comparisons.lazy()
        .filter(attribute=attribute)
        .select(clip_indices, "lead", "weight")
        .drop_nulls()
        .collect()
    )
    return ComparisonArrays(*(column.to_numpy() for column in rows))


def compute_ground_truth(corpus: Corpus, attributes: Sequence[str], clips: pl.Series) -> pl.DataFrame:
    """Return `clip` and its mean rating or score for each of `attributes`, using only the data of `clips`."""
    return (
        select_ratings_or_fit_scores(corpus, attributes, clips)
        .group_by("clip")
        .agg(map(build_mean_rating_expression, attributes))
    )


def select_ratings_or_fit_scores(corpus: Corpus, attributes: Sequence[str], clips: pl.Series) -> pl.DataFrame:
    """Return `clip`, `rater` and `attributes` for the ratings of `clips`.

    For a corpus of judgements, each clip has one row: its Bradley–Terry score from the comparisons within `clips`.
    """
    if not corpus.has_judgements:
        return corpus.ratings.filter(pl.col("clip").is_in(clips.implode())).select("clip", "rater", *attributes)
    scores = {name: fit_bradley_terry(select_comparisons(corpus, name, clips), len(clips)) for name in attributes}
    return pl.DataFrame({"clip": clips, "rater": pl.Series([None] * len(clips), dtype=pl.String)} | scores).fill_nan(
        None
    )


def fit_bradley_terry(comparisons: ComparisonArrays, clip_count: int) -> np.ndarray:
    """Return the `clip_count` scores s that minimise ½‖s‖² + Σ log(1 + exp(s_loser − s_winner)) over `comparisons`.

    A clip that was never compared gets NaN. A draw is half a win for each clip. The penalty, a standard normal prior,
    keeps the score of an unbeaten clip finite and centres each connected component on 0.

    >>> comparisons = ComparisonArrays(np.array([0, 1]), np.array([1, 2]), np.ones(2), np.ones(2))
    >>> fit_bradley_terry(comparisons, 4).round(2).tolist()
    [0.4, 0.0, -0.4, nan]
    """
    from scipy.sparse import csr_array
    from sklearn.linear_model import LogisticRegression

    first, second, lead, weight = comparisons
    scores = np.zeros(clip_count)
    if lead.any():
        win_fraction = (np.sign(lead) + 1) / 2
        wins = csr_array(
            (np.r_[weight * win_fraction, weight * (1 - win_fraction)], (np.r_[first, second], np.r_[second, first]))
        )
        wins.eliminate_zeros()
        wins = wins.tocoo()
        # The solver needs two classes, so the first pair is also added reversed, with half its weight each way.
        pair_indices = np.column_stack([np.r_[wins.row, wins.col[0]], np.r_[wins.col, wins.row[0]]]).astype(np.int32)
        weights = np.r_[wins.data, wins.data[0]]
        labels = np.arange(len(pair_indices)) < wins.nnz
        weights[[0, -1]] /= 2
        row_offsets = np.arange(0, pair_indices.size + 1, 2, dtype=np.int32)
        design_matrix = csr_array(
            (np.tile([1.0, -1.0], len(pair_indices)), pair_indices.ravel(), row_offsets),
            (len(pair_indices), clip_count),
        )
        solver = LogisticRegression(fit_intercept=False, solver="newton-cg", tol=1e-8 / weights.sum())
        scores = solver.fit(design_matrix, labels, weights).coef_[0].round(_DECIMALS) + 0.0
    return np.where(np.bincount(np.r_[first, second], minlength=clip_count), scores, np.nan)
