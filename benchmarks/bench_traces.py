"""The consensus matrix of a two-hour recording with 30 raters and one-second bins, on synthetic traces."""

import math
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.measure import Row, measure_call, measure_command
from qapref.labels.trace_votes import BinComparison, TrendLabel

RATERS, BINS, SAMPLES_PER_BIN = 30, 7200, 25
THRESHOLD, CONSENSUS = 0.1, 0.66
LOOP_ROWS = range(0, BINS, 144)  # the loop is slow, so it is timed on these rows and scaled


def run_benchmark(work_directory: Path) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    times = np.arange(BINS * SAMPLES_PER_BIN) / SAMPLES_PER_BIN
    knots = rng.normal(0, 0.25, BINS // 10) + rng.normal(0, 0.15, (RATERS, BINS // 10))
    samples = np.array([np.interp(times, np.linspace(0, BINS, len(trace)), trace) for trace in knots]).round(2)
    samples[np.repeat(rng.random((RATERS, BINS)) < 0.05, SAMPLES_PER_BIN, axis=1)] = np.nan
    values = samples.reshape(RATERS, BINS, SAMPLES_PER_BIN).mean(axis=2)

    usage, trend_labels = measure_call(
        lambda: np.concatenate(
            [
                votes.compute_consensus_labels(CONSENSUS)
                for _, votes in BinComparison(values, THRESHOLD).iter_pair_votes()
            ]
        )
    )
    loop_usage, rows = measure_call(lambda: _compute_consensus_with_loops(values.T.tolist()))
    for i, row in zip(LOOP_ROWS, rows, strict=True):
        offset = i * (2 * BINS - i - 1) // 2
        if trend_labels[offset : offset + len(row)].tolist() != row:
            raise AssertionError(f"The loop and qapref differ in row {i}.")
    timed_fraction = sum(map(len, rows)) / len(trend_labels)
    speed_up = loop_usage.cpu / timed_fraction / usage.cpu
    yield Row(
        f"Consensus matrix, {RATERS} raters × {BINS:,} bins ({len(trend_labels):,} pairs)",
        f"triple loop: {loop_usage.cpu / timed_fraction:.0f} s CPU (scaled from {timed_fraction:.1%} of the pairs)",
        f"{usage.cpu:.2f} s CPU",
        f"{speed_up:,.0f}× faster, same marks",
        "100× faster",
        speed_up >= 100,
    )

    table = work_directory / "synthetic_arousal.csv"
    pl.DataFrame({"time": times, **{f"r{i}": trace for i, trace in enumerate(samples)}}).fill_nan(None).write_csv(table)
    options = ["--bin", 1, "--threshold", THRESHOLD, "--consensus", CONSENSUS, "--out", work_directory / "out"]
    command_usage = measure_command([sys.executable, "-m", "qapref", "traces", table, *options])
    size = (work_directory / "out" / "consensus.csv").stat().st_size
    yield Row(
        f"`qapref traces` on the same, from {SAMPLES_PER_BIN} samples a second to {size / 1e9:.1f} GB of CSV and plots",
        "",
        f"{command_usage.wall:.1f} s, {command_usage.cpu:.1f} s CPU",
        f"{command_usage.peak_mb:.0f} MB at peak",
        "under 1 GB",
        (command_usage.peak_mb or math.inf) < 1000,
    )


def _compute_consensus_with_loops(bins: list[list[float]]) -> list[list[int]]:
    """Return the consensus labels of `LOOP_ROWS` against all later bins. `bins` is [bins, raters].

    It subtracts the tolerance from the threshold once, which is faster than rounding each difference.
    """
    min_difference, rows = THRESHOLD - 5e-10, []
    for i in LOOP_ROWS:
        rows.append([])
        for other in bins[i + 1 :]:
            above = below = equal = 0
            for a, b in zip(bins[i], other, strict=True):
                difference = a - b
                if difference >= min_difference:
                    above += 1
                elif difference <= -min_difference:
                    below += 1
                elif difference == difference:  # NaN is a gap
                    equal += 1
            voter_count = above + below + equal
            votes, trend_label = max((above, TrendLabel.ABOVE), (below, TrendLabel.BELOW), (equal, TrendLabel.EQUAL))
            rows[-1].append(
                trend_label
                if voter_count >= 2 and 100 * votes >= round(100 * CONSENSUS) * voter_count
                else TrendLabel.NONE
            )
    return rows
