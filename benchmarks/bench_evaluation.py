"""All metrics and tests of a study of the 2018 size, against training its models."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.measure import Row, measure_call
from benchmarks.synthetic_matrix import make_synthetic_problem
from qapref.evaluation.method_comparison import compute_significance_and_verdict_tables
from qapref.evaluation.metric_tables import compute_metric_tables

METHODS = ["a", "b", "c", "d", "e"]
SEED_COUNT = 10
SPEAKER_COUNT = 50


def run_benchmark(work_directory: Path) -> Iterator[Row]:
    problem, rng = make_synthetic_problem(), np.random.default_rng(0)
    job_usage, training_result = measure_call(problem.train)
    test_clips = problem.clips.filter(part="test")
    speaker = pl.Series(rng.integers(SPEAKER_COUNT, size=len(test_clips)))
    split = test_clips.with_columns(speaker=speaker.cast(pl.String), gender=(speaker % 2).cast(pl.String))

    scores = training_result.scores.filter(part="test")
    pl.concat(  # the job's scores, with other noise for each method and seed
        scores.with_columns(
            pl.col("score") + rng.normal(0, 0.2, len(scores)).astype(np.float32), method=pl.lit(name), seed=seed, fold=0
        )
        for name in METHODS
        for seed in range(SEED_COUNT)
    ).write_parquet(work_directory / "scores.parquet")
    usage, _ = measure_call(
        lambda: compute_significance_and_verdict_tables(
            *compute_metric_tables(pl.scan_parquet(work_directory / "scores.parquet"), split, METHODS)
        )
    )

    job_count = len(METHODS) * SEED_COUNT
    training_seconds = job_count * job_usage.cpu
    yield Row(
        work=f"All metrics and tests: {job_count * len(training_result.models)} models, "
        f"{len(test_clips):,} synthetic test clips, {SPEAKER_COUNT} speakers",
        baseline=f"training: {training_seconds:,.0f} CPU s (one job timed, {job_usage.cpu:.0f} s for "
        f"{training_result.curves['epoch'].max()} epochs, times {job_count})",
        qapref=f"{usage.cpu:.1f} CPU s",
        result=f"1/{training_seconds / usage.cpu:,.0f} of training",
        target="under 1/20",
        met=usage.cpu < training_seconds / 20,
    )
