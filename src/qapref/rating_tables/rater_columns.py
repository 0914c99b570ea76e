"""Recognize rating columns by their headers: one column per attribute, or one per attribute and rater."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

import polars as pl

from qapref.rating_tables.column_aliases import (
    VOTES,
    is_rater_name,
    match_attribute_alias,
    split_words,
    strip_bracketed_suffix,
)
from qapref.rating_tables.column_mapping import ColumnsBySlot, build_column_by_rater_slot, format_name_list
from qapref.tables.table import Table, normalize_header

NUMBERED_NAME_PATTERN = re.compile(r"\W*([^\W\d_]*)[\W_]*(\d+)\W*")

_RANGE_SUFFIX = re.compile(r"\s*[(\[]\W*\d+(\W+| to \W*)\d+[)\]]\W*$")
_WORD_BOUNDARY = re.compile(r"[\W_]+|(?<=\d)(?=[^\W\d_])|(?<=[^\W\d_])(?=\d)|(?<=[a-z])(?=[A-Z])")
_MAX_CLASSES = 50


def parse_rating_headers(names: list[str], requested_attributes: Collection[str]) -> Iterator[tuple[str, str, str]]:
    """Yield (attribute, rater or "", column) for each of `names` that contains a standard or requested attribute.

    >>> headers = ["Arousal (1-7)", "Warmth (Ann)", "Warmth (Ben)", "a1_V", "arousal_sd"]
    >>> list(parse_rating_headers(headers, ["warmth"]))[::2]
    [('arousal', '', 'Arousal (1-7)'), ('warmth', 'Ben', 'Warmth (Ben)')]
    """
    allow_initials = {"a", "v"} <= {word for name in names for word in split_words(name)}
    requested_by_key = {normalize_header(name): name for name in requested_attributes}
    base_name_counts = Counter(map(strip_bracketed_suffix, names))
    for column in names:
        name = _RANGE_SUFFIX.sub("", column)
        candidates = _list_attribute_rater_header_splits(name)
        # Brackets hold a rater, not a unit, if they alone distinguish the columns.
        if name == strip_bracketed_suffix(name) or base_name_counts[strip_bracketed_suffix(name)] == 1:
            candidates.insert(0, (name, ""))
        for text, rater in candidates:
            attribute = (
                match_attribute_alias(text, allow_initials=allow_initials)
                or requested_by_key.get(normalize_header(text))
                or requested_by_key.get(normalize_header(strip_bracketed_suffix(text)))
            )
            if attribute and (not rater or is_rater_name(rater)):
                yield attribute, rater, column
                break


def _list_attribute_rater_header_splits(header: str) -> list[tuple[str, str]]:
    """Return each split of `header` into (attribute text, rater), with numbered and then short raters first."""
    splits = []
    for boundary in _WORD_BOUNDARY.finditer(header):
        left, right = header[: boundary.start()], header[boundary.end() :].strip("()[] ")
        splits += [
            (text, rater)
            for text, rater in ((left, right), (right, left))
            if text == strip_bracketed_suffix(text) and rater
        ]
    return sorted(splits, key=lambda split: (not NUMBERED_NAME_PATTERN.fullmatch(split[1]), len(split[1])))


def group_rating_columns(table: Table, parsed_headers: list[tuple[str, str, str]]) -> ColumnsBySlot:
    """Return each attribute's columns by slot, from the output of `parse_rating_headers`.

    A column without a rater is ignored if it is the mean of the per-rater columns. Raise `QaprefError` if it is not, or
    if two columns have the same attribute and rater.
    """
    columns: dict[str, dict[str, str]] = defaultdict(dict)
    for attribute, rater, name in parsed_headers:
        if attribute == VOTES and not contains_class_labels(table, name):
            continue
        if (other_name := columns[attribute].setdefault(rater, name)) != name:
            _raise_ambiguous_columns(table, [other_name, name], f"may each hold {attribute}")
    raterless_columns = {
        attribute: column_by_rater.pop("") for attribute, column_by_rater in columns.items() if "" in column_by_rater
    }
    panels = {attribute: select_rater_columns(table, column_by_rater) for attribute, column_by_rater in columns.items()}
    named_raters = _find_named_raters(
        table, [column_by_rater for attribute, column_by_rater in panels.items() if attribute != VOTES]
    )
    sources: ColumnsBySlot = {attribute: {(): name} for attribute, name in raterless_columns.items()}
    for attribute, column_by_rater in panels.items():
        panel = {
            rater: name
            for rater, name in column_by_rater.items()
            if rater in named_raters or NUMBERED_NAME_PATTERN.fullmatch(rater)
        }
        raterless_column = raterless_columns.get(attribute) if panel and attribute != VOTES else None
        if raterless_column and not _is_mean_of_rater_columns(table, raterless_column, panel.values()):
            _raise_ambiguous_columns(table, [raterless_column, *panel.values()], f"may each hold {attribute}")
        if len(panel) > (attribute in raterless_columns):
            sources[attribute] = build_column_by_rater_slot(panel)
    return sources


def _find_named_raters(table: Table, panels: list[dict[str, str]]) -> set[str]:
    """Return the raters in `panels` (one map of rater to column per attribute) who have a name, not a number.

    Each must have a column for each of several attributes, so that one extra column cannot add a rater. Otherwise raise
    `QaprefError`.
    """
    named_raters = {
        rater for panel in panels if len(panel) > 1 for rater in panel if not NUMBERED_NAME_PATTERN.fullmatch(rater)
    }
    panels = [panel for panel in panels if named_raters & set(panel)]
    for panel in panels:
        for missing_rater in sorted(named_raters - set(panel)):
            _raise_ambiguous_columns(table, panel.values(), f"have none by {missing_rater!r} among them")
        has_qualifier = any(
            rater.islower() and name.endswith(rater) for rater, name in panel.items()
        )  # arousal_certainty
        if has_qualifier or len(panels) == 1:
            _raise_ambiguous_columns(table, panel.values(), "may not all be raters")
    return named_raters


def select_rater_columns(table: Table, column_by_rater: dict[str, str]) -> dict[str, str]:
    """Return the entries of `column_by_rater` that follow one naming scheme, or raise `QaprefError` if there are
    several.

    If most raters are numbered, such as r1 and r2, a word that is not in title case is not a rater.
    """
    numbered_raters = {rater: match for rater in column_by_rater if (match := NUMBERED_NAME_PATTERN.fullmatch(rater))}
    if 2 * len(numbered_raters) > len(column_by_rater):
        column_by_rater = {
            rater: name for rater, name in column_by_rater.items() if rater in numbered_raters or rater.istitle()
        }
    prefix_shapes = {(match[1][:1].lower(), len(match[1])) for match in numbered_raters.values()}  # FM1 is like FF2
    name_positions = {name.startswith(rater) for rater, name in column_by_rater.items() if rater not in numbered_raters}
    digit_counts = [len(match[2]) for match in numbered_raters.values()] or [0]
    if len(prefix_shapes) + len(name_positions) > 1 or max(digit_counts) - min(digit_counts) > len(set(digit_counts)):
        _raise_ambiguous_columns(
            table, column_by_rater.values(), "are unlike each other, so they may not all be raters"
        )
    return column_by_rater


def contains_class_labels(table: Table, column: str) -> bool:
    """Return whether `column` is mostly non-numeric text with at most `_MAX_CLASSES` distinct values."""
    cells = (
        table.get_column_as_text(column).drop_nulls()
        if table.cells[column].dtype == pl.String
        else pl.Series(dtype=pl.String)
    )
    has_few_values = 0 < cells.str.to_lowercase().n_unique() <= _MAX_CLASSES
    return has_few_values and 2 * table.parse_numbers_or_null(column).count() < len(cells)


def _is_mean_of_rater_columns(table: Table, column: str, panel_columns: Collection[str]) -> bool:
    """Return whether `column` equals the row mean of `panel_columns`, allowing for rounding to an integer."""
    means = pl.DataFrame([table.parse_numbers_or_null(name) for name in panel_columns]).mean_horizontal()
    return bool(((means - table.parse_numbers_or_null(column)).abs() <= 0.51).all())


def _raise_ambiguous_columns(table: Table, columns: Collection[str], problem: str) -> None:
    suggestions = "columns: {ATTRIBUTE: NAME}", "columns: {ATTRIBUTE: [NAME, NAME]}"
    table.raise_error_with_suggested_settings(f"the columns {format_name_list(list(columns))} {problem}.", *suggestions)
