"""Warnings about domain shift: audio that differs from a ranker's training audio."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from qapref.ranker.manifest import TrainingAudioProfile

_TOLERANCE_DB = 8.0  # dB beyond the range of the train clips
_MIN_WIDEBAND_TREBLE_DB = -32.0  # a soft wideband voice may be this low; the telephone band is lower

_EXTREME_MARGIN = 10.0  # percentile points from either end
_MIN_SEGMENTS = 3  # for a median to characterize the recording, rather than its content

_SHIFT_DESCRIPTIONS = {  # for a statistic below its range, and above it
    "treble": ("too little treble, as in telephone-band audio", "much more treble"),
    "noise": ("a much lower noise level", "a much higher noise level"),
    "level": ("much quieter speech", "much louder speech"),
}


def list_domain_shift_warnings(segments: pl.DataFrame, profile: TrainingAudioProfile) -> list[str]:
    """Return a warning for each acoustic statistic whose median over a file's `segments` is outside `profile`."""
    file_medians = segments.group_by("file").agg(pl.col(*_SHIFT_DESCRIPTIONS).median()).sort("file")
    warnings = []
    for statistic, descriptions in _SHIFT_DESCRIPTIONS.items():
        low, high = profile.ranges[statistic]
        lower_limit = low - _TOLERANCE_DB
        if statistic == "treble":
            lower_limit = min(lower_limit, _MIN_WIDEBAND_TREBLE_DB)
        conditions = (pl.col(statistic) < lower_limit, pl.col(statistic) > high + _TOLERANCE_DB)
        for description, condition in zip(descriptions, conditions, strict=True):
            if len(outliers := file_medians.filter(condition)):
                mean = outliers[statistic].to_numpy().mean()
                warnings.append(
                    f"Far from the training audio: {description} ({mean:.0f} dB against {low:.0f} to {high:.0f}) "
                    f"in {len(outliers):,} of {len(file_medians):,} files, such as {outliers['file'][0]}. "
                    "Their percentiles may be shifted; the order within a recording is safer."
                )
    return warnings


def list_extreme_median_warnings(
    segments: pl.DataFrame, percentiles: np.ndarray, attributes: Sequence[str]
) -> list[str]:
    """Return a warning for each of `attributes` for which a recording's median percentile is near 0 or 100.

    `percentiles` has the shape [segments, attributes].
    """
    warnings = []
    for attribute, column in zip(attributes, percentiles.T, strict=True):
        medians = (
            segments.select("file", "track", percentile=column)
            .group_by("file", "track")
            .agg(pl.col("percentile").median(), pl.len())
            .filter(pl.col("len") >= _MIN_SEGMENTS)
            .with_columns(distance=(pl.col("percentile") - 50).abs())
        )
        if len(outliers := medians.filter(pl.col("distance") >= 50 - _EXTREME_MARGIN)):
            file, _, median, *_ = outliers.sort("distance", "file", descending=[True, False]).row(0)
            warnings.append(
                f"The median {attribute} is extreme in {len(outliers):,} of {len(medians):,} recordings, "
                f"such as {file} (percentile {median:.0f}). The voice, room or microphone may be the cause, "
                "rather than what is said; the order within a recording is safer."
            )
    return warnings
