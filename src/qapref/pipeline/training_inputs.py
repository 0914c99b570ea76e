"""Selects and loads the inputs that a job of the rule `train` passes to `train_method`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from qapref.config.features import Features, FeatureSet
from qapref.config.registry import MODELS
from qapref.features.encoder_download import pin_revision
from qapref.features.fold_inputs import open_fold_inputs
from qapref.features.matrix import read_standardized_matrix
from qapref.features.ragged_frames import RaggedFrames
from qapref.features.standardization import Standardizer
from qapref.features.subspace import TrainingSubspace, load_subspace
from qapref.models.fitted_model import FittedModel
from qapref.training.train_method import needs_full_features


@dataclass(frozen=True)
class TrainingInputLoader:
    """Loads the inputs of one method on one fold.

    `settings` has the method's `loss`, `model` and `training`, and `clips` are the fold's rows of the split.
    """

    settings: Mapping[str, Any]
    features: Features
    clips: pl.DataFrame
    feature_store: Path
    standardizer_path: Path

    def load_warm_start_models(self, ranker_name: str, leakage_path: Path) -> list[FittedModel]:
        """Return the compatible networks of the ranker `ranker_name`, or none if `leakage_path` reports leakage."""
        if leakage_path.read_bytes():
            return []
        from qapref.ranker.transfer import select_warm_start_networks  # imports the audio decoders, which is slow

        return select_warm_start_networks(ranker_name, self.features, self.settings["training"])

    def load_training_subspace(self, subspace_path: Path) -> TrainingSubspace | None:
        feature_count = len(Standardizer.load(self.standardizer_path).mean)
        return load_subspace(subspace_path, feature_count)

    def load_clip_features(self, matrix_path: Path, *, is_warm_start: bool) -> np.ndarray | RaggedFrames | None:
        """Return the features of `clips`, or None if the file `matrix_path` is empty and the subspace suffices.

        An empty matrix is rebuilt from the feature store if `is_warm_start`, or if the method needs the full features.
        """
        if matrix_path.stat().st_size:
            standardizer_path = self.standardizer_path if MODELS[self.settings["model"]].standardizes_inputs else None
            return open_fold_inputs(matrix_path, self.features, self.feature_store, standardizer_path)
        loss, model, training = self.settings["loss"], self.settings["model"], self.settings["training"]
        if is_warm_start or needs_full_features(loss, model, training):
            return read_standardized_matrix(self.features, self.clips, self.feature_store, self.standardizer_path)
        return None

    def load_augmented_matrices(self, augmented_features: Sequence[Features]) -> list[np.ndarray]:
        """Return a standardized (train clips, features) matrix for each feature list in `augmented_features`."""
        train_clips = self.clips.filter(part="train")
        return [
            read_standardized_matrix(features, train_clips, self.feature_store, self.standardizer_path)
            for features in augmented_features
        ]

    def pin_encoder_revisions(self) -> list[FeatureSet]:
        """Return `features`, with the revision in the feature store set on each frame-level encoder."""
        return [
            pin_revision(feature_set, self.feature_store) if feature_set.encoder and feature_set.frames else feature_set
            for feature_set in self.features
        ]


def format_training_label(method_name: str, seed: int, fold: int, *, is_cross_validation: bool) -> str:
    """Return the name of a training job in messages.

    >>> format_training_label("ridge", 0, 2, is_cross_validation=True)
    'ridge, seed 0, fold 2'
    """
    label = f"{method_name}, seed {seed}"
    return f"{label}, fold {fold}" if is_cross_validation else label
