"""Fits a table to a paper's page at a fixed font size. Lengths are in TeX points, estimated for Computer Modern."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from qapref.report.elements import Cell, Number, Table

FONT_SIZE, INTERVAL_FONT_SIZE, LINE_HEIGHT = 8, 7, 9.5
WIDTH_TOLERANCE = 0.01  # for floating-point error
COLUMN_PADDING = 3  # on each side
MARKER_WIDTH = 4
TWO_COLUMN_WIDTH = 220  # below one column of the Interspeech and IEEE templates
TEXT_WIDTH = 340  # below that of the classes article and llncs
_WIDTH_BY_CHARACTER_GROUP = {"ijl.,:;'!|[] ": 2.9, "ftrsI()-": 3.8, "mw%+−=±<>&#@": 7.1, "MW": 8.8}
_CHARACTER_WIDTHS = {
    character: width for characters, width in _WIDTH_BY_CHARACTER_GROUP.items() for character in characters
}
_INTERVAL_SCALE = 0.91  # Computer Modern's smaller sizes are relatively wider
_CODE_POINT_WIDTH = 42  # [U+6124]
# pylatexenc's commands for these need packages or font encodings that a paper may not load.
BEYOND_PLAIN_LATEX = re.compile(r"[^\x00-\u017f\u01cd-\u021fα-ω–—‘’“”†‡…−]|[«»ÐÞðþĄąĐđĘęĮįŉŊŋŲų]")


class Column(NamedTuple):
    header_index: int
    width: float


def estimate_text_width(text: str) -> float:
    """Return the approximate typeset width of `text` at `FONT_SIZE`, in points."""

    def estimate_character_width(character: str) -> float:
        if BEYOND_PLAIN_LATEX.match(character):
            return _CODE_POINT_WIDTH
        if character in _CHARACTER_WIDTHS:
            return _CHARACTER_WIDTHS[character]
        if character.isupper():
            return 6.7
        return 4.3 if character.isdigit() else 4.6

    return sum(map(estimate_character_width, text))


def estimate_line_count(cell: Cell, width: float) -> int:
    """Return the approximate number of lines that `cell` occupies in a column of `width` points."""
    if isinstance(cell, Number):
        return 2 if cell.interval_text else 1
    text_width = estimate_text_width(str(cell or ""))
    if text_width <= width + WIDTH_TOLERANCE:
        return 1
    return math.ceil(1.15 * text_width / width)  # wrapped lines are not full


def split_columns_into_panels(table: Table) -> list[list[Column]]:
    """Return the fewest panels that each fit `TEXT_WIDTH`. Every panel starts with the column of row names."""
    row_name_index = table.key_column_count - 1
    bounds = {
        column_index: _estimate_column_width_bounds(table, column_index)
        for column_index in range(row_name_index, len(table.header))
    }

    def compute_spare_width(column_indices: Sequence[int]) -> float:
        return TEXT_WIDTH - sum(bounds[column_index][0] + 2 * COLUMN_PADDING for column_index in column_indices)

    panels = [[row_name_index]]
    for column_index in list(bounds)[1:]:
        if compute_spare_width([*panels[-1], column_index]) < 0:
            panels.append([row_name_index])
        panels[-1].append(column_index)

    def distribute_spare_width(column_indices: list[int]) -> list[Column]:
        deficits = {column_index: bounds[column_index][1] - bounds[column_index][0] for column_index in column_indices}
        fraction = min(1, compute_spare_width(column_indices) / max(sum(deficits.values()), 1))
        return [
            Column(column_index, bounds[column_index][0] + fraction * deficit)
            for column_index, deficit in deficits.items()
        ]

    return list(map(distribute_spare_width, panels))


def _estimate_column_width_bounds(table: Table, column_index: int) -> tuple[float, float]:
    """Return a column's width with its text wrapped, and with nothing wrapped. Numbers never wrap."""
    title, cells = table.header[column_index], [row[column_index] for row in table.visible_rows]
    cell_width = max(_estimate_cell_width(cell, table.column_suffixes[column_index][0]) for cell in cells)
    unwrapped = max(estimate_text_width(title), cell_width)
    if not table.is_numeric_column[column_index]:
        return min(unwrapped, max(unwrapped / 4, 60), 110), unwrapped
    longest_word = max(map(estimate_text_width, title.split()), default=0)
    minimum = max(min(longest_word, 55), cell_width)
    return minimum, max(minimum, unwrapped)


def _estimate_cell_width(cell: Cell, marker_count: int) -> float:
    if not isinstance(cell, Number):
        return estimate_text_width(f"{cell:,}" if isinstance(cell, int) else cell or "")
    value_width = 1.1 * estimate_text_width(str(cell)) + estimate_text_width(
        cell.sd_text and f" {cell.sd_text}"
    )  # it may be bold
    return max(value_width + MARKER_WIDTH * marker_count, estimate_text_width(cell.interval_text) * _INTERVAL_SCALE)
