"""A persistent store of rows by key, so that interrupted work resumes and finished work is not repeated.

A store is a directory of Parquet files. Files are added under unique names by an atomic rename, so writers need no
lock, and a killed writer leaves nothing that a reader would load. A file name ends in the file's checksum, except for
those of qapref 0.1. A corrupt file is renamed, and its keys are missing from then on.
"""

import os
import time
import uuid
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import Any

import polars as pl

from qapref.errors import QaprefError
from qapref.progress import log_message
from qapref.storage.atomic_write import write_atomically

_PARTIAL_FILE_TIMEOUT_SECONDS = 3600


class KeyValueStore:
    """Rows with a string `key` in `directory`. `columns` maps the other columns to dtypes, by default the files'."""

    def __init__(self, directory: Path, columns: Mapping[str, Any] | None = None) -> None:
        self.directory = directory
        self._schema = columns and {"key": pl.String, **columns}
        self._index = pl.DataFrame(schema={"key": pl.String, "file": pl.Int32})
        self._files: list[Path] = []

    def find_missing_keys(self, keys: Iterable[str]) -> list[str]:
        """Return the distinct `keys` that have no row yet, in their order."""
        unindexed_keys = _build_key_frame(keys).unique(maintain_order=True)
        unindexed_keys = unindexed_keys.join(self._index, on="key", how="anti", maintain_order="left")
        if len(unindexed_keys):
            self._index_new_files()
        return unindexed_keys.join(self._index, on="key", how="anti", maintain_order="left")["key"].to_list()

    def iter_tables_per_file(self, keys: Iterable[str] | None = None) -> Iterator[pl.DataFrame]:
        """Yield one frame per file, with one row for each of `keys` that is stored. The default is all keys."""
        if keys is not None:
            keys = _build_key_frame(keys)["key"]
        if keys is None or self.find_missing_keys(keys):
            self._index_new_files()
        requested_entries = (
            self._index if keys is None else self._index.join(_build_key_frame(keys), on="key", how="semi")
        )
        for (file_index,), file_entries in requested_entries.partition_by("file", as_dict=True).items():
            if (stored_rows := self._read_rows_or_quarantine_file(self._files[file_index])) is None:
                self._index = self._index.filter(pl.col("file") != file_index)
            else:
                yield stored_rows.filter(
                    pl.col("key").is_in(file_entries["key"].implode()), pl.col("key").is_first_distinct()
                )

    def read(self, keys: Iterable[str]) -> pl.DataFrame:
        """Return one row for each of `keys` that is stored, in no particular order."""
        return pl.concat([pl.DataFrame(schema=self._schema), *self.iter_tables_per_file(keys)])

    def touch(self, keys: Iterable[str]) -> None:
        """Update the mtime of the indexed files that contain `keys`, for least-recently-used eviction."""
        for file_index in self._index.join(_build_key_frame(keys), on="key", how="semi")["file"].unique():
            with suppress(OSError):
                os.utime(self._files[file_index])

    def add(self, rows: Any) -> None:
        """Write `rows`, which may be anything that `pl.DataFrame` accepts, to a new file."""
        table = pl.DataFrame(rows, schema=self._schema)
        if len(table):
            buffer = BytesIO()
            table.write_parquet(buffer)
            content = buffer.getvalue()
            self.write_file(f"{uuid.uuid4().hex}-{_compute_checksum(content)}.parquet", content)

    def replace(self, rows: Any) -> None:
        """Add `rows` and delete all files indexed so far, which compacts a store whose keys become obsolete."""
        self.add(rows)
        for path in self._files:
            path.unlink(missing_ok=True)
        self._index = self._index.clear()
        self._files = []

    def write_file(self, name: str, content: bytes) -> None:
        """Write `content` atomically and durably to the file `name` in the store's directory."""
        try:
            with write_atomically(self.directory / name) as temporary_path, temporary_path.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())  # a network file system may report a full disk only here
        except OSError as error:
            raise QaprefError(
                f"{self.directory}: {error.strerror}. Fix this error and run again; completed work is kept."
            ) from error

    def remove_stale_temporary_files(self) -> None:
        """Delete the temporary files that killed writers left over an hour ago."""
        for path in self.directory.glob(".*.partial"):
            with suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > _PARTIAL_FILE_TIMEOUT_SECONDS:
                    path.unlink()

    def _index_new_files(self) -> None:
        """Add the keys of new files to the index, in name order, so that all readers pick the same duplicate row."""
        index_parts = [self._index]
        for path in sorted(set(self.directory.glob("*.parquet")) - set(self._files)):
            if (stored_rows := self._read_rows_or_quarantine_file(path, keys_only=True)) is not None:
                index_parts.append(stored_rows.with_columns(file=pl.lit(len(self._files), pl.Int32)))
                self._files.append(path)
        if len(index_parts) > 1:
            self._index = pl.concat(index_parts).unique("key", keep="first", maintain_order=True)

    def _read_rows_or_quarantine_file(self, path: Path, *, keys_only: bool = False) -> pl.DataFrame | None:
        """Return the rows of `path`, or None if it is missing or corrupt. A corrupt file is renamed to `*.damaged`.

        With `keys_only`, read only the column `key`, and do not verify the checksum.
        """
        try:
            with path.open("rb") as file:
                if keys_only:
                    stored_rows = _parse_parquet(file, ["key"])
                else:
                    content = file.read()
                    checksum = path.stem.partition("-")[2]
                    stored_rows = _parse_parquet(content) if checksum in ("", _compute_checksum(content)) else None
        except FileNotFoundError:
            return None
        if stored_rows is None:
            log_message(f"{path} is damaged, and its rows will be computed again.")
            with suppress(OSError):
                path.rename(path.with_suffix(".damaged"))
        return stored_rows


def _parse_parquet(source: Any, columns: list[str] | None = None) -> pl.DataFrame | None:
    """Return `columns` of the Parquet data in `source`, or None if it is corrupt."""
    try:
        return pl.read_parquet(source, columns=columns)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # an I/O error, not corruption
            raise
        return None


def _build_key_frame(keys: Iterable[str]) -> pl.DataFrame:
    return pl.Series(keys if isinstance(keys, pl.Series) else list(keys), dtype=pl.String).to_frame("key")


def _compute_checksum(content: bytes) -> str:
    return f"{zlib.crc32(content):08x}"
