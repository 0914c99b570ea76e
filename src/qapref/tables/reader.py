"""Reads CSV, TSV, Excel, Parquet and JSON Lines tables, tolerating titles, comments, two-row headers and footers."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import polars as pl

from qapref.errors import QaprefError
from qapref.tables.encoding import read_text_with_detected_encoding
from qapref.tables.json_lines import JSON_LINES_SUFFIXES, is_json_lines, read_json_lines
from qapref.tables.raw_cells import HEADER_SEARCH_ROWS, check_row_limit, read_delimited_cells, read_sheet_cells
from qapref.tables.table import Table, escape_column_name, normalize_header

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PARQUET_SUFFIXES = (".parquet", ".pq")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *_WORKBOOK_SUFFIXES, *_PARQUET_SUFFIXES, *JSON_LINES_SUFFIXES)

TOTAL_ROW_PATTERN = r"(?i)^(grand |sub)?(totals?|sums?|means?|averages?|avg|medians?|sd|std|stdev|counts?)\W*$"
_PADDING_CHARACTERS = " \t\n\u00a0\u202f\u3000\u200b\u200e\u200f\ufeff\x1a"
_delimited_reader = ContextVar("parser", default=read_delimited_cells)


@contextmanager
def cache_parsed_files() -> Iterator[None]:
    """Cache the cells of the last four text files within the block, for a caller that tries several settings."""
    token = _delimited_reader.set(lru_cache(4)(read_delimited_cells))
    try:
        yield
    finally:
        _delimited_reader.reset(token)


def read_table(
    path: Path,
    *,
    expected_columns: Iterable[str] = (),
    header: int | None = None,
    first_row: int | None = None,
    separator: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> Table:
    """Read the table at `path`, skipping titles above the header, blank rows, comment lines and repeated headers.

    `header` is the header's row number, or 0 for none, and rows before the number `first_row` are skipped. By default,
    the header row and a workbook's `sheet` are those with the most `expected_columns`, and `separator` and `encoding`
    are detected. Unnamed columns are called `column 1` and so on.
    """
    expected_keys = {normalize_header(name) for name in expected_columns}

    def count_expected_names(row: Sequence[str]) -> int:
        return len({normalize_header(cell) for cell in row} & expected_keys)

    if path.suffix.lower() in _PARQUET_SUFFIXES:
        return _read_parquet_table(path)
    if path.suffix.lower() in _WORKBOOK_SUFFIXES:
        cells = read_sheet_cells(
            path, sheet, lambda first_rows: max(map(count_expected_names, _get_top_rows(first_rows)), default=-1)
        )
    elif is_json_lines(path):
        cells = read_json_lines(path, encoding)
        table = _assign_column_names(_build_table_with_trimmed_cells(path, cells), cells.columns)
        return table.filter(table.cells.select(pl.any_horizontal(pl.all().is_not_null())).to_series())
    else:
        cells, separator, encoding = _delimited_reader.get()(path, separator, encoding)
    table = replace(_build_table_with_trimmed_cells(path, cells), decimal_comma=separator == ";", encoding=encoding)
    filled_count = pl.sum_horizontal(False, pl.all().is_not_null())
    is_comment = pl.first().str.contains(r"^(#|//)\s|^#+$").fill_null(False) & (
        filled_count <= max(1, (cells.width - 1) // 2)
    )
    is_content_row = table.row_numbers >= (header or 0)
    if not cells.is_empty():
        is_content_row &= cells.select((filled_count > 0) & ~is_comment).to_series()
    if cells.is_empty() or not is_content_row.any():
        raise QaprefError(f"{path} is empty{f' from row {header} on' if header else ''}. Give a table with a header.")
    table = table.filter(is_content_row)
    names = [""] * cells.width
    if header != 0:
        top_rows = _get_top_rows(table.cells)
        names, header_index = (
            (top_rows[0], 0) if header else _detect_header(top_rows, list(map(count_expected_names, top_rows)))
        )
        is_repeated_header = pl.all_horizontal(
            pl.nth(index).eq_missing(cell or None) for index, cell in enumerate(top_rows[header_index][:8])
        )
        first_data_row = max(first_row or 0, table.row_numbers[header_index] + 1)
        table = table.filter(
            (table.row_numbers >= first_data_row) & ~table.cells.select(is_repeated_header).to_series()
        )
    return _assign_column_names(table, names)


def read_lines_as_table(path: Path) -> Table:
    """Return the non-blank lines of the text file `path` as a table with the column `line`."""
    table = _build_table_with_trimmed_cells(
        path, pl.Series("line", [read_text_with_detected_encoding(path)]).str.split("\n").explode().to_frame()
    )
    check_row_limit(path, len(table.row_numbers))
    return table.filter(table.cells["line"].is_not_null())


def drop_footer_rows(table: Table, key_column: str) -> tuple[Table, list[str]]:
    """Return `table` without its rows of totals, remarks or units, and a list with a note if there were any.

    Such a row has no value, or a label such as "total", in `key_column`.
    """
    keys = table.get_column_as_text(key_column)
    first_column = table.cells.to_series()
    row_labels = keys.fill_null(first_column) if first_column.dtype == pl.String else keys
    is_dropped = row_labels.str.contains(TOTAL_ROW_PATTERN).fill_null(False)
    if keys.null_count():
        is_remark = table.cells.select(pl.sum_horizontal(pl.all().is_not_null()) <= 1).to_series()
        is_dropped |= keys.is_null() & (
            is_remark if _has_numeric_cell(table.cells.row(0)) else is_remark.scatter(0, True)
        )
    note = f"{is_dropped.sum():,} rows of totals, remarks or units were passed over"
    return table.filter(~is_dropped), [
        f"{note}, from {table.format_row_location(index)} on." for index in is_dropped.arg_true()[:1]
    ]


def _read_parquet_table(path: Path) -> Table:
    try:
        scan = pl.scan_parquet(path, glob=False)
        check_row_limit(path, scan.select(pl.len()).collect().item())
        cells = scan.collect()
    except (pl.exceptions.PolarsError, OSError) as error:
        raise QaprefError(f"{path} is not a readable Parquet file ({error}). Save it again.") from None
    return _assign_column_names(_build_table_with_trimmed_cells(path, cells), cells.columns)


def _build_table_with_trimmed_cells(path: Path, cells: pl.DataFrame) -> Table:
    """Return `cells` as a `Table` with row numbers, stripped text, and null for empty text.

    `cells` is modified in place, which halves the peak memory.
    """
    for column_index, dtype in enumerate(cells.dtypes):
        if dtype in (pl.String, pl.Categorical, pl.Enum, pl.Null):
            text = cells.to_series(column_index).cast(pl.String).rechunk().str.strip_chars(_PADDING_CHARACTERS)
            cells.replace_column(column_index, text.set(text == "", None) if (text == "").any() else text)
    return Table(path, cells, pl.int_range(1, cells.height + 1, eager=True))


def _get_top_rows(cells: pl.DataFrame) -> list[list[str]]:
    """Return the first `HEADER_SEARCH_ROWS` rows of `cells`, with "" for null."""
    return [[cell or "" for cell in row] for row in cells.head(HEADER_SEARCH_ROWS).iter_rows()]


def _detect_header(top_rows: list[list[str]], match_counts: list[int]) -> tuple[list[str], int]:
    """Return the column names, and the index of the last header row in `top_rows`.

    `match_counts` is the number of expected column names in each row.
    """
    filled_counts = [1 + sum(map(bool, row[1:])) for row in top_rows]  # pandas and R leave the first name empty
    median_filled_count = sorted(filled_counts)[len(filled_counts) // 2]
    match_counts = [
        match_count * (match_count > 1 or not _has_numeric_cell(row))
        for row, match_count in zip(top_rows, match_counts, strict=True)
    ]
    header_index = max(
        range(len(top_rows)),
        key=lambda index: (match_counts[index], filled_counts[index] > 0.7 * median_filled_count, -index),
    )
    for upper_index in (header_index - 1, header_index):
        if 0 <= upper_index < len(top_rows) - 1 and (
            names := _merge_header_rows(top_rows[upper_index], top_rows[upper_index + 1])
        ):
            return names, upper_index + 1
    return top_rows[header_index], header_index


def _merge_header_rows(upper_row: list[str], lower_row: list[str]) -> list[str] | None:
    """Return the column names of a two-row header, such as `Anna` above `arousal, valence`.

    Return None unless `upper_row` and `lower_row` are both needed to distinguish the columns.

    >>> _merge_header_rows(["file", "Anna", "", "Ben", ""], ["", "A", "V", "A", "V"])
    ['file', 'Anna A', 'Anna V', 'Ben A', 'Ben V']
    """
    repeated_names = {name for name in set(lower_row) if name and lower_row.count(name) > 1}
    groups = [
        upper_name for upper_name, lower_name in zip(upper_row, lower_row, strict=True) if lower_name in repeated_names
    ]
    if len(repeated_names) < 2 or len(set(groups) - {""}) == len(groups) or _has_numeric_cell(lower_row):
        return None
    names = []
    group = ""
    for upper_name, lower_name in zip(upper_row, lower_row, strict=True):
        group = upper_name or group
        names.append(f"{group} {lower_name}".strip() if lower_name in repeated_names else lower_name or upper_name)
    return names if len(set(names) - {""}) == sum(map(bool, names)) else None


def _has_numeric_cell(row: Iterable[object]) -> bool:
    return any(re.fullmatch(r"[-+\d.,]+", str(cell)) for cell in row)


def _assign_column_names(table: Table, names: list[str]) -> Table:
    """Return `table` with the column `names`, without the columns that have neither a name nor a value."""
    columns: dict[str, pl.Series] = {}
    last_named_index = max((index for index, name in enumerate(names) if name), default=len(names))
    duplicate_names = set()
    for index, (name, cells) in enumerate(zip(names, table.cells, strict=True)):
        if not name and cells.null_count() == len(cells):
            continue
        if index > last_named_index and table.encoding:  # extra text there is harmless, but a number is not
            problem = "{} lies beyond the header's last column. Quote cells that hold the separator, or add a header."
            table.raise_if_any_row_invalid(cells.cast(pl.Float64, strict=False).is_not_null(), problem, cells)
        name = escape_column_name(name) or f"column {index + 1}"
        if not columns.setdefault(name, cells).equals(cells):
            duplicate_names.add(name)
    return replace(table, cells=pl.DataFrame(columns), duplicate_columns=frozenset(duplicate_names))
