"""The train and dev partitions that a model is fitted on. Test clips never enter one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qapref.models.batching import ClipFeatures
from qapref.rank_correlation import compute_mean_within_group_tau


@dataclass(frozen=True)
class Partition:
    """The features and ground truth of the train or dev clips."""

    features: ClipFeatures
    truth: dict[str, np.ndarray]  # by attribute; NaN where a clip has no rating
    corpora: Sequence[np.ndarray]  # the rows of each corpus
    groups: Sequence[np.ndarray]  # the rows of each corpus or, for traces, each recording
    augmented_features: Sequence[np.ndarray] = ()  # the features of augmented copies of the clips

    def compute_tau(self, scores: np.ndarray, attribute: str) -> float:
        """Return Kendall's τ between `scores` and the truth of `attribute`, computed within `groups`."""
        return compute_mean_within_group_tau(scores, self.truth[attribute], self._group_indices, self.corpora)

    def compute_standardized_targets(self, attribute: str) -> np.ndarray:
        """Return float32 regression targets: the truth of `attribute`, standardised within each corpus."""
        targets = self.truth[attribute].copy()
        for rows in self.corpora:
            values = targets[rows]
            rated_values = values[~np.isnan(values)]
            if len(rated_values):
                targets[rows] = (values - rated_values.mean()) / (rated_values.std() or 1)
        return targets.astype(np.float32)

    @cached_property
    def _group_indices(self) -> np.ndarray:
        group_indices = np.empty(len(self.features), np.int64)
        for group_index, rows in enumerate(self.groups):
            group_indices[rows] = group_index
        return group_indices
