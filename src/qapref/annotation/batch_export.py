"""Writes a batch from the results of a search: audio under blind names, a rating sheet, and the key."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from qapref.annotation.batch_directory import (
    AUDIO_DIRECTORY,
    KEY_FILE,
    RATINGS_FILE,
    add_batch_to_history,
    check_batch_replaceable,
    create_batch_output_manager,
    find_earlier_batches,
    lock_batch_directories,
    write_preexisting_table_hashes,
)
from qapref.annotation.batch_sampling import SamplingSettings, compute_sampling_orders, sample_annotation_batch_rows
from qapref.annotation.batch_speakers import add_speaker_and_session_columns, build_file_to_speaker_map
from qapref.annotation.candidates import FILE_CHANGED, SEEN_IN_TRAINING, UNREADABLE, build_candidate_segment_table
from qapref.annotation.interval_matching import REQUIRED_COLUMNS, find_picked_segment_ids
from qapref.audio.errors import UnusableAudioError
from qapref.audio.loading import hash_waveform, read_mono_waveform
from qapref.audio.signatures import compute_signature, match_signatures, stack_signatures
from qapref.errors import QaprefError
from qapref.progress import log_message
from qapref.ranker.training_set_hashes import TrainingSetHashes
from qapref.rating_tables.column_aliases import BATCH_KEY_COLUMNS
from qapref.retrieval.clip_export import iter_interval_waveforms, write_wav
from qapref.retrieval.queries import parse_query
from qapref.retrieval.segment_index import SegmentIndex
from qapref.tables.csv_writer import write_spreadsheet_safe_csv
from qapref.tables.reader import read_table
from qapref.tables.table import normalize_header

_SHEET_COLUMNS = ("file", "speaker", "session", "rater")


def write_annotation_batch(
    search_directory: Path,
    batch_directory: Path,
    *,
    queries: Sequence[str] = (),
    size: int | None = None,
    control: float = SamplingSettings.control_fraction,
    per_file: int | None = None,
    within_recordings: bool = False,
    picks: Path | None = None,
    exclude: Sequence[Path] = (),
    repeat: bool = False,
    attributes: Sequence[str] = (),
    speaker_table: Path | None = None,
    speaker_pattern: str | None = None,
    seed: int = 0,
) -> pl.DataFrame:
    """Sample a batch from `search_directory`, write it to `batch_directory`, and log the exclusions.

    The keyword parameters are the options of `qapref batch`. Return the key, with each clip's `speaker` or null.
    """
    if size is None and (queries or not picks):
        raise QaprefError("Give --size, the number of clips to draw.")
    index = SegmentIndex.read(search_directory)
    parsed_queries = [parse_query(text, index.attributes) for text in queries or [index.query]]
    rating_columns = _build_empty_rating_columns(attributes or index.attributes)
    check_batch_replaceable(batch_directory, index.training_set)
    file_speakers = build_file_to_speaker_map(index.segments["file"], speaker_table, speaker_pattern)
    with lock_batch_directories(search_directory, batch_directory):
        candidates = build_candidate_segment_table(
            index, exclude, find_earlier_batches(search_directory, batch_directory), repeat=repeat
        )
        candidates = add_speaker_and_session_columns(candidates, file_speakers)
        picked_ids = (
            find_picked_segment_ids(read_table(picks, expected_columns=REQUIRED_COLUMNS), candidates).to_list()
            if picks
            else []
        )
        if picks and not picked_ids:
            raise QaprefError(f"{picks} has no rows. Tick some on the ranking page, and download them again.")
        if size is not None and len(picked_ids) > size:
            raise QaprefError(
                f"{picks} picks {len(picked_ids):,} segments, more than --size {size}. Raise or omit --size."
            )
        orders = compute_sampling_orders(candidates, parsed_queries, within_recordings=within_recordings, seed=seed)

        inputs = [*candidates["file"].unique(), *filter(None, [picks, speaker_table])]
        with create_batch_output_manager(batch_directory, inputs).stage_files() as staging_directory:
            training_set = None if repeat else index.training_set
            candidates, clips = _sample_and_write_clips(
                candidates,
                orders,
                picked_ids,
                SamplingSettings(size, control, per_file),
                training_set,
                staging_directory / AUDIO_DIRECTORY,
            )
            _log_exclusion_counts(candidates, picked_ids)
            if clips.is_empty():
                source, remedy = (search_directory, "Rank more audio") if size else (picks, "Pick others")
                raise QaprefError(f"No segment of {source} is left to draw. {remedy}, or allow --repeat.")
            session_column = ["session"] if clips["session"].count() else []
            write_spreadsheet_safe_csv(
                clips.select(pl.col("name").alias("file"), "speaker", *session_column).with_columns(rating_columns),
                staging_directory / RATINGS_FILE,
            )
            track_column = ["track"] if (clips["track"] > 1).any() else []
            key = clips.with_columns(pl.col("start", "end").round(3)).select(*BATCH_KEY_COLUMNS, *track_column)
            write_spreadsheet_safe_csv(key, staging_directory / KEY_FILE)
            # Ratings may have arrived while the clips were cut.
            check_batch_replaceable(batch_directory, index.training_set)
            write_preexisting_table_hashes(batch_directory, staging_directory)
        add_batch_to_history(search_directory, batch_directory)
    if size and len(key) < size:
        limit = f" with at most {per_file:,} of each file" if per_file else ""
        log_message(f"Warning: only {len(key):,} of the {size:,} clips could be drawn{limit}.")
    return key.with_columns(clips["speaker"])


def _build_empty_rating_columns(attributes: Sequence[str]) -> list[pl.Expr]:
    """Return the sheet's empty columns, `rater` and `attributes`. Raise `QaprefError` if two names collide."""
    used_names = {"", *_SHEET_COLUMNS}
    for name in attributes:
        if normalize_header(name) in used_names:
            raise QaprefError(f"The sheet cannot have a column {name!r} for ratings. Set other names with --attribute.")
        used_names.add(normalize_header(name))
    return [pl.lit(None, pl.String).alias(name) for name in ("rater", *attributes)]


def _sample_and_write_clips(
    candidates: pl.DataFrame,
    orders: dict[str, np.ndarray],
    picked_ids: list[int],
    settings: SamplingSettings,
    training_set: TrainingSetHashes | None,
    audio_directory: Path,
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Sample clips and write them to `audio_directory`. Repeat until none is rejected.

    Only a written clip reveals that it is in `training_set` under another name. Return `candidates` with the new
    exclusion reasons, and the batch's rows with their `query`.
    """
    written_paths: dict[int, Path] = {}
    while True:
        sampled = sample_annotation_batch_rows(candidates, orders, picked_ids, settings)
        clips = candidates[list(sampled)].with_columns(query=pl.Series(list(sampled.values()), dtype=pl.String))
        rejections = dict.fromkeys(sampled.keys() - written_paths.keys(), UNREADABLE)
        changed_files = set()
        for row, waveform, sample_rate in iter_interval_waveforms(clips.filter(pl.col("id").is_in(list(rejections)))):
            if row["needs_verification"] and not _matches_signature(waveform, sample_rate, row["signature"]):
                changed_files.add(row["file"])
                continue
            path = audio_directory / row["name"]
            write_wav(path, waveform, sample_rate)
            if reason := _find_rejection_reason(path, training_set):
                rejections[row["id"]] = reason
                path.unlink()
            else:
                written_paths[row["id"]] = path
                del rejections[row["id"]]
        if not rejections:
            break
        updated_reason = pl.col("id").replace_strict(
            rejections, default=pl.col("exclusion_reason"), return_dtype=pl.String
        )
        is_changed = pl.col("file").is_in(changed_files) & pl.col("exclusion_reason").is_null()
        candidates = candidates.with_columns(
            exclusion_reason=pl.when(is_changed).then(pl.lit(FILE_CHANGED)).otherwise(updated_reason)
        )
    for displaced_id in written_paths.keys() - sampled.keys():
        written_paths[displaced_id].unlink()
    return candidates, clips.sort("name")


def _matches_signature(waveform: np.ndarray, sample_rate: int, expected: bytes) -> bool:
    """Return whether the audio signature of `waveform` matches `expected`."""
    actual = pl.Series(
        [compute_signature(waveform, sample_rate) if np.isfinite(waveform).all() else None], dtype=pl.Binary
    )
    return not match_signatures(actual, stack_signatures(pl.Series([expected]))).is_empty()


def _find_rejection_reason(clip_path: Path, training_set: TrainingSetHashes | None) -> str | None:
    """Return why the written clip at `clip_path` must be excluded, or None."""
    try:
        fingerprint = hash_waveform(*read_mono_waveform(clip_path))
    except UnusableAudioError:
        return UNREADABLE
    return SEEN_IN_TRAINING if training_set and training_set.contains_fingerprints([fingerprint])[0] else None


def _log_exclusion_counts(candidates: pl.DataFrame, picked_ids: list[int]) -> None:
    """Log the number of `candidates`, and of `picked_ids` among them, for each exclusion reason."""
    reasons = (
        candidates.drop_nulls("exclusion_reason")
        .group_by("exclusion_reason")
        .agg(pl.len(), pl.col("id").is_in(picked_ids).sum(), pl.col("file").first())
    )
    for reason, count, pick_count, file in reasons.sort("exclusion_reason").iter_rows():
        picks_note = f", {pick_count:,} of your picks among them" if pick_count else ""
        example = f", such as {file}" if reason == FILE_CHANGED else ""
        noun = "segment" if count == 1 else "segments"
        log_message(f"Excluded {count:,} {noun} {reason}{example}{picks_note}.")
