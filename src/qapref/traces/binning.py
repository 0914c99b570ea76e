"""Raters' traces cut into bins. Bin k is [k·w, (k+1)·w) from time 0.

Times are integer nanoseconds, so a sample at 0.3 s opens bin 3 of width 0.1, although 0.3 / 0.1 < 3 in floats.
"""

from dataclasses import dataclass

import numpy as np

MAX_BINS = 50_000  # in one recording
MIN_BIN_SECONDS = 0.001
MAX_BIN_SECONDS = 3600.0
_NANO_SCALE = 10**9


@dataclass(frozen=True)
class Trace:
    """One rater's trace as weighted sums per slice of a bin, so that slices can be merged.

    A weight is a number of samples, or the fraction of the slice that episodes cover. `low` and `high` are the extreme
    values before binning.
    """

    totals: np.ndarray
    weights: np.ndarray
    low: float
    high: float
    early_count: int  # samples or episodes that lie wholly before time 0, after subtracting the lag


@dataclass(frozen=True)
class Binning:
    """Bins of `width` seconds, each stored as `slices` equal parts. A rating at time t applies to t − `lag`."""

    width: float
    lag: float = 0.0
    slices: int = 1

    @property
    def time_limit(self) -> float:
        """The first time that is past the last possible bin."""
        return MAX_BINS * self.width + self.lag

    def bin_samples(self, times: np.ndarray, values: np.ndarray) -> Trace:
        """Bin the `values` sampled at `times` (seconds). A bin's value is the unweighted mean of its samples.

        >>> Binning(0.1).bin_samples(np.array([0.0, 0.05, 0.3]), np.array([1.0, 2.0, 7.0])).weights.tolist()
        [2, 0, 0, 1]
        """
        if (np.diff(times) <= 0).any():  # sum in one order, whatever the order of the rows
            order = np.lexsort((values, times))
            times, values = times[order], values[order]
        index = self._convert_to_ticks(times) // self._width_ns
        early_count = int(np.searchsorted(index, 0))
        totals, weights = np.bincount(index[early_count:], values[early_count:]), np.bincount(index[early_count:])
        return Trace(totals, weights, values.min(), values.max(), early_count)

    def bin_episodes(self, starts: np.ndarray, ends: np.ndarray, values: np.ndarray) -> Trace:
        """Bin episodes that have `values` from `starts` to `ends` (seconds).

        At each moment the trace is the mean of the active episodes, and it has a gap where there is none. A bin's value
        is the mean over the time that episodes cover.
        """
        start_ticks, end_ticks = self._convert_to_ticks(starts).clip(0), self._convert_to_ticks(ends).clip(0)
        boundaries = np.unique(np.concatenate([start_ticks, end_ticks, np.arange(0, end_ticks.max(), self._width_ns)]))
        start_indices, end_indices = np.searchsorted(boundaries, start_ticks), np.searchsorted(boundaries, end_ticks)

        def sum_active_episodes(amounts: np.ndarray) -> np.ndarray:
            """Return, for each interval between `boundaries`, the sum of `amounts` over the episodes active in it."""
            changes = np.zeros(len(boundaries), dtype=np.int64)
            np.add.at(changes, start_indices, amounts)
            np.subtract.at(changes, end_indices, amounts)
            return changes.cumsum()[:-1]

        active_counts = sum_active_episodes(np.ones(len(values), dtype=np.int64))
        mean_values = sum_active_episodes(np.rint(values * _NANO_SCALE).astype(np.int64)) / (
            active_counts.clip(1) * _NANO_SCALE
        )
        coverage = np.diff(boundaries) * (active_counts > 0) / self._width_ns
        index = boundaries[:-1] // self._width_ns
        totals, weights = np.bincount(index, coverage * mean_values), np.bincount(index, coverage)
        return Trace(totals, weights, values.min(), values.max(), int((end_ticks == 0).sum()))

    def get_bin_start_seconds(self, bins: np.ndarray) -> np.ndarray:
        """Return the start time, in seconds, of each bin index in `bins`."""
        return bins * self._width_ns / _NANO_SCALE

    @property
    def _width_ns(self) -> int:
        return round(self.width * _NANO_SCALE)

    def _convert_to_ticks(self, seconds: np.ndarray) -> np.ndarray:
        """Convert `seconds`, minus the lag, to integer ticks, of which a slice has `_width_ns`. Clamp at −1 s."""
        return np.rint(np.maximum(seconds - self.lag, -1) * _NANO_SCALE).astype(np.int64) * self.slices


@dataclass(frozen=True)
class TracePanel:
    """Every rater's trace of one attribute in one recording."""

    recording: str
    attribute: str
    traces: dict[str, Trace]  # by rater
    binning: Binning

    @property
    def bin_count(self) -> int:
        return -(-self._slice_count // self.binning.slices)

    @property
    def pair_count(self) -> int:
        return self.bin_count * (self.bin_count - 1) // 2

    def compute_bin_means(self, scale: float = 1) -> np.ndarray:
        """Return the means [raters, bins] for bins of `scale` times the width, with NaN where a rater has no value."""
        slices_per_bin = round(scale * self.binning.slices)
        bin_count = -(-self._slice_count // slices_per_bin)
        sums = np.zeros((2, len(self.traces), bin_count * slices_per_bin))
        for row, trace in enumerate(self.traces.values()):
            sums[:, row, : len(trace.totals)] = trace.totals, trace.weights
        totals, weights = sums.reshape(2, len(self.traces), bin_count, slices_per_bin).sum(axis=3)
        return np.divide(totals, weights, out=np.full_like(totals, np.nan), where=weights > 0)

    @property
    def _slice_count(self) -> int:
        return max(len(trace.totals) for trace in self.traces.values())
