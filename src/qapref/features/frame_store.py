"""A store of frame sequences by audio hash, which is memory-mapped rather than loaded.

Each `add` writes a data file of concatenated packed clips, named after its checksum, and then index rows with each
clip's offset in it. Index rows whose data file is missing or damaged are renamed to `*.damaged`, as is that file.
"""

import uuid
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import override

import numpy as np
import polars as pl

from qapref.features.ragged_frames import pack_frames_as_float16
from qapref.features.vector_store import BaseStore
from qapref.progress import log_message
from qapref.storage.key_value_store import KeyValueStore


class _FrameIndex(KeyValueStore):
    """Each clip's data file (`data`), row offset (`first`), `rows` and `width`. Loading verifies the data file."""

    @override
    def _read_rows_or_quarantine_file(self, path: Path, *, keys_only: bool = False) -> pl.DataFrame | None:
        if (rows := super()._read_rows_or_quarantine_file(path)) is None:
            return None
        data_path = self.directory / rows["data"][0]
        with suppress(FileNotFoundError):
            is_complete = data_path.stat().st_size == 2 * (rows["rows"] * rows["width"]).sum()
            if is_complete and (
                keys_only or data_path.stem.endswith(_compute_checksum(_memory_map_float16(data_path)))
            ):
                return rows.select("key") if keys_only else rows
        log_message(f"{data_path} is missing or damaged, and its frames will be extracted again.")
        for damaged_path in (path, data_path):
            with suppress(OSError):
                damaged_path.rename(damaged_path.with_suffix(".damaged"))
        return None


class FrameStore(BaseStore):
    """A feature store with one array of frames per clip."""

    _KEY_VALUE_STORE_CLASS = _FrameIndex

    def add(self, keys: Sequence[str], clips: Sequence[np.ndarray]) -> None:
        """Store the frames [frames, width] of each of `clips` under its key."""
        if not len(keys):
            return
        packed_clips = [pack_frames_as_float16(frames) for frames in clips]
        values = np.vstack(packed_clips)
        row_counts = np.array([len(packed) for packed in packed_clips])
        offsets = row_counts.cumsum() - row_counts
        file_name = f"{uuid.uuid4().hex}-{_compute_checksum(values)}.float16"
        self._key_value_store.write_file(file_name, values.tobytes())
        self._key_value_store.add(
            {"key": keys, "data": file_name, "first": offsets, "rows": row_counts, "width": values.shape[1]}
        )

    def read(self, keys: Iterable[str]) -> list[np.ndarray]:
        """Return each key's packed frames, as a view of its file."""
        keys = list(keys)
        frames_by_key: dict[str, np.ndarray] = {}
        for part in self._key_value_store.iter_tables_per_file(keys):
            values = _memory_map_float16(self.directory / part["data"][0]).reshape(-1, part["width"][0])
            for key, offset, row_count in part["key", "first", "rows"].iter_rows():
                frames_by_key[key] = values[offset : offset + row_count]
        if missing_keys := set(keys) - set(frames_by_key):
            raise self._create_missing_vectors_error(f"the frames of {len(missing_keys):,} clips")
        return [frames_by_key[key] for key in keys]


def _memory_map_float16(path: Path) -> np.ndarray:
    """Map `path` as float16 and close it. `np.memmap` keeps files open, so a large corpus would exceed the limit."""
    import pyarrow as pa

    with pa.memory_map(str(path)) as file:
        return np.frombuffer(file.read_buffer(), np.float16)


def _compute_checksum(values: np.ndarray) -> str:
    return f"{zlib.crc32(values.data):08x}"
