import numpy as np
import pytest
from sklearn.preprocessing import StandardScaler

from qapref.features import standardization
from qapref.features.standardization import Standardizer


@pytest.mark.parametrize("seed", range(3))
def test_matches_scikit_learn_across_chunks(seed, monkeypatch):
    monkeypatch.setattr(standardization, "_CHUNK_VALUES", 35)
    rng = np.random.default_rng(seed)
    matrix = (rng.standard_t(2, (100, 5)) * [1, 1e13, 1e-9, 1, 1] + [0, 0, 0, 1e5, 0]).astype(np.float32)
    matrix[rng.random(100) < 0.2, 4] = np.nan
    train_rows = rng.random(100) < 0.6
    expected = StandardScaler().fit(matrix[train_rows].astype(np.float64)).transform(matrix.astype(np.float64))
    scaled = Standardizer.fit(matrix, train_rows).transform(matrix)
    np.testing.assert_allclose(scaled, np.nan_to_num(expected).clip(-3, 3), atol=1e-6)
    assert np.array_equal(Standardizer.fit(matrix[train_rows]).transform(matrix, out=matrix), scaled)


def test_constant_and_non_finite_train_columns_become_zero():
    train_rows = np.array([[0.1, np.nan, np.inf]] * 7)
    assert not Standardizer.fit(train_rows).transform(np.array([[5.0, 5.0, -np.inf]])).any()


def test_save_and_load_round_trip(tmp_path):
    matrix = np.random.default_rng(0).normal(size=(9, 4))
    standardizer = Standardizer.fit(matrix)
    standardizer.save(tmp_path / "new" / "scaling.safetensors")
    assert np.array_equal(
        Standardizer.load(tmp_path / "new" / "scaling.safetensors").transform(matrix), standardizer.transform(matrix)
    )
