"""Standardisation of features by the mean and standard deviation of the train clips."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from safetensors.numpy import load_file, save

from qapref.storage.atomic_write import write_atomically

MAX_Z_SCORE = 3.0  # standard deviations; openSMILE emits occasional values near 1e13
_CHUNK_VALUES = 1 << 18  # 2 MB of float64, which fits in the CPU cache


@dataclass(frozen=True)
class Standardizer:
    """x -> clip((x - mean) * gain, -3, 3), computed in float64.

    A column that is constant on the train clips has gain 0. A value that is not finite counts as the column's mean.

    >>> standardizer = Standardizer.fit(np.array([[1.0, 5.0], [3.0, 5.0]]))
    >>> standardizer.transform(np.array([[3.0, 9.0], [100.0, 5.0]])).tolist()
    [[1.0, 0.0], [3.0, 0.0]]
    """

    mean: np.ndarray
    gain: np.ndarray

    @classmethod
    def fit(cls, matrix: np.ndarray, rows: np.ndarray | None = None) -> Self:
        """Fit to `matrix`, or to the subset `rows` (indices or a mask) without copying it."""
        rows = np.arange(len(matrix))[slice(None) if rows is None else rows]
        count, total, sum_of_squares = np.zeros((3, matrix.shape[1]))
        for chunk in _iter_row_slices(len(rows), matrix):
            values = matrix[rows[chunk]]
            is_finite = np.isfinite(values)
            count += is_finite.sum(axis=0)
            total += np.where(is_finite, values, 0).sum(axis=0, dtype=np.float64)
        mean = total / count.clip(min=1)
        for chunk in _iter_row_slices(len(rows), matrix):
            centred = _subtract_mean(matrix[rows[chunk]], mean)
            sum_of_squares += np.einsum("ij,ij->j", centred, centred)
        deviation = np.sqrt(sum_of_squares / count.clip(min=1))
        is_varying = deviation > 1e-12 * np.abs(mean)  # the mean of equal numbers may differ from them by rounding
        return cls(mean, np.divide(1, deviation, out=np.zeros_like(mean), where=is_varying))

    def transform(self, matrix: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """Return the standardised `matrix` as float32, in `out` if given, which may be `matrix` itself."""
        out = np.empty(matrix.shape, np.float32) if out is None else out
        for chunk in _iter_row_slices(len(matrix), matrix):
            values = _subtract_mean(matrix[chunk], self.mean)
            values *= self.gain
            out[chunk] = values.clip(-MAX_Z_SCORE, MAX_Z_SCORE, out=values)
        return out

    def save(self, path: Path) -> None:
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(save({"mean": self.mean, "gain": self.gain}))

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(**load_file(path))


def _iter_row_slices(row_count: int, matrix: np.ndarray) -> Iterator[slice]:
    """Yield slices that cover `row_count` rows as wide as `matrix`, of about `_CHUNK_VALUES` values each."""
    chunk_size = max(1, _CHUNK_VALUES // matrix.shape[1])
    return (slice(start, start + chunk_size) for start in range(0, row_count, chunk_size))


def _subtract_mean(values: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Return `values` − `mean`, with 0 for non-finite values."""
    centred = values - mean
    centred[~np.isfinite(values)] = 0
    return centred
