"""Selects the subset of a search that its page embeds, so that the page's size is bounded."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from qapref.retrieval.hotspots import Hotspot, Recording
from qapref.retrieval.segments import INTERVAL_COLUMNS

TOP_ROWS = 5000
EXTREME_ROWS = 250  # at either end of each attribute, so that sorting by it starts with the true extremes
MAX_RECORDINGS = 2000
MAX_BARS = 150_000  # over all timelines
MAX_HOTSPOTS = 50_000


@dataclass(frozen=True)
class VisibleRecording:
    """A recording, with those of its segments and hotspots that the page shows."""

    recording: Recording
    bar_indices: np.ndarray  # of the segments that are drawn
    hotspots: list[list[Hotspot]]  # of each attribute, the strongest first


@dataclass(frozen=True)
class PageData:
    """The table rows and timelines on the page, and their numbers before selection."""

    rows: pl.DataFrame
    timelines: list[VisibleRecording]  # by each recording's best rank
    total_row_count: int
    total_recording_count: int

    @classmethod
    def from_ranking(cls, ranking: pl.DataFrame, recordings: list[Recording]) -> Self:
        """Select from `ranking` and `recordings` within the limits of this module."""
        ranked_tracks = ranking.select("file", "track").unique(maintain_order=True).rows()
        track_order = {track: index for index, track in enumerate(ranked_tracks)}
        selected = sorted(
            recordings, key=lambda recording: track_order.get((recording.file, recording.track), len(track_order))
        )[:MAX_RECORDINGS]
        max_bars = _compute_per_item_limit([len(recording.start) for recording in selected], MAX_BARS)
        hotspot_counts = [len(timeline.hotspots) for recording in selected for timeline in recording.timelines.values()]
        max_hotspots = _compute_per_item_limit(hotspot_counts, MAX_HOTSPOTS)
        timelines = [
            VisibleRecording(
                recording,
                _select_prominent_segment_indices(recording, max_bars),
                _select_strongest_hotspots(recording, max_hotspots),
            )
            for recording in selected
        ]
        return cls(_select_top_and_extreme_rows(ranking), timelines, len(ranking), len(recordings))


def _select_top_and_extreme_rows(ranking: pl.DataFrame) -> pl.DataFrame:
    """Return the `TOP_ROWS` first rows of `ranking`, and the `EXTREME_ROWS` at both ends of each attribute."""
    order = ranking["percentiles"].to_numpy().argsort(axis=0)
    is_visible = np.arange(len(ranking)) < TOP_ROWS
    is_visible[order[:EXTREME_ROWS]] = is_visible[order[-EXTREME_ROWS:]] = True
    return ranking.filter(is_visible).select("rank", *INTERVAL_COLUMNS, "match", "percentiles")


def _compute_per_item_limit(counts: list[int], total_limit: int) -> int:
    """Return the largest cap on each of `counts` that keeps their sum within `total_limit`."""
    remaining = total_limit
    for index, count in enumerate(sorted(counts)):
        equal_limit = remaining // (len(counts) - index)
        if count > equal_limit:
            return equal_limit
        remaining -= count
    return total_limit


def _select_prominent_segment_indices(recording: Recording, max_count: int) -> np.ndarray:
    """Split the segments into at most `max_count` consecutive bins, and return each bin's most prominent index."""
    indices, timelines = np.arange(len(recording.start)), recording.timelines.values()
    if len(indices) <= max_count:
        return indices
    distance = np.abs(recording.scores - [timeline.median for timeline in timelines])
    prominence = (distance / [timeline.threshold for timeline in timelines]).max(axis=1)
    return np.array(
        [bin_indices[prominence[bin_indices].argmax()] for bin_indices in np.array_split(indices, max_count)]
    )


def _select_strongest_hotspots(recording: Recording, max_count: int) -> list[list[Hotspot]]:
    """Return, for each attribute, the `max_count` hotspots that are farthest from the median, in that order."""
    return [
        sorted(timeline.hotspots, key=lambda hotspot: -abs(hotspot.distance))[:max_count]
        for timeline in recording.timelines.values()
    ]
