"""Lists the audio tracks of the files to search, and splits them into chunks, the units of work."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from qapref.audio.decoder import AudioStream, StreamInfo
from qapref.audio.errors import UnusableAudioError
from qapref.audio.loading import DECODING_LIBRARIES
from qapref.parallel import map_in_parallel
from qapref.retrieval.file_discovery import hash_path_and_stat
from qapref.storage.directory_walk import is_valid_unicode
from qapref.storage.key_value_store import KeyValueStore
from qapref.storage.source_hash import hash_code_and_dependencies

CHUNK_SECONDS = 180
STREAM_INFO_SCHEMA = {"seconds": pl.Float64, "cut_short": pl.Boolean, "joined": pl.Boolean, "timed_until": pl.Float64}

_MIN_FILES_FOR_WORKERS = 50
_TRACK_SCHEMA = {"track": pl.Int32, "tracks": pl.Int32, **STREAM_INFO_SCHEMA, "problem": pl.String}


class Chunk(NamedTuple):
    """An interval of one track, with nominal boundaries in seconds.

    `is_last` means that it ends with its track, and `is_unsegmented` that the entire track is scored as one clip.
    """

    id: str
    file: str
    file_identity: str
    track: int
    stream_info: StreamInfo
    start: float
    end: float
    is_last: bool
    is_unsegmented: bool

    def get_shard_index(self, shard_count: int) -> int:
        return int(self.id[:8], 16) % shard_count


def probe_audio_tracks(files: Sequence[Path], cache_directory: Path, *, worker_count: int = 1) -> pl.DataFrame:
    """Return a row for each audio track of `files`, reading only those that `cache_directory` lacks.

    The columns are `file`, `identity`, `track`, `tracks` (their number in the file), and either those of
    `STREAM_INFO_SCHEMA` or a `problem`.
    """
    names = [str(file).encode(errors="backslashreplace").decode() for file in files]
    table = pl.DataFrame(
        {"file": names, "key": map(hash_path_and_stat, files)}, schema={"file": pl.String, "key": pl.String}
    )
    schema = {"found": pl.List(pl.Struct(_TRACK_SCHEMA))}
    store = KeyValueStore(
        cache_directory / "lengths" / hash_code_and_dependencies(__file__, *DECODING_LIBRARIES), schema
    )
    cached = store.read(table["key"])
    store.touch(table["key"])
    cached_keys = set(cached["key"])
    uncached_files = {key: file for key, file in zip(table["key"], files, strict=True) if key not in cached_keys}
    track_lists = map_in_parallel(
        _probe_file_tracks,
        [(file,) for file in uncached_files.values()],
        worker_count if len(uncached_files) >= _MIN_FILES_FOR_WORKERS else 1,
    )
    probed = pl.DataFrame({"key": list(uncached_files), "found": list(track_lists)}, cached.schema)
    has_problem = pl.col("found").list.eval(pl.element().struct["problem"].is_not_null()).list.any()
    store.add(probed.filter(~has_problem))  # a file that could not be opened may open next time
    tracks = table.join(pl.concat([cached, probed]), on="key", maintain_order="left").explode("found").unnest("found")
    return tracks.rename({"key": "identity"})


def iter_track_chunks(recordings: pl.DataFrame, max_unsegmented_seconds: float) -> Iterator[Chunk]:
    """Yield the chunks of each usable track of `recordings`. A track up to `max_unsegmented_seconds` is one clip."""
    usable = recordings.filter(pl.col("problem").is_null())
    for file, file_identity, track, *info_fields in usable.select(
        "file", "identity", "track", *STREAM_INFO_SCHEMA
    ).iter_rows():
        stream_info = StreamInfo(*info_fields)
        # A compressed file's packets are slightly longer than its audio.
        is_unsegmented = stream_info.seconds <= max_unsegmented_seconds + 0.1
        chunk_count = 1 if is_unsegmented else max(1, round(stream_info.seconds / CHUNK_SECONDS))
        for index in range(chunk_count):
            start, is_last = index * CHUNK_SECONDS, index == chunk_count - 1
            chunk_id = hashlib.sha256(f"{file_identity} {track} {index} {is_unsegmented}".encode()).hexdigest()[:32]
            end = stream_info.seconds if is_last else start + CHUNK_SECONDS
            yield Chunk(chunk_id, file, file_identity, track, stream_info, start, end, is_last, is_unsegmented)


def _probe_file_tracks(file: Path) -> list[dict[str, Any]]:
    """Return a row of `_TRACK_SCHEMA` for each track of `file`, or one row with a `problem` if it cannot be opened."""
    if not is_valid_unicode(str(file)):
        return [{"track": 1, "tracks": 1, "problem": "its name is not UTF-8 (rename it)"}]
    try:
        with AudioStream(file) as first_stream:
            # In concatenated MPEG-TS, the later parts are listed as empty tracks.
            is_concatenated = first_stream.format == "mpegts" and first_stream.get_info().joined
            numbers = first_stream.decodable_numbers if is_concatenated else range(1, first_stream.stream_count + 1)
            return [_probe_track(first_stream, track_number) for track_number in numbers]
    except UnusableAudioError as error:
        return [{"track": 1, "tracks": 1, "problem": error.reason}]


def _probe_track(first_stream: AudioStream, track_number: int) -> dict[str, Any]:
    """Return the row of `_TRACK_SCHEMA` for track `track_number` of the file that `first_stream` has open."""
    row = {"track": track_number, "tracks": first_stream.stream_count}
    try:
        if track_number == first_stream.number:
            return row | first_stream.get_info()._asdict()
        with AudioStream(first_stream.path, track_number) as track:
            return row | track.get_info()._asdict()
    except UnusableAudioError as error:
        return row | {"problem": error.reason}
