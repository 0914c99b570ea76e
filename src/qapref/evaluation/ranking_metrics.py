"""Ranking metrics of one model's scores on one set of clips. No result depends on the order of the rows."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qapref.arrays import to_array
from qapref.errors import QaprefError
from qapref.rank_correlation import compute_tau_b


def kendall_tau(score: ArrayLike, truth: ArrayLike) -> float:
    """Return Kendall's τ-b between `score` and `truth`, from −1 to 1, or NaN if all scores or all truths are equal.

    >>> kendall_tau([0.1, 0.4, 0.3, 0.9, 1.2], [1, 2, 3, 4, 5])
    0.8
    """
    return compute_tau_b(*_convert_to_finite_vectors(score, truth))


def local_tau(
    score: ArrayLike,
    truth: ArrayLike,
    percent: float = 10,
    *,
    end: Literal["hi", "lo"] = "hi",
    by: Literal["truth", "score"] = "truth",
) -> float:
    """Return τ-b within the top or bottom `percent` of the clips (Parthasarathy and Busso 2018, section 5.2).

    `end` selects the top or the bottom, and `by` the array that ranks the clips. Clips tied at the cutoff are all
    included. The result is NaN if their scores or their truths are all equal.

    >>> local_tau([1, 2, 4, 3], [1, 2, 3, 4], 50), local_tau([1, 2, 4, 3], [1, 2, 3, 4], 50, end="lo")
    (-1.0, 1.0)
    """
    score, truth = _convert_to_finite_vectors(score, truth)
    if not 0 < percent <= 100 or end not in ("hi", "lo") or by not in ("truth", "score"):
        raise QaprefError("`percent` must be above 0 and at most 100, `end` 'hi' or 'lo', and `by` 'truth' or 'score'.")
    is_extreme = compute_top_or_bottom_mask(truth if by == "truth" else score, percent, end)
    return compute_tau_b(score[is_extreme], truth[is_extreme])


def precision_at(score: ArrayLike, truth: ArrayLike, percent: float = 10) -> float:
    """Return the fraction of the top and bottom `percent` by `score` that lie on their side of the median `truth`.

    P@k in Parthasarathy, Lotfian and Busso (2017), section 5.2, from 0 to 1. Clips at the median join the smaller
    side, and equal scores across a cutoff share the credit. NaN if all truths are equal or no clip is retrieved.

    >>> precision_at([1, 3, 2, 4], [1, 2, 3, 4], 25), precision_at([1, 3, 2, 4], [1, 2, 3, 4], 50)
    (1.0, 0.5)
    """
    score, truth = _convert_to_finite_vectors(score, truth)
    if not 0 < percent <= 50:
        raise QaprefError(f"P@{percent:g} is not defined. `percent` must be above 0 and at most 50.")
    return float(
        compute_precisions_at_k(score, truth, count_retrieved_clips_per_end(len(score), np.array([percent])))[0]
    )


def compute_top_or_bottom_mask(values: NDArray, percent: float, end: str) -> NDArray[np.bool_]:
    """Return a mask of the top (`end` "hi") or bottom `percent` of `values`, including ties at the cutoff."""
    count = int(_round_percent_to_count(len(values), percent))
    if not count:
        return np.zeros(len(values), bool)
    values = -values if end == "hi" else values
    return values <= np.partition(values, count - 1)[count - 1]


def count_retrieved_clips_per_end(clip_count: int, percents: NDArray) -> NDArray[np.int64]:
    """Return how many of `clip_count` clips P@k retrieves from each end at `percents`. The ends never overlap."""
    return np.minimum(_round_percent_to_count(clip_count, percents), clip_count // 2)


def compute_precisions_at_k(score: NDArray, truth: NDArray, counts: NDArray) -> NDArray[np.float64]:
    """Return P@k against `truth` for each of `counts`, the number of clips retrieved from each end by `score`."""
    if not len(truth) or truth.min() == truth.max():
        return np.full(len(counts), np.nan)
    median = np.median(truth)
    above, below = truth > median, truth < median
    is_high = ~below if above.sum() < below.sum() else above
    with np.errstate(invalid="ignore"):
        return (count_top_hits(score, is_high, counts) + count_top_hits(-score, ~is_high, counts)) / (2 * counts)


def count_top_hits(score: NDArray, is_relevant: NDArray, counts: ArrayLike) -> NDArray[np.float64]:
    """Return how many `is_relevant` clips are among the top `counts` by `score`, averaged over all orders of ties."""
    _, inverse, tie_counts = np.unique(-score, return_inverse=True, return_counts=True)
    hits = np.bincount(inverse, weights=is_relevant)
    return np.interp(np.asarray(counts), np.cumsum(np.append(0, tie_counts)), np.cumsum(np.append(0, hits)))


def _round_percent_to_count(clip_count: int, percent: float | NDArray) -> NDArray[np.int64]:
    return np.floor(np.multiply(clip_count, percent) / 100 + 0.5).astype(np.int64)


def _convert_to_finite_vectors(score: ArrayLike, truth: ArrayLike) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return `score` and `truth` as float64 vectors. Raise `QaprefError` unless they are finite and equally long."""
    score, truth = to_array(score, np.float64), to_array(truth, np.float64)
    score, truth = (array[:, 0] if array.shape[1:] == (1,) else array for array in (score, truth))
    if score.ndim != 1 or score.shape != truth.shape:
        raise QaprefError(f"Give one score and one truth for each clip, not shapes {score.shape} and {truth.shape}.")
    if non_finite_count := np.count_nonzero(~np.isfinite(score) | ~np.isfinite(truth)):
        raise QaprefError(f"{non_finite_count} of {len(score)} clips lack a finite score or truth. Exclude them first.")
    return score, truth
