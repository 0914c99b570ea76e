"""Ingestion of 300,000 clips with 1.5 million synthetic ratings in MSP-Podcast's syntax, against a bare polars read."""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.measure import ResourceUsage, Row, measure_command

CLIPS, RATERS = 300_000, 5

_CLASSES = ("Angry", "Sad", "Happy", "Surprise", "Fear", "Disgust", "Contempt", "Neutral", "Other-Proud")
_POLARS_READ_SCRIPT = "import sys, polars; polars.read_csv(sys.argv[1])"
_IMPORT_SCRIPT = "import qapref.config.corpus, qapref.importers.ingest, qapref.importers.msp_podcast"
_INGEST_SCRIPT = """
import sys
from pathlib import Path
from qapref.config.corpus import CorpusSettings
from qapref.importers.ingest import ingest_corpus
corpus = ingest_corpus(CorpusSettings(name="big", format="msp-podcast", path=sys.argv[1]))
corpus.write(Path(sys.argv[1], "out"))
sys.exit(corpus.ratings.height != int(sys.argv[2]))
"""


def write_corpus(root: Path, clip_count: int) -> Path:
    """Write both label files, and an empty audio file for each clip. Returns the file of ratings."""
    rng, row_count = np.random.default_rng(0), clip_count * RATERS
    (root / "Labels").mkdir(parents=True)
    (root / "Audios").mkdir()
    names = pl.Series([f"MSP-PODCAST_{number // 100:04}_{number % 100:04}.wav" for number in range(clip_count)])
    for name in names:
        (root / "Audios" / name).touch()
    classes = pl.Series(_CLASSES)
    ratings = pl.DataFrame(
        {"worker": np.repeat(rng.integers(0, 10_000, clip_count), RATERS) + np.arange(row_count) % RATERS * 997}
        | {key: classes.gather(rng.integers(0, len(classes), row_count)) for key in ("major", "second")}
        | {key: rng.integers(1, 8, row_count) for key in "AVD"}
    )
    line_template = "WORKER{}; {}; {},{}; A:{}.000000; V:{}.000000; D:{}.000000;"
    detail = pl.format(line_template, pl.col("worker").cast(pl.String).str.zfill(8), "major", "major", "second", *"AVD")
    detailed = root / "Labels/labels_detailed.csv"
    ratings.select(FileName=names.gather(np.arange(row_count) // RATERS), EmoDetail=detail).write_csv(detailed)
    speakers = rng.integers(0, 3000, clip_count)
    pl.DataFrame(
        {"FileName": names, "EmoClass": "N", "EmoAct": 4.2, "EmoVal": 3.8, "EmoDom": 4.4, "SpkrID": speakers}
        | {"Gender": pl.Series(["Female", "Male"]).gather(speakers % 2)}
        | {"Split_Set": pl.Series(["Train", "Train", "Development", "Test1", "Test2"]).gather(speakers % 5)}
    ).write_csv(root / "Labels/labels_consensus.csv")
    return detailed


def _measure_fastest_run(code: str, *arguments: object) -> ResourceUsage:
    """Run the Python `code` with `arguments` three times, and return the usage with the least wall time."""
    return min(
        (measure_command([sys.executable, "-c", code, *arguments]) for _ in range(3)), key=lambda usage: usage.wall
    )


def run_benchmark(work_directory: Path) -> Iterator[Row]:
    detailed = write_corpus(work_directory / "full", CLIPS)
    write_corpus(work_directory / "tenth", CLIPS // 10)
    baseline, polars_startup = (
        _measure_fastest_run(_POLARS_READ_SCRIPT, detailed),
        _measure_fastest_run("import polars"),
    )
    qapref_startup = _measure_fastest_run(_IMPORT_SCRIPT)
    full = _measure_fastest_run(_INGEST_SCRIPT, work_directory / "full", CLIPS * RATERS)
    tenth = _measure_fastest_run(_INGEST_SCRIPT, work_directory / "tenth", CLIPS * RATERS // 10)
    work = f"Ingest {CLIPS:,} clips, {CLIPS * RATERS:,} synthetic ratings (MSP-Podcast syntax)"
    yield Row(
        f"{work}, whole process",
        f"{baseline.wall:.2f} s (a process that only reads the file with polars)",
        f"{full.wall:.2f} s",
        f"{full.wall / baseline.wall:.1f}× ({full.cpu / baseline.cpu:.1f}× in CPU time)",
        "at most 3×",
        full.wall <= 3 * baseline.wall,
    )
    baseline_seconds, qapref_seconds = baseline.wall - polars_startup.wall, full.wall - qapref_startup.wall
    yield Row(
        "The same, less each side's start-up",
        f"{baseline_seconds:.2f} s",
        f"{qapref_seconds:.2f} s",
        f"{qapref_seconds / baseline_seconds:.1f}×",
        "at most 3×",
        qapref_seconds <= 3 * baseline_seconds,
    )
    peak_mb = full.peak_mb or 0
    yield Row(
        "The same, peak memory", f"{baseline.peak_mb:,.0f} MB", f"{peak_mb:,.0f} MB", "", "under 2 GB", peak_mb < 2000
    )
    tenth_seconds = tenth.wall - qapref_startup.wall
    yield Row(
        "Ten times the rows, less start-up",
        f"{tenth_seconds:.2f} s",
        f"{qapref_seconds:.2f} s",
        f"{qapref_seconds / tenth_seconds:.1f}×",
        "at most 12×",
        qapref_seconds <= 12 * tenth_seconds,
    )
