"""Writes a report table as CSV and as LaTeX."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import polars as pl
from pylatexenc.latexencode import RULE_DICT, RULE_REGEX, UnicodeToLatexConversionRule, UnicodeToLatexEncoder

from qapref.report.elements import Cell, Number, Table
from qapref.report.table_layout import (
    BEYOND_PLAIN_LATEX,
    COLUMN_PADDING,
    FONT_SIZE,
    INTERVAL_FONT_SIZE,
    LINE_HEIGHT,
    MARKER_WIDTH,
    TWO_COLUMN_WIDTH,
    WIDTH_TOLERANCE,
    Column,
    estimate_line_count,
    estimate_text_width,
    split_columns_into_panels,
)
from qapref.tables.csv_writer import write_spreadsheet_safe_csv

_MAX_FLOAT_LINES = 44  # with a long caption, they fill a page of the class article
_MAX_PENDING_FLOATS = 12  # LaTeX stops with an error if its queue of floats overflows
_RULE_LINES = 2  # the height of a tabular's rules, and of the space after it

_EXTRA_LATEX_ESCAPES = {
    "|": r"\textbar{}", '"': r"\texttt{\char34}", "`": r"\textasciigrave{}",
    "[": "{[}", "]": "{]}", "*": "{*}",  # at the start of a row, the \\ before would swallow these
}  # fmt: skip


def write_table_as_csv_and_latex(table: Table, output_directory: Path, data_label: str) -> None:
    """Write `table` as a CSV file and a LaTeX file into `output_directory`, both labelled with `data_label`."""
    write_spreadsheet_safe_csv(convert_to_dataframe(table, data_label), output_directory / f"{table.name}.csv")
    (output_directory / f"{table.name}.tex").write_text(convert_to_latex(table, data_label), encoding="utf-8")


def convert_to_dataframe(table: Table, data_label: str) -> pl.DataFrame:
    """Return all rows of `table`, unrounded. Deviations, intervals, markers and `data_label` get separate columns."""
    columns: dict[str, pl.Series] = {}

    def add_column_with_unique_name(name: str, values: list) -> None:
        while name in columns:  # a user's name may equal one of ours
            name += " "
        columns[name] = pl.Series(values, strict=False)

    for name, cells in zip(table.csv_header or table.header, zip(*table.rows, strict=True), strict=True):
        add_column_with_unique_name(name, [cell.value if isinstance(cell, Number) else cell for cell in cells])
        if not any(isinstance(cell, Number) for cell in cells):
            continue
        numbers = [cell if isinstance(cell, Number) else Number(0) for cell in cells]
        extra_columns: dict[str, list] = {
            "sd": [number.sd for number in numbers],
            "low": [number.low for number in numbers],
            "high": [number.high for number in numbers],
            "marks": [number.markers or None for number in numbers],
            "note": [
                number.missing_text if number.value is None and number.missing_text != "–" else None
                for number in numbers
            ],
        }
        for suffix, values in extra_columns.items():
            if any(value is not None for value in values):
                add_column_with_unique_name(f"{name} {suffix}", values)
    if data_label:
        add_column_with_unique_name("Data", [data_label] * len(table.rows))
    return pl.DataFrame(columns)


def convert_to_latex(table: Table, data_label: str) -> str:
    r"""Return `table` as LaTeX floats for \input. Excess columns form further panels, and excess rows more floats."""
    caption = " ".join(filter(None, [data_label and f"{data_label}.", table.caption, table.truncation_note]))
    label = f"tab:{re.sub(r'[^A-Za-z0-9]+', '-', table.name)}"
    panels = split_columns_into_panels(table)
    is_narrow = len(panels) == 1 and _sum_padded_column_widths(panels[0]) <= TWO_COLUMN_WIDTH
    environment, placement = ("table", "htbp") if is_narrow else ("table*", "tp")
    floats: list[list[str]] = []
    free_lines = 0
    for tabular, line_count in (entry for columns in panels for entry in _iter_latex_tabulars(table, columns)):
        if line_count > free_lines:
            floats.append([])
            free_lines = _MAX_FLOAT_LINES
        floats[-1].append(tabular)
        free_lines -= line_count
    lines = [r"% Needs \usepackage{booktabs}"]
    for index, tabulars in enumerate(floats):
        title = (
            r"\tablename~\thetable, continued" if index else rf"\caption{{{escape_latex(caption)}}}\label{{{label}}}"
        )
        lines += [
            rf"\begin{{{environment}}}[{placement}]\centering",
            title + r"\par\smallskip",
            rf"\fontsize{{{FONT_SIZE}}}{{{LINE_HEIGHT}}}\selectfont\setlength{{\tabcolsep}}{{{COLUMN_PADDING}pt}}",
            "\\par\\medskip\n".join(tabulars),
            rf"\end{{{environment}}}" + (r"\clearpage" if (index + 1) % _MAX_PENDING_FLOATS == 0 else ""),
        ]
    return "\n".join([*lines, ""])


def _sum_padded_column_widths(columns: Sequence[Column]) -> float:
    return sum(column.width + 2 * COLUMN_PADDING for column in columns)


def _iter_latex_tabulars(table: Table, columns: Sequence[Column]) -> Iterator[tuple[str, int]]:
    """Yield one panel as tabulars of at most `_MAX_FLOAT_LINES`, each with its estimated number of lines."""

    def format_row_with_line_count(row: Sequence[Cell], anchor: str = "t") -> tuple[str, int]:
        cells = (_format_latex_cell(table, row[column.header_index], column, anchor) for column in columns)
        line_count = max(estimate_line_count(row[column.header_index], column.width) for column in columns)
        return " & ".join(cells) + r" \\", line_count

    header, header_lines = format_row_with_line_count(table.header, "b")
    alignment = "".join("r" if table.is_numeric_column[column.header_index] else "l" for column in columns)
    label_width = max(_sum_padded_column_widths(columns), TWO_COLUMN_WIDTH) - 2 * COLUMN_PADDING
    bodies: list[list[str]] = []
    heights: list[int] = []
    for label, rows in table.group_rows():
        if label:
            escaped_label = _escape_and_wrap_latex_text(label, label_width)
            opening = rf"\midrule \multicolumn{{{len(columns)}}}{{l}}{{\itshape {escaped_label}}} \\"
            opening_lines = estimate_line_count(label, label_width) + 1
        else:
            opening, opening_lines = r"\midrule", 0
        for index, (text, line_count) in enumerate(map(format_row_with_line_count, rows)):
            starts_tabular = not bodies or heights[-1] + opening_lines + line_count > _MAX_FLOAT_LINES
            if starts_tabular:
                bodies.append([])
                heights.append(header_lines + _RULE_LINES)
            if starts_tabular or index == 0:
                bodies[-1].append(opening)
                heights[-1] += opening_lines
            bodies[-1].append(text)
            heights[-1] += line_count
    for body, height in zip(bodies, heights, strict=True):
        yield (
            "\n".join([rf"\begin{{tabular}}{{{alignment}}}\toprule", header, *body, r"\bottomrule\end{tabular}"]),
            height,
        )


def _format_latex_cell(table: Table, cell: Cell, column: Column, anchor: str) -> str:
    """Return the LaTeX for `cell`. `anchor` is the vertical alignment of wrapped text, "t" or "b"."""
    if isinstance(cell, int):
        return f"{cell:,}"
    if not isinstance(cell, Number):
        return _escape_and_wrap_latex_text(
            cell or "",
            column.width,
            anchor,
            "raggedleft" if table.is_numeric_column[column.header_index] else "raggedright",
        )
    value = rf"\textbf{{{escape_latex(str(cell))}}}" if cell.is_best else escape_latex(str(cell))
    if marker_count := table.column_suffixes[column.header_index][0]:
        value += rf"\makebox[{MARKER_WIDTH * marker_count}pt][l]{{\textsuperscript{{{escape_latex(cell.markers)}}}}}"
    value = " ".join(filter(None, [value, escape_latex(cell.sd_text)]))
    if not cell.interval_text:
        return value
    interval = rf"\fontsize{{{INTERVAL_FONT_SIZE}}}{{{LINE_HEIGHT}}}\selectfont {escape_latex(cell.interval_text)}"
    return rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{value}\\{interval}\end{{tabular}}"


def _escape_and_wrap_latex_text(text: str, width: float, anchor: str = "t", alignment: str = "raggedright") -> str:
    """Return `text` escaped, in a parbox if it exceeds `width`. Long words break after punctuation or anywhere."""
    if estimate_text_width(text) <= width + WIDTH_TOLERANCE:
        return escape_latex(text)

    def escape_word_with_break_points(word: str) -> str:
        parts = re.split(r"(?<=[-_/=,#])", word) if estimate_text_width(word) > width + WIDTH_TOLERANCE else [word]
        fragments = (
            fragment
            for part in parts
            for fragment in (part if estimate_text_width(part) > width + WIDTH_TOLERANCE else [part])
        )
        return r"\allowbreak{}".join(map(escape_latex, filter(None, fragments)))

    words = " ".join(map(escape_word_with_break_points, text.split()))
    return rf"\parbox[{anchor}]{{{width:.1f}pt}}{{\{alignment}\strut {words}\strut}}"


def escape_latex(text: str) -> str:
    r"""Return LaTeX that prints `text`. pdfLaTeX prints a character that it has no font for by its code point.

    >>> print(escape_latex("a_b & 5% José"))
    a\_b \& 5\% Jos\'e
    """
    printable = "".join(character if character.isprintable() else " " for character in text)
    return re.sub(r"-(?=-)", "-{}", _get_latex_encoder().unicode_to_latex(printable))  # or -- would become a dash


@cache
def _get_latex_encoder() -> UnicodeToLatexEncoder:
    def encode_by_code_point(character: str) -> str:
        return rf"\ifdefined\Umathcode {character}\else{{[U+{ord(character):04X}]}}\fi{{}}"

    rules = [
        UnicodeToLatexConversionRule(RULE_DICT, {ord(key): latex for key, latex in _EXTRA_LATEX_ESCAPES.items()}),
        UnicodeToLatexConversionRule(RULE_REGEX, [(BEYOND_PLAIN_LATEX, lambda match: encode_by_code_point(match[0]))]),
        "defaults",
    ]
    return UnicodeToLatexEncoder(
        conversion_rules=rules, unknown_char_policy=encode_by_code_point, unknown_char_warning=False
    )
