"""Writes Opus excerpts of the intervals that a browser cannot play, or cannot seek to exactly, in the recording."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

import av
import numpy as np
import polars as pl
import soxr

from qapref.audio.decoder import AudioStream, StreamInfo
from qapref.audio.errors import UnusableAudioError
from qapref.retrieval.clip_export import iter_interval_waveforms
from qapref.retrieval.file_discovery import hash_path_and_stat
from qapref.storage.atomic_write import write_atomically
from qapref.storage.source_hash import hash_code_and_dependencies

EXCERPT_DIRECTORY = "listen"
MAX_EXCERPT_BYTES = 100_000_000
MAX_SOURCE_HOURS = 50  # of recordings, since seeking in an MP3 decodes all that precedes the position
_MIN_EXCERPTS = 50  # intervals that are exempt from `MAX_SOURCE_HOURS`

PlaybackAccuracy = Literal["exact", "rough", "other track"]

_BROWSER_FORMATS = ("wav", "flac", "ogg", "mov", "matroska", "mp3")
_BROWSER_CODECS = ("pcm_u8", "pcm_s16le", "pcm_s24le", "pcm_f32le", "flac", "vorbis", "opus", "aac", "mp3")
_OPUS_SAMPLE_RATE = 48_000
_OPUS_OPTIONS = {"b": "48k", "vbr": "off", "application": "lowdelay", "compression_level": "0"}  # the fastest
_BYTES_PER_SECOND, _BYTES_PER_FILE = 6_100, 600


def probe_browser_playback_accuracy(
    file: str, track_number: int, stream_info: StreamInfo, is_unsegmented: bool
) -> PlaybackAccuracy:
    """Return how accurately a browser plays an interval of track `track_number` directly from `file`."""
    if track_number > 1:
        return "other track"
    with suppress(UnusableAudioError), AudioStream(file, track_number, stream_info) as track:
        is_supported = track.format in _BROWSER_FORMATS and track.codec in _BROWSER_CODECS
        can_seek_exactly = not stream_info.joined and (is_unsegmented or track.format != "mp3")
        if is_supported and track.stream_count == 1 and can_seek_exactly:
            return "exact"
    return "rough"


def write_opus_excerpts(intervals: pl.DataFrame, output_directory: Path, cache_directory: Path | None) -> pl.DataFrame:
    """Write an excerpt of each of `intervals` that fits the limits, and return those rows with the file's `name`.

    `intervals` has `file`, `track`, `outline`, `start` and `end`, in descending priority. Excerpts are reused from, and
    added to, `cache_directory`.
    """
    excerpts = _select_intervals_within_excerpt_limits(intervals)
    excerpts = excerpts.with_columns(name=pl.Series(_iter_excerpt_file_names(excerpts), dtype=pl.String))
    excerpt_directory = output_directory / EXCERPT_DIRECTORY
    cached_directory = cache_directory / "excerpts" if cache_directory else excerpt_directory
    for name in excerpts["name"]:
        excerpt_directory.mkdir(exist_ok=True)
        with suppress(FileNotFoundError):
            (excerpt_directory / name).write_bytes((cached_directory / name).read_bytes())
        with suppress(OSError):
            os.utime(cached_directory / name)
    for row, waveform, sample_rate in iter_interval_waveforms(
        excerpts.filter(~_compute_nonempty_file_mask(excerpts["name"], excerpt_directory))
    ):
        _write_opus(excerpt_directory / row["name"], waveform, sample_rate)
        if cache_directory:
            with write_atomically(cached_directory / row["name"]) as temporary_path:
                shutil.copyfile(excerpt_directory / row["name"], temporary_path)
    return excerpts.filter(_compute_nonempty_file_mask(excerpts["name"], excerpt_directory))


def _select_intervals_within_excerpt_limits(intervals: pl.DataFrame) -> pl.DataFrame:
    """Return the first `intervals` that fit in `MAX_EXCERPT_BYTES`, from tracks within `MAX_SOURCE_HOURS`."""
    is_first_of_track = pl.struct("file", "track").is_first_distinct()
    hours = (pl.col("outline").struct["seconds"] * is_first_of_track).cum_sum() / 3600
    is_within_hours = (hours <= MAX_SOURCE_HOURS) | (pl.int_range(pl.len()) < _MIN_EXCERPTS)
    eligible = intervals.join(
        intervals.filter(is_within_hours), on=["file", "track"], how="semi", maintain_order="left"
    )
    return eligible.filter(
        ((pl.col("end") - pl.col("start")) * _BYTES_PER_SECOND + _BYTES_PER_FILE).cum_sum() <= MAX_EXCERPT_BYTES
    )


def _iter_excerpt_file_names(intervals: pl.DataFrame) -> Iterator[str]:
    """Yield a file name for each of `intervals` that changes with its audio, so that no cache serves a stale one."""
    code_version = hash_code_and_dependencies(__file__, "av")
    identities = {file: hash_path_and_stat(Path(file)) for file in intervals["file"].unique()}
    for file, *interval in intervals.select("file", "track", "start", "end").iter_rows():
        yield hashlib.sha256(f"{code_version} {identities[file]} {interval}".encode()).hexdigest()[:32] + ".opus"


def _compute_nonempty_file_mask(names: pl.Series, excerpt_directory: Path) -> pl.Series:
    """Return whether each of `names` is a non-empty file in `excerpt_directory`. A crash may leave an empty one."""
    return names.is_in([path.name for path in excerpt_directory.glob("*") if path.stat().st_size])


def _write_opus(path: Path, waveform: np.ndarray, sample_rate: int) -> None:
    frame = av.AudioFrame.from_ndarray(
        soxr.resample(waveform, sample_rate, _OPUS_SAMPLE_RATE)[None], format="flt", layout="mono"
    )
    frame.rate, frame.pts = _OPUS_SAMPLE_RATE, 0
    with path.open("wb") as file, av.open(file, "w", format="ogg", container_options={"fflags": "+bitexact"}) as ogg:
        stream = ogg.add_stream("libopus", _OPUS_SAMPLE_RATE, options=_OPUS_OPTIONS, layout="mono")
        ogg.mux([*stream.encode(frame), *stream.encode()])
