"""Pearson, Spearman and concordance correlation. Each lies from −1 to 1, or is NaN where it is undefined."""

import numpy as np
from numpy.typing import NDArray


def pearson_correlation(score: NDArray, truth: NDArray) -> float:
    """Return Pearson's r between `score` and `truth`, or NaN if either is constant."""
    if len(score) < 2 or not np.ptp(score) or not np.ptp(truth):
        return np.nan
    return float(np.corrcoef(*_sort_by_truth_then_score(score, truth))[0, 1])


def spearman_correlation(score: NDArray, truth: NDArray) -> float:
    """Return Pearson's r between the ranks of `score` and of `truth`. Tied values get their mean rank.

    >>> round(spearman_correlation(np.array([1, 2, 30]), np.array([1, 2, 2])), 3)
    0.866
    """
    return pearson_correlation(_rank_with_averaged_ties(score), _rank_with_averaged_ties(truth))


def concordance_correlation(rating: NDArray, truth: NDArray) -> float:
    """Return Lin's (1989) CCC of the predicted `rating` r and the `truth` t, with moments over n.

    CCC = 2 cov(r, t) / (var r + var t + (mean r − mean t)²)

    >>> concordance_correlation(np.array([1, 3]), np.array([1, 3]))
    1.0
    >>> concordance_correlation(np.array([3, 5]), np.array([1, 3]))
    0.3333333333333333
    """
    if len(rating) < 2 or not np.ptp(truth) or not np.isfinite(rating).all():
        return np.nan
    rating, truth = _sort_by_truth_then_score(rating, truth)
    covariance = np.cov(rating, truth, ddof=0)
    return float(2 * covariance[0, 1] / (np.trace(covariance) + (rating.mean() - truth.mean()) ** 2))


def _sort_by_truth_then_score(score: NDArray, truth: NDArray) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return `score` and `truth` sorted jointly, so that floating-point sums do not depend on the row order."""
    order = np.lexsort((score, truth))
    return score[order].astype(np.float64), truth[order].astype(np.float64)


def _rank_with_averaged_ties(values: NDArray) -> NDArray[np.float64]:
    _, inverse, tie_counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(tie_counts) - (tie_counts - 1) / 2)[inverse]
