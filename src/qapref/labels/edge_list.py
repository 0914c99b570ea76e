"""Preferences as an edge list, for pairs of clips that were compared directly."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from qapref.labels.equivalence_classes import ResolvedRule
from qapref.labels.exact_arithmetic import compute_wins_above_consensus
from qapref.labels.pairs import PairList

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True)
class EdgeList:
    """The comparison graph of a group of clips, with one edge per compared pair.

    Clip `rows[low[i]]` was compared with clip `rows[high[i]]` `total_counts[i]` times, and won `win_counts[i]` and lost
    `loss_counts[i]` of those comparisons. `low[i]` is less than `high[i]`.
    """

    rule: ResolvedRule
    rows: np.ndarray
    possible: int
    low: np.ndarray
    high: np.ndarray
    win_counts: np.ndarray
    loss_counts: np.ndarray
    total_counts: np.ndarray

    @classmethod
    def from_comparisons(
        cls,
        rule: ResolvedRule,
        rows: np.ndarray,
        first: np.ndarray,
        second: np.ndarray,
        outcome: np.ndarray,
        weight: np.ndarray,
    ) -> EdgeList:
        """Sum the `weight` of the comparisons of each pair. `first` and `second` are indices into `rows`.

        `outcome` is 1 if the first clip won, −1 if it lost, and 0 for a tie.
        """
        low, high = np.minimum(first, second).astype(np.int64), np.maximum(first, second)
        edge_codes, edge_index = np.unique(low * len(rows) + high, return_inverse=True)
        outcome = np.where(first == low, outcome, -outcome)
        tallies = (np.bincount(edge_index, weight * mask, len(edge_codes)) for mask in (outcome > 0, outcome < 0, True))
        win_counts, loss_counts, total_counts = (tally.astype(np.float64).round(9) for tally in tallies)
        edge_low, edge_high = np.divmod(edge_codes, max(len(rows), 1))
        return cls(rule, rows, len(edge_codes), edge_low, edge_high, win_counts, loss_counts, total_counts)

    @cached_property
    def labelled_count(self) -> int:
        return int(
            np.count_nonzero(self._compute_edge_weights(self.win_counts) + self._compute_edge_weights(self.loss_counts))
        )

    @property
    def ordered_count(self) -> int:
        return len(self._labelled_edges.weights)

    def get_pairs(self, pair_indices: np.ndarray) -> PairList:
        winners, losers, weights = (column.take(pair_indices) for column in self._labelled_edges)
        return PairList(self.rows.take(winners).astype(np.int64), self.rows.take(losers).astype(np.int64), weights)

    def block(self, indices: np.ndarray) -> np.ndarray:
        """Return the matrix of weights with which each of the clips `rows[indices]` beats each other."""
        return self._weight_matrix[indices][:, indices].toarray()

    def _compute_edge_weights(self, wins: np.ndarray) -> np.ndarray:
        """Return each edge's label weight in the direction that won `wins`: the win fraction if soft, else 0 or 1."""
        if self.rule.kind == "soft":
            return (wins / self.total_counts).astype(np.float32)
        excess = compute_wins_above_consensus(wins, self.total_counts, self.rule.consensus).round(9)
        return (excess >= 0 if self.rule.inclusive else excess > 0).astype(np.float32)

    @cached_property
    def _labelled_edges(self) -> PairList:
        """The directed edges with a positive weight, as indices into `rows`."""
        weights = np.concatenate(
            [self._compute_edge_weights(self.win_counts), self._compute_edge_weights(self.loss_counts)]
        )
        winners, losers = np.concatenate([self.low, self.high]), np.concatenate([self.high, self.low])
        return PairList(winners[weights > 0], losers[weights > 0], weights[weights > 0])

    @cached_property
    def _weight_matrix(self) -> csr_array:
        from scipy.sparse import csr_array

        winners, losers, weights = self._labelled_edges
        return csr_array((weights, (winners, losers)), shape=(len(self.rows), len(self.rows)))
