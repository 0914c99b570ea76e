"""Samplers yield the clips to score in one step, and the labelled pairs among them."""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from qapref.arrays import to_array
from qapref.devices import copy_to_device
from qapref.errors import QaprefError
from qapref.labels.edge_list import EdgeList
from qapref.labels.pairs import Pairs
from qapref.training.defaults import PAIRS_PER_EPOCH
from qapref.training.losses import flatten_column_vector
from qapref.training.pair_weight_table import PairWeightTable


@dataclass(frozen=True)
class Batch:
    """The clips to score in one step (`rows`), and the `weights` of the labelled pairs among them.

    `weights` is [..., winners, losers] for in-batch pairs. It is [pairs] if `rows` lists the winners, then the losers.

    It iterates over its rows, so that a sampler can be a DataLoader's `batch_sampler`.
    """

    rows: Tensor
    weights: Tensor

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[int]:
        return iter(self.rows.tolist())

    def mean(self, loss: Callable[[Tensor], Tensor], scores: Tensor) -> Tensor:
        """Return the mean `loss` of the labelled pairs' leads, given a score for each row. It is 0 with no pair.

        With several attributes, `scores` are [clips, attributes], and the attributes have equal weight.
        """
        is_multi_attribute = self.weights.ndim == 3
        if is_multi_attribute and scores.shape != (len(self), len(self.weights)):
            raise QaprefError(
                f"Give scores of shape [{len(self)} clips, {len(self.weights)} attributes], not {list(scores.shape)}."
            )
        flat_scores = scores.T if is_multi_attribute else flatten_column_vector(scores)
        if not is_multi_attribute and flat_scores.shape != self.rows.shape:
            raise QaprefError(
                f"Give one score for each of the {len(self.rows)} `batch.rows`, not shape {list(scores.shape)}. Score "
                "`features[batch.rows]`, and with several outputs take this attribute's column."
            )

        def compute_pair_losses(lead: Tensor) -> Tensor:
            if (losses := loss(lead)).shape != lead.shape:
                raise QaprefError("The loss must return a value for each lead. `batch.mean` computes the mean.")
            return losses

        return self.compute_mean_losses(
            compute_pair_losses, flat_scores.to(torch.promote_types(flat_scores.dtype, self.weights.dtype))
        ).mean()

    def compute_mean_losses(self, loss: Callable[[Tensor], Tensor], scores: Tensor) -> Tensor:
        """Return the weighted mean of the pairwise `loss` for each row of `scores` [..., clips], unvalidated."""
        weights = copy_to_device(self.weights, scores.device).to(scores.dtype)
        if weights.ndim == 1:
            winners, losers = scores.chunk(2, dim=-1)
            lead = winners - losers
        else:
            lead = (scores[..., :, None] - scores[..., None, :]).flatten(-2)
            weights = weights.flatten(-2)
        return torch.linalg.vecdot(loss(lead), weights) / weights.sum(-1).clamp(min=1e-12)


@dataclass(frozen=True)
class TruthBatch:
    """A regression batch. `truth` is [attributes, clips], and NaN where a clip has no rating."""

    rows: Tensor
    truth: Tensor

    def compute_mean_losses(self, loss: Callable[[Tensor, Tensor], Tensor], scores: Tensor) -> Tensor:
        return loss(scores, copy_to_device(self.truth, scores.device).to(scores.dtype))


class Sampler(Protocol):
    """The training loop's source of batches. Its length is the number of steps in an epoch."""

    rng: np.random.Generator  # its only mutable state
    clips_per_epoch: int

    def __len__(self) -> int: ...

    def iter_batches(self, attribute_indices: Sequence[int]) -> Iterator[Batch | TruthBatch]:
        """Yield one epoch's batches, with the labels of the attributes at `attribute_indices`."""
        ...


class _GroupedSampler:
    """Makes `pass_count` passes an epoch, in random batches of at most `batch_size` rows from one of `groups`."""

    def __init__(self, groups: Sequence[np.ndarray], batch_size: int, seed: int, pass_count: int = 1) -> None:
        self._groups = [(rows, math.ceil(len(rows) / batch_size)) for rows in groups]  # with the steps of a pass
        self._pass_count = pass_count
        self.rng = np.random.default_rng(seed)
        self.clips_per_epoch = pass_count * sum(map(len, groups))

    def __len__(self) -> int:
        return self._pass_count * sum(step_count for _, step_count in self._groups)

    def _iter_batch_rows(self) -> Iterator[np.ndarray]:
        """Yield the rows of each batch of an epoch, shuffling the batches of all groups together."""
        for _ in range(self._pass_count):
            batches = [
                rows for group_index in range(len(self._groups)) for rows in self._split_group_into_batches(group_index)
            ]
            yield from (batches[index].astype(np.int64) for index in self.rng.permutation(len(batches)))

    def _split_group_into_batches(self, group_index: int) -> list[np.ndarray]:
        """Return the rows of each random batch in one pass over the group at `group_index`."""
        rows, step_count = self._groups[group_index]
        return np.array_split(self.rng.permutation(rows), step_count)


class BlockSampler(_GroupedSampler):
    """Each iteration is one pass over the clips. A batch scores each clip once, and uses every pair among them.

    Given the pairs of several attributes, its `weights` are [attributes, clips, clips]. `groups` are the rows that a
    batch stays within: by default, those that any attribute pairs with each other. The `weights` are on `device`.

    If the labelled pairs are too sparse for random clips to contain many, a batch is the clips of random pairs.
    """

    def __init__(
        self,
        pairs: Pairs | Sequence[Pairs] | Mapping[str, Pairs],
        batch: int = 128,
        seed: int = 0,
        *,
        groups: Sequence[np.ndarray] = (),
        device: torch.device | str = "cpu",
    ) -> None:
        pairs = list(pairs.values()) if isinstance(pairs, Mapping) else pairs
        self._is_multi_attribute = isinstance(pairs, Sequence)
        self._pairs = pairs if isinstance(pairs, Sequence) else [pairs]
        for attribute_pairs in self._pairs:
            _validate_sampler_arguments(attribute_pairs, batch, min_batch_size=2)
        super().__init__(groups or _merge_overlapping_row_groups(self._pairs), batch, seed)
        self._edges = [_list_pair_edges_if_sparse(self._pairs, rows, step_count) for rows, step_count in self._groups]
        self._device = torch.device(device)
        self._tables = [PairWeightTable.from_pairs(attribute_pairs, self._device) for attribute_pairs in self._pairs]

    def __iter__(self) -> Iterator[Batch]:
        return self.iter_batches(range(len(self._pairs)))

    def iter_batches(self, attribute_indices: Sequence[int]) -> Iterator[Batch]:
        return (self._create_batch(rows, attribute_indices) for rows in self._iter_batch_rows())

    def batch_of(self, rows: ArrayLike) -> Batch:
        """Return the `Batch` of `rows`, with their pair weights, for rows that a DataLoader has loaded."""
        return self._create_batch(to_array(rows, np.int64), range(len(self._pairs)))

    def _split_group_into_batches(self, group_index: int) -> list[np.ndarray]:
        """Return random batches of rows or, if the group's pairs are sparse, the clips of random pairs."""
        rows, step_count = self._groups[group_index]
        edges = self._edges[group_index]
        if not len(edges):
            return super()._split_group_into_batches(group_index)
        edge_count = step_count * max(len(rows) // step_count // 2, 1)
        distinct_indices = self.rng.choice(len(edges), min(edge_count, len(edges)), replace=False)
        sampled_edges = edges[np.resize(distinct_indices, edge_count)]
        return [np.unique(batch_edges) for batch_edges in np.split(sampled_edges, step_count)]

    def _create_batch(self, rows: np.ndarray, attribute_indices: Sequence[int]) -> Batch:
        device_rows = copy_to_device(torch.from_numpy(rows), self._device)

        def get_weight_matrix(attribute_index: int) -> Tensor:
            if table := self._tables[attribute_index]:
                return table.get_weight_matrix(device_rows)
            return copy_to_device(torch.from_numpy(self._pairs[attribute_index].block(rows)), self._device)

        weights = torch.stack([get_weight_matrix(index) for index in attribute_indices])
        return Batch(torch.from_numpy(rows), weights if self._is_multi_attribute else weights[0])


class TruthSampler(_GroupedSampler):
    """Yields regression batches of `truth` [attributes, clips], each from one of `groups`."""

    def __init__(
        self, truth: np.ndarray, groups: Sequence[np.ndarray], batch_size: int, seed: int, pass_count: int = 1
    ) -> None:
        super().__init__(groups, batch_size, seed, pass_count)
        self._truth = truth

    def iter_batches(self, attribute_indices: Sequence[int]) -> Iterator[TruthBatch]:
        for rows in self._iter_batch_rows():
            truth = self._truth[np.ix_(np.array(attribute_indices), rows)]
            yield TruthBatch(torch.from_numpy(rows), torch.from_numpy(truth))


class PairSampler:
    """Yields `size` random pairs per iteration, as in the papers. If `fixed`, it reuses one set of distinct pairs."""

    def __init__(
        self, pairs: Pairs, batch: int = 128, seed: int = 0, *, size: int = PAIRS_PER_EPOCH, fixed: bool = False
    ) -> None:
        _validate_sampler_arguments(pairs, min(batch, size), min_batch_size=1)
        self._pairs = pairs
        self._batch_size = batch
        self.rng = np.random.default_rng(seed)
        self._fixed_pairs = pairs.sample(size, self.rng, replace=False) if fixed else None
        if self._fixed_pairs:
            self._pair_count = len(self._fixed_pairs.winners)
        else:
            self._pair_count = size if pairs.count() else 0
        self.clips_per_epoch = 2 * self._pair_count

    def __len__(self) -> int:
        return math.ceil(self._pair_count / self._batch_size)

    def __iter__(self) -> Iterator[Batch]:
        winners, losers, weights = self._fixed_pairs or self._pairs.sample(self._pair_count, self.rng)
        order = self.rng.permutation(len(winners))
        for start in range(0, len(order), self._batch_size):
            indices = order[start : start + self._batch_size]
            rows = np.concatenate([winners[indices], losers[indices]])
            yield Batch(torch.from_numpy(rows), torch.from_numpy(weights[indices]))

    def iter_batches(self, attribute_indices: Sequence[int]) -> Iterator[Batch]:
        return iter(self)

    def batch_of(self, rows: ArrayLike) -> Batch:
        """Return the `Batch` of `rows` that a DataLoader has loaded: the winners, followed by the losers."""
        rows = to_array(rows, np.int64)
        return Batch(torch.from_numpy(rows), torch.from_numpy(self._pairs.block(rows).diagonal(len(rows) // 2).copy()))


def _list_pair_edges_if_sparse(pairs: Sequence[Pairs], rows: np.ndarray, step_count: int) -> np.ndarray:
    """Return the edges [pairs, 2] among `rows` if all `pairs` there are sparse edge lists, and otherwise no edges.

    They are sparse if each of `step_count` batches gets more pairs by sampling edges than by sampling clips.
    """
    all_groups = [group for attribute_pairs in pairs for group in attribute_pairs.groups]
    groups = [group for group in all_groups if len(group.rows) and group.rows[0] in rows]
    if groups and all(isinstance(group, EdgeList) for group in groups):
        # A batch of 1/n of the clips holds 1/n² of the pairs, and a sampled pair takes two clips.
        pairs_from_clips = sum(group.labelled_count for group in groups) / step_count**2
        pairs_from_edges = len(rows) / step_count / 2
        if pairs_from_clips < pairs_from_edges:
            edges = [np.column_stack(group.get_pairs(np.arange(group.ordered_count))[:2]) for group in groups]
            return np.concatenate(edges)
    return np.empty((0, 2), np.int64)


def _merge_overlapping_row_groups(pairs: Sequence[Pairs]) -> list[np.ndarray]:
    """Return the rows of each recording or corpus, by merging the overlapping groups of all attributes' `pairs`."""
    if any(list(attribute_pairs.clips) != list(pairs[0].clips) for attribute_pairs in pairs[1:]):
        raise QaprefError("These pairs are over different clips. Make them in one call of `make_pairs`.")
    group_ids = np.full(len(pairs[0].clips), -1)
    for group_id, group in enumerate(group for attribute_pairs in pairs for group in attribute_pairs.groups):
        overlapping_ids = np.unique(group_ids[group.rows])
        group_ids[np.isin(group_ids, overlapping_ids[overlapping_ids >= 0])] = group_id
        group_ids[group.rows] = group_id
    return [np.flatnonzero(group_ids == group_id) for group_id in np.unique(group_ids[group_ids >= 0])]


def _validate_sampler_arguments(pairs: Pairs, batch_size: int, min_batch_size: int) -> None:
    """Raise `QaprefError` if `batch_size` is below `min_batch_size`, and warn if none of `pairs` has a label."""
    if batch_size < min_batch_size:
        raise QaprefError(f"A batch of {batch_size} holds no pair. Give at least {min_batch_size}.")
    if not pairs.count():
        warnings.warn(
            "No pair has a label, so nothing can be learnt. Lower `consensus`, `threshold` or `margin`.", stacklevel=3
        )
