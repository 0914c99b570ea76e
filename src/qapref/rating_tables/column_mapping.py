"""Resolve the entries of a corpus's `columns` setting to the columns of a table."""

import re
from collections.abc import Iterable, Mapping

import polars as pl

from qapref.audio.name_matching import AUDIO_SUFFIXES
from qapref.config.corpus import ColumnMapping
from qapref.errors import QaprefError
from qapref.rating_tables.column_aliases import is_rater_name
from qapref.tables.table import Table, escape_column_name

# A row may hold several ratings of an attribute. A slot identifies one by its placeholder values, such as
# (("rater", "Anna"),). It is () if the row holds only one.
Slot = tuple[tuple[str, str], ...]
ColumnsBySlot = dict[str, dict[Slot, str]]  # role or attribute → slot → column

_PLACEHOLDER = re.compile(r"\{(rater|file|n)\}")
_REFERENCE = re.compile(r"\{([^{}]+)\}")


def resolve_declared_columns(table: Table, columns: Mapping[str, ColumnMapping]) -> ColumnsBySlot:
    """Return the column of `table` for each slot of each non-null entry of `columns`."""
    has_several_files = isinstance(columns.get("file"), tuple) or "{n}" in str(columns.get("file"))
    list_placeholder = "n" if has_several_files else "rater"
    reserved = {table.find_column(entry) for entry in columns.values() if isinstance(entry, str) and "{" not in entry}
    reserved |= {table.find_column(key) for key, entry in columns.items() if entry is None}
    sources: ColumnsBySlot = {}
    for key, entry in columns.items():
        if isinstance(entry, tuple):
            sources[key] = {((list_placeholder, str(number)),): name for number, name in enumerate(entry, 1)}
        elif isinstance(entry, dict):
            sources[key] = build_column_by_rater_slot(entry)
        elif entry and _PLACEHOLDER.search(entry) and (key != "file" or "{n}" in entry):
            sources[key] = _match_column_template(table, entry, _PLACEHOLDER, reserved)
        elif entry:
            sources[key] = {(): entry}
    return sources


def build_column_by_rater_slot(column_by_rater: Mapping[str, str]) -> dict[Slot, str]:
    """Return `column_by_rater` with each rater replaced by that rater's slot."""
    return {(("rater", rater),): name for rater, name in column_by_rater.items()}


def resolve_column_reference_to_cells(table: Table, name: str) -> pl.Series:
    """Return the text cells that `name` refers to in `table`.

    `name` is a column, a key in a JSON column (`response.Q0`), a template that joins columns (`{a}/{b}`), or a template
    for checkbox columns (`q.{level}`), which gives the checked levels joined by semicolons.
    """
    if name not in table.cells and "{level}" in name:
        checkbox_columns = _match_column_template(table, name, _REFERENCE).items()
        checked_levels = (
            pl.when(table.get_column_as_text(checkbox).str.contains(r"(?i)^(true|1)$")).then(pl.lit(slot[0][1]))
            for slot, checkbox in checkbox_columns
        )
        return pl.select(pl.concat_str(checked_levels, separator=";", ignore_nulls=True).replace("", None).alias(name))[
            name
        ]
    if name not in table.cells and _REFERENCE.search(name):
        parts = (
            resolve_column_reference_to_cells(table, part) if index % 2 else pl.lit(part)
            for index, part in enumerate(_REFERENCE.split(name))
        )
        return pl.select(pl.concat_str(parts).alias(escape_column_name(name))).to_series()
    column, _, key = name.rpartition(".")
    if not table.find_column(name) and column and (json_column := table.find_column(column)):
        cells = table.get_column_as_text(json_column).str.json_path_match(f"$..[{key!r}]")
        if cells.count():
            cells = cells.str.replace(r'^\{(?:.*"([^"]+)":true.*|(?:"[^"]+":false,?)+)\}$', "$1").replace("", None)
            return cells.str.replace_all(r'^\["|"\]$', "").str.replace_all(r'","', ";").alias(name)
    return table.get_column_as_text(table.require_column(name))


def list_referenced_columns(table: Table, name: str) -> Iterable[str | None]:
    """Return the columns of `table` that the column reference `name` reads, with None for a missing one."""
    if name in table.cells:
        return [name]
    if "{level}" in name:
        return _match_column_template(table, name, _REFERENCE).values()
    references = _REFERENCE.findall(name) or [name]
    return (table.find_column(reference, reference.rpartition(".")[0] or reference) for reference in references)


def varies_within_groups(values: pl.Series, groups: pl.Series) -> bool:
    """Return whether two rows with the same entry in `groups` have different `values`. Nulls are ignored."""
    rows = pl.DataFrame({"group": groups, "value": values}).drop_nulls()
    if ((rows["group"] == rows["group"].shift()) & (rows["value"] != rows["value"].shift())).any():
        return True  # fast path: adjacent rows differ
    return rows.hash_rows().n_unique() > rows["group"].hash().n_unique()


def count_distinct_rows(*columns: pl.Series | None) -> int:
    """Return the number of distinct combinations of values in those `columns` that are not None."""
    return pl.DataFrame({str(index): cells for index, cells in enumerate(columns) if cells is not None}).n_unique()


def format_name_list(names: list[str], max_names: int = 30) -> str:
    """Join the first `max_names` of `names` with commas, followed by the count of any others."""
    text = ", ".join(names[:max_names])
    return f"{text} and {len(names) - max_names:,} more" if len(names) > max_names else text


def _match_column_template(
    table: Table, template: str, placeholder_regex: re.Pattern[str], excluded_columns: Iterable[str | None] = ()
) -> dict[Slot, str]:
    """Return the columns of `table` that match `template`, such as `arousal_{rater}`, by their slots.

    Matches whose `{file}` is an audio name take precedence. Raise `QaprefError` if no column matches.
    """
    parts = placeholder_regex.split(escape_column_name(template))
    literals, placeholders = parts[::2], parts[1::2]
    groups = (r"(\d+)" if placeholder == "n" else "(.+)" for placeholder in placeholders)
    regex = re.compile("".join(re.escape(literal) + next(groups, "") for literal in literals), re.IGNORECASE)
    columns = {
        tuple(sorted(zip(placeholders, match.groups(), strict=True))): name
        for name in table.cells.columns
        if name not in excluded_columns and (match := regex.fullmatch(name))
    }
    audio_columns = {
        slot: name for slot, name in columns.items() if dict(slot).get("file", "").lower().endswith(AUDIO_SUFFIXES)
    }
    rater_columns = {slot: name for slot, name in columns.items() if is_rater_name(dict(slot).get("rater", "any"))}
    if not audio_columns and not rater_columns:
        raise QaprefError(
            f"{table.path} has no column like {template!r} among {format_name_list(table.cells.columns)}."
        )
    return audio_columns or rater_columns
