"""Find a table's audio directory and its speakers."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl

from qapref.audio.name_matching import match_audio_file_names
from qapref.audio.path_resolution import resolve_audio_paths
from qapref.errors import QaprefError
from qapref.rating_tables.column_aliases import ROLES, find_role_for_header
from qapref.schema_inference.column_types import find_attribute_name
from qapref.tables.reader import TABLE_SUFFIXES, read_table

_AUDIO_DIRECTORY = re.compile(r"audio|wav|sound|clip|stimul|record|speech", re.IGNORECASE)
_LABELLED_SPEAKER = r"(?i)(?:^|[^a-z])((?:speaker|spkr?|actor|talker)[ _-]?\d+)"
# For names without separators: 03 of 03a01Fa, F03 of F03a01, and anna of anna12.
_PREFIX_PATTERNS = (r"(?:^|/)([^/0-9]*[0-9]+)[^/]*$", r"(?:^|/)([^/0-9_ .-]+)[0-9][^/]*$")
_MAX_ENTRIES = 40


def list_subdirectories(path: Path) -> list[Path]:
    return sorted(directory for directory in path.glob("[!.]*/") if directory.name != "results")[:_MAX_ENTRIES]


def list_candidate_tables(directory: Path) -> list[Path]:
    """Return the tables in `directory` or one level below, without Excel's lock files or masses of transcripts."""
    tables = []
    for parent in (directory, *list_subdirectories(directory)):
        files = sorted(file for file in parent.glob("[!.~]*.*") if file.suffix.lower() in TABLE_SUFFIXES)
        tables += files if len(files) <= _MAX_ENTRIES else [file for file in files if file.suffix != ".txt"]
    return tables[:_MAX_ENTRIES]


def find_audio_directory(files: pl.Series, table_path: Path, search_path: Path) -> Path | None:
    """Return the deepest directory near `search_path` with more of `files` than lie beside `table_path`, or None."""
    table_directory = table_path if table_path.is_dir() else table_path.parent
    home = search_path if search_path.is_dir() else table_directory
    neighbours = [*sorted(home.glob("*/")), *sorted(home.parent.glob("*/"))]
    best_count, best_directory = len(_locate_files(files, [table_directory], search=False)), None
    for root in (home, *(directory for directory in neighbours if _AUDIO_DIRECTORY.search(directory.name))):
        if best_count < len(files) and len(paths := _locate_files(files, [root, table_directory])) > best_count:
            deepest = Path(os.path.commonpath([Path(path).parent for path in paths.unique()]))
            best_count, best_directory = len(paths), deepest if _locate_files(files, [deepest]).equals(paths) else root
    return best_directory


def has_audio_files(files: pl.Series, table_path: Path) -> bool:
    """Return whether any of `files` is found beside or near `table_path`."""
    is_beside = len(_locate_files(files, [table_path.parent], search=False)) > 0
    return is_beside or find_audio_directory(files, table_path, table_path) is not None


def find_speaker_settings(files: pl.Series, speakers: pl.Series, table_path: Path) -> dict[str, Any]:
    """Return `speakers` and `speaker_pattern` where a second table or a label in `files` leaves no doubt."""
    settings: dict[str, Any] = {}
    if not speakers.count() and _may_be_speakers(labels := files.str.extract(_LABELLED_SPEAKER)):
        settings, speakers = {"speaker_pattern": _LABELLED_SPEAKER}, labels
    for path in list_candidate_tables(table_path.parent):
        if table_path in (path, path.parent) and "speaker" not in path.name:
            continue
        with suppress(QaprefError):
            table = read_table(path, expected_columns=ROLES["speaker"])
            listed_speakers = table.get_column_as_text(table.require_column(*ROLES["speaker"])).implode()
            if file_column := table.find_column(*ROLES["file"]):
                headers = table.cells.columns
                has_ratings = any(
                    find_attribute_name(name) or find_role_for_header(name, ROLES) == "rater" for name in headers
                )
                if not (speakers.count() or has_ratings):
                    listed_files = table.get_column_as_text(file_column).drop_nulls()
                    if match_audio_file_names(files[:100], listed_files, ignore_directories=True).matched:
                        return {"speakers": path}
            elif table.find_column(*ROLES["gender"]):
                if speakers.count() and speakers.is_in(listed_speakers).all():
                    return settings | {"speakers": path}
                for pattern, values in () if speakers.count() else list_speaker_patterns(files):
                    if values.is_in(listed_speakers).all():
                        return {"speaker_pattern": pattern, "speakers": path}
    return settings


def list_speaker_patterns(files: pl.Series) -> Iterator[tuple[str, pl.Series]]:
    """Yield a pattern for each directory or field of `files` that could be the speaker, with what it extracts."""
    paths = files.str.replace_all("\\", "/", literal=True)
    field_patterns = (rf"(?:^|/){'[^/_ -]+[_ -]' * index}([^/_ .-]+)[^/]*$" for index in range(5))
    extracted: list[pl.Series] = []
    for pattern in (r"([^/]+)/[^/]+$", r"([^/]+)/[^/]+/[^/]+$", *field_patterns, *_PREFIX_PATTERNS):
        if _may_be_speakers(values := paths.str.extract(pattern)) and not any(map(values.equals, extracted)):
            extracted.append(values)
            yield pattern, values


def _may_be_speakers(values: pl.Series) -> bool:
    return not values.null_count() and 3 <= values.n_unique() <= len(values) / 2


def _locate_files(files: pl.Series, roots: list[Path], *, search: bool = True) -> pl.Series:
    audio = resolve_audio_paths(files, roots, search=search)
    return audio.paths.filter(audio.exists)
