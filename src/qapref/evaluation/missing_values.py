"""Metric values that may be undefined, the reasons for that, and their average over folds."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray


class UndefinedReason(IntEnum):
    """Why a metric is undefined. From `EQUAL_SCORES` on the cause is the model, and before it the test clips."""

    DEFINED = 0
    ABSENT = 1
    TOO_FEW = 2
    EQUAL_TRUTHS = 3
    NO_HOTSPOT = 4
    EQUAL_SCORES = 5
    NOT_FINITE = 6
    NO_MODEL = 7
    NO_PREDICTIONS = 8
    NO_RATING = 9


_REASON_TEXTS = {
    UndefinedReason.ABSENT: "no test clip is rated",
    UndefinedReason.TOO_FEW: "too few clips",
    UndefinedReason.EQUAL_TRUTHS: "all truths are equal",
    UndefinedReason.NO_HOTSPOT: "the raters agree on no hotspot",
    UndefinedReason.EQUAL_SCORES: "all scores are equal",
    UndefinedReason.NOT_FINITE: "some scores are not finite",
    UndefinedReason.NO_MODEL: "the labels leave no pair to train on",
    UndefinedReason.NO_PREDICTIONS: "it has no predictions of this attribute",
    UndefinedReason.NO_RATING: "the dev clips give its scores no scale",
}


class MetricValues(NamedTuple):
    """Parallel arrays of metric values and `UndefinedReason` codes. An undefined value is NaN."""

    value: NDArray[np.float64]
    reason: NDArray[np.int64]

    @classmethod
    def from_array(cls, value: ArrayLike, reason_if_nan: ArrayLike) -> Self:
        """Wrap `value`, with `reason_if_nan` (one code, or one per value) as the reason of each NaN."""
        value = np.atleast_1d(np.asarray(value, np.float64))
        return cls(value, np.where(np.isnan(value), reason_if_nan, UndefinedReason.DEFINED))

    @classmethod
    def from_reason(cls, count: int, reason: UndefinedReason) -> Self:
        """Return `count` values that are all undefined for `reason`."""
        return cls.from_array(np.full(count, np.nan), reason)

    @classmethod
    def concatenate(cls, parts: Sequence[MetricValues]) -> Self:
        return cls(np.concatenate([part.value for part in parts]), np.concatenate([part.reason for part in parts]))


def average_over_folds(folds: Sequence[MetricValues]) -> tuple[NDArray[np.float64], list[str | None]]:
    """Return the mean of each value over `folds`, and a reason text wherever a fold is missing from it.

    A fold whose clips leave a value undefined is skipped. A model that fails in one fold gets no mean at all, since
    the mean of the other folds could not be compared with another method's.
    """
    reason_codes = np.stack([fold.reason for fold in folds])
    worst_reason = reason_codes.max(axis=0)
    mean = np.where(
        worst_reason < UndefinedReason.EQUAL_SCORES, average_ignoring_nan([fold.value for fold in folds]), np.nan
    )
    defined_counts = (reason_codes == UndefinedReason.DEFINED).sum(axis=0)
    present_counts = (reason_codes != UndefinedReason.ABSENT).sum(axis=0)
    reasons: list[str | None] = [None] * len(mean)
    for index in np.flatnonzero(np.isnan(mean) | (defined_counts < present_counts)):
        prefix = "" if np.isnan(mean[index]) else f"mean of {defined_counts[index]} of {present_counts[index]} folds: "
        reasons[index] = prefix + _REASON_TEXTS[UndefinedReason(worst_reason[index])]
    return mean, reasons


def average_ignoring_nan(rows: ArrayLike) -> NDArray[np.float64]:
    """Average `rows` over the first axis, skipping NaN. Unlike `np.nanmean`, do not warn if all are NaN."""
    rows = np.asarray(rows, np.float64)
    with np.errstate(invalid="ignore"):
        return np.nansum(rows, axis=0) / np.count_nonzero(~np.isnan(rows), axis=0)
