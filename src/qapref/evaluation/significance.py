"""One-tailed tests of "a is better than b". Each takes a row per method and returns results for all pairs [a, b]."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, stdtr, stdtrit

from qapref.evaluation.missing_values import average_ignoring_nan

# Metrics lie within ±1, so a smaller spread than this is rounding and not variance.
_ROUNDING_TOLERANCE = 1e-12

# For every interval, speaker test and verdict. With fewer, an interval's width is mostly noise: see docs/statistics.md.
MIN_SPEAKERS = 8
TOO_FEW_SPEAKERS = f"fewer than {MIN_SPEAKERS} test speakers"
# Kish's effective count that an interval needs. With fewer, its coverage falls as low as 84%: see docs/benchmarks.md.
MIN_EFFECTIVE_SPEAKERS = 2.5
UNBALANCED_SPEAKERS = (
    f"the clips are so unbalanced that the effective number of speakers is under {MIN_EFFECTIVE_SPEAKERS}"
)


class SignificanceResult(NamedTuple):
    """The p-values [a, b] of one test, and the half-width of its 95% interval, if it has one.

    `undefined_masks` maps reasons to Boolean matrices. `p` is NaN exactly where one is true, and the first gives the
    reason.
    """

    p: NDArray[np.float64]
    undefined_masks: dict[str, NDArray[np.bool_]]
    half_width: NDArray[np.float64] | float = np.nan


@np.errstate(divide="ignore", invalid="ignore")
def run_welch_test(values: NDArray) -> SignificanceResult:
    """Run Welch's t-test over seeds (Parthasarathy and Busso 2018, section 5.1).

    `values` is [methods, seeds], with NaN for a missing seed.
    """
    seed_counts = np.count_nonzero(~np.isnan(values), axis=1)
    mean = average_ignoring_nan(values.T)
    variance = average_ignoring_nan((values.T - mean) ** 2) / (seed_counts - 1)  # of the mean
    variance[variance < _ROUNDING_TOLERANCE**2] = 0
    difference_variance = np.add.outer(variance, variance)
    degrees_of_freedom = difference_variance**2 / np.add.outer(*[variance**2 / (seed_counts - 1)] * 2)
    undefined_masks = {
        "fewer than two seeds": _expand_method_mask_to_pairs(seed_counts < 2),
        "neither method varies with the seed": difference_variance == 0,
    }
    return _build_masked_significance_result(
        stdtr(degrees_of_freedom, -compute_pairwise_differences(mean) / np.sqrt(difference_variance)), undefined_masks
    )


@np.errstate(divide="ignore", invalid="ignore")
def run_proportion_test(precision: NDArray, retrieved_count: int) -> SignificanceResult:
    """Run the pooled two-proportion z-test (Parthasarathy, Lotfian and Busso 2017, section 6.2).

    `precision` has one value per method, each measured on `retrieved_count` clips.
    """
    pooled = np.add.outer(precision, precision) / 2
    variance = pooled * (1 - pooled)
    p = ndtr(-compute_pairwise_differences(precision) / np.sqrt(2 * variance / retrieved_count))
    return _build_masked_significance_result(
        p, {"both methods are always right, or always wrong": variance < _ROUNDING_TOLERANCE}
    )


@np.errstate(divide="ignore", invalid="ignore")
def run_fisher_test(tau: NDArray, clip_count: int) -> SignificanceResult:
    """Run the z-test on Fisher's transform artanh τ (Parthasarathy, Lotfian and Busso 2017, section 6.2).

    `tau` has one value per method. Each transform has the variance 0.437 / (`clip_count` − 4).
    """
    p = ndtr(-compute_pairwise_differences(np.arctanh(tau)) * np.sqrt(max(clip_count - 4, 0) / (2 * 0.437)))
    undefined_masks = {
        "fewer than five clips": np.full(p.shape, clip_count < 5),
        "τ is 1 or −1": _expand_method_mask_to_pairs(abs(tau) > 1 - _ROUNDING_TOLERANCE),
    }
    return _build_masked_significance_result(p, undefined_masks)


@np.errstate(divide="ignore", invalid="ignore")
def run_speaker_jackknife_test(
    tau: NDArray, replicates: NDArray, degrees_of_freedom: float | None = None
) -> SignificanceResult:
    """Run the paired jackknife test over speakers on each method's `tau`, with a 95% interval.

    `replicates` is [methods, speakers]: τ with each speaker left out. `degrees_of_freedom` defaults to the number of
    speakers minus one.
    """
    speaker_count = replicates.shape[1]
    degrees_of_freedom = degrees_of_freedom or speaker_count - 1
    if speaker_count < MIN_SPEAKERS:
        all_pairs = np.ones((len(tau), len(tau)), bool)
        return _build_masked_significance_result(compute_pairwise_differences(tau), {TOO_FEW_SPEAKERS: all_pairs})
    standard_error = np.stack([(row - replicates).std(axis=1) for row in replicates]) * np.sqrt(speaker_count - 1)
    undefined_masks = {
        "τ is undefined without one of the speakers": np.isnan(standard_error),
        "the difference is the same whichever speaker is left out": standard_error < _ROUNDING_TOLERANCE,
    }
    p = _build_masked_significance_result(
        stdtr(degrees_of_freedom, -compute_pairwise_differences(tau) / standard_error), undefined_masks
    ).p
    return SignificanceResult(
        p, undefined_masks, np.where(np.isnan(p), np.nan, stdtrit(degrees_of_freedom, 0.975) * standard_error)
    )


def compute_jackknife_interval(value: float, *replicates: NDArray) -> tuple[float, float]:
    """Return the 95% jackknife interval around `value`, or NaN for both bounds.

    Each of `replicates` holds the value with each speaker of one test set left out. Each test set needs `MIN_SPEAKERS`,
    and the replicates must vary.

    >>> [round(end, 3) for end in compute_jackknife_interval(0.5, np.array([0.49, 0.51] * 4))]
    [0.437, 0.563]
    >>> compute_jackknife_interval(0.5, np.array([0.49, 0.51]))
    (nan, nan)
    """
    if (
        min(map(len, replicates), default=0) < MIN_SPEAKERS
        or not (half_width := compute_jackknife_half_width(*replicates)) > _ROUNDING_TOLERANCE
    ):
        return np.nan, np.nan
    return float(value - half_width), float(value + half_width)


def compute_jackknife_half_width(*replicates: NDArray) -> float:
    """Return the half-width of the 95% jackknife interval from `replicates`, each of at least two speakers.

    Several test sets get the Welch–Satterthwaite degrees of freedom, since the smallest may dominate.
    """
    degrees_of_freedom = np.array([len(values) - 1 for values in replicates])
    variances = np.array([values.var() for values in replicates]) * degrees_of_freedom
    total = variances.sum()
    return float(total and stdtrit(1 / ((variances / total) ** 2 / degrees_of_freedom).sum(), 0.975) * np.sqrt(total))


def compute_effective_speaker_count(clip_counts: NDArray) -> float:
    """Return Kish's effective sample size for speakers who are weighted by their `clip_counts`.

    >>> [compute_effective_speaker_count(np.array(counts)) for counts in ([5, 5, 5], [4, 1, 1])]
    [3.0, 2.0]
    """
    return float(clip_counts.sum() ** 2 / max((clip_counts**2).sum(), 1))


def apply_holm_correction(p: NDArray) -> NDArray[np.float64]:
    """Return the p-values `p` adjusted by Holm's method. NaN stays NaN, and is not counted as a test.

    >>> apply_holm_correction(np.array([0.04, np.nan, 0.01, 0.03])).tolist()
    [0.06, nan, 0.03, 0.06]
    """
    test_count = np.count_nonzero(~np.isnan(p))
    order = np.argsort(p)[:test_count]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.minimum(np.maximum.accumulate(p[order] * np.arange(test_count, 0, -1)), 1)
    return adjusted


def compute_pairwise_differences(values: NDArray) -> NDArray[np.float64]:
    """Return the matrix whose [a, b] is `values[a]` − `values[b]`."""
    return np.subtract.outer(values, values)


def _expand_method_mask_to_pairs(mask: NDArray) -> NDArray[np.bool_]:
    """Return the matrix whose [a, b] is true if `mask` is true for method a or for method b."""
    return np.logical_or.outer(mask, mask)


def _build_masked_significance_result(p: NDArray, undefined_masks: dict[str, NDArray[np.bool_]]) -> SignificanceResult:
    """Return a result in which `p` is NaN wherever one of `undefined_masks` is true."""
    return SignificanceResult(np.where(np.any(list(undefined_masks.values()), axis=0), np.nan, p), undefined_masks)
