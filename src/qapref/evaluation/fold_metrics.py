"""Computes every metric of one model on the test clips of one fold and corpus."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qapref.evaluation.correlations import concordance_correlation, pearson_correlation, spearman_correlation
from qapref.evaluation.hotspot_metrics import HOTSPOT_METRICS, compute_hotspot_metrics
from qapref.evaluation.missing_values import MetricValues, UndefinedReason, average_ignoring_nan
from qapref.evaluation.pair_accuracy import pair_accuracy
from qapref.evaluation.ranking_metrics import (
    compute_precisions_at_k,
    compute_top_or_bottom_mask,
    count_retrieved_clips_per_end,
)
from qapref.rank_correlation import compute_concordance_counts, compute_tau_from_counts, sum_by_group

PERCENTS = np.arange(1, 51)
LOCAL_TAUS = {
    f"tau_{end}_{percent}{suffix}": (by, percent, end)
    for by, suffix in (("truth", ""), ("score", "_retrieved"))
    for end in ("hi", "lo")
    for percent in (10, 20)
}
CORRELATIONS = ("spearman", "pearson", "ccc")
VERDICT_METRICS = ("tau", "tau_within", "pair_accuracy")
PRECISION_METRICS = [f"p_at_{percent}" for percent in PERCENTS]


class SubsetColumn(NamedTuple):
    """A column of the clips by whose values τ is broken down, such as gender.

    A cell is one speaker within one value, coded as value × speaker_count + speaker.
    """

    column: str  # its values are coded from 0, with −1 for unknown
    value_count: int
    cells: NDArray[np.int64]  # sorted


class FoldMetrics(NamedTuple):
    """One model's results on one fold and test corpus.

    `groups` has τ within each speaker, and then within each value of each subset column. `replicates` has the jackknife
    replicates: by metric, its value with each speaker left out, and by subset column, τ with each cell left out.
    """

    metrics: MetricValues
    groups: MetricValues
    replicates: dict[str, NDArray[np.float64]]


@dataclass(frozen=True)
class FoldEvaluator:
    """Computes the metrics that apply to one test corpus."""

    speaker_count: int
    subsets: list[SubsetColumn]
    has_recordings: bool
    has_hotspots: bool
    pairs: NDArray | None = None  # the judged pairs, as `pair_accuracy` takes them

    @property
    def metric_names(self) -> list[str]:
        """The names of the values in `FoldMetrics.metrics`, in order."""
        names = ["tau", *CORRELATIONS, *LOCAL_TAUS, *PRECISION_METRICS]
        if self.has_recordings:
            names.append("tau_within")
        if self.has_hotspots:
            names += HOTSPOT_METRICS
        if self.pairs is not None:
            names.append("pair_accuracy")
        return names

    def make_undefined_metrics(self, reason: UndefinedReason) -> FoldMetrics:
        """Return a result in which every value is undefined for `reason`."""
        groups = MetricValues.from_reason(
            self.speaker_count + sum(subset.value_count for subset in self.subsets), reason
        )
        return FoldMetrics(
            MetricValues.from_reason(len(self.metric_names), reason), groups, self._make_nan_jackknife_replicates()
        )

    def compute_metrics(self, clips: dict[str, NDArray]) -> FoldMetrics:
        """Return all metrics of the arrays `score` and `rating` against `truth` in `clips`, with their replicates.

        `clips` also has `speaker`, `recording` and the subset columns as indices from 0, and `hotspot` and `number`
        where the corpus has hotspots or judged pairs.
        """
        score, truth, speaker = (clips[name] for name in ("score", "truth", "speaker"))
        if not np.isfinite(score).all():
            return self.make_undefined_metrics(UndefinedReason.NOT_FINITE)
        replicates = self._make_nan_jackknife_replicates()
        tau, by_speaker, replicates["tau"] = self._compute_overall_speaker_and_jackknife_taus(score, truth, speaker)
        metrics = [
            tau,
            MetricValues.from_array(
                [spearman_correlation(score, truth), pearson_correlation(score, truth)], tau.reason
            ),
            MetricValues.from_array(
                concordance_correlation(clips["rating"], truth), tau.reason[0] or UndefinedReason.NO_RATING
            ),
        ]
        for name, (by, percent, end) in LOCAL_TAUS.items():
            is_extreme = compute_top_or_bottom_mask(clips[by], percent, end)
            local_tau, _, replicates[name] = self._compute_overall_speaker_and_jackknife_taus(
                score[is_extreme], truth[is_extreme], speaker[is_extreme]
            )
            metrics.append(local_tau)
        retrieved_counts = count_retrieved_clips_per_end(len(score), PERCENTS)
        precisions = compute_precisions_at_k(score, truth, retrieved_counts)
        reasons = np.where(retrieved_counts, UndefinedReason.EQUAL_TRUTHS, UndefinedReason.TOO_FEW)
        metrics.append(MetricValues.from_array(precisions, reasons))
        if self.has_recordings:
            recording_taus, _ = _compute_group_taus(score, truth, clips["recording"])
            replicates["tau_within"] = _compute_within_recording_replicates(
                score, truth, clips["recording"], speaker, self.speaker_count
            )
            metrics.append(
                MetricValues.from_array(average_ignoring_nan(recording_taus.value), recording_taus.reason.max())
            )
        if self.has_hotspots:
            metrics.append(compute_hotspot_metrics(score, clips["hotspot"], clips["recording"]))
        if self.pairs is not None:
            accuracy, replicates["pair_accuracy"] = pair_accuracy(self.pairs, clips, self.speaker_count)
            metrics.append(MetricValues.from_array(accuracy, UndefinedReason.EQUAL_TRUTHS))

        groups = [by_speaker]
        for column, value_count, cells in self.subsets:
            has_value = clips[column] >= 0
            value = clips[column][has_value]
            subset_score, subset_truth = score[has_value], truth[has_value]
            taus, pair_counts = _compute_group_taus(subset_score, subset_truth, value, value_count)
            cell = np.searchsorted(cells, value * self.speaker_count + speaker[has_value])
            removed_counts = _count_pairs_removed_by_jackknife(subset_score, subset_truth, value, cell, len(cells))
            replicates[column] = compute_tau_from_counts(pair_counts[:, cells // self.speaker_count] - removed_counts)
            groups.append(taus)
        return FoldMetrics(MetricValues.concatenate(metrics), MetricValues.concatenate(groups), replicates)

    def _compute_overall_speaker_and_jackknife_taus(
        self, score: NDArray, truth: NDArray, speaker: NDArray
    ) -> tuple[MetricValues, MetricValues, NDArray[np.float64]]:
        """Return τ between `score` and `truth` overall, within each `speaker`, and with each speaker left out."""
        counts = compute_concordance_counts(score, truth)
        by_speaker, within_group_counts = _compute_group_taus(score, truth, speaker, self.speaker_count)
        return (
            _compute_tau_with_undefined_reasons(counts.sum(axis=1), len(score)),
            by_speaker,
            compute_leave_one_out_tau(counts, within_group_counts, speaker),
        )

    def _make_nan_jackknife_replicates(self) -> dict[str, NDArray[np.float64]]:
        """Return a `FoldMetrics.replicates` that is filled with NaN."""
        sizes = dict.fromkeys([*VERDICT_METRICS, *LOCAL_TAUS], self.speaker_count)
        sizes |= {subset.column: len(subset.cells) for subset in self.subsets}
        return {name: np.full(size, np.nan) for name, size in sizes.items()}


def compute_leave_one_out_tau(counts: NDArray, within_group_counts: NDArray, group: NDArray) -> NDArray[np.float64]:
    """Return τ with each group left out. `group` holds each clip's group index.

    `counts` is `compute_concordance_counts` over all clips. `within_group_counts` [3, groups] has its sums
    over the pairs within each group.
    """
    # A pair is counted at both its clips. Removing a group removes both counts, but each within-group pair once.
    removed_counts = 2 * sum_by_group(counts, group, within_group_counts.shape[1]) - within_group_counts
    return compute_tau_from_counts(counts.sum(axis=1, keepdims=True) - removed_counts)


def _compute_within_recording_replicates(
    score: NDArray, truth: NDArray, recording: NDArray, speaker: NDArray, speaker_count: int
) -> NDArray[np.float64]:
    """Return the mean over recordings of τ between `score` and `truth`, with each `speaker` left out in turn.

    Leaving out a speaker changes only the recordings in which that speaker occurs.
    """
    cells, cell = np.unique(recording * speaker_count + speaker, return_inverse=True)
    cell_recording, cell_speaker = np.divmod(cells, speaker_count)  # a cell is one speaker in one recording
    _, pair_counts = _compute_group_taus(score, truth, recording)
    removed_counts = _count_pairs_removed_by_jackknife(score, truth, recording, cell, len(cells))

    def stack_sum_and_count(taus: NDArray) -> NDArray:
        return np.stack([np.nan_to_num(taus), ~np.isnan(taus)])

    before = stack_sum_and_count(compute_tau_from_counts(pair_counts))
    after = stack_sum_and_count(compute_tau_from_counts(pair_counts[:, cell_recording] - removed_counts))
    change = sum_by_group(after - before[:, cell_recording], cell_speaker, speaker_count)
    total, defined_count = before.sum(axis=1, keepdims=True) + change
    return total / np.where(defined_count, defined_count, np.nan)


def _count_pairs_removed_by_jackknife(
    score: NDArray, truth: NDArray, group: NDArray, cell: NDArray, cell_count: int
) -> NDArray[np.float64]:
    """Return [3, cell_count]: the pair counts that a `group` loses when each `cell` nested in it is left out."""
    group_counts, cell_counts = (
        sum_by_group(compute_concordance_counts(score, truth, partition), cell, cell_count)
        for partition in (group, cell)
    )
    return 2 * group_counts - cell_counts


def _compute_group_taus(
    score: NDArray, truth: NDArray, group: NDArray, group_count: int = 0
) -> tuple[MetricValues, NDArray]:
    """Return τ between `score` and `truth` within each `group`, and the groups' pair counts [3, groups]."""
    counts = sum_by_group(compute_concordance_counts(score, truth, group), group, group_count)
    sizes = np.bincount(group, minlength=group_count)
    taus = _compute_tau_with_undefined_reasons(counts, sizes)
    return MetricValues.from_array(taus.value, np.where(sizes, taus.reason, UndefinedReason.ABSENT)), counts


def _compute_tau_with_undefined_reasons(counts: NDArray, clip_counts: NDArray | np.integer | int) -> MetricValues:
    """Return τ from the pair `counts` of sets of `clip_counts` clips, with a reason where it is undefined."""
    reason = np.where(
        clip_counts < 2,
        UndefinedReason.TOO_FEW,
        np.where(counts[2], UndefinedReason.EQUAL_SCORES, UndefinedReason.EQUAL_TRUTHS),
    )
    return MetricValues.from_array(compute_tau_from_counts(counts), reason)
