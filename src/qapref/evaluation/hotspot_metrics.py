"""Metrics of hotspot detection. A model's scores have no scale, so only their order is used."""

import numpy as np
from numpy.typing import NDArray

from qapref.evaluation.missing_values import MetricValues, UndefinedReason, average_ignoring_nan
from qapref.evaluation.ranking_metrics import count_top_hits
from qapref.rank_correlation import compute_concordance_counts

HOTSPOT_METRICS = [f"hotspot_{measure}_{end}" for end in ("hi", "lo") for measure in ("auc", "precision", "chance")]


def compute_hotspot_metrics(score: NDArray, hotspot: NDArray, recording: NDArray) -> MetricValues:
    """Return the `HOTSPOT_METRICS` of `score`, each averaged over the recordings that have such a hotspot.

    `hotspot` is +1 for a high bin and −1 for a low one. `recording` holds each bin's recording index.
    """
    order = np.argsort(recording)
    bins_by_recording = np.split(order, np.flatnonzero(np.diff(recording[order])) + 1)
    means = [
        average_ignoring_nan(
            [
                _compute_hotspot_auc_and_precision(sign * score[bins], hotspot[bins] == sign)
                for bins in bins_by_recording
            ]
        )
        for sign in (1, -1)
    ]
    return MetricValues.from_array(np.concatenate(means), UndefinedReason.NO_HOTSPOT)


def _compute_hotspot_auc_and_precision(score: NDArray, is_hotspot: NDArray) -> tuple[float, float, float]:
    """Return the ROC AUC, the R-precision and the chance precision of `score` for the bins in `is_hotspot`."""
    count = np.count_nonzero(is_hotspot)
    if count in (0, len(is_hotspot)):
        return np.nan, np.nan, np.nan
    concordance_excess, _, pair_count = compute_concordance_counts(score, is_hotspot).sum(axis=1)
    return (
        (1 + concordance_excess / pair_count) / 2,
        float(count_top_hits(score, is_hotspot, count)) / count,
        count / len(is_hotspot),
    )
