"""Assigns a speaker and other metadata to each bin of a trace corpus."""

import numpy as np
import polars as pl

from qapref.config.corpus import TraceSettings
from qapref.errors import QaprefError
from qapref.rating_tables.clip_metadata import add_clip_metadata, look_up_values, read_speaker_table
from qapref.rating_tables.column_mapping import varies_within_groups
from qapref.rating_tables.segment_times import parse_segment_times
from qapref.tables.table import Table
from qapref.traces.binning import Binning
from qapref.traces.reader import TraceReader
from qapref.traces.table_formats import TRACE_ROLES

_RECOLA_RATERS = {"FM1", "FM2", "FM3", "FF1", "FF2", "FF3"}


def add_speaker_metadata(
    clips: pl.DataFrame, traces: TraceReader, settings: TraceSettings
) -> tuple[pl.DataFrame, list[str]]:
    """Return `clips` with `speaker`, `gender`, `session` and `part` where they are known, and notes.

    `clips` has the columns `recording`, `file` and `bin`. The values come from the tables that `traces` read, and from
    `settings`, whose `speakers` may be a table of speaker turns.
    """
    files, *metadata_columns = pl.concat(traces.metadata_tables, how="diagonal")
    for cells in metadata_columns:
        if not varies_within_groups(cells, files):
            value_by_recording = dict(pl.DataFrame([files, cells]).drop_nulls().rows())
            clips = clips.with_columns(
                pl.col("recording")
                .replace_strict(value_by_recording, default=None, return_dtype=pl.String)
                .alias(cells.name)
            )
        elif cells.name == "split" or (cells.name == "speaker" and not settings.speakers):
            raise QaprefError(
                f"{settings.path}: a recording has more than one {cells.name}. Use one per recording, or set "
                "`speakers` to a table of dialogue turns: recording, start, end, speaker."
            )
    if (speaker_table := read_speaker_table(settings)) and speaker_table.find_column(*TRACE_ROLES["start"]):
        clips = _assign_bin_speakers_from_turns(clips, speaker_table, Binning(traces.panels[0].binning.width))
        speaker_table = None
    is_recola = all(set(panel.traces) <= _RECOLA_RATERS for panel in traces.panels)
    if is_recola and "split" not in clips and not (speaker_table and speaker_table.find_column(*TRACE_ROLES["split"])):
        clips = clips.with_columns(split=pl.col("recording").str.extract(r"^(train|dev|devel|test)_\d+$"))
    clips = add_clip_metadata(clips, clips["recording"], settings, speaker_table)
    if "speaker" in clips or not (is_recola or (clips["file"] != clips["recording"]).all()):
        return clips, []
    consequence = "each RECOLA recording counts as one speaker" if is_recola else "the split is by recording"
    note = f"No `speakers` were given, so {consequence}."
    return clips.with_columns(speaker="file"), [note]


def _assign_bin_speakers_from_turns(clips: pl.DataFrame, table: Table, binning: Binning) -> pl.DataFrame:
    """Return `clips` with the `speaker` whose turns in `table` cover most of each bin, and that table's metadata."""
    recordings, speakers = (
        table.get_column_as_text(table.require_column(*TRACE_ROLES[role])) for role in ("file", "speaker")
    )
    turns = parse_segment_times(table, *(table.require_column(*TRACE_ROLES[role]) for role in ("start", "end")))
    table.raise_if_any_row_invalid(
        ~(turns["end"] < binning.time_limit).fill_null(False), "the turn has no usable end. Give it in seconds."
    )
    turns = turns.with_columns(recording=recordings, speaker=speakers).drop_nulls().join(clips, "recording", "semi")
    if turns.is_empty():
        raise QaprefError(
            f"{table.path} has no speaker's turn in a recording such as {clips['recording'][0]!r}. Add them."
        )
    coverage_tables = []
    for (recording, speaker), speaker_turns in turns.partition_by("recording", "speaker", as_dict=True).items():
        coverage = binning.bin_episodes(
            speaker_turns["start"].to_numpy(), speaker_turns["end"].to_numpy(), np.zeros(speaker_turns.height)
        ).weights
        index = np.flatnonzero(coverage)
        coverage_tables.append(
            pl.DataFrame({"recording": recording, "bin": index, "speaker": speaker, "coverage": coverage[index]})
        )
    dominant_speakers = (
        pl.concat(coverage_tables)
        .sort("coverage", "speaker")
        .unique(["recording", "bin"], keep="last")
        .drop("coverage")
    )
    clips = clips.drop("speaker", strict=False).join(dominant_speakers, ["recording", "bin"], "left")
    for role, key_column in {"gender": "speaker", "session": "recording", "split": "recording"}.items():
        if column := table.find_column(*TRACE_ROLES[role]):
            keys = speakers if key_column == "speaker" else recordings
            clips = clips.with_columns(
                look_up_values(
                    clips[key_column], table, keys, table.get_column_as_text_with_na_as_null(column), key_column
                ).alias(role)
            )
    return clips
