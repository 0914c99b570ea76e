"""Build the clip table of a rating table: audio paths, segment times and metadata."""

from collections.abc import Iterator

import polars as pl

from qapref.audio.path_resolution import resolve_audio_paths
from qapref.corpora.corpus import get_metadata_column_name
from qapref.corpora.id_normalization import map_unique_values, normalize_id, unify_id_spellings
from qapref.importers.filtered_rows import build_exclusions_for_filtered_clips
from qapref.rating_tables.batch_clips import (
    build_recording_code_expression,
    find_batch_key_file,
    lists_only_whole_files,
    read_source_paths_from_batch_key,
)
from qapref.rating_tables.clip_metadata import add_clip_metadata, look_up_values, read_speaker_table
from qapref.rating_tables.column_aliases import METADATA_ROLES
from qapref.rating_tables.column_mapping import resolve_column_reference_to_cells, varies_within_groups
from qapref.rating_tables.rating_parsing import parse_partition_column
from qapref.rating_tables.segment_times import build_clip_name_expression, filter_valid_segments, parse_segment_times
from qapref.rating_tables.stimulus_names import AUDIO_SUFFIX_PATTERN, extract_file_names
from qapref.rating_tables.wide_to_long import LongTable


def build_clip_table_from_ratings(long_table: LongTable) -> tuple[pl.DataFrame, pl.DataFrame, list[str]]:
    """Return the clips of `long_table`, the exclusions by `where`, and the audio directories and key that it read.

    Also add the column `clip` to `long_table.rows`, and unify the spellings of its raters.
    """
    settings, rows = long_table.settings, long_table.rows
    raw_names = extract_file_names(long_table.rows.cells["file"])
    table_directory = settings.location if settings.location.is_dir() else settings.location.parent
    names = raw_names.unique().sort()
    audio = resolve_audio_paths(
        names,
        [settings.audio, table_directory] if settings.audio else [table_directory],
        search=settings.audio is not None,
    )
    if (is_audio := names.str.contains(AUDIO_SUFFIX_PATTERN)).any():  # the other names may be instruction screens
        screen_texts = names.filter(~is_audio & ~audio.exists & names.str.contains(r"[\s<]"))
        problem = "{} is not the name of an audio file. Correct it, or keep only the rows of trials with `where`."
        rows.raise_if_any_row_invalid(
            raw_names.is_in(screen_texts.implode()) & long_table.rated_rows, problem, raw_names
        )

    files = pl.DataFrame({"raw_name": names, "audio": audio.paths})
    normalized_path = pl.col("audio").str.replace_all("\u00a0", " ")  # two spellings of one file are one clip
    files = files.with_columns(
        file=pl.col("raw_name").min().over(normalized_path), audio=pl.col("audio").min().over(normalized_path)
    )
    start, end = (
        (long_table.get_column_name_for_role(role) or role) if role in rows.cells else None for role in ("start", "end")
    )
    times = (rows.cells[role].alias(name) for role, name in (("start", start), ("end", end)) if name)
    keys = parse_segment_times(rows.replace_all_columns(*times), start, end).with_columns(raw_name=raw_names)
    retained_names = (
        keys.head(len(keys) if long_table.filtered_rows else 0)
        .select(build_clip_name_expression("raw_name"))
        .to_series()
    )
    exclusions = build_exclusions_for_filtered_clips(_iter_clip_names_excluded_by_where(long_table), retained_names)
    keys = (
        keys.join(files, on="raw_name", maintain_order="left")
        .drop("raw_name")
        .with_columns(build_clip_name_expression("file"))
    )
    raters, notes = unify_id_spellings(rows.cells["rater"], "rater")
    long_table.rows = rows.replace_all_columns(*rows.cells.with_columns(*keys, raters))
    long_table.notes = long_table.notes + notes + audio.notes

    clips = keys.unique("clip", maintain_order=True)
    metadata = {
        name: look_up_values(clips["clip"], rows, keys["clip"], cells, "clip")
        for name, cells in _collect_metadata_columns(long_table).items()
    }
    source_paths = read_source_paths_from_batch_key(settings.batch_key, clips["file"]) if settings.batch_key else None
    clips = clips.with_columns(**metadata)
    clips = add_clip_metadata(clips, clips["file"], settings, read_speaker_table(settings), source_paths=source_paths)
    has_codes = "speaker" in clips and clips.select(build_recording_code_expression("speaker").count()).item()
    key_path = has_codes and (settings.batch_key or find_batch_key_file(clips["file"], settings.location))
    if key_path and lists_only_whole_files(key_path):  # a code for each clip would disguise a split by clip
        clips = clips.with_columns(pl.when(build_recording_code_expression("speaker").is_null()).then("speaker"))
        long_table.notes.append(f"By {key_path} each clip is a whole file, so its `rec-…` code is an unknown speaker.")
        return clips, exclusions, [*audio.source_directories, str(key_path)]
    return clips, exclusions, audio.source_directories


def _iter_clip_names_excluded_by_where(long_table: LongTable) -> Iterator[tuple[str, pl.Series]]:
    """Yield the column of each condition of `where`, with the clip names in the rows that it removed."""
    for column, table in long_table.filtered_rows.items():
        for slot, file in long_table.sources.get("file", {}).items():
            sources = (long_table.sources.get(role, {}) for role in ("start", "end"))
            start, end = (column_by_slot.get(slot) or column_by_slot.get(()) for column_by_slot in sources)
            times = (resolve_column_reference_to_cells(table, name).alias(name) for name in (start, end) if name)
            rows = filter_valid_segments(
                table.replace_all_columns(resolve_column_reference_to_cells(table, file).alias("\0file"), *times),
                start,
                end,
            )
            names = parse_segment_times(rows, start, end).with_columns(file=extract_file_names(rows.cells["\0file"]))
            yield column, names.select(build_clip_name_expression("file")).to_series()


def _collect_metadata_columns(long_table: LongTable) -> dict[str, pl.Series]:
    """Return the clip metadata columns of `long_table`, aligned with its `rows`.

    An undeclared gender or session that varies within a clip describes the rater, and is dropped.
    """
    rows = long_table.rows
    extra_columns = set(filter(None, map(long_table.table.find_column, long_table.settings.wanted_columns)))
    metadata = {
        get_metadata_column_name(cells.name): cells
        for cells in long_table.get_input_columns_in_long_format(*extra_columns)
    }
    for role in (role for role in METADATA_ROLES if role in rows.cells):
        metadata[role] = (
            rows.get_column_as_text_with_na_as_null(role) if role in ("gender", "split") else rows.cells[role]
        )
        may_describe_rater = role in ("gender", "session") and role not in long_table.settings.columns
        if may_describe_rater and varies_within_groups(
            map_unique_values(metadata[role], normalize_id), rows.cells["clip"]
        ):
            del metadata[role], long_table.sources[role]
    if "split" in metadata:
        parse_partition_column(rows, "split")  # here an error can name the row
    return metadata
