"""One attribute's pair weights as a lookup table on the training device."""

import math
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from qapref.labels.pairs import EquivalenceClasses, Pairs

_MAX_GPU_CLASSES = 4096
_MAX_CPU_CLASSES = 1024  # a larger table costs more to fill than it saves
_CHUNK_CLASSES = 256


class PairWeightTable(NamedTuple):
    """Pair weights by equivalence class. The clips of a class have the same ratings, and so the same labels."""

    classes: Tensor  # each clip's class index, with 0 for an unrated clip
    weights: Tensor  # [winner class, loser class]

    @classmethod
    def from_pairs(cls, pairs: Pairs, device: torch.device) -> Self | None:
        """Return the table of `pairs` on `device`, or None if they are an edge list or have too many classes."""
        groups = [group for group in pairs.groups if isinstance(group, EquivalenceClasses)]
        class_count = sum(len(group.sizes) for group in groups)
        max_classes = _MAX_CPU_CLASSES if device.type == "cpu" else _MAX_GPU_CLASSES
        if len(groups) < len(pairs.groups) or class_count > max_classes:
            return None
        classes = np.zeros(len(pairs.clips), np.int64)
        weights = np.zeros((class_count + 1, class_count + 1), np.float32)
        offset = 1
        for group in groups:
            if not len(group.sizes):
                continue
            group_classes = np.arange(len(group.sizes))
            classes[group.rows] = offset + group_classes.repeat(group.sizes)
            chunks = np.array_split(group_classes, math.ceil(len(group_classes) / _CHUNK_CLASSES))
            cells = slice(offset, offset + len(group_classes))
            weights[cells, cells] = np.vstack(
                [group.comparison.compute_weights(chunk, group_classes) for chunk in chunks]
            )
            offset = cells.stop
        return cls(torch.from_numpy(classes).to(device), torch.from_numpy(weights).to(device))

    def get_weight_matrix(self, rows: Tensor) -> Tensor:
        """Return the pair weights [winner, loser] among the clips at `rows`, like `Pairs.block` but on the device."""
        classes = self.classes.index_select(0, rows)
        return self.weights.index_select(0, classes).gather(1, classes.expand(len(rows), -1)).fill_diagonal_(0)
