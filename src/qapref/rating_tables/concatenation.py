"""Read a ratings file, or the concatenation of several files or sheets, as one table."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

import polars as pl

from qapref.config.corpus import RowSettings
from qapref.errors import QaprefError
from qapref.rating_tables.clip_metadata import read_user_table
from qapref.rating_tables.column_aliases import BATCH_KEY_COLUMNS, ROLES, find_role_for_header
from qapref.rating_tables.column_mapping import format_name_list
from qapref.rating_tables.table_schema import SOURCE_FILE_COLUMN
from qapref.storage.directory_walk import is_visible_file_name
from qapref.tables.raw_cells import check_row_limit
from qapref.tables.reader import TABLE_SUFFIXES
from qapref.tables.table import Table, normalize_header

LIST_MARK = "[]"  # follows the name of a column whose cells are lists, in an entry of `columns`


def list_rating_table_paths(settings: RowSettings) -> list[Path]:
    """Return the rating files at `settings.location`: the file itself, or a directory's tables except `speakers`."""
    if not settings.location.is_dir():
        return [settings.location]
    visible_files = (
        path
        for path in settings.location.glob(settings.files or "*")
        if is_visible_file_name(path.name) and path.is_file()
    )
    table_files = (
        path for path in visible_files if settings.files or path.suffix.lower() in set(TABLE_SUFFIXES) - {".txt"}
    )
    return sorted(path for path in table_files if path != settings.speakers)


def read_concatenated_table(settings: RowSettings, expected_columns: Sequence[str] = ()) -> tuple[Table, list[str]]:
    """Return the files and sheets that `settings` selects as one table, and notes.

    `expected_columns` are extra names by which to locate the header row. Empty files and a batch's key are skipped.
    """
    location = settings.location
    paths = list_rating_table_paths(settings)
    empty_files = [path.name for path in paths if path != location and path.stat().st_size < 5]  # an aborted session
    tables = {}
    for path, sheet in product(
        (path for path in paths if path.name not in empty_files), settings.sheets or [settings.sheet]
    ):
        table = read_user_table(path, settings.model_copy(update={"sheet": sheet}), expected_columns)
        if path != location and set(table.cells.columns) - {"track"} == set(BATCH_KEY_COLUMNS):
            continue
        filled_columns = (
            table.get_column_as_text(table.require_column(name)).forward_fill() for name in settings.fill_down
        )
        name = path.relative_to(location) / (sheet if sheet and settings.sheets else "")
        tables[str(name)] = table.replace_all_columns(*table.cells.with_columns(filled_columns))
    if not tables:
        raise QaprefError(
            f"{location} holds no table like {settings.files or '*.csv'}. Give the file, or its `format`."
        )
    notes = [f"{len(empty_files):,} files are empty: {format_name_list(empty_files, 5)}."] if empty_files else []
    if not settings.encoding and any(table.encoding == "Windows-1252" for table in tables.values()):
        notes.append("Text was read as Windows-1252. If names look wrong, give the `encoding`.")
    table = _concatenate_tables(location, tables) if location.is_dir() or settings.sheets else tables["."]
    list_entries = {
        entry for entry in settings.columns.values() if isinstance(entry, str) and entry.endswith(LIST_MARK)
    }
    return _explode_lists(table, sorted(list_entries - set(table.cells.columns))), notes


def split_list_cells(cells: pl.Series) -> pl.Series:
    """Return the items of each cell, which is a list such as `[1, 2]` or `a; b`."""
    return cells.str.strip_chars("[]()").str.extract_all(r"""[^\s,;|'"]+(?: +[^\s,;|'"\d-][^\s,;|'"]*)*""")


def _explode_lists(table: Table, entries: list[str]) -> Table:
    """Return `table` with a row for each item of the list columns that `entries` name, each with `LIST_MARK`."""
    if not entries:
        return table
    names = [table.require_column(entry.removesuffix(LIST_MARK)) for entry in entries]
    lists = [split_list_cells(table.get_column_as_text(name)) for name in names]
    lengths = lists[0].list.len().fill_null(0)
    for name, items in zip(names, lists, strict=True):
        is_uneven = items.list.len().fill_null(0) != lengths
        table.raise_if_any_row_invalid(
            is_uneven, f"the lists in {names[0]} and {name} differ in length. Correct the row."
        )
    has_items = lengths > 0
    table = table.take(has_items.arg_true().repeat_by(lengths.filter(has_items)).explode())
    columns = (items.filter(has_items).explode().alias(entry) for entry, items in zip(entries, lists, strict=True))
    return table.replace_all_columns(*table.cells.drop(names), *columns)


def _fill_single_rater_name(cells: pl.Series) -> pl.Series:
    """Fill a rater column whose only value is in the first row, as in a file that one rater filled in."""
    is_single_name = find_role_for_header(cells.name, ROLES) == "rater" and cells.count() == cells.head(1).count() == 1
    return cells.fill_null(cells[0]) if is_single_name else cells


def _concatenate_tables(location: Path, tables: dict[str, Table]) -> Table:
    """Concatenate the rows of `tables`, and add each table's key as `SOURCE_FILE_COLUMN`.

    Columns whose names differ only in case or punctuation are merged.
    """
    first_spellings: dict[str, str] = {}
    frames = []
    for source, table in tables.items():
        text_columns = {
            name: _fill_single_rater_name(cells)
            for name, cells in replace(table, duplicate_columns=frozenset()).get_columns_as_text().items()
        }
        names = [first_spellings.setdefault(normalize_header(name) or name, name) for name in text_columns]
        frame = pl.DataFrame(
            dict(zip(names, text_columns.values(), strict=True)) if len(set(names)) == len(names) else text_columns
        )
        frames.append(
            frame.with_columns(
                pl.repeat(source.removesuffix(table.path.suffix), frame.height).alias(SOURCE_FILE_COLUMN)
            )
        )
    cells = pl.concat(frames, how="diagonal", rechunk=True)
    check_row_limit(location, cells.height)
    return replace(
        next(iter(tables.values())),
        path=location,
        cells=cells,
        row_numbers=pl.concat(table.row_numbers for table in tables.values()),
        source_files=pl.Series(list(tables)).repeat_by(pl.Series(map(len, frames))).explode().drop_nulls(),
        duplicate_columns=frozenset().union(*(table.duplicate_columns for table in tables.values())),
    )
