"""Whether `qapref rank` reproduces a CREMA-D study's scores, and finds the angry clips in an hour of its test speakers.

The study is run first, which takes about ten minutes of CPU time. To use a finished one without folds instead, set
QAPREF_CREMA_D_STUDY to its directory, results/studies/NAME.
"""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
import soundfile
import soxr
import yaml

from benchmarks.measure import CREMA_D, Row, measure_command
from qapref.annotation.batch_export import write_annotation_batch
from qapref.audio.loading import SAMPLE_RATE as CLIP_RATE
from qapref.audio.loading import load_waveform
from qapref.ranker.manifest import RankerManifest
from qapref.result_paths import ResultPaths

QAPREF = [sys.executable, "-m", "qapref"]
SAMPLE_RATE, SECONDS, ANGRY_CLIPS = 44_100, 3600, 30
BATCH_SIZE, BATCH_COUNT = 50, 50


def run_benchmark(work_directory: Path) -> Iterator[Row]:
    if not CREMA_D.is_dir():
        yield Row("Retrieval on CREMA-D", "", "", "needs ../shared/data/crema-d", "", None)
        return
    directory = Path(os.environ.get("QAPREF_CREMA_D_STUDY") or _run_study(work_directory)).absolute()
    paths = ResultPaths(directory.name, directory.parents[1])
    clips = read_clip_votes(paths, directory / "scores.parquet")

    def run_rank(*arguments: object) -> pl.DataFrame:
        measure_command(
            [
                *QAPREF,
                "rank",
                directory / "ranker",
                *arguments,
                "--out",
                work_directory,
                "--cache",
                work_directory / "cache",
            ]
        )
        return pl.read_csv(work_directory / "ranking.csv")

    ranked = run_rank(*clips["audio"]).join(clips.select("clip", file="audio"), on="file")
    differences = []
    for attribute, entry in RankerManifest.read(directory / "ranker").attributes.items():
        scores = pl.read_parquet(directory / "scores.parquet").filter(method=entry.method, attribute=attribute)
        paired = ranked.join(scores.group_by("clip").agg(pl.col("score").mean()), on="clip")
        differences.append(np.abs(paired["score"] - paired[f"{attribute}_score"]).max())
    yield Row(
        f"Score the {len(clips):,} test clips of CREMA-D with `qapref rank`",
        "the study's seed-averaged scores",
        f"{len(ranked):,} clips",
        f"largest difference {max(differences):.0e}",
        "all clips, within 1e-4",
        len(ranked) == len(clips) and max(differences) <= 1e-4,
    )

    recording_clips = write_hour_recording(work_directory / "hour.wav", clips)
    unsegmented_hits = (
        recording_clips.join(ranked, left_on="audio", right_on="file").top_k(20, by="anger_score")["angry"].sum()
    )
    ranking = run_rank(work_directory / "hour.wav", "--query", "anger high")
    angry = recording_clips.filter("angry").select("start", "end").to_numpy()
    hits = find_overlaps(ranking, angry)
    yield Row(
        f'"anger high" in an hour of CREMA-D test speakers: neutral clips, and {ANGRY_CLIPS} clearly angry ones',
        f"the clips scored one by one: {unsegmented_hits} of 20; a random order: {20 * hits.mean():.1f}",
        f"{hits[:20].sum()} of the top 20 overlap an angry clip",
        f"{hits[:ANGRY_CLIPS].sum()} of the top {ANGRY_CLIPS}",
        "≥ 17 of 20",
        bool(hits[:20].sum() >= 17),
    )
    yield measure_batch_precision(work_directory, angry)


def measure_batch_precision(results: Path, angry: np.ndarray) -> Row:
    """Compare the fraction of query and control clips that overlap the `angry` intervals, in batches from `results`.

    One batch's control rarely contains an angry clip, so the batches of many seeds are pooled.
    """
    keys = pl.concat(
        write_annotation_batch(results, results / "batch", queries=["anger high"], size=BATCH_SIZE, seed=seed)
        for seed in range(BATCH_COUNT)
    )
    is_angry, is_control = find_overlaps(keys, angry), (keys["query"] == "control").to_numpy()
    query_precision, control_precision = is_angry[~is_control].mean(), is_angry[is_control].mean()
    return Row(
        f'Angry clips in {BATCH_COUNT} batches of {BATCH_SIZE} for "anger high", from that hour',
        f"their controls: {control_precision:.1%}",
        f"{query_precision:.1%} of the query's clips",
        f"{query_precision / control_precision:.1f}×",
        "≥ 5×",
        bool(query_precision >= 5 * control_precision),
    )


def read_clip_votes(paths: ResultPaths, scores: Path) -> pl.DataFrame:
    """Return clip, audio, and the vote fraction of each emotion, for the clips in a table of scores."""
    rows = pl.read_parquet(scores)
    corpus_directory = paths.get_corpus_directory(rows["corpus"][0])
    vote_fractions = (
        pl.read_parquet(corpus_directory / "ratings.parquet").group_by("clip").agg(pl.col("anger", "neutral").mean())
    )
    clips = (
        pl.read_parquet(corpus_directory / "clips.parquet").select("clip", "audio").join(rows, on="clip", how="semi")
    )
    return clips.join(vote_fractions, on="clip").sort("clip")


def write_hour_recording(path: Path, clips: pl.DataFrame) -> pl.DataFrame:
    """Join clips with pauses of 0.5 to 2.5 seconds, in stereo, and return audio, start, end and angry for each.

    At least 80% of listeners heard anger in an angry clip, and at least half heard no emotion in the others.
    """
    rng = np.random.default_rng(0)
    angry = list(rng.choice(clips.filter(pl.col("anger") >= 0.8)["audio"], ANGRY_CLIPS, replace=False))
    neutral = np.resize(rng.permutation(clips.filter(pl.col("neutral") >= 0.5)["audio"].to_list()), SECONDS).tolist()
    onsets, rows = sorted(rng.uniform(0, SECONDS - 60, ANGRY_CLIPS)), []
    with soundfile.SoundFile(path, "w", SAMPLE_RATE, 2) as file:
        while (time_seconds := file.frames / SAMPLE_RATE) < SECONDS:
            is_angry = bool(angry and time_seconds >= onsets[-len(angry)])
            source = str((angry if is_angry else neutral).pop())
            clip = soxr.resample(load_waveform(source), CLIP_RATE, SAMPLE_RATE).clip(-1, 1)
            rows.append(
                {
                    "audio": source,
                    "start": time_seconds,
                    "end": time_seconds + len(clip) / SAMPLE_RATE,
                    "angry": is_angry,
                }
            )
            file.write(np.column_stack([np.pad(clip, (0, round(rng.uniform(0.5, 2.5) * SAMPLE_RATE)))] * 2))
    return pl.DataFrame(rows)


def find_overlaps(ranking: pl.DataFrame, intervals: np.ndarray) -> np.ndarray:
    """Return whether each row of `ranking` overlaps any of `intervals`, an array of (start, end) rows in seconds."""
    start, end = (ranking[column].to_numpy()[:, None] for column in ("start", "end"))
    return ((start < intervals[:, 1]) & (end > intervals[:, 0])).any(axis=1)


def _run_study(work_directory: Path) -> Path:
    """Train a ranker on CREMA-D in `work_directory`, and return the study's directory."""
    study = {"corpora": [{"name": "crema-d", "format": "crema-d", "path": str(CREMA_D)}], "seeds": 3}
    (work_directory / "crema-d.yaml").write_text(yaml.safe_dump(study))
    directory = ResultPaths("crema-d").study_directory
    measure_command(
        [*QAPREF, "run", "crema-d.yaml", directory / "ranker" / "ranker.json", "--quiet", "all"], cwd=work_directory
    )
    return work_directory / directory
