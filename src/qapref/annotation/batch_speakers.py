"""Assigns each segment the speaker that the user gave, or else its recording's code, or none."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from qapref.config.corpus import TableSettings
from qapref.config.loading import validate_settings
from qapref.errors import QaprefError
from qapref.importers.ingest import normalize_clip_table_columns
from qapref.rating_tables.batch_clips import build_recording_code_expression
from qapref.rating_tables.clip_metadata import add_clip_metadata, read_speaker_table
from qapref.rating_tables.column_aliases import ROLES
from qapref.rating_tables.column_mapping import format_name_list
from qapref.splits.speaker_split import PARTITIONS
from qapref.splits.split_unit import format_split_unit_count

_REMEDY = "Give --speaker-table or --speaker-pattern, or name the speakers later, where `qapref init` asks."


def build_file_to_speaker_map(files: pl.Series, table: Path | None, pattern: str | None) -> dict[str, str]:
    """Map `files` to speakers as a study file's `speakers` and `speaker_pattern` do. Unmatched files are omitted."""
    if table and pattern:
        raise QaprefError("Give either --speaker-table or --speaker-pattern, not both.")
    files = files.unique().sort()
    if files.is_empty() or not (table or pattern):
        return {}
    entry = {"name": "batch", "path": Path(), "speakers": table, "speaker_pattern": pattern}
    settings = validate_settings(TableSettings, entry, source="options")
    if speaker_table := read_speaker_table(settings):
        file_column, speaker_column = (speaker_table.require_column(*ROLES[role]) for role in ("file", "speaker"))
        speaker_table = speaker_table.replace_all_columns(
            speaker_table.get_column_as_text(file_column), speaker_table.get_column_as_text(speaker_column)
        )
    clips = add_clip_metadata(files.to_frame("clip"), files, settings, speaker_table, source_paths=files)
    return dict(normalize_clip_table_columns(clips).select("clip", "speaker").drop_nulls().iter_rows())


def add_speaker_and_session_columns(candidates: pl.DataFrame, file_speakers: dict[str, str]) -> pl.DataFrame:
    """Add `speaker` and `session`, which keep related segments in one part of a study's split.

    The code of a recording with several segments is their `session` if the speaker is given, and else their `speaker`.
    A file that is a single segment has no code: it would group nothing, and disguise a split by clip.
    """
    user_speaker = pl.col("file").replace_strict(file_speakers, default=None, return_dtype=pl.String)
    recording = pl.when(pl.len().over("file", "track").max().over("file") > 1).then("recording")
    return candidates.with_columns(
        speaker=pl.coalesce(user_speaker, recording), session=pl.when(user_speaker.is_not_null()).then(recording)
    )


def iter_speaker_summary_messages(key: pl.DataFrame) -> Iterator[str]:
    """Yield a message for the clips of `key` with a given speaker, those with a recording code and those with none."""
    has_code = build_recording_code_expression("speaker").is_not_null()
    with_speaker, with_code = key.drop_nulls("speaker").filter(~has_code), key.filter(has_code)
    if not with_speaker.is_empty():
        examples = format_name_list(with_speaker["speaker"].unique().sort().to_list(), 5)
        speaker_count = format_split_unit_count(with_speaker)
        yield f"{len(with_speaker):,} of {len(key):,} clips are of {speaker_count}: {examples}."
    if not with_code.is_empty():
        yield (
            f"{len(with_code):,} of {len(key):,} clips have no speaker, so a study splits them by recording "
            f"({format_split_unit_count(with_code)}). {_REMEDY}"
        )
    if unknown_count := key["speaker"].null_count():
        yield f"The speaker of {unknown_count:,} of {len(key):,} clips is unknown, as each is a whole file. {_REMEDY}"
    elif key["speaker"].n_unique() < len(PARTITIONS):
        yield (
            f"Warning: the batch has {format_split_unit_count(key)}, and a study of it alone "
            f"needs {len(PARTITIONS)} or more."
        )
