"""How often equally good methods are called different, in a seeded simulation with speaker effects.

Every method draws its errors from one distribution, so none is better over all speakers and each win is false.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.measure import Row
from qapref.evaluation.fold_metrics import compute_leave_one_out_tau
from qapref.evaluation.method_comparison import compute_significance_and_verdict_tables
from qapref.evaluation.missing_values import average_ignoring_nan
from qapref.rank_correlation import compute_concordance_counts, compute_tau_from_counts, sum_by_group

TRIALS = 2000


@dataclass(frozen=True)
class Design:
    """The size of a simulated study."""

    speakers: int
    methods: int = 2
    folds: int = 1
    unevenness: float = 0.0  # the standard deviation of the logarithm of a speaker's number of clips
    seeds: int = 10
    clips_per_speaker: int = 25

    def __str__(self) -> str:
        uneven = " uneven" if self.unevenness > 0 else ""
        folds = f" in {self.folds} folds" if self.folds > 1 else ""
        return f"{self.methods} equal methods, {self.speakers}{uneven} speakers{folds}"


DESIGNS = [
    Design(8),
    Design(8, unevenness=1),
    Design(10, folds=5),
    Design(50, unevenness=1, clips_per_speaker=12),
    Design(20, methods=6),
]


def run_benchmark(work_directory: Path) -> Iterator[Row]:
    for design in DESIGNS:
        verdict, speaker_test, t_test = simulate_false_win_rates(design, TRIALS)
        standard_error = np.sqrt(verdict * (1 - verdict) / TRIALS)
        yield Row(
            work=f"Synthetic studies with a false win, of {TRIALS:,}: {design}",
            baseline=f"t-test at 0.01: {t_test:.1%}; speaker test and Holm alone: {speaker_test:.1%}",
            qapref=f"verdict: {verdict:.1%}",
            result=f"standard error {standard_error:.1%}",
            target="at most 5%",
            met=verdict <= 0.05,
        )


def simulate_false_win_rates(design: Design, trials: int) -> list[float]:
    """Return the fraction of studies with any win by the verdict, by the speaker test alone, and by the t-test."""
    rng = np.random.default_rng(0)
    wins = []
    for _ in range(trials):
        tests, verdicts = compute_significance_and_verdict_tables(*_simulate_metric_tables(design, rng))
        win_masks = verdicts["verdict"] == "better", verdicts["p_holm"] < 0.05, tests.filter(test="t")["p"] < 0.01
        wins.append([mask.any() for mask in win_masks])
    return np.mean(wins, axis=0).tolist()


def simulate_taus(design: Design, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return each speaker's clip count, and [methods, seeds, 1 + speakers]: τ, then τ without each speaker."""
    sizes = np.ceil(design.clips_per_speaker * rng.lognormal(0, design.unevenness, design.speakers)).astype(int)
    speaker = np.repeat(np.arange(design.speakers), sizes)

    def sample_speaker_effect(deviation: float) -> np.ndarray:
        return rng.normal(0, deviation, design.speakers)[speaker]

    def sample_clip_noise(deviation: float) -> np.ndarray:
        return rng.normal(0, deviation, len(speaker))

    emotion = sample_speaker_effect(0.5) + sample_clip_noise(1)
    truth = np.round((emotion + sample_clip_noise(0.4)) * 5) / 5
    shared_score = emotion + sample_speaker_effect(0.4) + sample_clip_noise(0.8)  # errors that all methods share
    folds = [speaker % design.folds == fold for fold in range(design.folds)]

    def compute_mean_taus(score: np.ndarray) -> np.ndarray:
        fold_taus = [_compute_taus(score[mask], truth[mask], speaker[mask], design.speakers) for mask in folds]
        return average_ignoring_nan(fold_taus)

    taus = []
    for _ in range(design.methods):
        # The method's own errors, which no seed changes: an offset and a sensitivity for each speaker, and noise.
        score = (
            shared_score + sample_speaker_effect(0.2) + emotion * sample_speaker_effect(0.15) + sample_clip_noise(0.2)
        )
        seeds = [score + sample_speaker_effect(0.05) + sample_clip_noise(0.15) for _ in range(design.seeds)]
        taus.append([compute_mean_taus(seed_score) for seed_score in seeds])
    return sizes, np.array(taus)


def _simulate_metric_tables(design: Design, rng: np.random.Generator) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Simulate one study, and return the rows of its metrics and groups that concern `tau`."""
    sizes, taus_by_method = simulate_taus(design, rng)
    metrics, groups = [], []
    for method, taus in zip(map(str, range(design.methods)), taus_by_method, strict=True):
        metrics += [(method, seed, seed_taus[0]) for seed, seed_taus in enumerate(taus)]
        groups += [(method, group, sizes[group], tau) for group, tau in enumerate(np.mean(taus, axis=0)[1:])]
    key_columns = {"attribute": pl.lit("arousal"), "corpus": pl.lit("synthetic")}
    return (
        pl.DataFrame(metrics, ["method", "seed", "value"], orient="row").with_columns(
            metric=pl.lit("tau"), clips=int(sizes.sum()), **key_columns
        ),
        pl.DataFrame(groups, ["method", "group", "clips", "tau_without"], orient="row").with_columns(
            by=pl.lit("speaker"), **key_columns
        ),
    )


def _compute_taus(score: np.ndarray, truth: np.ndarray, speaker: np.ndarray, speaker_count: int) -> np.ndarray:
    """Return τ, and then τ without each speaker. The other metrics would only slow the simulation."""
    counts = compute_concordance_counts(score, truth)
    within_speaker_counts = sum_by_group(compute_concordance_counts(score, truth, speaker), speaker, speaker_count)
    return np.append(
        compute_tau_from_counts(counts.sum(axis=1)), compute_leave_one_out_tau(counts, within_speaker_counts, speaker)
    )
