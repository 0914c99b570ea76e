"""Qualitative agreement on traces as plain loops, straight from the definitions."""

import math
import statistics
from collections import Counter
from fractions import Fraction

import numpy as np

from qapref.labels.trace_votes import TrendLabel


def compute_reference_label(first, second, threshold):
    difference = round(first - second, 9)
    if difference >= threshold:
        return TrendLabel.ABOVE
    return TrendLabel.BELOW if -difference >= threshold else TrendLabel.EQUAL


def _compute_consensus_label(comparisons, threshold, consensus):
    """Return the label on which the fraction `consensus` of the raters agree. `comparisons` has their value pairs."""
    labels = [compute_reference_label(a, b, threshold) for a, b in comparisons if not math.isnan(a - b)]
    if len(labels) < 2:
        return TrendLabel.NONE
    label, votes = Counter(labels).most_common(1)[0]
    return label if Fraction(votes, len(labels)) >= Fraction(str(consensus)) else TrendLabel.NONE


def compute_reference_consensus(values, threshold, consensus):
    traces, bins = values.tolist(), range(values.shape[1])
    return [
        [_compute_consensus_label([(trace[i], trace[j]) for trace in traces], threshold, consensus) for j in bins]
        for i in bins
    ]


def compute_reference_hotspots(values, threshold, consensus):
    traces = values.tolist()
    medians = [statistics.median([value for value in trace if not math.isnan(value)] or [math.nan]) for trace in traces]
    return [
        _compute_consensus_label(zip(column, medians, strict=True), threshold, consensus)
        for column in values.T.tolist()
    ]


def make_random_traces(seed, raters=None, bins=None):
    """Return random traces [raters, bins] with gaps and a shared trend, in tenths so that many hit a threshold."""
    rng = np.random.default_rng(seed)
    raters, bins = raters or rng.integers(1, 11), bins or rng.integers(1, 25)
    values = (rng.integers(-3, 4, bins) + rng.integers(-2, 3, (raters, bins))) / 10
    values[rng.random(values.shape) < rng.choice([0, 0.2, 0.7])] = np.nan
    return values
