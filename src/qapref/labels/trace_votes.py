"""Qualitative agreement (QA) between the bins of traces, for a study's labels and for `qapref traces`.

`values` is always [raters, bins], with NaN where a rater has no value and so no vote.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cache

import numpy as np

from qapref.errors import QaprefError
from qapref.labels.defaults import DEFAULT_TRACE_CONSENSUS
from qapref.labels.exact_arithmetic import compute_wins_above_consensus, count_values_lower_by_threshold

MIN_TRACE_RATERS = 2
MAX_BLOCK_CELLS = 250_000  # a block and its tallies fit in the CPU cache


class TrendLabel(IntEnum):
    """How one bin compares with another. `NONE` means no consensus."""

    BELOW = -1
    EQUAL = 0
    ABOVE = 1
    NONE = 2


@dataclass(frozen=True)
class TrendVotes:
    """For each compared pair, the number of raters who vote above, who vote below, and who vote at all."""

    above: np.ndarray
    below: np.ndarray
    voter_count: np.ndarray

    def compute_consensus_labels(
        self, consensus: float = DEFAULT_TRACE_CONSENSUS, min_raters: int = MIN_TRACE_RATERS
    ) -> np.ndarray:
        """Return as int8 the `TrendLabel` on which at least the fraction `consensus` of the voters agree.

        It is `NONE` without such a majority, or with fewer than `min_raters` voters.
        """
        required_votes = _compute_required_votes(int(self.voter_count.max(initial=0)), consensus, min_raters).take(
            self.voter_count
        )
        labels = np.full(required_votes.shape, TrendLabel.NONE, np.int8)
        equal = self.voter_count - self.above - self.below
        for label, votes in ((TrendLabel.ABOVE, self.above), (TrendLabel.BELOW, self.below), (TrendLabel.EQUAL, equal)):
            labels += (votes >= required_votes).view(np.int8) * np.int8(
                label - TrendLabel.NONE
            )  # at most one has a majority
        return labels


class BinComparison:
    """Compares bins by integer ranks: for one rater, bin i is above bin j if `_beaten_count[i]` > `_rank[j]`."""

    def __init__(self, values: np.ndarray, threshold: float) -> None:
        check_threshold_is_positive(threshold)
        self.bin_count = values.shape[1]
        has_value = ~np.isnan(values)
        self._has_value = has_value.astype(np.float32)
        self._rank = np.full(values.shape, self.bin_count, np.min_scalar_type(self.bin_count))
        self._beaten_count = np.zeros_like(self._rank)
        for rater, mask in enumerate(has_value):
            rater_values = values[rater, mask]
            sorted_values = np.sort(rater_values)
            self._rank[rater, mask] = np.searchsorted(sorted_values, rater_values)
            self._beaten_count[rater, mask] = count_values_lower_by_threshold(sorted_values, rater_values, threshold)

    def count_trend_votes(self, rows: slice | np.ndarray, columns: slice | np.ndarray) -> TrendVotes:
        """Return the votes on whether each bin of `rows` is above each bin of `columns`."""
        voters = (self._has_value[:, rows].T @ self._has_value[:, columns]).astype(get_count_dtype(len(self._rank)))
        above, below = np.zeros_like(voters), np.zeros_like(voters)
        for rank, beaten_count in zip(self._rank, self._beaten_count, strict=True):
            above += (beaten_count[rows, None] > rank[columns]).view(np.uint8)
            below += (rank[rows, None] < beaten_count[columns]).view(np.uint8)
        return TrendVotes(above, below, voters)

    def iter_pair_votes(self) -> Iterator[tuple[range, TrendVotes]]:
        """Yield blocks of bins i, each with the flat votes on its pairs i < j, ordered by i and then by j."""
        start = 0
        while start < self.bin_count - 1:
            rows = range(start, min(start + max(1, MAX_BLOCK_CELLS // (self.bin_count - start)), self.bin_count - 1))
            block = self.count_trend_votes(slice(rows.start, rows.stop), slice(start + 1, None))
            upper_triangle = ~np.tri(len(rows), self.bin_count - start - 1, k=-1, dtype=bool)
            yield (
                rows,
                TrendVotes(block.above[upper_triangle], block.below[upper_triangle], block.voter_count[upper_triangle]),
            )
            start = rows.stop


@cache
def _compute_required_votes(max_voters: int, consensus: float, min_raters: int) -> np.ndarray:
    """Return the votes that reach `consensus` among 0 to `max_voters` voters: unattainable below `min_raters`."""
    check_consensus_range(consensus)
    voters = np.arange(max_voters + 1)
    excess_per_vote = compute_wins_above_consensus(np.array(1), np.array(0), consensus)
    required_votes = -(compute_wins_above_consensus(np.array(0), voters, consensus) // excess_per_vote)
    return np.where(voters < min_raters, voters + 1, required_votes).astype(get_count_dtype(max_voters))


def get_count_dtype(rater_count: int) -> np.dtype:
    """Return the smallest unsigned dtype that holds `rater_count` + 1."""
    return np.min_scalar_type(rater_count + 1)


def check_consensus_range(consensus: float) -> None:
    """Raise `QaprefError` unless `consensus` is above 0.5 and at most 1."""
    if not (0.5 < consensus <= 1 and compute_wins_above_consensus(np.array(1), np.array(2), consensus) < 0):
        raise QaprefError(f"consensus is {consensus:g}. Give a fraction above 0.5 and at most 1, such as 0.66.")


def check_threshold_is_positive(threshold: float) -> None:
    """Raise `QaprefError` unless `threshold` is positive and finite."""
    if not 0 < threshold < np.inf:
        raise QaprefError(
            f"threshold is {threshold:g}. Give the rating difference that counts as higher, a number above 0."
        )
