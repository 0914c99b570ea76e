import numpy as np
import pytest
from safetensors.numpy import save_file

from qapref.features.subspace import TrainingSubspace, load_subspace, save_subspace

MATRIX = np.random.default_rng(0).standard_normal((50, 200), np.float32)


def test_the_basis_is_orthonormal_and_reconstructs_the_train_clips(tmp_path):
    matrix = MATRIX.copy()
    matrix[1] = matrix[0]
    save_subspace(TrainingSubspace.from_matrix(matrix, 30), tmp_path / "subspace")
    subspace = load_subspace(tmp_path / "subspace", 200)
    basis = subspace.compute_basis(matrix)
    np.testing.assert_allclose(basis.T @ basis, np.eye(29), atol=1e-5)
    np.testing.assert_allclose(
        subspace.coordinates @ basis.T, matrix @ np.linalg.pinv(matrix[:30], 1e-5) @ matrix[:30], atol=1e-4
    )
    np.testing.assert_allclose(subspace.coordinates[:30] @ basis.T, matrix[:30], atol=1e-4)


def test_a_file_in_the_layout_of_an_earlier_version_keeps_its_meaning(tmp_path):
    """The arrays are literals, so that they do not follow a change to `from_matrix` or `save_subspace`."""
    train_matrix = np.float32([[2, 0, 0, 0], [0, 4, 0, 0], [2, 4, 0, 0]])
    basis_coefficients = np.float32([[0, 0.5], [0.25, 0], [0, 0]])  # [train clips, axes]
    coordinates = np.float32([[0, 2], [4, 0], [4, 2], [5, 7]])  # [clips, axes]
    save_file({"blends": basis_coefficients, "coordinates": coordinates}, tmp_path / "subspace")
    subspace = load_subspace(tmp_path / "subspace", 4)
    assert subspace.width == 4
    assert subspace.compute_basis(train_matrix).tolist() == [[0, 1], [1, 0], [0, 0], [0, 0]]
    assert subspace.coordinates.tolist() == coordinates.tolist()


def test_dev_and_test_clips_do_not_affect_the_train_coordinates():
    changed_matrix = np.vstack([MATRIX[:30], -2 * MATRIX[30:]])
    assert (
        TrainingSubspace.from_matrix(changed_matrix, 30).coordinates[:30]
        == TrainingSubspace.from_matrix(MATRIX, 30).coordinates[:30]
    ).all()


@pytest.mark.parametrize("matrix", [MATRIX[:, :100], 0 * MATRIX, np.array([b"key"] * 50)])
def test_there_is_no_subspace_for_few_features_constant_features_or_frames(matrix, tmp_path):
    save_subspace(TrainingSubspace.from_matrix(matrix, 30), tmp_path / "subspace")
    assert load_subspace(tmp_path / "subspace", matrix.shape[-1]) is None
