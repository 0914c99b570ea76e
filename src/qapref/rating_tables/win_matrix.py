"""Recognize a win matrix, which has a row and a column for each clip, and convert it to a row for each ordered pair."""

from typing import NamedTuple

import polars as pl

from qapref.corpora.id_normalization import map_unique_values, normalize_id
from qapref.rating_tables.column_aliases import split_words
from qapref.rating_tables.pairwise_counts import parse_judgement_counts
from qapref.rating_tables.stimulus_names import AUDIO_SUFFIX_PATTERN
from qapref.rating_tables.table_schema import SOURCE_FILE_COLUMN
from qapref.tables.raw_cells import MAX_ROWS
from qapref.tables.reader import TOTAL_ROW_PATTERN
from qapref.tables.table import Table

ORIENTATIONS = ("row-wins", "column-wins")
_ORIENTATION_BY_CORNER_WORD = {"winner": "row-wins", "loser": "column-wins"}
_DIAGONAL_PATTERN = r"(?i)^(0([.,]0+)?|0[.,]50*|[x×/\\*])$"


class WinMatrix(NamedTuple):
    """`cells` has the columns `row`, `column` and `count`, and a row for each cell outside the diagonal.

    `other_columns` are the table's remaining columns, such as a rater's, aligned with `cells`. `orientation` is one of
    `ORIENTATIONS` if the corner cell settles it, as `winner/loser` does.
    """

    cells: Table
    other_columns: list[pl.Series]
    orientation: str | None


def try_parse_win_matrix(table: Table, *, is_declared: bool = False) -> WinMatrix | None:
    """Return `table` as one or several stacked win matrices, or None if it has another shape.

    Either a column holds the names of other columns, or each file has as many rows as columns. Most cells are numbers.
    The diagonal is empty, 0 or 0.5, unless the rows are named, and the matrix `is_declared` or has audio names.
    """
    column_names = table.take(pl.Series(dtype=pl.UInt32)).get_columns_as_text()
    headers = pl.Series([name for name in column_names if name != SOURCE_FILE_COLUMN], dtype=pl.String)
    headers = headers.filter(~headers.str.contains(TOTAL_ROW_PATTERN))
    if len(headers) < 2 or table.cells.is_empty():
        return None
    corner, labels = _find_row_labels(table, headers)
    names = headers.filter(headers.is_in(labels.implode()))
    if len(names) < 2 or labels.count() * len(names) > MAX_ROWS:
        return None
    text_columns = table.get_columns_as_text()
    row_indices = labels.is_not_null().arg_true().repeat_by(len(names)).explode()
    counts = pl.select(pl.concat_list(text_columns[name].filter(labels.is_not_null()) for name in names)).to_series()
    cells = table.take(row_indices).replace_all_columns(
        labels[row_indices].alias("row"),
        pl.concat([names] * labels.count()).alias("column"),
        counts.explode().alias("count"),
    )
    is_diagonal = cells.cells["row"] == cells.cells["column"]
    diagonal, others = (
        cells.get_column_as_text_with_na_as_null("count").filter(mask) for mask in (is_diagonal, ~is_diagonal)
    )
    has_audio_names = names.str.contains(AUDIO_SUFFIX_PATTERN).all()
    if not (diagonal.str.contains(_DIAGONAL_PATTERN).all() or (corner and (is_declared or has_audio_names))):
        return None
    if 2 * others.str.contains(r"^\d").sum() <= others.count() or not (
        is_declared or has_audio_names or len(names) > 2
    ):
        return None
    other_columns = [
        text_columns[name][row_indices.filter(~is_diagonal)]
        for name in (*headers, SOURCE_FILE_COLUMN)
        if name in text_columns and name not in (corner, *names)
    ]
    orientations = (_ORIENTATION_BY_CORNER_WORD.get(word) for word in split_words(corner or "")[:1])
    return WinMatrix(cells.filter(~is_diagonal), other_columns, next(orientations, None))


def _find_row_labels(table: Table, headers: pl.Series) -> tuple[str | None, pl.Series]:
    """Return the column of row labels, if any, and the one of `headers` that each row of `table` stands for.

    A row of totals or remarks has a null label. No labels are returned if the table is not square.
    """
    header_by_id = {normalize_id(name): name for name in headers}
    for name in headers:
        if any(normalize_id(str(cell)) in header_by_id for cell in table.cells[name].head(2).drop_nulls()):
            cells = table.get_column_as_text(name)
            labels = map_unique_values(cells, lambda cell: header_by_id.get(normalize_id(cell)))
            unmatched = table.filter(labels.is_null() & ~cells.str.contains(TOTAL_ROW_PATTERN).fill_null(False))
            is_remark = unmatched.cells.select(pl.sum_horizontal(pl.all().is_not_null()) <= 1).to_series()
            if is_remark.all() and not (labels == name).any():
                return name, labels
    sources = table.row_numbers.is_null() if table.source_files is None else table.source_files
    is_square = (sources.unique_counts() == len(headers)).all()
    return None, pl.concat([headers] * sources.n_unique()) if is_square else headers.clear()


def describe_largest_win_count(matrix: WinMatrix, orientation: str) -> str:
    """Return what the largest cell of `matrix` means under `orientation`, such as `a.wav beat b.wav 9 times`."""
    row, column, count = matrix.cells.cells.row(matrix.cells.parse_numbers_or_null("count").arg_max() or 0)
    winner, loser = (row, column) if orientation == "row-wins" else (column, row)
    return f"{winner} beat {loser} {count} times"


def reject_triangular_or_symmetric_matrix(matrix: WinMatrix) -> None:
    """Raise `QaprefError` if `matrix` does not count the wins of both clips of a pair."""
    cells = matrix.cells.cells.with_columns(value=matrix.cells.parse_numbers_or_null("count"))
    pairs = cells.group_by("row", "column").agg(pl.col("value").sum(), has_value=pl.col("value").count() > 0)
    pairs = pairs.join(pairs, left_on=("row", "column"), right_on=("column", "row")).filter("has_value")
    if pairs.height > 2 and not pairs["has_value_right"].any():
        matrix.cells.raise_error_with_suggested_settings(
            "only one triangle of the matrix is filled. Count the wins of both clips."
        )
    if pairs.height > 2 and (pairs["value"] == pairs["value_right"]).all():
        matrix.cells.raise_error_with_suggested_settings(
            "the matrix is symmetric, so it looks like similarities or distances. Give counts of wins."
        )


def unpivot_win_matrix(table: Table, orientation: str | None, notes: list[str]) -> Table:
    """Return the win matrix `table` with the columns `winner`, `loser` and `weight`, appending to `notes`.

    Raise `QaprefError` if it is no matrix, or if neither `orientation` nor its corner cell says which clip won.
    """
    matrix = try_parse_win_matrix(table, is_declared=True)
    if matrix is None:
        table.raise_error_with_suggested_settings(
            "it is no win matrix. Head a column with each clip's name, and give the same names in the first column, "
            "or rows in the order of the columns and an empty diagonal. Otherwise remove `matrix`."
        )
    reject_triangular_or_symmetric_matrix(matrix)
    orientation = orientation or matrix.orientation
    if orientation is None:
        table.raise_error_with_suggested_settings(
            f"it looks like a win matrix, in which either {describe_largest_win_count(matrix, ORIENTATIONS[0])} or the "
            "reverse.",
            *(f"matrix: {name}" for name in ORIENTATIONS),
        )
    cells = matrix.cells
    weights = parse_judgement_counts(cells, cells.cells["count"], notes)
    winners, losers = ("row", "column") if orientation == "row-wins" else ("column", "row")
    columns = [cells.cells[winners].alias("winner"), cells.cells[losers].alias("loser"), weights.alias("weight")]
    columns += [column for column in matrix.other_columns if column.name not in ("winner", "loser", "weight")]
    return cells.replace_all_columns(*columns).filter((weights > 0).fill_null(False))
