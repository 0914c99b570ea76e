"""Detects the layout of a trace table: wide, long, one rater's file, or timed episodes."""

import re
from pathlib import Path, PureWindowsPath

import polars as pl

from qapref.config.corpus import ColumnMapping, TraceSettings
from qapref.errors import QaprefError
from qapref.rating_tables.clip_metadata import read_user_table
from qapref.rating_tables.column_aliases import (
    ROLES,
    VALUE,
    VALUE_NAMES,
    VOTES,
    contains_emotion_dimension_names,
    is_rater_name,
)
from qapref.rating_tables.column_mapping import format_name_list
from qapref.rating_tables.table_schema import TableSchema
from qapref.tables.table import Table, normalize_header
from qapref.traces.path_parsing import (
    TraceNames,
    parse_path_with_name_template,
    parse_single_rater_path,
    parse_trace_names_from_path,
    split_emotion_dimension_from_name,
)

_TIME_HEADERS = ("time", "centraltime", "timestamp", "frametime", "timein", "t", "sec", "second")
TRACE_ROLES = ROLES | {
    "time": [header + unit for header in _TIME_HEADERS for unit in ("", "s", "sec", "secs", "seconds", "ms")],
    "file": [*ROLES["file"], "video", "movie", "film", "media", "conversation"],
    "rater": [*ROLES["rater"], "observer"],
}
_CARMA_SEPARATOR = "%%%"


class NotTracesError(QaprefError):
    """A file holds no traces. It is an error if the user names the file; in a directory the file is skipped."""


def read_trace_table_and_infer_schema(
    path: Path, settings: TraceSettings, requested_attributes: set[str]
) -> tuple[TableSchema, TraceNames]:
    """Read the trace table at `path`. Return its schema and the recording, rater and attribute that its path names.

    Raise `NotTracesError` if the file has no time column or no ratings, or does not match `settings.names`.
    """
    if (
        names := parse_path_with_name_template(path, settings.names)
        if settings.names
        else parse_trace_names_from_path(path)
    ) is None:
        raise NotTracesError(f"{path} does not match the template {settings.names!r}. Correct `names`.")
    table = read_trace_table(path, settings)
    is_separator = table.get_column_as_text(table.cells.columns[0]).str.starts_with(_CARMA_SEPARATOR).fill_null(False)
    columns = {}
    for key, mapping in settings.columns.items():
        present = _restrict_to_present_columns(table, mapping)
        if present or not mapping:
            columns[key] = present
    table = table.filter(~is_separator)
    schema = TableSchema(table, columns | {VOTES: None}, TRACE_ROLES)
    if "time" not in schema.sources and not {"start", "end"} <= set(schema.sources):
        suggestion = "Name the time column (seconds) `time`, or the columns of timed episodes `start` and `end`."
        raise NotTracesError(
            f"{path} has no column 'time'. Its columns are {format_name_list(table.cells.columns, 12)}. {suggestion}"
        )
    is_rater_known = "rater" in schema.sources or names.rater is not None or is_separator.any()
    unassigned_columns = schema.unassigned_columns
    numeric_columns = [name for name in unassigned_columns if is_rater_name(name) and _may_hold_numbers(table, name)]
    schema.assign_attribute_columns(
        requested_attributes, None if is_rater_known else numeric_columns, allow_any_name=is_rater_known
    )
    single_rater_columns = []
    if "rater" not in schema.sources:
        single_rater_columns = [name for key in schema.rating_keys if (name := schema.get_column_name_for_role(key))]
    # One rater's file has no columns of raters. Other numeric columns may be raters, and so may `Val` and `Dom`.
    may_have_rater_columns = not (is_rater_known or columns) and (
        set(numeric_columns) & set(schema.unassigned_columns) or any(len(name) <= 3 for name in single_rater_columns)
    )
    is_ambiguous = single_rater_columns and (
        may_have_rater_columns or len(single_rater_columns) < len(schema.rating_keys)
    )
    if table.cells.height and (not schema.rating_keys or is_ambiguous):
        error_type = QaprefError if numeric_columns else NotTracesError
        column_names = format_name_list(unassigned_columns) or "its columns"
        raise error_type(
            f"{path}: it is not clear which of {column_names} hold ratings. Name them in a study file, as "
            "`columns: {arousal: NAME}`, or `columns: {value: [NAME, NAME]}` for a column for each rater."
        )
    if len(schema.rating_keys) == 1 and "attribute" not in schema.sources:
        for name, cells in table.get_columns_as_text(columns=schema.unassigned_columns).items():
            if contains_emotion_dimension_names(cells):
                table.raise_error_with_suggested_settings(
                    f"{name} names several scales.", f"columns: {{attribute: {name}}}"
                )
    if single_rater_columns and not names.rater and not settings.names:
        names = _read_carma_trace_names(path, settings) if is_separator.any() else parse_single_rater_path(path)
    return schema, names._replace(is_carma_export=is_separator.any())


def read_trace_table(path: Path, settings: TraceSettings) -> Table:
    """Read the table of traces at `path`. Two columns without a header are a time and a value."""
    try:
        table = read_user_table(path, settings, extra_columns=[*TRACE_ROLES["time"], *VALUE_NAMES])
    except QaprefError as error:  # a README or a licence need not parse as a table
        raise (NotTracesError(error) if path.suffix.lower() == ".txt" else error) from None
    if re.fullmatch(r"[-+\d.,eE]+ [-+\d.,eE]+", " ".join(table.cells.columns)):
        table = read_user_table(
            path, settings.model_copy(update={"header": 0, "separator": " " if table.cells.width == 1 else None})
        )
        table = table.replace_all_columns(
            *(cells.alias(name) for cells, name in zip(table.cells, ("time", VALUE), strict=False))
        )
    return table


def _restrict_to_present_columns(table: Table, mapping: ColumnMapping) -> ColumnMapping:
    """Return the part of the column `mapping` that `table` has, since files may differ in their raters.

    A list of columns becomes a mapping in which each column names its rater.
    """
    if isinstance(mapping, tuple | dict):
        column_by_rater = mapping if isinstance(mapping, dict) else dict(zip(mapping, mapping, strict=True))
        return {rater: name for rater, name in column_by_rater.items() if table.find_column(name)}
    return mapping if mapping and ("{" in mapping or table.find_column(mapping)) else None


def _may_hold_numbers(table: Table, column: str) -> bool:
    """Return whether `column` of `table` is numeric, or at least half of its first 200 values look numeric."""
    head = table.cells[column].drop_nulls().head(200)
    return head.dtype.is_numeric() or (
        head.dtype == pl.String and 2 * head.str.contains(r"^\W*\d|^NA$").sum() >= len(head)
    )


def _read_carma_trace_names(path: Path, settings: TraceSettings) -> TraceNames:
    """Return the names for the CARMA file `path`, whose preamble has the rated media file and the slider's labels."""
    lines = read_user_table(path, settings.model_copy(update={"header": 0})).cells.head(10).iter_rows()
    metadata = {normalize_header(line[0]): line[1] for line in lines if line[0] and line[1]}
    names = parse_single_rater_path(path, PureWindowsPath(metadata.get("multimediafile", "")).stem)
    labels = [metadata[key] for key in ("lowerlabel", "upperlabel") if key in metadata]
    dimensions = (split_emotion_dimension_from_name(label)[0] for label in labels)
    return names._replace(attribute=names.attribute or next(filter(None, dimensions), " to ".join(labels)))
