"""Parse the times of clips that are segments of a longer file, and format their names."""

import re

import polars as pl

from qapref.tables.table import Table

# pandas writes `0 days 00:00:01.5` or `0 days`, and Excel's times of day fall in 1899.
_CLOCK_PATTERN = r"^(?:(\d+) days? ?|1899-12-3[01] )?(?:(?:(\d+):)?(\d+):(\d+(?:[.,]\d+)?))?$"


def parse_segment_times(table: Table, start: str | None, end: str | None) -> pl.DataFrame:
    """Return `start` and `end` in seconds for each row of `table`, from the columns named `start` and `end`.

    Both are null for an unsegmented file. A null `end` alone means the end of the file.
    """
    null_times = pl.repeat(None, len(table.row_numbers), dtype=pl.Float64, eager=True)
    starts, ends = (parse_time_column_as_seconds(table, column) if column else null_times for column in (start, end))
    table.raise_if_any_row_invalid(starts < 0, f"{start} is {{}}. Give seconds from the start of the file.", starts)
    table.raise_if_any_row_invalid(
        ends <= starts.fill_null(0), f"{end} is {{}}, which is not after the start. Correct the times.", ends
    )
    is_unsegmented = ends.is_null() & (starts.fill_null(0) == 0)
    return pl.DataFrame({"start": starts.fill_null(0).set(is_unsegmented, None), "end": ends})


def filter_valid_segments(table: Table, start: str | None, end: str | None) -> Table:
    """Return the rows of `table` whose columns `start` and `end` hold a valid segment, or no times."""
    for column in filter(None, (start, end)):
        is_clock = table.get_column_as_text_with_na_as_null(column).str.contains(_CLOCK_PATTERN).fill_null(True)
        table = table.filter(is_clock | (table.parse_numbers_or_null(column) >= 0).fill_null(False))
    if end is None:
        return table
    return table.filter(
        (
            parse_time_column_as_seconds(table, end)
            > (parse_time_column_as_seconds(table, start).fill_null(0) if start else 0)
        ).fill_null(True)
    )


def build_clip_name_expression(file: str) -> pl.Expr:
    """Return an expression for the clip name, a.wav or a.wav#1.5-4, from the column `file` and `start` and `end`."""
    start, end = (pl.col(name).cast(pl.String).str.strip_suffix(".0") for name in ("start", "end"))
    return pl.coalesce(pl.concat_str(file, pl.lit("#"), start, pl.lit("-"), end.fill_null("")), file).alias("clip")


def parse_time_column_as_seconds(table: Table, column: str) -> pl.Series:
    """Return `column` of `table` in seconds. Cells are seconds or [hours:]minutes:seconds.

    Plain numbers are milliseconds if the column's name ends in `ms`.
    """
    units_per_second = 1000 if re.search(r"(?i)ms\W*$", column) else 1
    if table.parse_numbers_or_null(column).count() == table.cells[column].count():
        return (table.parse_numbers(column) / units_per_second).round(9)
    cells = table.get_column_as_text_with_na_as_null(column)
    clock = cells.str.extract_groups(_CLOCK_PATTERN).struct.unnest()
    parts = (part.str.replace(",", ".").cast(pl.Float64).fill_null(0) for part in clock)
    days, hours, minutes, seconds = parts
    clock_seconds = (days * 86400 + hours * 3600 + minutes * 60 + seconds).set(
        ~cells.str.contains(_CLOCK_PATTERN).fill_null(False), None
    )
    numbers = table.replace_all_columns(cells.set(clock_seconds.is_not_null(), None)).parse_numbers(column)
    return clock_seconds.fill_null(numbers / units_per_second).round(9)
