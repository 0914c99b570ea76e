"""Identify clips exported by `qapref batch`: their hashed names, recording codes and source paths."""

import os
from contextlib import suppress
from pathlib import Path

import polars as pl

from qapref.audio.name_matching import BLIND_NAME_PATTERN, match_audio_file_names
from qapref.errors import QaprefError
from qapref.rating_tables.column_aliases import BATCH_KEY_COLUMNS, BATCH_KEY_FILE, RECORDING_CODE
from qapref.tables.reader import read_table


def has_hashed_batch_clip_names(clip_names: pl.Series) -> bool:
    """Return whether any name is a batch's hash. Twelve digits alone may be a timestamp."""
    return bool(clip_names.str.extract(BLIND_NAME_PATTERN).str.contains("[a-f]").any())


def build_recording_code_expression(column: str) -> pl.Expr:
    """Return `column` where it holds a recording code, and null elsewhere."""
    return pl.when(pl.col(column).str.contains(RECORDING_CODE)).then(column)


def read_source_paths_from_batch_key(key_path: Path, files: pl.Series) -> pl.Series:
    """Return the path of the recording from which each of `files` was cut, by the batch's key.csv."""
    key = read_table(key_path, expected_columns=BATCH_KEY_COLUMNS)
    path_by_name = dict(
        pl.DataFrame([key.get_column_as_text(key.require_column(name)) for name in ("name", "file")])
        .drop_nulls()
        .rows()
    )
    matches = match_audio_file_names(files.unique().sort(), path_by_name).matched
    if unlisted := sorted(set(files) - matches.keys()):
        raise QaprefError(
            f"{key_path} lacks {len(unlisted):,} of the rated clips, such as {unlisted[0]!r}. "
            "Set `batch_key` to the key.csv of their batch, and list each batch as a corpus of its own."
        )
    return files.replace_strict({file: path_by_name[name] for file, name in matches.items()}, return_dtype=pl.String)


def find_batch_key_file(files: pl.Series, table: Path) -> Path | None:
    """Return the key.csv that lists all of `files`, if it is in the directory of `table` or in the one above."""
    directory = table if table.is_dir() else table.parent
    for key_path in (directory / BATCH_KEY_FILE, directory.parent / BATCH_KEY_FILE):
        with suppress(QaprefError, OSError):
            read_source_paths_from_batch_key(key_path, files)
            return key_path
    return None


def lists_only_whole_files(key_path: Path) -> bool:
    """Return whether every clip in the key.csv at `key_path` starts at 0 s, as the segments of recordings do not."""
    key = read_table(key_path, expected_columns=BATCH_KEY_COLUMNS)
    column = key.find_column("start")
    return column is not None and key.get_column_as_text(column).str.contains(r"^0([.,]0*)?$").all()


def strip_common_directory(paths: pl.Series) -> pl.Series:
    """Return `paths` relative to their deepest common directory, so that a pattern cannot match above it.

    >>> strip_common_directory(pl.Series(["/my_data/a/1.wav", "/my_data/ab/2.wav"])).to_list()
    ['a/1.wav', 'ab/2.wav']
    """
    directories = paths.str.replace(r"[^/]*$", "").unique()
    if directories.str.starts_with("/").n_unique() > 1:
        return paths
    return paths.str.strip_prefix(os.path.commonpath(directories.to_list()).removesuffix("/") + "/")
