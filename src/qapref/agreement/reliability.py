"""The reliability of the clips' mean ratings, and the noise ceiling: the τ that a perfect model would reach."""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse import csr_array, diags_array

from qapref.corpora.corpus import Corpus
from qapref.rank_correlation import compute_tau_b

_SIMULATED_CLIPS = 50_000


class RatingArrays(NamedTuple):
    """Parallel arrays of individual ratings. Indices start at 0, and each anonymous rating has its own rater."""

    value: NDArray[np.float64]
    clip: NDArray[np.int64]
    rater: NDArray[np.int64]

    @classmethod
    def from_table(cls, rows: pl.DataFrame) -> RatingArrays:
        """Build the arrays from `rows`, a result of `get_individual_ratings`."""
        named_index = pl.col("rater").rank("dense").cast(pl.Int64) - 1
        anonymous_index = named_index.max().fill_null(-1) + named_index.is_null().cum_sum()
        columns = rows.select(
            "value", pl.col("clip").rank("dense").cast(pl.Int64) - 1, named_index.fill_null(anonymous_index)
        )
        return cls(*(column.to_numpy() for column in columns))


def get_individual_ratings(corpus: Corpus, attribute: str) -> pl.DataFrame:
    """Return the columns `clip`, `rater` and `value`, with a row per rating of `attribute`."""
    value = pl.col(attribute).cast(pl.Float64)
    return corpus.ratings.select("clip", pl.col("rater").cast(pl.String), value=value).drop_nulls("value")


def compute_reliability(ratings: RatingArrays) -> float:
    """Return the fraction of the variance between the clip means of `ratings` that is not noise, from 0 to 1, or NaN.

    This is the split-half reliability, stepped up to the whole panel and averaged over every way to split it, in closed
    form. Raters' bias is noise only as far as the clips have different raters: a fixed panel gets Cronbach's α.

    >>> ratings = RatingArrays(np.array([1.0, 2, 3, 4, 5, 6]), np.repeat([0, 1, 2], 2), np.tile([0, 1], 3))
    >>> round(compute_reliability(ratings), 9)
    1.0
    """
    value, clip, rater = ratings
    rating_counts = np.bincount(clip)
    if len(rating_counts) < 2 or rating_counts.max() < 2:
        return np.nan
    mean = np.bincount(clip, value) / rating_counts
    if not np.ptp(mean.round(9)):
        return np.nan
    sum_of_squares = np.bincount(clip, (value - mean[clip]) ** 2)
    within_variance = np.where(
        rating_counts > 1,
        sum_of_squares / np.maximum(rating_counts - 1, 1),
        sum_of_squares.sum() / (rating_counts - 1).sum(),
    )
    rater_weight = np.bincount(rater, 1 / rating_counts[clip])
    rater_overlap = ((rater_weight**2).sum() - (1 / rating_counts).sum()) / (
        len(rating_counts) * (len(rating_counts) - 1)
    )  # between two clip means
    noise_variance = (within_variance / rating_counts).mean() - (
        rater_overlap * _estimate_rater_bias_variance(ratings, mean) if rater_overlap > 1e-12 else 0
    )
    return float(np.clip(1 - noise_variance / mean.var(ddof=1), 0, 1))


def _estimate_rater_bias_variance(ratings: RatingArrays, clip_means: NDArray) -> float:
    """Return the variance of the raters' biases in `ratings`, by the method of moments (Rao's MINQUE(0)).

    It is valid for any assignment of raters to clips.
    """
    value, clip, rater = ratings
    incidence = csr_array((np.ones(len(value)), (clip, rater)))
    laplacian = diags_array(incidence.sum(axis=0)) - incidence.T @ diags_array(1 / incidence.sum(axis=1)) @ incidence
    residuals = value - clip_means[clip]
    denominator = (laplacian.data**2).sum() - laplacian.trace()
    return (
        float(((np.bincount(rater, residuals) ** 2).sum() - (residuals**2).sum()) / denominator)
        if denominator > 1e-9
        else 0.0
    )


def compute_harmonic_mean_rater_count(ratings: RatingArrays) -> float:
    """Return the harmonic mean of the number of ratings per clip: the constant panel size that is equally noisy."""
    return float(1 / (1 / np.bincount(ratings.clip)).mean())


def apply_spearman_brown[Factor: (float, NDArray)](reliability: float, factor: Factor) -> Factor:
    """Return the `reliability` projected to `factor` times as many raters, by the Spearman–Brown formula.

    >>> apply_spearman_brown(0.5, 3)
    0.75
    """
    return factor * reliability / (1 + (factor - 1) * reliability)


def estimate_noise_ceiling(ratings: RatingArrays, *, votes: bool = False) -> float:
    """Estimate the τ between the clips' true values and their mean `ratings`: 2/π · arcsin √reliability, or NaN.

    τ is a mean over pairs of clips, so each pair gets the reliability of its own two numbers of raters. Vote fractions
    are skewed and tie, so with `votes` the true fractions are sampled from a fitted beta distribution and the votes are
    simulated.
    """
    reliability = compute_reliability(ratings)
    rating_counts = np.bincount(ratings.clip)
    if not reliability > 0:
        return reliability
    if not votes:
        sizes, clip_counts = np.unique(rating_counts, return_counts=True)
        pair_reliability = apply_spearman_brown(
            reliability, 2 / np.add.outer(1 / sizes, 1 / sizes) / compute_harmonic_mean_rater_count(ratings)
        )
        return float(
            np.average(
                2 / np.pi * np.arcsin(np.sqrt(pair_reliability.clip(max=1))), weights=np.outer(clip_counts, clip_counts)
            )
        )
    vote_fractions = np.bincount(ratings.clip, ratings.value) / rating_counts
    mean = vote_fractions.mean()
    rng = np.random.default_rng(0)
    concentration = max(mean * (1 - mean) / (reliability * vote_fractions.var(ddof=1)) - 1, 0.01)
    true_fractions = rng.beta(mean * concentration, (1 - mean) * concentration, _SIMULATED_CLIPS)
    voter_counts = rng.choice(np.sort(rating_counts), _SIMULATED_CLIPS)
    return compute_tau_b(true_fractions, rng.binomial(voter_counts, true_fractions) / voter_counts)
