"""Runs the stages of a search, from sound tracks to scored segments. `qapref rank` is one shard, a workflow many."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from qapref.audio.errors import SILENT
from qapref.audio.loading import MAX_CLIP_SECONDS
from qapref.ranker.inference import Ranker
from qapref.ranker.manifest import hashes_to_uint64
from qapref.retrieval.chunk_tasks import ProgressCallback, TaskContext
from qapref.retrieval.chunking import Chunk, iter_track_chunks
from qapref.retrieval.gain_normalization import add_gain_and_key_columns
from qapref.retrieval.scoring_stage import score_segments
from qapref.retrieval.segmentation_stage import segment_chunks
from qapref.retrieval.segments import SCORED_COLUMNS, get_segment_schema, select_and_cast_segment_columns
from qapref.speech.segmentation import MAX_SEGMENT_SECONDS

NO_SPEECH = "no speech found"

_SKIPPED_SCHEMA = pl.Schema({**get_segment_schema(["file", "track"]), "reason": pl.String()})
_SILENCE_DB = -70.0


@dataclass
class SearchResult:
    """`segments` has `SCORED_COLUMNS`. `skipped` has file and reason, and track until the shards are combined."""

    segments: pl.DataFrame
    skipped: pl.DataFrame
    extracted_count: int = 0  # the number of segments whose features were not cached

    def __post_init__(self) -> None:
        self.segments = select_and_cast_segment_columns(self.segments, SCORED_COLUMNS)


def segment_shard_into_cache(
    ranker: Ranker,
    recordings: pl.DataFrame,
    cache_directory: Path,
    *,
    unsegmented: bool = False,
    shard_index: int = 0,
    shard_count: int = 1,
    progress: ProgressCallback = lambda *_: None,
) -> int:
    """Segment this shard's chunks into `cache_directory`, and return the number of segments.

    A gain depends on the entire recording, so without this step every scoring shard would segment all of it.
    """
    chunks = [
        chunk
        for chunk in _split_recordings_into_chunks(ranker, recordings, unsegmented)
        if chunk.get_shard_index(shard_count) == shard_index
    ]
    segments, _ = segment_chunks(chunks, TaskContext(cache_directory, 1, progress))
    return len(segments)


def segment_and_score_recordings(
    ranker: Ranker,
    recordings: pl.DataFrame,
    cache_directory: Path,
    *,
    unsegmented: bool = False,
    calibrated: bool = False,
    worker_count: int = 1,
    shard_index: int = 0,
    shard_count: int = 1,
    progress: ProgressCallback = lambda *_: None,
) -> SearchResult:
    """Segment and score this shard's chunks of `recordings`, computing only what `cache_directory` lacks.

    `unsegmented` scores each file as one clip, and `calibrated` disables gain normalization. An encoder runs on
    `ranker.device`.
    """
    context = TaskContext(cache_directory, worker_count, progress)
    chunks = _split_recordings_into_chunks(ranker, recordings, unsegmented)
    shard_chunks = {chunk.id: chunk for chunk in chunks if chunk.get_shard_index(shard_count) == shard_index}
    shard_tracks = {(chunk.file, chunk.track) for chunk in shard_chunks.values()}
    track_chunks = [chunk for chunk in chunks if (chunk.file, chunk.track) in shard_tracks]

    segments, problems_by_chunk = segment_chunks(track_chunks, context)
    segments = add_gain_and_key_columns(
        segments, None if calibrated else ranker.require_training_audio_profile().target_level
    )
    segments = segments.filter(
        pl.col("chunk").is_in(list(shard_chunks)), _compute_rankable_segment_mask(segments, ranker)
    )
    segments, scoring_problems, extracted_count = score_segments(segments, shard_chunks, ranker, context)
    problems = [problem for chunk_id in shard_chunks for problem in problems_by_chunk[chunk_id]] + scoring_problems
    return SearchResult(segments, pl.DataFrame(problems, schema=_SKIPPED_SCHEMA, orient="row"), extracted_count)


def merge_shard_search_results(recordings: pl.DataFrame, shards: Sequence[SearchResult]) -> SearchResult:
    """Merge the results of `shards`, and give a reason for every file of `recordings` that has no segment.

    A silent track is not reported if its file has another.
    """
    segments = pl.concat(shard.segments for shard in shards).sort("file", "track", "start")
    unopened = recordings.select("file", "track", reason="problem").drop_nulls()
    skipped = pl.concat([unopened, *(shard.skipped for shard in shards)])
    skipped = skipped.join(recordings.select("file", "track", "tracks"), on=["file", "track"])
    is_only_track = pl.col("tracks") == 1
    skipped = skipped.filter(is_only_track | (pl.col("reason") != SILENT)).select(
        "file", reason=pl.when(is_only_track).then("reason").otherwise(pl.format("track {}: {}", "track", "reason"))
    )
    reported_files = pl.concat([segments.select("file"), skipped.select("file")])
    speechless_files = recordings.select("file").unique().join(reported_files, on="file", how="anti")
    skipped = pl.concat([skipped, speechless_files.with_columns(reason=pl.lit(NO_SPEECH))])
    return SearchResult(segments, skipped.sort("file", "reason"), sum(shard.extracted_count for shard in shards))


def _split_recordings_into_chunks(ranker: Ranker, recordings: pl.DataFrame, unsegmented: bool) -> list[Chunk]:
    """Split `recordings` into chunks. Tracks as short as a segment or a training clip are not segmented."""
    longest_clip = ranker.require_training_audio_profile().longest_clip
    return list(
        iter_track_chunks(recordings, MAX_CLIP_SECONDS if unsegmented else max(MAX_SEGMENT_SECONDS, longest_clip))
    )


def _compute_rankable_segment_mask(segments: pl.DataFrame, ranker: Ranker) -> pl.Series:
    """Return a mask of the `segments` that are speech, study clips, or audible if `ranker` is not for speech."""
    is_study_clip = np.isin(hashes_to_uint64(segments["fingerprint"]), ranker.reference["clips"])
    is_audible = (segments["level"] > _SILENCE_DB) & (not ranker.require_training_audio_profile().is_speech)
    return segments["speech"] | pl.Series(is_study_clip) | is_audible
