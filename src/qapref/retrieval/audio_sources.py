"""The audio source of each interval on the results page: a saved clip, an excerpt, or the recording itself."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import polars as pl

from qapref.audio.decoder import StreamInfo
from qapref.retrieval.page_data import PageData
from qapref.retrieval.preview_audio import (
    EXCERPT_DIRECTORY,
    PlaybackAccuracy,
    probe_browser_playback_accuracy,
    write_opus_excerpts,
)
from qapref.retrieval.segments import INTERVAL_COLUMNS, get_segment_schema

_PRIORITY_ROWS = 500  # the number of table rows that get excerpts before any hotspot does


@dataclass(frozen=True)
class AudioSources:
    """What the page plays. The keys are (file, track) and (file, track, start, end)."""

    playback: dict[tuple[str, int], PlaybackAccuracy]  # of each sound track on the page
    clips: dict[tuple[str, int, float, float], str]  # the audio file of an interval, relative to the page
    missing_excerpt_count: int  # intervals that need an excerpt, but exceed the limits


def write_excerpts_and_build_audio_sources(
    page_data: PageData,
    segments: pl.DataFrame,
    saved_clips: dict[int, str],
    output_directory: Path,
    cache_directory: Path | None,
) -> AudioSources:
    """Write excerpts into `output_directory` for the intervals of `page_data` that a browser cannot play exactly.

    `saved_clips` maps ranks to the WAV files that are there already, which need no excerpt.
    """
    intervals = _list_page_intervals_by_priority(page_data)
    tracks = segments.select("file", "track", "outline", "whole").unique(["file", "track"])
    tracks = tracks.join(intervals, on=["file", "track"], how="semi").sort("file", "track")
    playback = {
        (file, track): probe_browser_playback_accuracy(file, track, StreamInfo(**stream_info), is_unsegmented)
        for file, track, stream_info, is_unsegmented in tracks.iter_rows()
    }
    saved_rows = page_data.rows.filter(pl.col("rank").is_in(list(saved_clips)))
    inexact_tracks = tracks.filter(pl.Series([accuracy != "exact" for accuracy in playback.values()], dtype=pl.Boolean))
    needing_excerpt = intervals.join(saved_rows, on=INTERVAL_COLUMNS, how="anti", maintain_order="left")
    needing_excerpt = needing_excerpt.join(inexact_tracks, on=["file", "track"], maintain_order="left")
    excerpts = write_opus_excerpts(needing_excerpt, output_directory, cache_directory)
    clips = {row[1:]: saved_clips[row[0]] for row in saved_rows.select("rank", *INTERVAL_COLUMNS).iter_rows()}
    clips |= {
        row[1:]: f"{EXCERPT_DIRECTORY}/{row[0]}" for row in excerpts.select("name", *INTERVAL_COLUMNS).iter_rows()
    }
    return AudioSources(playback, clips, len(needing_excerpt) - len(excerpts))


def _list_page_intervals_by_priority(page_data: PageData) -> pl.DataFrame:
    """Return the intervals of all rows, hotspots and bars, ordered by how likely a reader is to play them."""
    rows = page_data.rows.select(*INTERVAL_COLUMNS).rows()
    hotspots_by_strength = defaultdict(list)  # key 0 has the strongest hotspot of each timeline
    bars = []
    for visible in page_data.timelines:
        recording = visible.recording
        for hotspots in visible.hotspots:
            for index, hotspot in enumerate(hotspots):
                hotspots_by_strength[index].append((recording.file, recording.track, hotspot.start, hotspot.end))
        for index in visible.bar_indices:
            bars.append((recording.file, recording.track, recording.start[index], recording.end[index]))
    strongest_first = chain.from_iterable(hotspots_by_strength.values())
    ordered = [*rows[:_PRIORITY_ROWS], *strongest_first, *rows[_PRIORITY_ROWS:], *bars]
    return pl.DataFrame(ordered, get_segment_schema(INTERVAL_COLUMNS), orient="row").unique(maintain_order=True)
