"""Scores as percentiles of the reference clips."""

import numpy as np


def scores_to_percentiles(scores: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Map `scores` to percentiles of `reference`, strictly increasing within (0, 100), also beyond its range.

    The k-th of n reference scores is at 100 (k - 0.5) / n, and ties get their mean. Values between them are
    interpolated linearly. Outside the range, the remainder to 0 or 100 shrinks as 1 / (1 + distance).

    >>> scores_to_percentiles(np.array([-1, 0, 1.5, 3, 4, 7]), np.arange(4)).tolist()
    [6.25, 12.5, 50.0, 87.5, 93.75, 97.5]
    """
    values, counts = np.unique(reference.astype(np.float64), return_counts=True)
    value_percentiles = 100 * (counts.cumsum() - counts / 2) / counts.sum()
    distance_below, distance_above = np.maximum(values[0] - scores, 0), np.maximum(scores - values[-1], 0)
    interpolated = np.interp(scores, values, value_percentiles)
    lower_tail = value_percentiles[0] * distance_below / (1 + distance_below)
    upper_tail = (100 - value_percentiles[-1]) * distance_above / (1 + distance_above)
    return interpolated - lower_tail + upper_tail
