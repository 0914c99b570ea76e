"""The coverage and width of the interval over speakers, by their number, in the simulation of `false_wins`."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.bench_false_wins import TRIALS, Design, simulate_taus
from benchmarks.measure import Row
from qapref.evaluation.significance import MIN_SPEAKERS, compute_jackknife_half_width

SPEAKER_COUNTS = (2, 3, 4, 6, 8, 12, 20)
_POPULATION = Design(50_000, methods=1, seeds=1, clips_per_speaker=4)
_MAX_MEDIAN_WIDTH = 1.2  # relative to the ideal width


def run_benchmark(work_directory: Path) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    population_tau = simulate_taus(_POPULATION, rng)[1][0, 0, 0]
    for unevenness in (0, 1):
        for speaker_count in SPEAKER_COUNTS:
            design = Design(speaker_count, unevenness=unevenness, seeds=1)
            taus = np.array([simulate_taus(design, rng)[1][:, 0] for _ in range(TRIALS)])
            coverage, widths = measure_intervals(taus[:, 0], population_tau)
            difference_coverage, _ = measure_intervals(taus[:, 0] - taus[:, 1], 0)
            low, median, high = np.percentile(widths, [5, 50, 95])
            yield Row(
                work=f"95% intervals in {TRIALS:,} synthetic studies: {design}",
                baseline="the fixed width that covers 95%",
                qapref=f"coverage {coverage:.1%} of τ, {difference_coverage:.1%} of a difference",
                result=f"relative width: median {median:.2f}, 5th to 95th percentile {low:.2f} to {high:.2f}",
                target=f"a median of at most {_MAX_MEDIAN_WIDTH} from {MIN_SPEAKERS} speakers on",
                met=bool(median <= _MAX_MEDIAN_WIDTH) if speaker_count >= MIN_SPEAKERS else None,
            )


def measure_intervals(estimates: np.ndarray, true_value: float) -> tuple[float, np.ndarray]:
    """Return the coverage, and each width over the ideal one. `estimates` is [trials, 1 + speakers]."""
    estimates = estimates[~np.isnan(estimates).any(axis=1)]
    errors = np.abs(estimates[:, 0] - true_value)
    half_widths = np.array([compute_jackknife_half_width(row[1:]) for row in estimates])
    return float(np.mean(errors <= half_widths)), half_widths / np.percentile(errors, 95)
