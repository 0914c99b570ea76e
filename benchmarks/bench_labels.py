"""Counting QA pairs and sampling 200,000 of them, on synthetic ratings."""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.measure import Row, measure_call, measure_command
from benchmarks.synthetic_ratings import make_rated_corpus
from qapref.config.label_rules import LabelSettings
from qapref.corpora.corpus import Corpus
from qapref.labels.dispatch import build_pairs

SAMPLE_SIZE = 200_000
LOOP_CLIPS = 400


def make_corpus(clip_count: int, scale_maximum: int = 7) -> Corpus:
    rng = np.random.default_rng(0)
    return make_rated_corpus(rng.normal(size=(clip_count, 1)), rng, scale_maximum)


def count_and_sample_with_qapref(corpus: Corpus, threshold: float = 1) -> int:
    pairs = build_pairs(corpus, "arousal", LabelSettings(threshold=threshold))
    pairs.sample(SAMPLE_SIZE, 0)
    return pairs.count()


def list_pairs_with_loops(ratings: list[list[float]]) -> list[tuple[int, int]]:
    """Return the (winner, loser) indices under QA's default rule. `ratings` holds each clip's ratings."""
    pairs = []
    for i, first in enumerate(ratings):
        for j, second in enumerate(ratings[:i]):
            differences = [a - b for a in first for b in second]
            if 5 * sum(difference >= 1 for difference in differences) > 3 * len(differences):
                pairs.append((i, j))
            elif 5 * sum(difference <= -1 for difference in differences) > 3 * len(differences):
                pairs.append((j, i))
    return pairs


def count_and_sample_with_numpy(ratings: np.ndarray) -> int:
    """Count and sample QA pairs of `ratings`, [clips, raters], by H · T · Hᵀ: the fastest dense method."""
    scale_values = np.arange(1, 8)
    histograms = (ratings[:, :, None] == scale_values).sum(axis=1).astype(np.float32)
    wins = histograms @ (scale_values[:, None] > scale_values).astype(np.float32) @ histograms.T
    pairs = np.flatnonzero(wins > 15)
    np.divmod(np.random.default_rng(0).choice(pairs, SAMPLE_SIZE), len(ratings))
    return len(pairs)


def run_benchmark(work_directory: Path) -> Iterator[Row]:
    corpus = make_corpus(12_835)
    ratings = corpus.ratings["arousal"].to_numpy().reshape(-1, 5)
    usage, count = min(
        (measure_call(lambda: count_and_sample_with_qapref(corpus)) for _ in range(5)), key=lambda timing: timing[0].cpu
    )
    dense, dense_count = min(
        (measure_call(lambda: count_and_sample_with_numpy(ratings)) for _ in range(3)), key=lambda timing: timing[0].cpu
    )
    if count != dense_count:
        raise AssertionError(f"qapref keeps {count} pairs, and dense numpy {dense_count}")
    loop_seconds = (
        measure_call(lambda: list_pairs_with_loops(ratings[:LOOP_CLIPS].tolist()))[0].cpu
        * (len(ratings) / LOOP_CLIPS) ** 2
    )
    for name, cpu, target in (
        (f"double loop, timed on {LOOP_CLIPS} clips", loop_seconds, 1000),
        ("dense numpy", dense.cpu, 10),
    ):
        work, ratio = "Count QA pairs and sample 200,000, at 12,835 clips", cpu / usage.cpu
        yield Row(
            work, f"{cpu:.3g} s ({name})", f"{usage.cpu:.3f} s", f"{ratio:,.0f}×", f"{target:,}×", ratio >= target
        )

    for name, clip_count, scale_maximum, threshold in (
        ("300,000 clips", 300_000, 7, 1),
        ("30,000 clips with sliders", 30_000, 101, 17),
    ):
        call = f"count_and_sample_with_qapref(make_corpus({clip_count}, {scale_maximum}), {threshold})"
        code = f"from benchmarks.bench_labels import *; {call}"
        usage = measure_command([sys.executable, "-c", code])
        peak_mb = usage.peak_mb or 0
        yield Row(f"The same at {name}", "", f"{usage.cpu:.1f} s", f"{peak_mb:.0f} MB", "under 1 GB", peak_mb < 1000)

    ratings = make_corpus(30_000, 100_001).ratings.select("rater", file="clip", arousal=(pl.col("arousal") - 1) / 1000)
    cpu_seconds = []
    for decimals in (0, 3):
        ratings.with_columns(pl.col("arousal").round(decimals)).write_csv(work_directory / "sliders.csv")
        cpu_seconds.append(
            measure_command(
                [sys.executable, "-m", "qapref", "pairs", work_directory / "sliders.csv", "--threshold", 17]
            ).cpu
        )
    work, ratio = "`qapref pairs` on 30,000 clips with sliders to three decimals", cpu_seconds[1] / cpu_seconds[0]
    yield Row(
        work,
        f"{cpu_seconds[0]:.1f} s (whole numbers)",
        f"{cpu_seconds[1]:.1f} s",
        f"{ratio:.2f}×",
        "1.5× at most",
        ratio <= 1.5,
    )
