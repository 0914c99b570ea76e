"""The feature subspace spanned by a fold's train clips, which contains every gradient of a first layer's weights."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from safetensors.numpy import load_file, save

from qapref.features.limits import MAX_SUBSPACE_CLIPS

_MIN_REDUCTION_FACTOR = 4  # features per train clip
_MIN_RELATIVE_VARIANCE = 1e-6  # of the largest; below it a direction is rounding error


@dataclass(frozen=True)
class TrainingSubspace:
    """An orthonormal basis, as linear combinations of the train clips, and every clip's coordinates in it."""

    basis_coefficients: np.ndarray  # [train clips, axes]
    coordinates: np.ndarray  # [clips, axes]
    width: int  # of the features

    @classmethod
    def from_matrix(cls, matrix: np.ndarray, train_count: int) -> Self | None:
        """Return the subspace spanned by the first `train_count` rows of `matrix` [clips, features].

        Return None unless those rows are few, far fewer than the features, and not all zero.
        """
        if matrix.ndim != 2 or not 0 < train_count <= min(MAX_SUBSPACE_CLIPS, matrix.shape[1] / _MIN_REDUCTION_FACTOR):
            return None
        train_matrix = matrix[:train_count].astype(np.float64)
        variances, eigenvectors = np.linalg.eigh(train_matrix @ train_matrix.T)
        is_retained = variances > _MIN_RELATIVE_VARIANCE * variances[-1]
        rank = is_retained.sum()
        if not rank:
            return None
        # Adam moves all weights about equally far, so rotate the axes to have similar variances, as features do.
        rotation, _ = np.linalg.qr(np.random.default_rng(0).standard_normal((rank, rank)))
        basis_coefficients = (eigenvectors[:, is_retained] / variances[is_retained] ** 0.5 @ rotation).astype(
            np.float32
        )
        return cls(basis_coefficients, matrix @ _compute_basis(basis_coefficients, matrix), matrix.shape[1])

    def compute_basis(self, matrix: np.ndarray) -> np.ndarray:
        """Return the basis [features, axes], given the original `matrix` or only its train rows."""
        return _compute_basis(self.basis_coefficients, matrix)


def save_subspace(subspace: TrainingSubspace | None, path: Path) -> None:
    """Write `subspace` to `path` as safetensors, or an empty set of tensors for None."""
    tensors = {"blends": subspace.basis_coefficients, "coordinates": subspace.coordinates} if subspace else {}
    path.write_bytes(save(tensors))


def load_subspace(path: Path, width: int) -> TrainingSubspace | None:
    """Read the file of `save_subspace`. `width` is the number of original features."""
    tensors = load_file(path)
    return TrainingSubspace(tensors["blends"], tensors["coordinates"], width) if tensors else None


def _compute_basis(basis_coefficients: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return np.asarray(matrix[: len(basis_coefficients)]).T @ basis_coefficients
