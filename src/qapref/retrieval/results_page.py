"""Writes ranking.html, on which users sort, filter, play and pick segments."""

import os
import shlex
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import polars as pl

from qapref.ranker.inference import Ranker
from qapref.retrieval.audio_sources import AudioSources
from qapref.retrieval.hotspots import Hotspot, Timeline
from qapref.retrieval.page_data import EXTREME_ROWS, TOP_ROWS, PageData, VisibleRecording
from qapref.retrieval.preview_audio import MAX_EXCERPT_BYTES, MAX_SOURCE_HOURS
from qapref.retrieval.queries import Query
from qapref.retrieval.search import SearchResult
from qapref.web.audio_player import build_linked_audio_source
from qapref.web.html_rendering import write_html_from_template

_MAX_LISTED_PROBLEMS = 100


def write_ranking_page(
    path: Path,
    staging_directory: Path,
    ranker: Ranker,
    query: Query,
    result: SearchResult,
    page_data: PageData,
    audio_sources: AudioSources,
    warnings: list[str],
) -> None:
    """Write the page into `staging_directory`, with links that are relative to its final `path`.

    common.js parses the embedded data, in which all times are integer milliseconds.
    """
    file_indices = {file_and_track: index for index, file_and_track in enumerate(audio_sources.playback)}
    attributes = list(dict.fromkeys([*query.directions, *ranker.attributes]))
    attribute_indices = [ranker.attributes.index(attribute) for attribute in attributes]
    data = {
        "attributes": attributes,
        "queryAttributes": list(query.directions),
        "directoryUrl": path.parent.absolute().as_uri(),
        "files": _build_track_page_entries(audio_sources, result.segments, path),
        "rows": [
            [
                rank,
                file_indices[file, track],
                *_convert_seconds_to_milliseconds([start, end]),
                round(match, 5),
                *np.round(percentiles, 5)[attribute_indices].tolist(),
            ]
            for rank, file, track, start, end, match, percentiles in page_data.rows.iter_rows()
        ],
        "recordings": [
            {"fileIndex": file_indices[visible.recording.file, visible.recording.track]}
            | _build_recording_page_entry(visible, attribute_indices)
            for visible in page_data.timelines
        ],
    }
    is_partly_ranked = pl.col("file").is_in(result.segments["file"].unique().implode())
    write_html_from_template(
        staging_directory / path.name,
        "qapref.retrieval",
        "ranking.html",
        data=data,
        query=query,
        directions=query.directions,
        quoted_directory=shlex.quote(str(path.parent)),
        manifest=ranker.manifest,
        warnings=warnings,
        segment_count=len(result.segments),
        file_count=result.segments["file"].n_unique(),
        speech_minutes=(result.segments["end"] - result.segments["start"]).sum() / 60,
        ranked_count=page_data.total_row_count,
        recording_count=page_data.total_recording_count,
        missing_excerpt_count=audio_sources.missing_excerpt_count,
        skipped=_build_problem_summary(result.skipped.filter(~is_partly_ranked)),
        partly_ranked=_build_problem_summary(result.skipped.filter(is_partly_ranked)),
        limits={
            "top_rows": TOP_ROWS,
            "extreme_rows": EXTREME_ROWS,
            "excerpt_megabytes": MAX_EXCERPT_BYTES // 10**6,
            "excerpt_hours": MAX_SOURCE_HOURS,
        },
    )


def _build_problem_summary(problems: pl.DataFrame) -> dict[str, Any]:
    """Return the template's summary of `problems`: the numbers of files and rows, and the first rows."""
    return {
        "file_count": problems["file"].n_unique(),
        "row_count": len(problems),
        "listed_rows": problems.head(_MAX_LISTED_PROBLEMS).rows(),
    }


def _convert_seconds_to_milliseconds(times: Iterable[float]) -> list[int]:
    return [round(1000 * seconds) for seconds in times]


def _build_track_page_entries(
    audio_sources: AudioSources, segments: pl.DataFrame, page_path: Path
) -> list[dict[str, Any]]:
    """Return an entry for each sound track on the page. The keys of its `excerpts` are "START END"."""
    names = _strip_common_directory([file for file, _ in audio_sources.playback])
    multitrack_files = set(segments.filter(pl.col("track") > 1)["file"])
    tracks = segments.select("file", "track", pl.col("outline").struct["seconds"]).unique()
    durations = {(file, track): round(1000 * seconds) for file, track, seconds in tracks.iter_rows()}
    excerpts: dict[tuple[str, int], dict[str, str]] = defaultdict(dict)
    for (file, track, start, end), excerpt_path in audio_sources.clips.items():
        excerpts[file, track]["{} {}".format(*_convert_seconds_to_milliseconds([start, end]))] = quote(
            os.fsencode(excerpt_path)
        )
    return [
        {
            "name": f"{name}, track {track}" if file in multitrack_files else name,
            "path": file,
            "track": track,
            "duration": durations[file, track],
            "playback": playback,
            "urls": build_linked_audio_source(file, page_path).sources,
            "excerpts": excerpts[file, track],
        }
        for ((file, track), playback), name in zip(audio_sources.playback.items(), names, strict=True)
    ]


def _strip_common_directory(files: list[str]) -> list[str]:
    common_directory = os.path.commonpath([Path(file).parent for file in files]) if files else ""
    return [os.path.relpath(file, common_directory) for file in files]


def _build_recording_page_entry(visible: VisibleRecording, attribute_indices: list[int]) -> dict[str, Any]:
    """Return the page's entry for `visible`, with its timelines in the order of `attribute_indices`."""
    recording = visible.recording
    timelines = list(recording.timelines.values())
    return {
        "segmentCount": len(recording.start),
        "duration": round(1000 * recording.end[-1]),
        "starts": _convert_seconds_to_milliseconds(recording.start[visible.bar_indices]),
        "ends": _convert_seconds_to_milliseconds(recording.end[visible.bar_indices]),
        "timelines": [
            _build_timeline_page_entry(
                timelines[index], recording.scores[visible.bar_indices, index], visible.hotspots[index]
            )
            for index in attribute_indices
        ],
    }


def _build_timeline_page_entry(timeline: Timeline, scores: np.ndarray, hotspots: list[Hotspot]) -> dict[str, Any]:
    """Return the page's entry for `timeline`, of which it shows the subsets `scores` and `hotspots`."""
    deviations = scores - timeline.median
    is_in_hotspot = (np.abs(deviations) >= timeline.threshold) & bool(timeline.hotspots)
    return {
        "deviationTenths": np.trunc(10 * deviations).astype(int).tolist(),
        "hotspotBarIndices": np.flatnonzero(is_in_hotspot).tolist(),
        "hotspotCount": len(timeline.hotspots),
        "hotspots": [
            [*_convert_seconds_to_milliseconds([hotspot.start, hotspot.end]), round(hotspot.distance, 1)]
            for hotspot in hotspots
        ],
    }
