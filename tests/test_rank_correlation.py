import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import kendalltau

from qapref.rank_correlation import compute_concordance_counts, compute_tau_b


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(st.tuples(st.integers(-3, 3), st.integers(0, 9), st.integers(0, 3)), max_size=25), st.booleans())
def test_pair_counts_match_brute_force(rows, is_grouped):
    score, truth, group = np.array(rows, dtype=int).reshape(-1, 3).T
    same_group = group[:, None] == group if is_grouped else 1
    score_signs, truth_signs = (np.sign(values[:, None] - values) * same_group for values in (score, truth))
    expected = [(score_signs * truth_signs).sum(1), abs(score_signs).sum(1), abs(truth_signs).sum(1)]
    assert np.array_equal(compute_concordance_counts(score, truth, group if is_grouped else None), expected)


@pytest.mark.parametrize(("size", "decimals"), [(50, 0), (3000, 1), (3000, 9), (100_000, 9)])
def test_tau_matches_scipy(size, decimals):
    rng = np.random.default_rng(size)
    truth = rng.normal(size=size).round(decimals)
    score = (truth + rng.normal(size=size)).round(decimals + 1).astype(np.float32)
    assert compute_tau_b(score, truth) == pytest.approx(kendalltau(score, truth).statistic, abs=1e-12)


@pytest.mark.parametrize(
    ("score", "truth"), [([], []), ([1], [2]), ([1, 1], [1, 2]), ([1, 2], [3, 3]), ([1, math.nan, 3], [1, 2, 3])]
)
def test_undefined_tau_is_nan(score, truth):
    assert math.isnan(compute_tau_b(score, truth))
