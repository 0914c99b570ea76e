"""The feature matrix of a list of clips, and its preparation for training."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl

from qapref.config.features import Features
from qapref.features.external_features import VectorTable
from qapref.features.fold_inputs import read_stored_frames
from qapref.features.standardization import Standardizer
from qapref.features.vector_store import VectorStore


def build_fold_inputs_and_standardizer(
    features: Features, clips: pl.DataFrame, root: Path
) -> tuple[np.ndarray, Standardizer]:
    """Return the inputs of `clips` (source, clip, key, part), and the standardizer fitted to the train clips.

    The inputs, for `save_fold_inputs`, are the standardised matrix or, for frame features, the clips' keys.
    """
    train_rows = np.flatnonzero(clips["part"] == "train")
    if features[0].frames:
        keys = clips["key"].to_numpy().astype(bytes)
        return keys, Standardizer.fit(read_stored_frames(features, keys, root).sample_frames(train_rows))
    matrix = read_feature_matrix(features, clips, root)
    standardizer = Standardizer.fit(matrix, train_rows)
    return standardizer.transform(matrix, out=matrix), standardizer


def read_standardized_matrix(
    features: Features, clips: pl.DataFrame, root: Path, standardizer_path: Path
) -> np.ndarray:
    """Return the result of `read_feature_matrix`, transformed by the `Standardizer` saved at `standardizer_path`."""
    matrix = read_feature_matrix(features, clips, root)
    return Standardizer.load(standardizer_path).transform(matrix, out=matrix)


def read_feature_matrix(features: Features, clips: pl.DataFrame, root: Path) -> np.ndarray:
    """Return one float32 row for each of `clips` (source, clip, key), concatenating the sets in `features`."""
    sources = [
        VectorTable(feature_set.table) if feature_set.table else VectorStore(root, feature_set)
        for feature_set in features
    ]
    column_offsets = np.cumsum([0, *(source.get_width() for source in sources)])
    matrix = np.empty((len(clips), column_offsets[-1]), np.float32)
    for source, (start, stop) in zip(sources, pairwise(column_offsets), strict=True):
        if isinstance(source, VectorStore):
            source.read(clips["key"], matrix[:, start:stop])
        else:
            source.read(clips, matrix[:, start:stop])
    return matrix
