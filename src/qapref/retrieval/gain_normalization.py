"""Normalizes the speech level of each long recording to that of the training audio.

Loudness is a cue that a ranker has learnt. One gain for each recording preserves the differences within it, and removes
those due to microphone distance or recording gain.
"""

import hashlib

import numpy as np
import polars as pl

from qapref.audio.downmix import MAX_FLOAT_PEAK, estimate_dc_offset, remove_dc_offset
from qapref.audio.loading import SAMPLE_RATE, clip_to_full_scale, resample_and_limit_waveform


def add_gain_and_key_columns(segments: pl.DataFrame, target_level: float | None) -> pl.DataFrame:
    """Add the `gain` in dB that brings each track's median level to `target_level`. Adjust `level` and `noise`.

    Also add `key`, which identifies a segment's audio at that gain. `segments` must hold all segments of each track.
    The gain is null for an unsegmented clip, and everywhere if `target_level` is None.
    """
    median_level = pl.col("level").cast(pl.Float64).median().over("file", "track")
    segments = segments.with_columns(
        gain=pl.when(~pl.col("whole")).then((pl.lit(target_level, pl.Float64) - median_level).round(1))
    )
    keys = [
        fingerprint if gain is None else hashlib.sha256(f"{fingerprint} {gain + 0:.1f} dB".encode()).hexdigest()[:32]
        for fingerprint, gain in segments.select("fingerprint", "gain").iter_rows()
    ]
    return segments.with_columns(
        pl.col("level", "noise") + pl.col("gain").fill_null(0), key=pl.Series(keys, dtype=pl.String)
    )


def remove_dc_offset_and_apply_gain(waveform: np.ndarray, gain: float | None) -> np.ndarray:
    """Return the 16 kHz `waveform` without its DC offset, amplified by `gain` dB and limited to full scale."""
    if gain is None:
        return resample_and_limit_waveform(remove_dc_offset(waveform), SAMPLE_RATE)
    scaled = (waveform - np.float32(estimate_dc_offset(waveform))) * np.float32(10 ** (gain / 20))
    return clip_to_full_scale(scaled / max(1, float(np.abs(scaled).max()) / MAX_FLOAT_PEAK))
