"""Comparisons between equivalence classes: clips with the same ratings form a class, so no clip pair is listed."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from qapref.labels.defaults import DEFAULT_CONSENSUS
from qapref.labels.exact_arithmetic import compute_wins_above_consensus, count_values_lower_by_threshold
from qapref.labels.trace_votes import BinComparison, TrendLabel

_MAX_BLOCK_CELLS = 2_000_000
_MAX_BLOCK_ROWS = 256  # a block also needs a matrix of [its rating levels, its rows]
_MAX_TABLE_CLASSES = 2048


@dataclass(frozen=True)
class ResolvedRule:
    """A label rule, with every number resolved for one corpus and attribute."""

    kind: Literal["margin", "consensus", "soft"]
    min_difference: float  # the threshold or margin
    consensus: float = DEFAULT_CONSENSUS
    inclusive: bool = False
    # What is compared: all ratings, only one rater's, the bins of traces, or the pairs in `Corpus.comparisons`.
    scope: Literal["all", "within_rater", "bins", "edges"] = "all"


@dataclass(frozen=True)
class Histograms:
    """Sparse rating histograms, sorted by class: `class_index[i]` has `count[i]` ratings of `value[i]` by `rater[i]`.

    Ratings are compared only within a rater, so rules that compare all ratings assign them all to rater 0.
    """

    class_index: np.ndarray
    rater: np.ndarray
    value: np.ndarray
    count: np.ndarray


class MarginComparison:
    """Compares classes that are single values, in ascending order: a class beats those it exceeds by the margin."""

    def __init__(self, rule: ResolvedRule, histograms: Histograms, sizes: np.ndarray) -> None:
        self._beaten_class_counts = count_values_lower_by_threshold(
            histograms.value, histograms.value, rule.min_difference
        )
        self.opponent_counts = np.concatenate([[0], sizes.cumsum()])[self._beaten_class_counts]
        self.labelled_count = int(sizes @ self.opponent_counts)

    def compute_weights(self, winners: np.ndarray, losers: np.ndarray) -> np.ndarray:
        """Return the Boolean matrix [winners, losers] of whether each class in `winners` beats each in `losers`."""
        return self._beaten_class_counts[winners, None] > losers

    def find_loser_indices_and_weights(
        self, sample_counts: np.ndarray, opponent_ranks: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `BlockComparison.find_loser_indices_and_weights`.

        The beaten clips come first in class order, so a rank is an index.
        """
        return opponent_ranks, np.ones(len(opponent_ranks), np.float32)


class BlockComparison(ABC):
    """Base class that counts and locates pairs by comparing one block of classes at a time with all classes."""

    def __init__(self, rule: ResolvedRule, sizes: np.ndarray) -> None:
        self._rule, self._sizes = rule, sizes

    def compute_weights(self, winners: np.ndarray, losers: np.ndarray | None = None) -> np.ndarray:
        """Return the matrix of weights with which each class in `winners` beats each in `losers` (default: all)."""
        if len(self._sizes) > _MAX_TABLE_CLASSES:
            return self._compute_uncached_weights(winners, losers)
        rows = self._weight_table.take(winners, axis=0)
        return rows if losers is None else rows.take(losers, axis=1)

    @cached_property
    def opponent_counts(self) -> np.ndarray:
        """For each class, the number of clips that one of its clips beats."""
        return np.concatenate(
            [
                self._count_clips_in_masked_classes(self.compute_weights(block) > 0)
                for block in self._iter_class_blocks(self._class_indices)
            ]
        )

    @cached_property
    def labelled_count(self) -> int:
        """The number of unordered pairs of clips with a label."""
        if self._rule.kind != "soft":
            return int(self._sizes @ self.opponent_counts)
        ordered_count = 0
        for block in self._iter_class_blocks(self._class_indices):
            is_labelled = (self.compute_weights(block) > 0) | (self.compute_weights(self._class_indices, block).T > 0)
            is_self_labelled = is_labelled[np.arange(len(block)), block]
            ordered_count += int(
                self._sizes[block] @ (self._count_clips_in_masked_classes(is_labelled) - is_self_labelled)
            )
        return ordered_count // 2

    def find_loser_indices_and_weights(
        self, sample_counts: np.ndarray, opponent_ranks: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the loser of each sampled pair, as an index into the clips sorted by class, and the pair's weight.

        `opponent_ranks` holds `sample_counts[c]` ascending numbers for each winning class c in turn. Rank n selects the
        nth of the clips that the class beats.
        """
        clip_indices = np.empty(len(opponent_ranks), np.int64)
        pair_weights = np.empty(len(opponent_ranks), np.float32)
        class_ends = self._sizes.cumsum()
        offset = 0
        for block in self._iter_class_blocks(np.flatnonzero(sample_counts)):
            weights = self.compute_weights(block)
            winner, loser = np.divmod(np.flatnonzero(weights), len(self._sizes))
            # Number the opponents of the block's classes consecutively. Each nonzero cell covers a range of them.
            cell_ends = self._sizes[loser].cumsum()
            opponent_counts = self.opponent_counts[block]
            samples = slice(offset, offset + sample_counts[block].sum())
            offset = samples.stop
            block_ranks = opponent_ranks[samples] + (opponent_counts.cumsum() - opponent_counts).repeat(
                sample_counts[block]
            )
            samples_per_cell = np.diff(np.searchsorted(block_ranks, cell_ends), prepend=0)
            clip_indices[samples] = block_ranks + (class_ends[loser] - cell_ends).repeat(samples_per_cell)
            pair_weights[samples] = weights[winner, loser].repeat(samples_per_cell)
        return clip_indices, pair_weights

    @property
    def _class_indices(self) -> np.ndarray:
        return np.arange(len(self._sizes))

    @cached_property
    def _weight_table(self) -> np.ndarray:
        return np.concatenate(
            [self._compute_uncached_weights(block, None) for block in self._iter_class_blocks(self._class_indices)]
        )

    def _iter_class_blocks(self, classes: np.ndarray) -> Iterator[np.ndarray]:
        """Split `classes` into blocks whose comparison with all classes fits the memory limits."""
        block_size = min(max(1, _MAX_BLOCK_CELLS // len(self._sizes)), _MAX_BLOCK_ROWS)
        return (classes[start : start + block_size] for start in range(0, len(classes), block_size))

    def _count_clips_in_masked_classes(self, class_mask: np.ndarray) -> np.ndarray:
        """Return, for each row of `class_mask` [rows, classes], the number of clips in the selected classes."""
        return np.einsum("ij,j->i", class_mask, self._sizes)

    @abstractmethod
    def _compute_uncached_weights(self, winners: np.ndarray, losers: np.ndarray | None) -> np.ndarray:
        """Compute the result of `compute_weights` without the cached table."""


class RatingComparison(BlockComparison):
    """Compares every rating of one class with every rating of another: wins = H · T · Hᵀ."""

    def __init__(self, rule: ResolvedRule, histograms: Histograms, sizes: np.ndarray) -> None:
        from scipy.sparse import csr_array

        super().__init__(rule, sizes)
        values, value_rank = np.unique(histograms.value, return_inverse=True)
        levels, level_index = np.unique(
            histograms.rater.astype(np.int64) * len(values) + value_rank, return_inverse=True
        )
        counts = histograms.count.astype(np.float64)
        self._histograms = csr_array((counts, (histograms.class_index, level_index)), shape=(len(sizes), len(levels)))
        # Levels are sorted by rater and value, so each is compared with one contiguous run and beats a prefix of it.
        rank = levels % len(values)
        rater_offset = levels - rank
        self._run_start = np.searchsorted(levels, rater_offset)
        self._beaten_end = np.searchsorted(
            levels, rater_offset + count_values_lower_by_threshold(values, values, rule.min_difference)[rank]
        )
        self._run_end = np.searchsorted(levels, rater_offset + len(values))

    def _compute_uncached_weights(self, winners: np.ndarray, losers: np.ndarray | None) -> np.ndarray:
        rule = self._rule
        winner_histograms = self._histograms[winners].tocoo()
        loser_histograms = self._histograms if losers is None else self._histograms[losers]
        # Merge the levels between adjacent bounds, which compare equally with these winners. A slider has many levels.
        start, beaten_end, end = (
            level_bounds[winner_histograms.col] for level_bounds in (self._run_start, self._beaten_end, self._run_end)
        )
        bounds = np.unique(np.concatenate([[0, loser_histograms.shape[1]], start, beaten_end, end]))
        interval_by_level = np.arange(len(bounds) - 1, dtype=loser_histograms.indices.dtype).repeat(np.diff(bounds))
        shape = (loser_histograms.shape[0], len(bounds) - 1)
        loser_histograms = type(loser_histograms)(
            (loser_histograms.data, interval_by_level.take(loser_histograms.indices), loser_histograms.indptr), shape
        )

        def count_ratings_covering_intervals(stop: np.ndarray) -> np.ndarray:
            """Return [intervals, winners]: how many of a winner's ratings cover the interval in [`start`, `stop`)."""
            edges = np.searchsorted(bounds, np.concatenate([start, stop]))
            cells, increments = (
                edges * len(winners) + np.tile(winner_histograms.row, 2),
                np.concatenate([winner_histograms.data, -winner_histograms.data]),
            )
            changes = np.bincount(cells, increments, minlength=len(bounds) * len(winners))
            return changes.reshape(-1, len(winners))[:-1].cumsum(axis=0)

        win_counts, comparison_counts = (
            count_ratings_covering_intervals(beaten_end),
            count_ratings_covering_intervals(end),
        )
        if rule.kind == "soft":
            return ((loser_histograms @ win_counts) / np.maximum(loser_histograms @ comparison_counts, 1)).T.astype(
                np.float32
            )
        excess = loser_histograms @ compute_wins_above_consensus(win_counts, comparison_counts, rule.consensus)
        is_preferred = excess >= 0 if rule.inclusive else excess > 0
        if rule.inclusive and rule.scope == "within_rater":
            is_preferred &= loser_histograms @ comparison_counts > 0
        return is_preferred.T


class TraceComparison(BlockComparison):
    """Compares the bins of traces: a bin beats those against which the consensus matrix labels it `ABOVE`."""

    def __init__(self, rule: ResolvedRule, histograms: Histograms, sizes: np.ndarray) -> None:
        super().__init__(rule, sizes)
        raters, rater = np.unique(histograms.rater, return_inverse=True)
        values = np.full((len(raters), len(sizes)), np.nan)
        values[rater, histograms.class_index] = histograms.value
        self._bin_comparison = BinComparison(values, rule.min_difference)

    def _compute_uncached_weights(self, winners: np.ndarray, losers: np.ndarray | None) -> np.ndarray:
        votes = self._bin_comparison.count_trend_votes(winners, slice(None) if losers is None else losers)
        if self._rule.kind == "soft":
            return (votes.above / np.maximum(votes.voter_count, 1)).astype(np.float32)
        return votes.compute_consensus_labels(self._rule.consensus) == int(TrendLabel.ABOVE)
