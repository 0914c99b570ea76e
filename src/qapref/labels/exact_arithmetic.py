"""Threshold comparisons that are exact on the boundary, where plain floating-point comparisons are not."""

from fractions import Fraction

import numpy as np

RESOLUTION = 1e-9  # differences are rounded to nine decimals


def count_values_lower_by_threshold(sorted_values: np.ndarray, values: np.ndarray, min_difference: float) -> np.ndarray:
    """For each of `values`, count the `sorted_values` that are strictly lower, and by at least `min_difference`.

    >>> count_values_lower_by_threshold(np.array([4.0, 4.5, 4.9]), np.array([4.9, 4.0]), 0.9).tolist()
    [1, 0]
    """
    return np.searchsorted(sorted_values, values - max(min_difference, RESOLUTION) + RESOLUTION / 2, side="right")


def compute_wins_above_consensus(wins: np.ndarray, comparisons: np.ndarray, consensus: float) -> np.ndarray:
    """Return an integer-valued array with the sign of `wins` / `comparisons` − `consensus`, linear in both counts.

    >>> np.sign(compute_wins_above_consensus(np.array([15, 15, 15]), np.array([24, 25, 26]), 0.6)).tolist()
    [1.0, 0.0, -1.0]
    """
    fraction = Fraction(consensus).limit_denominator(10**6)
    return wins * np.float64(fraction.denominator) - comparisons * np.float64(fraction.numerator)
