"""Reads JSON Lines, with one object in each line, as text cells."""

import json
import re
from pathlib import Path
from typing import Any

import polars as pl

from qapref.errors import QaprefError
from qapref.tables.encoding import decode_text_file, read_first_line
from qapref.tables.raw_cells import MAX_CELLS, check_row_limit
from qapref.tables.table import escape_column_name

JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")


def is_json_lines(path: Path) -> bool:
    """Return whether `path` has a suffix of JSON Lines, or starts with an object's key, as NeMo's manifests do."""
    if path.suffix.lower() in JSON_LINES_SUFFIXES:
        return True
    return path.is_file() and bool(re.match(r'\{\s*"[^"]*"\s*:', read_first_line(path)))


def read_json_lines(path: Path, encoding: str | None) -> pl.DataFrame:
    """Return a text column for each key in `path`, and a row for each line, which is null for a blank one.

    A nested value stays JSON. polars' own reader would need one type for each key, and does not locate an error.
    """
    lines = decode_text_file(path, encoding)[0].rstrip().split("\n")
    check_row_limit(path, len(lines))
    columns: dict[str, list[str | None]] = {}
    for index, line in enumerate(lines):
        for key, value in _parse_json_object_line(line, f"{path}, line {index + 1}").items():
            if key not in columns:
                if (len(columns) + 1) * len(lines) > MAX_CELLS:
                    raise QaprefError(f"{path} has over {MAX_CELLS:,} cells. Give each line the same few keys.")
                columns[key] = [None] * len(lines)
            columns[key][index] = _format_json_value_as_text(value)
    if not columns:
        raise QaprefError(f"{path} is empty. Give a JSON object in each line.")
    if len(lines) == 1 and path.suffix.lower() not in JSON_LINES_SUFFIXES:
        raise QaprefError(f"{path} is JSON, not a table. Export it as CSV or JSON Lines.")
    try:
        return pl.DataFrame(
            [pl.Series(escape_column_name(key) or "(unnamed)", cells, pl.String) for key, cells in columns.items()]
        )
    except (pl.exceptions.DuplicateError, UnicodeError) as error:
        raise QaprefError(f"{path} has keys that differ only in spacing, or invalid Unicode ({error}).") from None


def _parse_json_object_line(line: str, location: str) -> dict[str, Any]:
    """Return the JSON object in `line`, which is empty for a blank line. `location` is for errors."""
    try:
        record = json.loads(line.lstrip("\ufeff").strip() or "{}")
    except (ValueError, RecursionError) as error:
        reason = getattr(error, "msg", error)
        raise QaprefError(f"{location} is not valid JSON ({reason}). Give one whole object in each line.") from None
    if not isinstance(record, dict):
        raise QaprefError(f"{location} is not a JSON object. Give one in each line, with a key for each column.")
    return record


def _format_json_value_as_text(value: Any) -> str | None:
    """Return `value` as text. pandas writes a column of ids with a gap as floats, so 7.0 becomes "7"."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
