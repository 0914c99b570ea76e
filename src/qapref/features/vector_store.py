"""A store of feature vectors by audio hash, so that no clip is extracted twice.

It is a `KeyValueStore` with the columns `key` and `vector`, and an `about.json` with the feature set and feature names.
"""

import json
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np

from qapref.config.features import FeatureSet
from qapref.errors import QaprefError
from qapref.features.encoder_download import pin_revision
from qapref.result_paths import make_safe_file_name
from qapref.storage.key_value_store import KeyValueStore

# Increment a version when its extractor or `resample_and_limit_waveform` changes the vectors.
# tests/features/test_golden.py detects that.
SMILE_VERSION = 1
ENCODER_VERSION = 1
AUGMENTATION_VERSION = 1
WAVEFORM_VERSION = 1


class MissingVectorsError(QaprefError):
    """The requested vectors were never stored, or their file has since been damaged or deleted."""


class BaseStore:
    """The stored features of `feature_set`, in a directory under `root` named after every setting that affects them."""

    _KEY_VALUE_STORE_CLASS = KeyValueStore

    def __init__(self, root: Path, feature_set: FeatureSet) -> None:
        self.feature_set = pin_revision(feature_set, root) if feature_set.encoder else feature_set
        self.directory = root / make_safe_file_name(_format_store_directory_name(self.feature_set))
        self._key_value_store = self._KEY_VALUE_STORE_CLASS(self.directory)

    def find_missing_keys(self, keys: Iterable[str]) -> list[str]:
        """Return the distinct `keys` that have no vector yet, in their order."""
        return self._key_value_store.find_missing_keys(keys)

    def touch(self, keys: Iterable[str]) -> None:
        self._key_value_store.touch(keys)

    def initialize(self, feature_names: Sequence[str]) -> None:
        """Write the feature set and `feature_names` to about.json, and remove the partial files of killed writers."""
        metadata = self.feature_set.model_dump(mode="json", exclude_none=True) | {"names": list(feature_names)}
        self._key_value_store.write_file("about.json", json.dumps(metadata, indent=1).encode())
        self._key_value_store.remove_stale_temporary_files()

    def _create_missing_vectors_error(self, description: str) -> MissingVectorsError:
        return MissingVectorsError(
            f"{self.directory} lacks {description}. Run again with `--forcerun extract` to add what is missing."
        )


class VectorStore(BaseStore):
    """A feature store with one vector per clip."""

    def add(self, keys: Sequence[str], vectors: np.ndarray | Sequence[np.ndarray]) -> None:
        if len(keys):
            self._key_value_store.add({"key": keys, "vector": np.asarray(vectors, np.float32)})

    def get_width(self) -> int:
        """Return the length of the stored vectors. Raise `MissingVectorsError` if the store is empty."""
        for part in self._key_value_store.iter_tables_per_file():
            return part.schema["vector"].size  # type: ignore[attr-defined]
        raise self._create_missing_vectors_error("any vectors")

    def read(self, keys: Iterable[str], out: np.ndarray | None = None) -> np.ndarray:
        """Return the float32 vector of each key, in `out` if given. Only one file is in memory at a time."""
        keys = list(keys)
        pending_rows: dict[str, list[int]] = {}
        for row, key in enumerate(keys):
            pending_rows.setdefault(key, []).append(row)
        for part in self._key_value_store.iter_tables_per_file(keys):
            vectors = part["vector"].to_numpy()
            out = np.empty((len(keys), vectors.shape[1]), np.float32) if out is None else out
            for key, vector in zip(part["key"], vectors, strict=True):
                out[pending_rows.pop(key)] = vector
        if pending_rows:
            raise self._create_missing_vectors_error(f"the vectors of {len(pending_rows):,} clips")
        return np.empty((0, self.get_width()), np.float32) if out is None else out


def _format_store_directory_name(feature_set: FeatureSet) -> str:
    """Return the name of the store directory for `feature_set`, whose encoder revision must be pinned."""
    if feature_set.waveform:  # one copy serves every model
        return f"waveform-v{WAVEFORM_VERSION}"
    suffix = "-frames" if feature_set.frames else ""
    if feature_set.tuned:
        suffix += f"-below{feature_set.tuned}"
    suffix += "".join(f"-{tag}" for tag in feature_set.variant_tags)
    if feature_set.altered:
        suffix += f"-altered{feature_set.altered}.{AUGMENTATION_VERSION}"
    if feature_set.encoder:
        layers = f"-{feature_set.layers}layers" if feature_set.layers else ""
        return f"{Path(str(feature_set.encoder)).name}-{feature_set.revision:.12}{layers}{suffix}-v{ENCODER_VERSION}"
    return f"{feature_set.opensmile}{suffix}-opensmile{version('opensmile')}-v{SMILE_VERSION}"
