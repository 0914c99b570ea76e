"""Small studies beside commit 727a9a2: EmoDB's default and `best` studies, and the demo. Takes about an hour.

`SEEDS=2` makes it shorter, and `PARTS="default best demo"` chooses among them. It needs the git history.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import yaml
from scipy.stats import kendalltau

from benchmarks.measure import CREMA_D, Row, measure_command
from qapref.features.matrix import read_feature_matrix
from qapref.ranker.inference import Ranker

ROOT, BASELINE_COMMIT = Path(__file__).resolve().parents[1], "727a9a2"
EMODB = CREMA_D.with_name("emodb")
SEEDS = int(os.environ.get("SEEDS", "10"))
STUDY = {  # the threshold is today's default, which the older commit lacks
    "corpora": [{"name": "emodb", "path": str(EMODB / "ratings.csv"), "scale": [0, 100], "threshold": 16.7}],
    "split": {"folds": 5},
    "seeds": SEEDS,
}
SIZE_LABEL = f"EmoDB, five folds, {SEEDS} seeds"


class StudyRun(NamedTuple):
    cpu: float
    directory: Path  # of the study

    @property
    def megabytes(self) -> float:
        return measure_directory_mb(self.directory)

    @property
    def tau(self) -> float:
        """The test τ, averaged over all methods, attributes and seeds."""
        return pl.read_csv(self.directory / "metrics.csv").filter(metric="tau")["value"].mean()


def measure_directory_mb(directory: Path) -> float:
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file()) / 1e6


def run_study(source: Path, directory: Path, settings: dict | None, *options: str) -> StudyRun:
    """Run a study, or without `settings` the demo, with the qapref in `source`."""
    directory.mkdir(exist_ok=True)
    if settings:
        (directory / "study.yaml").write_text(yaml.safe_dump(settings))
    study_arguments = ["study.yaml"] if settings else []
    command = [sys.executable, "-m", "qapref", "run", *study_arguments, "--cores", "1", *options]
    usage = measure_command(command, directory, os.environ | {"PYTHONPATH": str(source / "src")})
    return StudyRun(usage.cpu, directory / "results/studies" / ("study" if settings else "demo"))


def run_both_versions(baseline_source: Path, work_directory: Path, settings: dict | None) -> tuple[StudyRun, StudyRun]:
    """Run `settings` with both versions, and return (baseline, current). The current one runs first, to fail early."""
    new = run_study(ROOT, work_directory / "new", settings)
    return run_study(baseline_source, work_directory / "old", settings), new


def make_time_row(work: str, old: StudyRun, new: StudyRun, target: str, met: bool = True) -> Row:
    summaries = (f"{run.cpu:.0f} s, test τ {run.tau:.4f}" for run in (old, new))
    return Row(work, *summaries, f"{old.cpu / new.cpu:.1f}×", target, met and old.cpu >= 3 * new.cpu)


def make_size_row(work: str, old: float, new: float) -> Row:
    return Row(work, f"{old:,.0f} MB", f"{new:.0f} MB", f"{old / new:.1f}×", "5×", old >= 5 * new)


def compute_dev_tau(run: StudyRun) -> float:
    """Return the τ of the ranker that `run` exported, averaged over the attributes and each fold's dev clips."""
    ranker, dev = Ranker.load(run.directory / "ranker"), pl.read_parquet(run.directory / "work/truth.parquet")
    taus = []
    for clips in dev.filter(part="dev").partition_by("fold"):
        scores = ranker.score_vectors(
            read_feature_matrix(ranker.features, clips, run.directory.parents[1] / "features")
        )
        taus += [kendalltau(scores[f"{name}_score"], clips["truth"].struct[name])[0] for name in ranker.attributes]
    return float(np.mean(taus))


def measure_default_study(baseline_source: Path, work_directory: Path) -> Iterator[Row]:
    run_study(baseline_source, work_directory / "store", STUDY | {"shards": 1}, "--until", "extract")
    for name in ("old", "new"):
        feature_stores = (work_directory / store_name / "results/features" for store_name in ("store", name))
        shutil.copytree(*feature_stores, ignore=shutil.ignore_patterns(".shards"))
    old, new = run_both_versions(baseline_source, work_directory, STUDY)
    yield make_time_row(
        f"The default study with features stored: {SIZE_LABEL}", old, new, "3×, τ no lower", new.tau >= old.tau
    )
    yield make_size_row("That study's directory", old.megabytes, new.megabytes)

    size, tau = measure_directory_mb(new.directory / "ranker"), compute_dev_tau(new)
    run_study(ROOT, work_directory / "new", STUDY | {"ranker_mb": 10_000}, "--until", "export_ranker")
    ensemble_tau = compute_dev_tau(new)
    yield Row(
        "Its ranker, against the average of all its networks",
        f"{measure_directory_mb(new.directory / 'ranker'):.0f} MB, dev τ {ensemble_tau:.4f}",
        f"{size:.1f} MB, dev τ {tau:.4f}",
        f"τ {tau - ensemble_tau:+.4f}",
        "25 MB, τ within 0.003",
        size <= 25 and abs(tau - ensemble_tau) <= 0.003,
    )


def measure_best_preset(baseline_source: Path, work_directory: Path) -> Iterator[Row]:
    settings = STUDY | {"preset": "best", "methods": ["best"]}
    old, new = run_both_versions(baseline_source, work_directory, settings)
    yield make_time_row(f"`preset: best` with `methods: [best]`, audio to report: {SIZE_LABEL}", old, new, "3×")


def measure_demo(baseline_source: Path, work_directory: Path) -> Iterator[Row]:
    old, new = run_both_versions(baseline_source, work_directory, None)
    yield make_size_row("The demo's study directory (synthetic)", old.megabytes, new.megabytes)
    yield make_size_row(
        "The same with its audio and features", *(measure_directory_mb(run.directory.parents[1]) for run in (old, new))
    )


def run_benchmark(work_directory: Path) -> Iterator[Row]:
    baseline_source = work_directory / BASELINE_COMMIT
    baseline_source.mkdir()
    archive = subprocess.check_output(["git", "archive", BASELINE_COMMIT], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", baseline_source], input=archive, check=True)
    parts = {"default": measure_default_study, "best": measure_best_preset, "demo": measure_demo}
    for name, measure_part in parts.items():
        if name in os.environ.get("PARTS", name).split() and (EMODB.is_dir() or name == "demo"):
            (work_directory / name).mkdir()
            yield from measure_part(baseline_source, work_directory / name)
