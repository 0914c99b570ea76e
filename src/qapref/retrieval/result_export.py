"""Writes the results of a search: tables, label tracks, clips, the index and the page."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from qapref.config.retrieval import SearchSettings
from qapref.errors import QaprefError
from qapref.progress import log_message
from qapref.ranker.inference import Ranker
from qapref.result_paths import make_safe_file_name
from qapref.retrieval.audio_sources import write_excerpts_and_build_audio_sources
from qapref.retrieval.clip_export import iter_interval_waveforms, write_wav
from qapref.retrieval.domain_shift import list_domain_shift_warnings, list_extreme_median_warnings
from qapref.retrieval.hotspots import Recording, build_recordings_with_timelines
from qapref.retrieval.output_directory import create_search_output_manager
from qapref.retrieval.page_data import PageData
from qapref.retrieval.queries import parse_query, rank_segments
from qapref.retrieval.results_page import write_ranking_page
from qapref.retrieval.search import NO_SPEECH, SearchResult
from qapref.retrieval.segment_index import SegmentIndex
from qapref.tables.csv_writer import write_spreadsheet_safe_csv

_MAX_LOGGED_PROBLEMS = 20
_HOTSPOT_SCHEMA = pl.Schema(
    {
        **dict.fromkeys(("file", "attribute", "direction"), pl.String()),
        **dict.fromkeys(("start", "end", "score", "median"), pl.Float64()),
        "track": pl.Int32(),
    }
)


def write_search_results(
    ranker: Ranker,
    result: SearchResult,
    settings: SearchSettings,
    output_directory: Path,
    cache_directory: Path | None = None,
) -> pl.DataFrame:
    """Rank `result` by `settings`, replace the files in `output_directory`, and return the table ranking.csv.

    Skipped files and domain shift warnings are logged. `cache_directory` caches the page's excerpts.
    """
    _log_skipped_and_require_usable_audio(result, output_directory)

    query = parse_query(settings.query, ranker.attributes)
    percentiles = ranker.compute_percentiles(result.segments["scores"].to_numpy())
    ranking = rank_segments(result.segments, percentiles, query, top=settings.top, per_file=settings.per_file)
    recordings = build_recordings_with_timelines(result.segments.filter(~pl.col("whole")), ranker.attributes)
    warnings = list_domain_shift_warnings(result.segments, ranker.require_training_audio_profile())
    warnings += list_extreme_median_warnings(result.segments, percentiles, ranker.attributes)
    ranking_table = pl.concat(
        [
            ranking.select("rank", "file", pl.col("start", "end").round(3)),
            ranker.build_score_table(ranking["scores"].to_numpy()),
            ranking.select("match", "track", gain_db=pl.col("gain").fill_null(0) + 0),
        ],
        how="horizontal",
    )
    tables = {"ranking": ranking_table, "hotspots": _build_hotspot_table(recordings), "skipped": result.skipped}
    inputs = pl.concat([result.segments["file"], result.skipped["file"]]).unique()
    with create_search_output_manager(output_directory, inputs).stage_files() as staging_directory:
        for name, output_table in tables.items():
            write_spreadsheet_safe_csv(output_table, staging_directory / f"{name}.csv")
        _write_audacity_label_tracks(ranking, recordings, str(query), staging_directory / "labels")
        SegmentIndex.from_search(ranker, result.segments, percentiles, query).write(staging_directory)
        saved_clips = dict(_write_top_clips(ranking.head(settings.wav), staging_directory))
        page_data = PageData.from_ranking(ranking, recordings)
        audio_sources = write_excerpts_and_build_audio_sources(
            page_data, result.segments, saved_clips, staging_directory, cache_directory
        )
        write_ranking_page(
            output_directory / "ranking.html",
            staging_directory,
            ranker,
            query,
            result,
            page_data,
            audio_sources,
            warnings,
        )

    for warning in warnings:
        log_message(f"Warning: {warning}")
    if ranker.manifest.synthetic:
        log_message("Warning: this ranker was trained on synthetic data, so its scores say nothing about real speech.")
    return ranking_table


def _log_skipped_and_require_usable_audio(result: SearchResult, output_directory: Path) -> None:
    """Log the first problems of `result`. Raise `QaprefError` if no file was usable, not even one without speech."""
    ranked_files = set(result.segments["file"].unique())
    for file, reason in result.skipped.head(_MAX_LOGGED_PROBLEMS).iter_rows():
        log_message(f"{'Ranked part of' if file in ranked_files else 'Skipped'} {file}: {reason}")
    is_usable = len(result.segments) or NO_SPEECH in result.skipped["reason"]
    unlogged_count = len(result.skipped) - _MAX_LOGGED_PROBLEMS
    if unlogged_count > 0:
        reference = f"; see {output_directory / 'skipped.csv'}" if is_usable else ""
        log_message(f"Skipped {unlogged_count:,} more, in whole or in part{reference}")
    if not is_usable:
        file, reason = result.skipped.row(0)
        raise QaprefError(
            f"None of the audio could be used, such as {file}: {reason}. Nothing was written to {output_directory}."
        )


def _build_hotspot_table(recordings: list[Recording]) -> pl.DataFrame:
    """Return hotspots.csv: a row for each hotspot of `recordings`, with its peak `score` and the `median`."""
    rows = [
        (
            recording.file,
            name,
            hotspot.direction,
            hotspot.start,
            hotspot.end,
            timeline.median + hotspot.distance,
            timeline.median,
            recording.track,
        )
        for recording in recordings
        for name, timeline in recording.timelines.items()
        for hotspot in timeline.hotspots
    ]
    return pl.DataFrame(rows, schema=_HOTSPOT_SCHEMA, orient="row").with_columns(pl.col(pl.Float64).round(3))


def _write_audacity_label_tracks(
    ranking: pl.DataFrame, recordings: list[Recording], query: str, directory: Path
) -> None:
    """Write each recording's ranked segments and hotspots as Audacity label tracks: start, end and text."""
    rows_by_track = ranking.select("start", "end", "rank", "match", "file", "track").partition_by(
        "file", "track", as_dict=True
    )
    used_names: set[str] = set()
    for recording in recordings:
        rows = (
            rows_by_track[recording.file, recording.track].iter_rows()
            if (recording.file, recording.track) in rows_by_track
            else ()
        )
        label_tracks = {
            "ranking": [
                (start, end, f"#{rank_number} {query} ({match:.1f})") for start, end, rank_number, match, *_ in rows
            ],
            "hotspots": [
                (hotspot.start, hotspot.end, f"{name} {hotspot.direction} ({hotspot.distance:+.1f})")
                for name, timeline in recording.timelines.items()
                for hotspot in timeline.hotspots
            ],
        }
        name = stem = _build_track_file_stem(recording.file, recording.track)
        count = 1
        while name.lower() in used_names:
            count += 1
            name = f"{stem}-{count}"
        used_names.add(name.lower())
        for kind, labels in label_tracks.items():
            if labels:
                lines = (f"{start:.6f}\t{end:.6f}\t{' '.join(text.split())}\n" for start, end, text in sorted(labels))
                directory.mkdir(exist_ok=True)
                (directory / f"{name}.{kind}.txt").write_text("".join(lines), encoding="utf-8")


def _write_top_clips(top_rows: pl.DataFrame, output_directory: Path) -> Iterator[tuple[int, str]]:
    """Write `top_rows` as WAV files, and yield each rank with its path relative to `output_directory`."""
    for row, waveform, sample_rate in iter_interval_waveforms(top_rows):
        name = f"top/{row['rank']:04}-{_build_track_file_stem(row['file'], row['track'])}-{row['start']:.1f}s.wav"
        write_wav(output_directory / name, waveform, sample_rate)
        yield row["rank"], name


def _build_track_file_stem(file: str, track: int) -> str:
    """Return a safe file name stem of bounded length that identifies `track` of `file`."""
    stem = make_safe_file_name(Path(file).stem.encode()[:120].decode(errors="ignore"))
    return f"{stem}-track{track}" if track > 1 else stem
