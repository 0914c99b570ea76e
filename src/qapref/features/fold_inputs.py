"""The file of a fold's model inputs: a standardised matrix or, since frames stay in their store, the clips' keys."""

from pathlib import Path

import numpy as np

from qapref.config.features import Features
from qapref.features.frame_store import FrameStore
from qapref.features.limits import MAX_UNSAVED_MATRIX_MB
from qapref.features.ragged_frames import RaggedFrames
from qapref.features.standardization import Standardizer


def save_fold_inputs(inputs: np.ndarray, path: Path, has_subspace: bool) -> None:
    """Write `inputs` to `path` as .npy, or leave the file empty if it is a small matrix and `has_subspace`.

    Most jobs then need only the subspace, and the others rebuild the matrix quickly from the feature store.
    """
    with path.open("wb") as file:
        if not has_subspace or inputs.nbytes > 1e6 * MAX_UNSAVED_MATRIX_MB:
            np.save(file, inputs)


def open_fold_inputs(
    path: Path, features: Features, root: Path, standardizer_path: Path | None
) -> np.ndarray | RaggedFrames:
    """Memory-map the matrix at `path` or, for frames, its keys' frames in `root` with `standardizer_path` applied."""
    array = np.load(path, mmap_mode="c")
    if not features[0].frames:
        return array
    standardizer = Standardizer.load(standardizer_path) if standardizer_path else None
    return read_stored_frames(features, array, root).copy_with_standardizer(standardizer)


def read_stored_frames(features: Features, keys: np.ndarray, root: Path) -> RaggedFrames:
    """Return the memory-mapped frames of the clips with the audio hashes `keys`, from the stores under `root`."""
    key_list = keys.astype(str).tolist()
    return RaggedFrames.from_packed([FrameStore(root, feature_set).read(key_list) for feature_set in features])
