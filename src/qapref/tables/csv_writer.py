"""CSV output that is safe to open in a spreadsheet."""

from pathlib import Path
from typing import IO

import polars as pl

_FORMULA_START_PATTERN = r"^([=+\-@\t\r])"


def write_spreadsheet_safe_csv(
    table: pl.DataFrame, target: Path | str | IO[str] | IO[bytes], *, header: bool = True
) -> None:
    """Write `table`, with an apostrophe before any text that a spreadsheet would run as a formula."""
    names = escape_formulas(pl.Series(table.columns))
    columns = (
        escape_formulas(column) if column.dtype in (pl.String, pl.Categorical, pl.Enum) else column for column in table
    )
    pl.DataFrame(dict(zip(names, columns, strict=True))).write_csv(target, include_header=header)


def escape_formulas(cells: pl.Series) -> pl.Series:
    """Return `cells` as text, with an apostrophe before each that a spreadsheet would evaluate as a formula."""
    return cells.cast(pl.String).str.replace(_FORMULA_START_PATTERN, "'$1")


def unescape_formulas(cells: pl.Series) -> pl.Series:
    """Remove the apostrophes that `escape_formulas` adds to `cells`."""
    return cells.str.replace(_FORMULA_START_PATTERN.replace("^", "^'"), "$1")
