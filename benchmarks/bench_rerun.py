"""A run with nothing to do, for a study of the 2018 size: 22,630 audio files, five methods and ten seeds."""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile
import yaml

from benchmarks.measure import Row, measure_command
from benchmarks.synthetic_ratings import make_rated_corpus

CLIPS = 22_630


def run_initial_study(directory: Path) -> list[str]:
    """Run a cheap study with the 2018 study's number of files and jobs in `directory`, and return its command."""
    rng = np.random.default_rng(0)
    ratings = make_rated_corpus(rng.normal(size=(CLIPS, 3)), rng).ratings.rename({"clip": "file"}).drop("rater")
    ratings.with_columns(speaker=ratings["file"].str.slice(5, 2)).write_csv(directory / "ratings.csv")
    (directory / "wav").mkdir()
    for name in ratings["file"].unique():
        soundfile.write(directory / "wav" / name, rng.uniform(-0.1, 0.1, 1600), 16_000)
    corpus = {"name": "noise", "path": "ratings.csv", "audio": "wav"}
    study = {"corpora": [corpus], "features": "egemaps", "training": {"epochs": 1, "hidden": 2, "batch": 64}}
    (directory / "study.yaml").write_text(yaml.safe_dump(study))
    command = [sys.executable, "-m", "qapref", "run", "study.yaml"]
    measure_command(command, cwd=directory)
    return command


def run_benchmark(work_directory: Path) -> Iterator[Row]:
    (work_directory / "empty").mkdir()
    (work_directory / "empty/Snakefile").touch()
    qapref_run, snakemake = run_initial_study(work_directory), [sys.executable, "-m", "snakemake", "--cores", "16"]
    report = work_directory / "results/studies/study/report.html"
    report_mtime = report.stat().st_mtime_ns
    baseline_seconds = min(measure_command(snakemake, cwd=work_directory / "empty").wall for _ in range(5))
    checkout_command = [
        *snakemake,
        "--snakefile",
        Path(__file__).parents[1] / "Snakefile",
        "--configfile",
        "study.yaml",
    ]
    for name, command in (("snakemake", checkout_command), ("qapref run", qapref_run)):
        seconds = min(measure_command(command, cwd=work_directory).wall for _ in range(5))
        if report.stat().st_mtime_ns != report_mtime:
            raise AssertionError("the run had something to do")
        work = f"`{name}` with nothing to do, at the 2018 size"
        yield Row(
            work,
            f"{baseline_seconds:.2f} s (empty Snakefile)",
            f"{seconds:.2f} s",
            f"{seconds / baseline_seconds:.1f}×",
            "2× at most",
            seconds <= 2 * baseline_seconds,
        )
