"""Finds hotspots: the intervals of a recording whose scores are outliers relative to its median."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

_MIN_SEGMENTS = 5  # a median of fewer is unreliable
_THRESHOLD_DEVIATIONS = 2.0  # robust standard deviations of the recording's own scores
_MIN_THRESHOLD = 1.0  # standard deviations of the reference clips, so that a uniform recording has no hotspot
_MAX_GAP_SECONDS = 5.0

_MAD_TO_SD = 1.4826


@dataclass(frozen=True)
class Hotspot:
    """A run of outlier segments on one side of the median. `start` and `end` are in seconds."""

    start: float
    end: float
    distance: float  # of its most extreme segment from the median; negative below it

    @property
    def direction(self) -> str:
        return "high" if self.distance > 0 else "low"


@dataclass(frozen=True)
class Timeline:
    """One attribute of one recording. A segment is an outlier if it is at least `threshold` from `median`."""

    median: float
    threshold: float
    hotspots: list[Hotspot]


@dataclass(frozen=True)
class Recording:
    """The segments of one sound track of a long file, in order of time. `scores` is [segments, attributes]."""

    file: str
    track: int
    start: np.ndarray
    end: np.ndarray
    scores: np.ndarray
    timelines: dict[str, Timeline]


def build_recordings_with_timelines(segments: pl.DataFrame, attributes: Sequence[str]) -> list[Recording]:
    """Group `segments` by track, and find each track's hotspots for each of `attributes`."""
    recordings = []
    for (file, track), rows in segments.sort("file", "track", "start").group_by("file", "track", maintain_order=True):
        start, end, scores = (rows[column].to_numpy() for column in ("start", "end", "scores"))
        timelines = {
            name: build_hotspot_timeline(start, end, attribute_scores)
            for name, attribute_scores in zip(attributes, scores.T, strict=True)
        }
        recordings.append(Recording(file, track, start, end, scores, timelines))
    return recordings


def build_hotspot_timeline(start: np.ndarray, end: np.ndarray, scores: np.ndarray) -> Timeline:
    """Find the outliers among `scores`, and merge nearby consecutive ones on the same side of the median.

    `start` and `end` are the segments' times in seconds, in ascending order.

    >>> start = np.arange(7) * 5.0
    >>> build_hotspot_timeline(start, start + 4, np.array([0, 0, 2, 3, 0, 0, -1.5])).hotspots
    [Hotspot(start=10.0, end=19.0, distance=3.0), Hotspot(start=30.0, end=34.0, distance=-1.5)]
    """
    median = float(np.median(scores))
    distance = scores - median
    threshold = max(_MIN_THRESHOLD, _THRESHOLD_DEVIATIONS * _MAD_TO_SD * float(np.median(np.abs(distance))))
    outlier_sign = np.sign(distance) * (np.abs(distance) >= threshold) * (len(scores) >= _MIN_SEGMENTS)
    hotspots: list[Hotspot] = []
    for index in np.flatnonzero(outlier_sign):
        hotspot_start, peak = float(start[index]), float(distance[index])
        if (
            index
            and outlier_sign[index - 1] == outlier_sign[index]
            and start[index] - end[index - 1] <= _MAX_GAP_SECONDS
        ):
            previous = hotspots.pop()
            hotspot_start, peak = previous.start, max(previous.distance, peak, key=abs)
        hotspots.append(Hotspot(hotspot_start, float(end[index]), peak))
    return Timeline(median, threshold, hotspots)
