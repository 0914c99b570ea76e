"""Parse numbers of judgements, which may have thousands separators."""

import polars as pl

from qapref.rating_tables.judgement_schema import JudgementSchema
from qapref.tables.table import Table

_GROUPED_PATTERN = r"^[1-9]\d{0,2}((\.\d{3})+|(,\d{3})+|(['’\s]\d{3})+)$"
_DECIMAL_OR_GROUPED_PATTERN = r"^[1-9]\d{0,2}[.,]\d{3}$"


def parse_judgement_counts(
    table: Table, cells: pl.Series, notes: list[str], *, may_be_fractional: bool = False
) -> pl.Series:
    """Return the non-negative numbers in `cells`, a text column aligned with `table`, appending to `notes`.

    `1.330` is 1330 beside plain integers, and 1.33 beside other fractions. If neither occurs, or if `cells`
    `may_be_fractional` and have no other fraction, it raises `QaprefError`.
    """
    is_grouped = cells.str.contains(_GROUPED_PATTERN).fill_null(False)
    if is_grouped.any():
        other_cells = (
            table.replace_all_columns(cells)
            .get_column_as_text_with_na_as_null(cells.name)
            .filter(~is_grouped)
            .drop_nulls()
        )
        is_ambiguous = cells.str.contains(_DECIMAL_OR_GROUPED_PATTERN).fill_null(False)
        if other_cells.str.contains(r"[.,](\d*[1-9]\d*|000)$").any():
            is_grouped &= ~is_ambiguous
        elif may_be_fractional or other_cells.is_empty() or other_cells.str.contains(r"[.,]").any():
            problem = "whose separator may mark decimals or thousands. Write the counts without thousands separators"
            table.raise_if_any_row_invalid(
                is_ambiguous, f"{cells.name} is {{}}, {problem}, or a fraction with four decimals.", cells
            )
        integers = cells.str.replace_all(r"\D", "")
        for index in is_grouped.arg_true().head(1):
            notes.append(
                f"{is_grouped.sum():,} counts in {cells.name} have thousands separators: "
                f"{cells[index]} in {table.format_row_location(index)} was read as {integers[index]}."
            )
        cells = integers.zip_with(is_grouped, cells)
    values = table.replace_all_columns(cells).parse_numbers(cells.name)
    table.raise_if_any_row_invalid(values < 0, f"{cells.name} is {{}}. Give a number of judgements.", values)
    return values


def parse_judgement_weights(schema: JudgementSchema, notes: list[str]) -> pl.Series | float:
    """Return the number of judgements that each row of `schema.table` stands for, or 1.0 without a `weight` column."""
    if "weight" not in schema.roles:
        return 1.0
    cells = schema.get_cells_for_role("weight")
    if cells.name in schema.table.cells and schema.table.cells[cells.name].dtype.is_numeric():
        values = schema.table.parse_numbers(cells.name)
        schema.table.raise_if_any_row_invalid(values < 0, f"{cells.name} is {{}}. Give a number of judgements.", values)
        return values
    return parse_judgement_counts(schema.table, cells, notes, may_be_fractional="weight" in cells.name.lower())
