"""Detect tables of time-continuous traces, and propose their settings."""

import re
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from qapref.config.corpus import TraceSettings
from qapref.errors import QaprefError
from qapref.rating_tables.column_aliases import (
    VALUE,
    find_role_for_header,
    is_generic_rating_header,
    is_rater_name,
    match_attribute_alias,
)
from qapref.rating_tables.header_vocabulary import (
    QUESTION_WORDS,
    get_listener_rank,
    is_bookkeeping_name,
    list_perceptual_words,
)
from qapref.rating_tables.rater_columns import NUMBERED_NAME_PATTERN
from qapref.rating_tables.scale_parsing import find_off_scale_values, is_missing_value_code
from qapref.rating_tables.segment_times import parse_time_column_as_seconds
from qapref.schema_inference.column_types import derive_attribute_name, find_attribute_name, is_audio_column, is_numeric
from qapref.schema_inference.proposal import Candidate, Proposal
from qapref.schema_inference.rating_columns import find_named_panels, has_common_scale
from qapref.schema_inference.scales import find_scale_bounds
from qapref.tables.encoding import read_first_line
from qapref.tables.table import Table, normalize_header
from qapref.traces.binning import Binning, TracePanel
from qapref.traces.path_parsing import MSP_PART
from qapref.traces.reader import TraceReader, walk_table_directories
from qapref.traces.table_formats import TRACE_ROLES, NotTracesError, read_trace_table, read_trace_table_and_infer_schema

DEFAULT_BIN_SECONDS = 3.0
MSP_LAG_SECONDS = 3.0  # the shift in MSP-Conversation's own Traces/

_MAX_INSPECTED_FILES = 40
_MIN_TRACE_SAMPLES = 5
_DEFAULT_SETTINGS = TraceSettings.model_construct(name="traces")


def contains_traces(path: Path) -> bool:
    """Return whether there are traces at `path`, and no table that rates whole clips."""
    return {_is_trace_file(file) for file in _list_files(path)} - {None} == {True}


def propose_traces(proposal: Proposal) -> None:
    """Complete `proposal`. The threshold is half a rater's typical deviation, since raters use little of a slider."""
    settings = proposal.settings
    proposal.set_value("bin", settings.get("bin", DEFAULT_BIN_SECONDS), "seconds")
    files = [file for file in _list_files(settings["path"]) if _is_trace_file(file) is not False]
    if "lag" not in settings and any(re.fullmatch(rf"{MSP_PART}_\w+", file.stem) for file in files):
        proposal.set_value("lag", MSP_LAG_SECONDS, "the raters' reaction lag in seconds, as in the corpus's Traces/")
    readings = {file: options for file in files if (options := _list_column_options(file, proposal.build_settings()))}
    if readings and "columns" not in settings:
        _propose_columns(proposal, list(readings.values()))
    if proposal.questions:
        return
    paths = list(readings) or [settings["path"]]
    panels, values = _read_panels(paths, proposal)
    if codes := [value for value in find_off_scale_values(values) if is_missing_value_code(value) and value != -1]:
        proposal.set_value("missing", codes, "codes for no rating")
        panels, values = _read_panels(paths, proposal)
    if "scale" not in settings and len(files) < _MAX_INSPECTED_FILES and (bounds := find_scale_bounds(values)):
        proposal.set_value("scale", bounds, "as far as the ratings show")
    deviations = [float(np.nanstd(trace)) for panel in panels for trace in panel.compute_bin_means()]
    typical_deviation = np.median([deviation for deviation in deviations if deviation > 1e-9] or [2.0])
    settings.setdefault("threshold", float(f"{typical_deviation / 2:.1g}"))


def _propose_columns(proposal: Proposal, readings: list[list[dict[str, Any]]]) -> None:
    """Set `columns` from each inspected file's options in `readings`, or ask if no file has only one."""
    columns = _merge_columns([options[0] for options in readings])
    raters = (rater for entry in columns.values() if not isinstance(entry, str | None) for rater in entry)
    if not all(map(NUMBERED_NAME_PATTERN.fullmatch, raters)):  # a file that was not inspected may have another
        files = _list_files(proposal.settings["path"], None)
        every_reading = (_list_column_options(file, proposal.build_settings()) for file in files)
        columns = _merge_columns([options[0] for options in every_reading if options])
    if all(len(options) > 1 for options in readings):
        candidates = [Candidate({"columns": entries}) for entries in (columns, *readings[0][1:])]
        proposal.ask("Are these columns raters or attributes? Remove any that is neither.", candidates)
    elif columns:
        proposal.set_value("columns", columns)


def _merge_columns(readings: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the entries that suit every file. Files may differ in their raters, and numbered ones need no entry."""
    merged: dict[str, Any] = {}
    for key in dict.fromkeys(key for columns in readings for key in columns):
        entries = [columns[key] for columns in readings if key in columns]
        is_uniform = entries.count(entries[0]) == len(readings)
        if all(isinstance(entry, dict) for entry in entries):
            panel = {rater: name for entry in entries for rater, name in entry.items()}
            is_complete = is_uniform and len(readings) < _MAX_INSPECTED_FILES
            if is_complete or not all(map(NUMBERED_NAME_PATTERN.fullmatch, panel)):
                merged[key] = list(panel) if list(panel) == list(panel.values()) else panel
        elif is_uniform:
            merged[key] = entries[0]
    return merged


def _read_panels(paths: list[Path], proposal: Proposal) -> tuple[list[TracePanel], pl.Series]:
    """Return the binned traces at `paths`, and the lowest, highest and median value of each."""
    panels = TraceReader(paths, proposal.build_settings(scale=[-1e6, 1e6]), Binning(proposal.settings["bin"])).panels
    extremes = [value for panel in panels for trace in panel.traces.values() for value in (trace.low, trace.high)]
    medians = [np.nanmedian(means) for panel in panels for means in panel.compute_bin_means()]
    return panels, pl.Series([*extremes, *medians], dtype=pl.Float64)


def _list_files(path: Path, limit: int | None = _MAX_INSPECTED_FILES) -> list[Path]:
    if not path.is_dir():
        return [path]
    return list(islice((Path(file) for directory in walk_table_directories(path) for file in directory.files), limit))


def _is_trace_file(path: Path) -> bool | None:
    """Return True for a table of traces, False for a table that rates whole clips, and None for any other file."""
    try:
        header = re.split(r"[,;\t|]", read_first_line(path))
        header_roles = {find_role_for_header(name.strip('" '), TRACE_ROLES) for name in header}
        if "file" in header_roles and "time" not in header_roles:  # spares reading a large table
            return False if "rater" in header_roles or any(map(find_attribute_name, header)) else None
        table = read_trace_table(path, _DEFAULT_SETTINGS)
        roles = _find_role_columns(table)
        times = parse_time_column_as_seconds(table, roles["time"]) if "time" in roles and "file" in roles else None
        if "file" not in roles:  # timed episodes may also be turns or words
            if "time" in roles:  # raises for the date on which a form was sent
                parse_time_column_as_seconds(
                    table.replace_all_columns(table.cells[roles["time"]].tail(1)), roles["time"]
                )
            may_be_rated = "time" in roles or not roles or any(map(find_attribute_name, table.cells.columns))
            return True if may_be_rated and _list_column_options(path, _DEFAULT_SETTINGS) else None
        if times is None:
            return False if is_audio_column(table, roles["file"]) else None
        keys = pl.DataFrame(
            [table.get_column_as_text(roles[role]) for role in ("file", "rater", "attribute") if role in roles]
        )
    except QaprefError, OSError:
        return None
    steps = keys.with_columns(times.alias("\0time")).select(pl.col("\0time").diff().over(keys.columns)).to_series()
    # Unlike a trace's time, a response time does not rise from row to row.
    return keys.height >= _MIN_TRACE_SAMPLES * keys.n_unique() and (steps < 0).sum() <= 0.1 * len(steps)


def _find_role_columns(table: Table) -> dict[str, str]:
    """Return the first column with an alias of each role. Audio names also identify the `file`."""
    names = table.cells.columns
    audio_column = next((name for name in names if is_audio_column(table, name)), None)
    roles = {role: name for name in reversed(names) if (role := find_role_for_header(name, TRACE_ROLES))}
    return {"file": audio_column} | roles if audio_column else roles


def _list_column_options(path: Path, settings: TraceSettings) -> list[dict[str, Any]]:
    """Return each reading of the file at `path` as entries of `columns`, or none if it holds no traces."""
    try:
        schema, _ = read_trace_table_and_infer_schema(path, settings, set())
    except NotTracesError:
        return []
    except QaprefError:
        try:
            return _list_undocumented_options(read_trace_table(path, settings))
        except QaprefError:
            return []
    columns: dict[str, Any] = {
        role: schema.get_column_name_for_role(role) for role in schema.sources if role in TRACE_ROLES
    }
    for key in schema.rating_keys:
        entry = schema.get_column_name_for_role(key) or {
            dict(slot)["rater"]: name for slot, name in schema.sources[key].items()
        }
        columns[VALUE if is_generic_rating_header(key) else key] = entry
    questions = [name for name in schema.unassigned_columns if normalize_header(name) in QUESTION_WORDS - {"emotion"}]
    return [{"attribute": questions[0]} | columns if questions and VALUE in columns else columns]


def _list_undocumented_options(table: Table) -> list[dict[str, Any]]:
    """Return the readings of `table`. Beside a rater column numbers are attributes, and otherwise may be raters."""
    cells, roles = table.get_columns_as_text(), _find_role_columns(table)
    for name in cells:
        if get_listener_rank(name) is not None and len(cells[name].rle()) * _MIN_TRACE_SAMPLES < len(cells[name]):
            roles.setdefault("rater", name)
        elif normalize_header(name) in QUESTION_WORDS - {"emotion"}:
            roles.setdefault("attribute", name)
    names = [name for name in cells if name not in roles.values() and not find_role_for_header(name, TRACE_ROLES)]
    names = [
        name for name in names if is_numeric(cells[name]) and is_rater_name(name) and not is_bookkeeping_name(name)
    ]
    attributes = {name if len(name) == 1 else derive_attribute_name(name): name for name in names}
    if len(names) == 1 and ("attribute" in roles or not match_attribute_alias(names[0])):
        return [roles | {VALUE: names[0]}]
    if "rater" in roles or set(map(normalize_header, names)) == {"x", "y"}:  # a joystick's axes
        return [roles | attributes] if names else []
    if panels := find_named_panels(names):
        return [roles | entries for entries in panels]
    named = [name for name in names if len(name) > 3 and (find_attribute_name(name) or list_perceptual_words(name))]
    if named or all(map(match_attribute_alias, names)):  # one rater's file. Val and Dom among other names are raters
        return [roles | {derive_attribute_name(name): name for name in named or names}] if names else []
    panel = roles | {VALUE: dict(zip(names, names, strict=True))}
    return [panel] if has_common_scale([cells[name] for name in names]) else [panel, roles | attributes]
