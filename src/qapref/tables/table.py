"""A table of text cells with its source path and row numbers, for error messages."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import NoReturn

import polars as pl

from qapref.errors import QaprefError, format_name_suggestion

_MISSING_VALUE_SPELLINGS = (
    "na",
    "n/a",
    "n.a.",
    "#n/a",
    "<na>",
    "nan",
    "nat",
    "null",
    "none",
    "\\n",
    "-",
    "--",
    "–",
    "—",
    ".",
    "?",
)
_NUMBER_REPLACEMENTS = {",": ".", "−": "-", "–": "-", "'": ""}


@dataclass(frozen=True)
class Table:
    """The rows read from `path`. `cells` are stripped text, or null if empty. Only Parquet keeps non-text dtypes."""

    path: Path
    cells: pl.DataFrame
    row_numbers: pl.Series  # the number of each row, as a spreadsheet shows it
    decimal_comma: bool = False  # true if the comma in 1,234 can only be a decimal separator
    encoding: str | None = None
    duplicate_columns: frozenset[str] = frozenset()  # names of two columns with different values; neither is usable
    source_files: pl.Series | None = None  # the file of each row, if `path` is a directory

    def find_column(self, *names: str) -> str | None:
        """Return the column that matches the first of `names`, ignoring case, spaces and punctuation, or None."""
        columns_by_key = {normalize_header(column): column for column in reversed(self.cells.columns)}
        matches = (name if name in self.cells else columns_by_key.get(normalize_header(name)) for name in names)
        return next(filter(None, matches), None)

    def require_column(self, *names: str) -> str:
        """Return the result of `find_column`, or raise `QaprefError` if no column matches `names`."""
        if column := self.find_column(*names):
            return column
        raise QaprefError(
            f"{self.path} has no column {names[0]!r}. {format_name_suggestion(names[0], self.cells.columns)}"
        )

    def get_column_as_text(self, column: str) -> pl.Series:
        """Return `column` as text. An ID that Parquet stores as 7.0 becomes "7", and a duration is in seconds."""
        cells = self.cells[column]
        if column in self.duplicate_columns:
            self.raise_error_with_suggested_settings(f"two columns are headed {column!r}. Give each a name of its own.")
        if not _has_scalar_dtype(cells):
            self.raise_error_with_suggested_settings(
                f"column {column!r} holds {cells.dtype}. Give one value in each cell."
            )
        cells = cells.dt.total_nanoseconds() / 1e9 if cells.dtype == pl.Duration else cells
        if cells.dtype.is_float():
            return cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
        return cells.cast(pl.String)

    def get_columns_as_text(self, *, columns: Iterable[str] | None = None) -> dict[str, pl.Series]:
        """Return the requested columns, by default all, as text by name, except nested, binary and duplicate ones."""
        names = self.cells.columns if columns is None else columns
        return {
            name: self.get_column_as_text(name)
            for name in names
            if _has_scalar_dtype(self.cells[name]) and name not in self.duplicate_columns
        }

    def get_column_as_text_with_na_as_null(self, column: str) -> pl.Series:
        """Return `column` as text, with null for NA and its other spellings. Not for IDs, which may be any text."""
        cells = self.get_column_as_text(column)
        missing_values = [
            cell
            for cell in cells.filter(cells.str.len_bytes() <= 4).unique()
            if cell.lower() in _MISSING_VALUE_SPELLINGS
        ]
        return cells.set(cells.is_in(missing_values), None) if missing_values else cells

    def parse_numbers_or_null(self, column: str) -> pl.Series:
        """Return `column` as Float64, with null for each cell that is not a finite number."""
        cells = self.cells[column]
        if cells.dtype != pl.Float64:  # by way of text, a float32 4.9 stays 4.9
            cells = self.get_column_as_text(column)
        values = cells.cast(pl.Float64, strict=False)
        if values.null_count() > cells.null_count():
            values = cells.str.normalize("NFKC").str.replace_many(_NUMBER_REPLACEMENTS).cast(pl.Float64, strict=False)
        return values if values.is_finite().all() else values.set(~values.is_finite().fill_null(True), None)

    def parse_numbers(self, column: str, remedy: str = "Correct the cell, or leave it empty.") -> pl.Series:
        """Return `column` as Float64, with null for empty and NA cells.

        Any other non-numeric cell raises an error that names the row and ends with `remedy`.
        """
        values = self.parse_numbers_or_null(column)
        if values.null_count() > self.cells[column].null_count():
            cells = self.get_column_as_text_with_na_as_null(column)
            self.raise_if_any_row_invalid(
                values.is_null() & cells.is_not_null(), f"{column} is {{}}, not a number. {remedy}", cells
            )
        if self.cells[column].dtype == pl.String and not self.decimal_comma:
            has_comma = self.cells[column].str.contains(",", literal=True)
            if has_comma.any() and self.cells[column].filter(has_comma).str.contains(r"^-?[1-9]\d{0,2},\d{3}$").all():
                problem = f"{column} is {{}}, whose comma may mark decimals or thousands. Write it without a comma."
                self.raise_if_any_row_invalid(has_comma, problem, self.cells[column])
        return values

    def replace_all_columns(self, *columns: pl.Series) -> Table:
        """Return a table with the same row numbers and only these `columns`."""
        return replace(self, cells=pl.DataFrame(columns))

    def filter(self, mask: pl.Series) -> Table:
        """Return the rows where `mask` is true, with their original row numbers."""
        return self if mask.all(ignore_nulls=False) else self.take(mask.arg_true())

    def take(self, indices: pl.Series) -> Table:
        """Return the rows at `indices`, with their original row numbers."""
        files = None if self.source_files is None else self.source_files[indices]
        return replace(self, cells=self.cells[indices], row_numbers=self.row_numbers[indices], source_files=files)

    def raise_if_any_row_invalid(self, is_invalid: pl.Series, problem: str, values: pl.Series | None = None) -> None:
        """Raise `QaprefError` with the message `problem` if the mask `is_invalid` marks any row.

        The error locates the first six such rows. The first one's element of `values` replaces `{}` in `problem`.
        """
        if not is_invalid.any():
            return
        indices = is_invalid.arg_true()
        first_index, *other_indices = indices[:6]
        if values is not None:
            value = values[first_index]
            problem = problem.replace("{}", repr(value[:80]) if isinstance(value, str) else f"{value:g}", 1)
        if other_indices:
            remainder = f" and {len(indices) - 6:,} more" if len(indices) > 6 else ""
            problem += f" Likewise {', '.join(map(self.format_row_location, other_indices))}{remainder}."
        self.raise_row_error(first_index, problem)

    def format_row_location(self, index: int) -> str:
        """Return "row N" for the row at `index`, followed by its file if the table has several."""
        location = f"row {self.row_numbers[index]}"
        return location if self.source_files is None else f"{location} of {self.source_files[index]}"

    def raise_error_with_suggested_settings(self, ambiguity: str, *settings: str) -> NoReturn:
        """Raise `QaprefError` describing `ambiguity`. Each of `settings` is a study file line that resolves it."""
        message = f"{self.path}: {ambiguity}"
        if settings:
            alternatives = " or ".join(f"`{setting}`" for setting in settings)
            message += f" Add to the corpus's entry {alternatives}."
        raise QaprefError(message)

    def raise_row_error(self, index: int, problem: str) -> NoReturn:
        """Raise `QaprefError` with the file, the location of the row at `index`, and `problem`."""
        raise QaprefError(f"{self.path}, {self.format_row_location(index)}: {problem}")


def _has_scalar_dtype(cells: pl.Series) -> bool:
    return not cells.dtype.is_nested() and cells.dtype != pl.Binary


@cache
def normalize_header(name: str) -> str:
    """Return the column `name` case-folded, and without spaces and punctuation.

    >>> normalize_header(" Speaker_ID*")
    'speakerid'
    """
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


def escape_column_name(text: str) -> str:
    """Return `text` as a column name that polars does not interpret as a selector, as it does `^x$` and `*`."""
    name = unicodedata.normalize("NFC", " ".join(text.split()))
    return "(*)" if name == "*" else re.sub(r"^\^+(?=.*\$$)", "", name)
