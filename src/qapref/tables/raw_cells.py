"""Reads all cells of a delimited text file or a workbook as text, before the header row is identified."""

import csv
import io
import re
import zipfile
from collections.abc import Callable
from itertools import chain, islice
from pathlib import Path

import polars as pl

from qapref.errors import QaprefError, format_name_suggestion
from qapref.tables.encoding import decode_text_file, read_validated_file_bytes

MAX_ROWS, MAX_CELLS = 10_000_000, 100_000_000
HEADER_SEARCH_ROWS = 50

_BATCH_ROWS = 50_000  # rows held as Python objects at a time


class AmbiguousSheetError(QaprefError):
    """Several sheets of the workbook at `path` match the expected columns equally well."""

    def __init__(self, path: Path, names: list[str]) -> None:
        suggestion = "Name one as `sheet`, or list under `sheets` those that make one table."
        super().__init__(f"{path}: any of the sheets {', '.join(names)} may be meant. {suggestion}")
        self.sheet_names = names


def check_row_limit(path: Path, row_count: int) -> None:
    """Raise `QaprefError` if `row_count`, the number of rows in `path`, exceeds `MAX_ROWS`."""
    if row_count > MAX_ROWS:
        raise QaprefError(f"{path} has {row_count:,} rows, over the limit of {MAX_ROWS:,}. Use a subset of the corpus.")


def read_delimited_cells(path: Path, separator: str | None, encoding: str | None) -> tuple[pl.DataFrame, str, str]:
    """Return the cells of the text file `path`, with its `separator` and `encoding`, which are detected if None.

    A `separator` of " " matches any run of spaces.
    """
    text, encoding = decode_text_file(path, encoding)
    check_row_limit(path, text.count("\n") - 1)
    if re.match(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:', text):
        raise QaprefError(f"{path} is JSON, not a table. Export the ratings as CSV or JSON Lines.")
    if separator_hint := re.match(r'"?sep=(.)"?[,;\t]*(?=\n)', text):  # Excel's hint
        text, separator = text[separator_hint.end() :], separator_hint[1]
    if separator is None:
        from clevercsv import Detector

        dialect = Detector().detect(text[: text.rfind("\n", 0, 8000) + 1 or 8000], delimiters=list(",;\t|"))
        separator = (dialect and dialect.delimiter) or ","
    if text and '"' not in text and separator != " ":  # without quotes, splitting is several times faster
        line_frame = pl.Series("line", [text.removesuffix("\n")]).str.split("\n").explode().to_frame()
        max_separator_count = line_frame.select(pl.col("line").str.count_matches(separator, literal=True).max()).item()
        cells = line_frame.lazy().select(pl.col("line").str.split_exact(separator, max_separator_count)).unnest("line")
        return cells.collect(engine="streaming"), separator, encoding
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    lines = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8")
    del text
    # polars fails on a stray quotation mark, and Arrow on a title or a short row.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    # polars ingests NUL-joined rows several times faster than separate cells. No cell contains a NUL.
    frames = [pl.DataFrame()]
    batch: list[str] = []
    joined_rows = map("\0".join, reader)
    try:
        for first_row in joined_rows:
            batch += chain([first_row], islice(joined_rows, _BATCH_ROWS - 1))
            rows = pl.Series(batch, dtype=pl.String).str.split("\0").list
            frames.append(rows.to_struct(fields=list(map(str, range(rows.len().to_numpy().max())))).struct.unnest())
            batch.clear()
    except csv.Error:
        row_number = sum(map(len, frames)) + len(batch) + 1
        raise QaprefError(f"{path}, row {row_number}: a quotation mark is unmatched. Correct the row.") from None
    return pl.concat(frames, how="diagonal"), separator, encoding


def read_sheet_cells(path: Path, sheet_name: str | None, score_sheet: Callable[[pl.DataFrame], int]) -> pl.DataFrame:
    """Return the cells of the sheet `sheet_name` in the workbook `path`.

    If that is None, use the sheet whose first rows get the highest value from `score_sheet`.
    """
    import fastexcel

    def read_sheet(name: str, max_rows: int | None = None) -> pl.DataFrame:
        return workbook.load_sheet(name, header_row=None, skip_rows=0, n_rows=max_rows, dtypes="string").to_polars()

    try:
        workbook = fastexcel.read_excel(read_validated_file_bytes(path))
        _check_sheet_cell_limit(path)
        names = workbook.sheet_names
        if sheet_name is not None and sheet_name not in names:
            raise QaprefError(f"{path} has no sheet {sheet_name!r}. {format_name_suggestion(sheet_name, names)}")
        if sheet_name is None and len(names) > 1:
            sheet_scores = {name: score_sheet(read_sheet(name, HEADER_SEARCH_ROWS)) for name in names}
            names = [name for name in names if sheet_scores[name] == max(sheet_scores.values())]
            if len(names) > 1:
                raise AmbiguousSheetError(path, names)
        return read_sheet(sheet_name or names[0])
    except (fastexcel.FastExcelError, zipfile.BadZipFile) as error:
        reason = str(error).splitlines()[0]
        raise QaprefError(f"{path} is not a readable workbook ({reason}). Save it again as xlsx or CSV.") from None


def _check_sheet_cell_limit(path: Path) -> None:
    """Raise `QaprefError` if the used range of a sheet in `path` exceeds `MAX_CELLS`.

    fastexcel allocates every cell up to the last non-empty one, and aborts the process if it runs out of memory.
    """
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        for name in (name for name in archive.namelist() if re.search(r"worksheets/[^/]+\.xml$", name)):
            xml = pl.Series([archive.read(name).decode(errors="replace")])
            cell_tags = xml.str.extract_all(r'[<:]c [^>]*?r="[A-Z]+\d+"[^>/]*>').explode().drop_nulls()
            column_letters, row_numbers = cell_tags.str.extract_groups(r'r="([A-Z]+)(\d+)"').struct.unnest()
            last_column = max(column_letters.unique(), key=lambda letters: (len(letters), letters), default="")
            width = sum(26**exponent * (ord(letter) - 64) for exponent, letter in enumerate(reversed(last_column)))
            height = int(row_numbers.cast(pl.Int64).to_numpy().max(initial=0))
            if width * height > MAX_CELLS:
                raise QaprefError(
                    f"{path}: {Path(name).stem} reaches to cell {last_column}{height}, over the limit of {MAX_CELLS:,} "
                    "cells. Delete the stray cells in that column and that row, or copy the table to a new workbook."
                )
