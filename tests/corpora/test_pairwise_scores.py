import numpy as np
from scipy.optimize import minimize

from qapref.corpora.pairwise_scores import ComparisonArrays, fit_bradley_terry


def test_bradley_terry_minimises_its_stated_objective_on_a_disconnected_graph():
    rng = np.random.default_rng(0)
    first = rng.integers(20, size=60)
    second = first // 5 * 5 + (first + rng.integers(1, 5, 60)) % 5
    lead, weight = rng.integers(-1, 2, 60).astype(float), rng.integers(1, 4, 60).astype(float)

    def compute_objective(s):
        rows = zip(s[first] - s[second], (lead + 1) / 2, weight, strict=True)
        return s @ s / 2 + sum(w * (won * np.logaddexp(0, -d) + (1 - won) * np.logaddexp(0, d)) for d, won, w in rows)

    scores = fit_bradley_terry(ComparisonArrays(first, second, lead, weight), 21)
    np.testing.assert_allclose(scores[:20], minimize(compute_objective, np.zeros(20)).x, atol=1e-4)
    assert np.isnan(scores[20])
