"""Opens a file of predictions, and finds its header and its column of clip names by the names of the rated clips."""

import re
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from qapref.audio.name_matching import AUDIO_SUFFIXES, get_casefolded_file_stem
from qapref.rating_tables.clip_table import CLIP_HEADERS, ClipTable, is_row_counter
from qapref.rating_tables.column_aliases import split_words
from qapref.tables.reader import read_table
from qapref.tables.table import Table, normalize_header

_NAME_WORDS = {*CLIP_HEADERS, "utt", "utterance", "wav", "stimulus"}
_DECIMAL_PATTERN = r"[-+]?\d*[.,]\d+([eE][-+]?\d+)?"


def open_prediction_table(path: Path, clip_names: pl.Series, attributes: Sequence[str]) -> tuple[Table, ClipTable]:
    """Return the table at `path`, and its rows matched by the column that has `clip_names`.

    The header is optional, and cells may be separated by spaces, as in Kaldi's score files. The columns of a file
    without a header are `field 1` and so on.
    """
    stems = set(map(get_casefolded_file_stem, clip_names))
    expected_columns, separator = [*CLIP_HEADERS, *attributes], None
    table = read_table(path, expected_columns=expected_columns)
    if table.cells.width == 1 and table.encoding:
        separator = " "
        table = read_table(path, expected_columns=expected_columns, separator=separator)
    if not table.find_column(*expected_columns) and _is_data_row(table.cells.columns, stems):
        table = read_table(path, header=0, separator=separator)
        table = table.replace_all_columns(
            *(cells.alias(cells.name.replace("column", "field")) for cells in table.cells)
        )
    if table.cells.is_empty():
        table.raise_error_with_suggested_settings("there is a header but no prediction. Add a row for each clip.")
    return table, ClipTable(table, _find_clip_name_column(table, stems, attributes))


def _is_data_row(cells: list[str], stems: set[str]) -> bool:
    """Return whether `cells`, a file's first row, have a decimal, an audio name or one of `stems`."""
    if any(re.fullmatch(_DECIMAL_PATTERN, cell) or cell.lower().endswith(AUDIO_SUFFIXES) for cell in cells):
        return True
    is_numbering = cells == list(map(str, range(len(cells))))  # pandas' default header
    return not is_numbering and any(get_casefolded_file_stem(cell) in stems for cell in cells)


def _find_clip_name_column(table: Table, stems: set[str], attributes: Sequence[str]) -> str | None:
    """Return the column of `table` whose cells name clips with `stems`, or None if no column does.

    Raise `QaprefError` if several such columns differ and none has one of `CLIP_HEADERS`.
    """
    columns = {}
    for index, (name, cells) in enumerate(table.get_columns_as_text().items()):
        # Clips may have numbers as names, which a column of scores would match by chance.
        is_score = index and table.parse_numbers_or_null(name).count() and _NAME_WORDS.isdisjoint(split_words(name))
        is_score = is_score or normalize_header(name) in map(normalize_header, attributes)
        if not is_score and not stems.isdisjoint(map(get_casefolded_file_stem, cells.drop_nulls().unique())):
            columns[name] = cells
    # A reference that several rows share, or the number of a row, may equal a clip's name too.
    for is_name_column in (
        lambda cells: cells.is_unique().all() or cells.name == table.find_column(*CLIP_HEADERS),
        lambda cells: not is_row_counter(cells),
    ):
        columns = {name: cells for name, cells in columns.items() if is_name_column(cells)} or columns
    if not columns:
        return None
    if listed_name := table.replace_all_columns(*columns.values()).find_column(*CLIP_HEADERS):
        return listed_name
    first, *others = columns.values()
    for cells in others:
        if not cells.equals(first):
            table.raise_error_with_suggested_settings(
                f"both {first.name!r} and {cells.name!r} name rated clips. Rename the scored one to `file`."
            )
    return first.name
