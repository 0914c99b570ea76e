"""Reads trace files and directories into bins. Each file is binned as it is read, so a large corpus fits in memory."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from pathlib import Path
from unicodedata import normalize

import numpy as np
import polars as pl

from qapref.config.corpus import TraceSettings
from qapref.corpora.corpus import DIMENSIONS
from qapref.corpora.id_normalization import map_unique_values, normalize_id
from qapref.errors import QaprefError
from qapref.progress import ProgressReporter
from qapref.rating_tables.column_aliases import (
    METADATA_ROLES,
    UNNAMED_ATTRIBUTE,
    is_generic_rating_header,
    match_attribute_alias,
    normalize_attribute_name,
)
from qapref.rating_tables.column_mapping import format_name_list
from qapref.rating_tables.scale_parsing import ScaleParser, is_missing_value_code
from qapref.rating_tables.segment_times import parse_time_column_as_seconds
from qapref.rating_tables.table_schema import TableSchema, format_count_notes
from qapref.storage.directory_walk import DirectoryListing, is_valid_unicode, walk_directories
from qapref.tables.reader import TABLE_SUFFIXES
from qapref.tables.table import Table, escape_column_name
from qapref.traces.binning import MAX_BINS, Binning, Trace, TracePanel
from qapref.traces.path_parsing import TraceNames
from qapref.traces.table_formats import TRACE_ROLES, NotTracesError, read_trace_table_and_infer_schema

MAX_VALUES = 20_000_000  # raters × bins, summed over recordings and attributes

# In a published corpus's root, only this directory holds raters' traces. Others hold features or duplicates.
_TRACE_DIRECTORIES = ("RECOLA-Annotation/emotional_behaviour", "emotional_behaviour", "Annotations", "Traces")
_MIN_CARMA_INTERVAL = 0.05  # seconds; raw samples lie on the grid of a millisecond clock
_CARMA_NOTE = "CARMA files give the mean of the {:g} s before each time, so `lag` is only the raters' reaction lag"
_POLARITY_VALUES = {"high": "1", "pos": "1", "positive": "1", "low": "-1", "neg": "-1", "negative": "-1"}


def walk_table_directories(root: Path) -> Iterator[DirectoryListing]:
    """Yield each directory under `root` with its table files, skipping qapref's result directories.

    If `root` has one of `_TRACE_DIRECTORIES`, only that is walked.
    """
    root = next((root / name for name in _TRACE_DIRECTORIES if (root / name).is_dir()), root)
    for directory in walk_directories([root.absolute()], TABLE_SUFFIXES):
        if {"corpora", "studies"} <= set(directory.subdirectories):
            directory.subdirectories.clear()
        else:
            yield directory


class TraceReader:
    """Reads the files in `paths`, and every trace table under the directories in `paths` that is not in `ignore`.

    `panels` has the traces, binned by `binning`, per recording and attribute. `sources` lists the paths read,
    `applied_conditions` the `where` conditions that matched a column, and `notes` the messages for the user.
    """

    def __init__(
        self, paths: Sequence[Path], settings: TraceSettings, binning: Binning, ignore: Collection[Path | None] = ()
    ) -> None:
        self.scale_parser = ScaleParser(settings)
        self.applied_conditions: set[str] = set()
        self.notes: list[str] = []
        self.metadata_tables = [pl.DataFrame(schema={"file": pl.String})]  # each recording's speaker, gender and so on
        self._settings = settings
        self._binning = binning
        self._value_count = 0
        self._counts = self.scale_parser.counts
        self._traces: dict[tuple[str, str], dict[str, tuple[Trace, Path]]] = defaultdict(dict)
        self._spellings: dict[tuple[str, str], str] = {}
        explicit_files = [path.absolute() for path in paths if not path.is_dir()]
        directories = [directory for path in paths if path.is_dir() for directory in walk_table_directories(path)]
        directory_files = (Path(file) for directory in directories for file in directory.files)
        files = dict.fromkeys([*explicit_files, *(file for file in directory_files if file.resolve() not in ignore)])
        progress = ProgressReporter("Reading traces")
        skip_reasons, unused_columns = [], []
        for count, path in enumerate(files):
            progress(f"{count:,} of {len(files):,} files")
            if not is_valid_unicode(path.name):
                raise QaprefError(f"{str(path)!a} has a name that is not UTF-8. Rename it.")
            try:
                unused_columns += self._add_traces_from_table(
                    *read_trace_table_and_infer_schema(path, settings, self.scale_parser.requested_attributes)
                )
            except NotTracesError as error:
                if path in explicit_files:
                    raise
                skip_reasons.append(str(error))
        if not self._traces:
            reason = next(iter(skip_reasons), "Give tables of times and ratings, and a lag under their length.")
            raise QaprefError(f"{', '.join(map(str, paths[:3]))} holds no traces. {reason}")
        self.sources = [*map(str, files), *(directory.path for directory in directories)]
        sorted_keys = sorted(self._traces, key=lambda key: (key[0], (*DIMENSIONS, key[1]).index(key[1]), key[1]))
        self.panels = [
            TracePanel(*key, {rater: trace for rater, (trace, _) in sorted(self._traces[key].items())}, binning)
            for key in sorted_keys
        ]
        check_total_bin_limit(sum(len(panel.traces) * panel.bin_count for panel in self.panels))
        self.scale_parser.check_configured_attributes_exist({panel.attribute for panel in self.panels}, paths[0])
        self.notes += format_count_notes(self._counts)
        if unused_columns:
            self.notes.append(f"Not used: {format_name_list(list(dict.fromkeys(unused_columns)), 20)}.")
        if skip_reasons:
            self.notes.append(
                f"{len(skip_reasons):,} of {len(files):,} files were skipped. The first: {skip_reasons[0]}"
            )

    def require_two_raters(self) -> None:
        """Raise `QaprefError` if no panel has two raters, and add a note if only some have."""
        if single_rater_panels := [panel for panel in self.panels if len(panel.traces) < 2]:
            first = single_rater_panels[0]
            example = f"{first.attribute} in {first.recording!r}, by {next(iter(first.traces))!r}"
            if len(single_rater_panels) == len(self.panels):
                raise QaprefError(
                    f"Agreement needs two raters, and each trace has one, such as {example}. Add the other raters' "
                    "files, or set `names` (or --names) to a template for the file paths, such as "
                    "'{attribute}/{rater}_{recording}'."
                )
            self.notes.append(
                f"{len(single_rater_panels):,} traces, such as {example}, have no second rater and so no agreement."
            )

    def _add_traces_from_table(self, schema: TableSchema, names: TraceNames) -> list[str]:
        """Add the traces of the table in `schema`, and return its unused columns. `names` come from its path."""
        table = schema.table
        unused_columns = schema.unassigned_columns
        self._counts["files have a header but no rows"] += table.cells.is_empty()
        if table.cells.is_empty():
            return unused_columns
        if names.rater and not self._settings.names and not self.notes:
            assumption = f"{table.path.name} was taken as rater {names.rater!r} in {names.recording!r}"
            self.notes.append(f"{assumption}. If not, give `names`.")
        where = {
            name: condition
            for name, condition in self._settings.where.items()
            if name not in TRACE_ROLES and table.find_column(name)
        }

        def resolve_attribute_name(name: str) -> str:
            """Return the attribute of the rating column `name`: its own, or else the one in the file's path."""
            is_configured = name in schema.columns and name != "value"
            if "attribute" in schema.sources or match_attribute_alias(name) or is_configured:
                return name
            return normalize_attribute_name(
                names.attribute or (UNNAMED_ATTRIBUTE if is_generic_rating_header(name) else name)
            )

        def parse_rating_cells(table: Table, cells: pl.Series, name: str) -> pl.Series:
            if "time" not in schema.sources:  # episodes may be rated in words
                cells = map_unique_values(cells, lambda cell: _POLARITY_VALUES.get(cell.lower(), cell))
            return self.scale_parser.parse_ratings(table, cells, resolve_attribute_name(name))

        frames, attributes, is_rated = schema.filter_rows_and_parse_ratings(where, parse_rating_cells)
        table = schema.table.filter(is_rated)
        self.applied_conditions |= set(where)
        self._counts.update(schema.counts)
        times = self._parse_times(schema, table)
        if names.is_carma_export and len(times) == 1 and (interval := _infer_carma_averaging_seconds(times[0])):
            times = np.array([times[0] - interval, times[0]])
            self._counts[_CARMA_NOTE.format(interval)] += 1
        for unfiltered_frame in frames:
            frame = unfiltered_frame.filter(is_rated)
            for rows, recording, rater in self._iter_row_indices_by_trace(table.replace_all_columns(*frame), names):
                for cells in frame:
                    if cells.name not in attributes or not cells[rows].count():
                        continue
                    rated_rows = rows.filter(cells[rows].is_not_null())
                    key = (recording, escape_column_name(resolve_attribute_name(cells.name)), rater)
                    trace_table = table.replace_all_columns(cells).take(rated_rows)
                    self._bin_and_store_trace(
                        trace_table, times[:, rated_rows], key, has_unused_columns=bool(unused_columns)
                    )
        return unused_columns

    def _iter_row_indices_by_trace(self, table: Table, names: TraceNames) -> Iterator[tuple[pl.Series, str, str]]:
        """Yield (row indices, recording, rater) for each trace in `table`, and store its recordings' metadata.

        `names` supplies the recording and the rater where `table` has no such column.
        """
        defaults = {"file": names.recording, "rater": names.rater or ""}
        for role in defaults.keys() & table.cells.columns:
            table.raise_if_any_row_invalid(table.cells[role].is_null(), f"{role} is empty. Fill it in on every row.")
        cells = table.cells.with_columns(
            pl.lit(defaults[role]).alias(role) for role in defaults.keys() - table.cells.columns
        )
        files, raters = (
            map_unique_values(cells[role], partial(self._get_first_spelling, role)) for role in ("file", "rater")
        )
        if metadata_roles := [role for role in METADATA_ROLES if role in cells]:
            self.metadata_tables.append(cells.select(files, *metadata_roles).unique())
        codes = np.array([column.cast(pl.Categorical).to_physical() for column in (files, raters)])
        order = np.lexsort(codes).astype(np.uint32)  # sorting takes less memory than group_by
        if not len(order):
            return
        group_starts = np.flatnonzero(np.diff(codes[:, order]).any(axis=0)) + 1
        for rows in np.split(order, group_starts):
            yield pl.Series(rows), files[int(rows[0])], raters[int(rows[0])]

    def _get_first_spelling(self, role: str, name: str) -> str:
        """Return the first spelling read of the id `name` in `role`, among those that normalize to the same id."""
        return self._spellings.setdefault((role, normalize_id(name)), normalize("NFC", name))

    def _parse_times(self, schema: TableSchema, table: Table) -> np.ndarray:
        """Return the seconds in `table`: [1, rows] for samples, or [2, rows] for the starts and ends of episodes."""
        binning = self._binning
        columns = []
        if "Central_Time" in table.cells and binning.lag:
            raise QaprefError(f"{table.path} is already shifted for the raters' reaction lag. Remove `lag`.")
        for role in ["time"] if "time" in schema.sources else ["start", "end"]:
            name = table.require_column(schema.get_column_name_for_role(role) or role)
            times = parse_time_column_as_seconds(table, name)
            columns.append(times)
            table.raise_if_any_row_invalid(times.is_null(), f"{name} is empty. Give the time of every rating.")
            problem = f"{name} is {{}}, past the limit of {MAX_BINS:,} bins of {binning.width:g} s."
            suggestion = "Give seconds from the recording's start (or milliseconds in `time_ms`), or use longer bins."
            table.raise_if_any_row_invalid(times >= binning.time_limit, f"{problem} {suggestion}", times)
        if len(columns) == 2:
            table.raise_if_any_row_invalid(
                columns[1] < columns[0], "the episode ends before it starts. Correct the times."
            )
            self._counts["episodes have no length and so no weight"] += int((columns[0] == columns[1]).sum())
        return np.array([column.to_numpy() for column in columns])

    def _bin_and_store_trace(
        self, rows: Table, times: np.ndarray, key: tuple[str, str, str], *, has_unused_columns: bool
    ) -> None:
        """Bin the values in `rows` at `times`, and store the trace under `key`: (recording, attribute, rater).

        With `has_unused_columns`, repeated times may mean that such a column separates several traces. Raise
        `QaprefError` if many times repeat then, or if `key` already has a trace.
        """
        recording, attribute, rater = key
        values = rows.cells.to_series().to_numpy()
        if any(
            is_missing_value_code(extreme) and (extreme != -1 or (np.abs(values) >= 1).all())
            for extreme in (values.min(), values.max())
        ):
            self.scale_parser.reject_off_scale_values(
                rows, rows.cells.to_series(), attribute
            )  # -1 is a valid value on a bipolar slider
        description = f"{attribute} by rater {rater!r} in recording {recording!r}"
        time_steps = np.diff(times[0])
        # A coarse clock may repeat a time. Times that start over belong to another trace, and must not be averaged in.
        if len(times) == 1 and ((time_steps < 0).any() or (has_unused_columns and (time_steps == 0).any())):
            is_repeated = ~pl.Series(times[0]).is_first_distinct()
            suggestion = "Name the column that separates them as `file`, `attribute` or `rater` under `columns`."
            rows.raise_if_any_row_invalid(
                is_repeated & (is_repeated.sum() > 0.3 * len(is_repeated)),
                f"most times of {description} occur again. {suggestion}",
            )
        trace = (
            self._binning.bin_samples(times[0], values)
            if len(times) == 1
            else self._binning.bin_episodes(times[0], times[1], values)
        )
        self._counts["ratings lie before time 0, once any lag is taken off, and were left out"] += trace.early_count
        if not trace.weights.any():
            return
        if duplicate := self._traces[recording, attribute].get(rater):
            raise QaprefError(
                f"{duplicate[1]} and {rows.path} both hold {description}. Remove one, or give `names` a template "
                "that distinguishes them, such as '{attribute}/{recording}_{rater}'."
            )
        self._traces[recording, attribute][rater] = trace, rows.path
        self._value_count += len(trace.totals) // self._binning.slices
        check_total_bin_limit(self._value_count)


def _infer_carma_averaging_seconds(times: np.ndarray) -> float | None:
    """Return the length in seconds of the intervals that end at CARMA's `times`, or None if they are raw samples.

    CARMA averages its samples over equal intervals from time 0, and omits the rating of an interval without any.

    >>> [_infer_carma_averaging_seconds(np.array(times)) for times in ([0.5, 1, 2], [0, 1, 2], [0.031, 0.064, 0.098])]
    [0.5, None, None]
    """
    steps = np.diff(times, prepend=0)
    if not len(steps) or (interval := float(steps.min())) < _MIN_CARMA_INTERVAL:
        return None
    return interval if np.allclose(steps / interval, np.rint(steps / interval)) else None


def check_total_bin_limit(count: int) -> None:
    """Raise `QaprefError` if `count`, the number of bins over all raters and panels, exceeds `MAX_VALUES`."""
    if count > MAX_VALUES:
        raise QaprefError(f"The traces fill over {MAX_VALUES:,} bins in all. Use longer bins, or fewer recordings.")
