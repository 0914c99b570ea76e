"""Finds the segments of a search that an earlier batch, or a table given to `--exclude`, lists."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import polars as pl

from qapref.annotation.batch_directory import (
    AUDIO_DIRECTORY,
    KEY_FILE,
    RATINGS_FILE,
    create_batch_output_manager,
    is_batch_directory,
)
from qapref.annotation.interval_matching import REQUIRED_COLUMNS, find_row_segment_overlaps
from qapref.audio import name_matching as audio_names
from qapref.audio.signatures import mask_stationary_signatures, match_signatures, stack_signatures
from qapref.audio.validation import compute_audio_file_signatures
from qapref.errors import QaprefError
from qapref.rating_tables.column_aliases import RECORDING_CODE
from qapref.storage.directory_walk import is_valid_unicode, iter_files_with_suffixes
from qapref.tables.reader import TABLE_SUFFIXES, read_table
from qapref.tables.table import Table


class Exclusion(NamedTuple):
    """The candidates that one batch or table lists."""

    matches: pl.DataFrame  # a segment's `id`, and the listed clip's blind name `clip` and recording `code`, or null
    unverified_count: int  # of batch clips that match no name, and have neither audio nor a row in a key


def find_candidates_listed_in_path(path: Path, candidates: pl.DataFrame) -> Exclusion:
    """Find the `candidates` that `path` lists: a batch, with or without its key, its sheet, or any table of files.

    A batch's clip is matched by its blind name, by the signature of its audio, and by its interval in the key.
    """
    if path.is_dir():
        if not is_batch_directory(path) and not (path / KEY_FILE).is_file():
            raise QaprefError(
                f"{path} is not a batch: it has no {KEY_FILE}. Give a batch, or a table of file, start and end."
            )
        directory = path
        tables = _read_batch_key_tables(path)
        manifest_names = _extract_blind_names(
            pl.Series(
                [file.name for file in create_batch_output_manager(path).list_previous_output_files()], dtype=pl.String
            )
        )
    else:
        directory = path.resolve().parent
        if not is_batch_directory(directory) and is_batch_directory(directory.parent):
            directory = directory.parent
        tables = [read_table(path, expected_columns=REQUIRED_COLUMNS)]
        manifest_names = pl.Series(dtype=pl.String)
    clips = pl.concat([manifest_names, *map(_extract_table_blind_names, tables)]).drop_nulls().unique().to_frame("clip")

    matches = [_find_candidates_overlapping_rows(table, candidates) for table in tables]
    for column in ("name", "file"):
        matches.append(candidates.select("id", clip=_extract_blind_names(candidates[column])).join(clips, on="clip"))
    verified_names = [table["clip"] for table in matches]
    if not clips.is_empty():
        if not path.is_dir() and is_batch_directory(directory):
            tables += _read_batch_key_tables(directory)
            matches += [_find_candidates_overlapping_rows(key, candidates).join(clips, on="clip") for key in tables[1:]]
        verified_names += [_extract_table_blind_names(table) for table in tables if table.find_column("start")]
        audio = _read_audio_signatures(directory, clips)
        pairs = match_signatures(
            mask_stationary_signatures(candidates["signature"]), stack_signatures(audio["signature"])
        )
        matches.append(
            pl.DataFrame({"id": candidates["id"][pairs["query"]], "clip": audio["clip"][pairs["reference"]]})
        )
        verified_names.append(audio["clip"])
    sheets = (
        [directory / RATINGS_FILE, *map(Path, iter_files_with_suffixes(directory, TABLE_SUFFIXES))]
        if is_batch_directory(directory)
        else [path]
    )
    codes = _read_recording_codes(sheets if len(clips) else [])
    return Exclusion(
        pl.concat(matches).unique().join(codes, on="clip", how="left"),
        len(set(clips["clip"]).difference(*verified_names)),
    )


def _extract_blind_names(files: pl.Series) -> pl.Series:
    """Return the blind name, a batch clip's hash, in each path of `files`, or null."""
    return files.str.extract(audio_names.BLIND_NAME_PATTERN)


def _extract_table_blind_names(table: Table) -> pl.Series:
    """Return the blind name in each row of a key or rating sheet, or null."""
    return _extract_blind_names(table.get_column_as_text(table.find_column("name") or table.require_column("file")))


def _read_batch_key_tables(directory: Path) -> list[Table]:
    """Return a list with the key table of the batch in `directory`, or an empty list if it has none."""
    return (
        [read_table(directory / KEY_FILE, expected_columns=REQUIRED_COLUMNS)]
        if (directory / KEY_FILE).is_file()
        else []
    )


def _find_candidates_overlapping_rows(table: Table, candidates: pl.DataFrame) -> pl.DataFrame:
    """Return the `id` of each of `candidates` that overlaps a row of `table`, and that row's blind name as `clip`."""
    overlaps = find_row_segment_overlaps(table, candidates)
    return overlaps.select("id", clip=_extract_table_blind_names(table)[overlaps["row"]])


def _read_audio_signatures(directory: Path, clips: pl.DataFrame) -> pl.DataFrame:
    """Return `clip` and `signature` of those `clips` that are in `directory` or its audio subdirectory."""
    paths = [
        *iter_files_with_suffixes(directory / AUDIO_DIRECTORY, audio_names.AUDIO_SUFFIXES),
        *map(str, directory.glob("*.*")),
    ]
    files = pl.DataFrame({"path": list(filter(is_valid_unicode, paths))}, {"path": pl.String})
    files = files.with_columns(clip=_extract_blind_names(files["path"])).join(clips, on="clip")
    return files.with_columns(compute_audio_file_signatures(map(Path, files["path"]))).drop_nulls()


def _read_recording_codes(sheets: list[Path]) -> pl.DataFrame:
    """Return `clip` and `code` from the first readable table in `sheets` that contains recording codes."""
    for path in sheets:
        with suppress(QaprefError, OSError):
            table = read_table(path, expected_columns=("file", "speaker"))
            columns = [
                table.get_column_as_text(column)
                for name in ("session", "speaker")
                if (column := table.find_column(name))
            ]
            codes = pl.coalesce(*(values.str.extract(RECORDING_CODE, 0) for values in columns), pl.lit(None, pl.String))
            rows = _extract_table_blind_names(table).to_frame("clip").with_columns(code=codes).drop_nulls().unique()
            if not rows.is_empty():
                return rows
    return pl.DataFrame(schema={"clip": pl.String, "code": pl.String})
