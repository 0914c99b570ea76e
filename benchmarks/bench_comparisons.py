"""Reading, counting and sampling a million synthetic A-or-B judgements over 100,000 clips."""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import qapref
from benchmarks.measure import Row, measure_call, measure_command


def count_and_sample_pairs(path: Path | str) -> None:
    pairs = qapref.make_pairs(qapref.read_corpus(path), "preference")
    if not pairs.count() or len(pairs.sample(200_000, 0).winners) != 200_000:
        raise AssertionError(f"{path} gave too few pairs")


def write_judgements(judgement_count: int, clip_count: int, work_directory: Path) -> Path:
    """Write a table of synthetic A-or-B judgements to `work_directory`, and return its path."""
    rng = np.random.default_rng(0)
    latent, names = (
        rng.normal(size=clip_count),
        pl.Series([f"audio/s{n % 500:03}_{n:06}.wav" for n in range(clip_count)]),
    )
    a, b = rng.integers(clip_count, size=(2, judgement_count))
    difference = latent[a] - latent[b] + rng.logistic(size=judgement_count)
    choice = np.select([difference > 0.2, difference < -0.2], ["A", "B"], "tie")
    table = {
        "file_a": names[a],
        "file_b": names[b],
        "choice": choice,
        "rater": rng.integers(2000, size=judgement_count),
    }
    path = work_directory / f"{judgement_count}-{clip_count}.csv"
    pl.DataFrame(table).write_csv(path)
    return path


def measure_cpu_seconds(path: Path) -> float:
    """Return the best of three in-process timings on `path`. Start-up varies by more than a small table takes."""
    return min(measure_call(partial(count_and_sample_pairs, path))[0].cpu for _ in range(3))


def run_benchmark(work_directory: Path) -> Iterator[Row]:
    large_table = write_judgements(1_000_000, 100_000, work_directory)
    code = f"from benchmarks.bench_comparisons import *; count_and_sample_pairs({str(large_table)!r})"
    usage = measure_command([sys.executable, "-c", code])
    work, peak = "Read a million judgements over 100,000 clips, count them and sample 200,000", usage.peak_mb or 0
    yield Row(work, "", f"{usage.cpu:.1f} s", f"{peak:.0f} MB", "under 1 GB", peak < 1000)

    large_seconds = measure_cpu_seconds(large_table)
    for work, clip_count in (("Ten times the rows", 100_000), ("Ten times the rows and the clips", 10_000)):
        small_seconds = measure_cpu_seconds(write_judgements(100_000, clip_count, work_directory))
        ratio = large_seconds / small_seconds
        yield Row(work, f"{small_seconds:.2f} s", f"{large_seconds:.2f} s", f"{ratio:.1f}×", "12× at most", ratio <= 12)
