"""The labelled pairs among a set of clips, counted, sampled and looked up without materializing them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from qapref.arrays import to_array
from qapref.labels.equivalence_classes import (
    BlockComparison,
    Histograms,
    MarginComparison,
    RatingComparison,
    ResolvedRule,
    TraceComparison,
)


class PairList(NamedTuple):
    """Parallel arrays of the winners' and losers' row indices and the pairs' weights, which are 1 unless `soft`."""

    winners: np.ndarray
    losers: np.ndarray
    weights: np.ndarray


class PairGroup(Protocol):
    """The preferences among clips that may be paired with each other: those of one corpus, or of one recording.

    The implementations are the dataclasses `EquivalenceClasses` and `labels.edge_list.EdgeList`.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]

    @property
    def rule(self) -> ResolvedRule: ...

    @property
    def rows(self) -> np.ndarray: ...

    @property
    def possible(self) -> int:
        """The number of unordered pairs that a rule could label."""

    @property
    def labelled_count(self) -> int:
        """The number of unordered pairs with a label."""

    @property
    def ordered_count(self) -> int:
        """The number of (winner, loser) pairs. `soft` has both orders of a pair, and may have a clip with itself."""

    def get_pairs(self, pair_indices: np.ndarray) -> PairList:
        """Return the pairs with the ascending `pair_indices`, each less than `ordered_count`."""

    def block(self, indices: np.ndarray) -> np.ndarray:
        """Return the matrix of weights with which each of the clips `rows[indices]` beats each other."""


@dataclass(frozen=True)
class EquivalenceClasses:
    """Preferences that follow from each clip's ratings. Clips with the same ratings form a class."""

    rule: ResolvedRule
    rows: np.ndarray  # sorted by class
    sizes: np.ndarray  # clips in each class
    histograms: Histograms

    @classmethod
    def from_ratings(
        cls, rule: ResolvedRule, rows: np.ndarray, raters: np.ndarray, values: np.ndarray
    ) -> EquivalenceClasses:
        """Group clips into classes. `rows`, `raters` and `values` hold each rating's clip, rater and value."""
        unique_values, level_index = np.unique(values, return_inverse=True)
        clips, clip_index = np.unique(rows, return_inverse=True)
        levels, level_index = np.unique(raters.astype(np.int64) * len(unique_values) + level_index, return_inverse=True)
        # A sum of random 64-bit tags identifies a histogram: the collision probability is 1e-8 for 600,000 classes.
        tags = np.random.default_rng(0).integers(2**64, size=len(levels), dtype=np.uint64)
        signature = np.zeros(len(clips), np.uint64)
        np.add.at(signature, clip_index, level_index.astype(np.uint64) if rule.kind == "margin" else tags[level_index])
        _, representative, class_index, sizes = np.unique(
            signature, return_index=True, return_inverse=True, return_counts=True
        )
        is_representative = representative[class_index[clip_index]] == clip_index
        entries, count = np.unique(
            (class_index[clip_index] * len(levels) + level_index)[is_representative], return_counts=True
        )
        rater, value = np.divmod(levels[entries % len(levels)], len(unique_values))
        histograms = Histograms(entries // len(levels), rater, unique_values[value], count)
        return cls(rule, clips[np.argsort(class_index, kind="stable")], sizes, histograms)

    @cached_property
    def comparison(self) -> MarginComparison | BlockComparison:
        """The comparison between classes that implements `rule`."""
        if self.rule.kind == "margin":
            return MarginComparison(self.rule, self.histograms, self.sizes)
        comparison_type = TraceComparison if self.rule.scope == "bins" else RatingComparison
        return comparison_type(self.rule, self.histograms, self.sizes)

    @property
    def possible(self) -> int:
        return len(self.rows) * (len(self.rows) - 1) // 2

    @property
    def labelled_count(self) -> int:
        return self.comparison.labelled_count

    @cached_property
    def ordered_count(self) -> int:
        return int(self.sizes @ self.comparison.opponent_counts)

    def get_pairs(self, pair_indices: np.ndarray) -> PairList:
        pair_counts = self.sizes * self.comparison.opponent_counts
        sample_counts = np.diff(np.searchsorted(pair_indices, pair_counts.cumsum()), prepend=0)
        opponent_ranks, winner = np.divmod(
            pair_indices - (pair_counts.cumsum() - pair_counts).repeat(sample_counts), self.sizes.repeat(sample_counts)
        )
        winner += (self.sizes.cumsum() - self.sizes).repeat(sample_counts)
        loser, weights = self.comparison.find_loser_indices_and_weights(sample_counts, opponent_ranks)
        rows = self.rows.astype(np.int64)  # torch indexes with int64
        return PairList(rows.take(winner), rows.take(loser), weights)

    def block(self, indices: np.ndarray) -> np.ndarray:
        classes = self._class_indices[indices]
        return self.comparison.compute_weights(classes, classes)

    @cached_property
    def _class_indices(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)


class Pairs:
    """The preferences for one attribute among `clips`, which the methods refer to by row. No pair crosses groups."""

    def __init__(self, clips: Sequence[str], groups: Sequence[PairGroup]) -> None:
        self.clips, self.groups = clips, groups
        self._group_by_row, self._index_in_group = np.full(len(clips), -1), np.zeros(len(clips), np.int64)
        for group_index, group in enumerate(groups):
            self._group_by_row[group.rows] = group_index
            self._index_in_group[group.rows] = np.arange(len(group.rows))

    @property
    def rated_clip_count(self) -> int:
        """The number of clips with a rating."""
        return sum(len(group.rows) for group in self.groups)

    @property
    def possible(self) -> int:
        """The number of unordered pairs of rated clips, or in a corpus of comparisons of those that were judged."""
        return sum(group.possible for group in self.groups)

    def count(self) -> int:
        """Return the number of unordered pairs with a label."""
        return sum(group.labelled_count for group in self.groups)

    def block(self, rows: ArrayLike) -> np.ndarray:
        """Return the float32 matrix whose [i, j] is the weight with which clip `rows[i]` beats clip `rows[j]`."""
        rows = to_array(rows, np.int64)
        weights = np.zeros((len(rows), len(rows)), np.float32)
        groups = self._group_by_row[rows]
        for group_index in np.unique(groups[groups >= 0]):
            members = np.flatnonzero(groups == group_index)
            cells = np.s_[:] if len(members) == len(rows) else np.ix_(members, members)
            weights[cells] = self.groups[group_index].block(self._index_in_group[rows[members]])
        np.fill_diagonal(weights, 0)
        return weights

    def sample(self, size: int, rng: np.random.Generator | int | None = None, *, replace: bool = True) -> PairList:
        """Sample `size` pairs uniformly, in random order. Without `replace`, return at most all the pairs.

        `rng` is a generator or a seed.
        """
        rng = np.random.default_rng(rng)
        total = self._group_offsets[-1]
        if replace and self.count():
            pairs = self._get_pairs_at_indices(np.sort(rng.integers(total, size=size)))
            while missing_count := size - len(pairs.winners):
                pairs = _concatenate_pair_lists(
                    [pairs, self._get_pairs_at_indices(np.sort(rng.integers(total, size=missing_count)))]
                )
        else:
            max_self_pairs = self.rated_clip_count if any(group.rule.kind == "soft" for group in self.groups) else 0
            pairs = self._get_pairs_at_indices(
                np.sort(rng.choice(total, min(size + max_self_pairs, total), replace=False, shuffle=False))
            )
        order = rng.permutation(len(pairs.winners))[:size]
        return PairList(*(column.take(order) for column in pairs))

    def iter_chunks(self, chunk_size: int = 1_000_000) -> Iterator[PairList]:
        """Yield every labelled pair, in chunks of at most `chunk_size`."""
        total = self._group_offsets[-1]
        return (
            self._get_pairs_at_indices(np.arange(start, min(start + chunk_size, total)))
            for start in range(0, total, chunk_size)
        )

    @cached_property
    def _group_offsets(self) -> list[int]:
        """The index of each group's first ordered pair, followed by the total number of ordered pairs."""
        return np.cumsum([0, *(group.ordered_count for group in self.groups)]).tolist()

    def _get_pairs_at_indices(self, pair_indices: np.ndarray) -> PairList:
        """Return the pairs at the ascending `pair_indices`, counted across groups, without self-pairs."""
        indices_by_group = np.split(pair_indices, np.searchsorted(pair_indices, self._group_offsets[1:-1]))
        group_requests = zip(self.groups, indices_by_group, self._group_offsets, strict=False)
        pairs = _concatenate_pair_lists(
            [group.get_pairs(indices - start) for group, indices, start in group_requests if len(indices)]
        )
        is_distinct = pairs.winners != pairs.losers
        return pairs if is_distinct.all() else PairList(*(column[is_distinct] for column in pairs))


def _concatenate_pair_lists(pair_lists: list[PairList]) -> PairList:
    if len(pair_lists) == 1:
        return pair_lists[0]
    empty = PairList(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.float32))
    return PairList(*(np.concatenate(columns) for columns in zip(empty, *pair_lists, strict=True)))
