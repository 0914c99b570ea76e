"""Reads intervals of the searched recordings, and writes them as clips."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import soundfile

from qapref.audio.decoder import AudioStream, StreamInfo
from qapref.audio.downmix import downmix_to_mono
from qapref.audio.errors import UnusableAudioError
from qapref.audio.loading import clip_to_full_scale
from qapref.progress import ProgressReporter, log_message


def iter_interval_waveforms(intervals: pl.DataFrame) -> Iterator[tuple[dict[str, Any], np.ndarray, int]]:
    """Yield each row of `intervals` with its mono waveform, at the original level, and its sample rate.

    `intervals` has `file`, `track`, `outline`, `start` and `end`. A track is opened once and read in order of time. If
    it fails, the error is logged and its remaining intervals are skipped.
    """
    progress = ProgressReporter("Cutting clips")
    completed_count = 0
    for (file, track_number), rows in intervals.sort("file", "track", "start").group_by(
        "file", "track", maintain_order=True
    ):
        try:
            with AudioStream(file, track_number, StreamInfo(**rows["outline"][0])) as stream:
                for row in rows.iter_rows(named=True):
                    channels = stream.read(
                        round(row["start"] * stream.sample_rate), round(row["end"] * stream.sample_rate)
                    ).channels
                    if not channels.size:
                        raise UnusableAudioError(file, "shorter than when it was ranked")
                    yield row, clip_to_full_scale(downmix_to_mono(channels)), stream.sample_rate
                    completed_count += 1
                    progress(f"{completed_count:,} of {len(intervals):,}")
        except UnusableAudioError as error:
            log_message(f"Cannot extract clips from {error}")


def write_wav(path: Path, waveform: np.ndarray, sample_rate: int) -> None:
    path.parent.mkdir(exist_ok=True)
    buffer = io.BytesIO()  # an OSError within soundfile's write callback would be printed, not raised
    soundfile.write(buffer, waveform, sample_rate, format="WAV")
    path.write_bytes(buffer.getbuffer())
