"""Kendall's τ-b in pure numpy, from per-item pair counts that can be summed by group or with a group left out."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike, NDArray


def compute_tau_b(score: ArrayLike, truth: ArrayLike) -> float:
    """Return Kendall's τ-b of `score` and `truth`, or NaN if either is constant, has a NaN or has under two values.

    >>> compute_tau_b([0.1, 0.4, 0.3, 0.9, 1.2], [1, 2, 3, 4, 5])
    0.8
    """
    score, truth = np.asarray(score), np.asarray(truth)
    if np.isnan(score).any() or np.isnan(truth).any():
        return float("nan")
    return float(compute_tau_from_counts(compute_concordance_counts(score, truth).sum(axis=1)))


def compute_tau_from_counts(counts: NDArray) -> NDArray[np.float64]:
    """Return τ-b from `counts`, sums of `compute_concordance_counts` shaped [3, ...]; NaN where it is undefined."""
    net_concordant, untied_scores, untied_truths = counts.astype(np.float64)
    with np.errstate(invalid="ignore"):
        return net_concordant / np.sqrt(untied_scores * untied_truths)


def compute_concordance_counts(score: NDArray, truth: NDArray, group: NDArray | None = None) -> NDArray[np.int64]:
    """Count each item's pairs with the other items of its `group`, a non-negative integer, in O(n log n).

    Return [3, n]: concordant minus discordant pairs, pairs not tied in `score`, and pairs not tied in `truth`.

    >>> compute_concordance_counts(np.array([1, 2, 3]), np.array([5, 4, 5])).tolist()
    [[-1, 0, 1], [2, 2, 2], [1, 2, 1]]
    """
    if not len(score):
        return np.zeros((3, 0), np.int64)
    score_rank, truth_rank = _compute_dense_ranks(score), _compute_dense_ranks(truth)
    group_size: NDArray | int = len(score)
    if group is not None:  # rank by group first, so that no two groups tie or are out of order
        score_rank, truth_rank = (
            _compute_dense_ranks(_combine_sort_keys(group, rank)) for rank in (score_rank, truth_rank)
        )
        group_size = _compute_tie_group_sizes(group)
    score_ties, truth_ties = _compute_tie_group_sizes(score_rank), _compute_tie_group_sizes(truth_rank)

    joint_key = _combine_sort_keys(score_rank, truth_rank)
    order = np.argsort(joint_key)
    joint_ties, discordant = np.empty_like(order), np.empty_like(order)
    joint_ties[order] = _compute_tie_group_sizes(_compute_run_indices(joint_key[order]))
    discordant[order] = _count_inversions_per_item(truth_rank[order])
    untied = group_size - score_ties - truth_ties + joint_ties
    return np.stack([untied - 2 * discordant, group_size - score_ties, group_size - truth_ties])


def sum_by_group(counts: NDArray, group: NDArray, group_count: int = 0) -> NDArray[np.float64]:
    """Sum `counts` [3, n] by `group` to [3, at least `group_count`]. The sums are integers, and so exact."""
    return np.stack([np.bincount(group, weights=row, minlength=group_count) for row in counts])


def _count_inversions_per_item(ranks: NDArray) -> NDArray[np.int64]:
    """Count, for each of `ranks`, the other items with which it forms an inversion.

    A stable sort by one more leading bit moves an item past exactly those that this bit shows to be out of order.
    """
    max_rank = int(ranks.max())
    ranks = ranks.astype(np.min_scalar_type(max_rank))  # numpy sorts up to 16 bits by radix
    positions = item_indices = np.arange(len(ranks))
    displacement = np.zeros_like(positions)
    for shift in reversed(range(max_rank.bit_length())):
        order = np.argsort(ranks >> shift, kind="stable")
        ranks, item_indices, displacement = (
            ranks[order],
            item_indices[order],
            displacement[order] + np.abs(order - positions),
        )
    inversions = np.empty_like(displacement)
    inversions[item_indices] = displacement
    return inversions


def _compute_dense_ranks(values: NDArray) -> NDArray[np.int64]:
    return np.unique(values, return_inverse=True)[1]


def _combine_sort_keys(major: NDArray, minor: NDArray) -> NDArray[np.int64]:
    """Return one integer key that sorts by `major` and then by `minor`. Both are non-negative."""
    return major.astype(np.int64) * (int(minor.max()) + 1) + minor


def _compute_run_indices(sorted_values: NDArray) -> NDArray[np.int64]:
    """Return, for each of `sorted_values`, the index of its run of equal values."""
    return np.concatenate([[0], np.cumsum(sorted_values[1:] != sorted_values[:-1])])


def _compute_tie_group_sizes(ranks: NDArray) -> NDArray[np.int64]:
    """Count, for each of `ranks`, the items with the same rank, including itself."""
    return np.bincount(ranks)[ranks]


def average_taus(taus: Iterable[float]) -> float:
    """Return the mean of the `taus` that are not NaN, or NaN if there are none."""
    defined_taus = [tau for tau in taus if not np.isnan(tau)]
    return float(np.mean(defined_taus)) if defined_taus else float("nan")


def compute_mean_within_group_tau(
    scores: np.ndarray, truth: np.ndarray, group: np.ndarray, corpus_rows: Iterable[np.ndarray]
) -> float:
    """Return the model selection metric: τ-b within each `group`, averaged per corpus and then over corpora.

    Training pairs are formed within the same groups. `corpus_rows` holds the row indices of each corpus. Rows whose
    `truth` is NaN are skipped.
    """
    rated_rows = (rows[~np.isnan(truth[rows])] for rows in corpus_rows)
    corpus_counts = (
        sum_by_group(compute_concordance_counts(scores[rows], truth[rows], group[rows]), group[rows])
        for rows in rated_rows
    )
    return average_taus(average_taus(compute_tau_from_counts(group_counts)) for group_counts in corpus_counts)
