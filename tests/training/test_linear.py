import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from sklearn.linear_model import Ridge

from qapref.labels.pairs import PairList
from qapref.training.linear import RidgeProblem, solve_ranksvm


@pytest.mark.parametrize("width", [5, 90])
def test_ridge_matches_scikit_learn_over_features_and_over_clips(width):
    rng = np.random.default_rng(0)
    features, targets = rng.standard_normal((60, width), np.float32) + 1, rng.standard_normal((30, 2), np.float32)
    problem = RidgeProblem(torch.tensor(features), torch.arange(0, 60, 2), torch.tensor(targets))
    for alpha in (30.0, 3.0):
        np.testing.assert_allclose(problem.solve(alpha).T, Ridge(alpha).fit(features[::2], targets).coef_, atol=1e-5)


def test_ranksvm_minimises_the_papers_objective():
    rng, cost = np.random.default_rng(0), 0.3
    features = rng.normal(size=(60, 4)) + np.repeat([[0.8], [0]], 30, axis=0)
    differences = features[:30] - features[30:]
    # Equation 3 as it is written, over the weights and the slacks.
    reference = minimize(
        lambda x: x[:4] @ x[:4] / 2 + cost * x[4:].sum(),
        np.ones(34),
        bounds=[(None, None)] * 4 + [(0, None)] * 30,
        constraints={"type": "ineq", "fun": lambda x: differences @ x[:4] - 1 + x[4:]},
        method="SLSQP",
        tol=1e-10,
    )
    actual = solve_ranksvm(features, PairList(np.arange(30), np.arange(30, 60), np.ones(30)), cost)
    np.testing.assert_allclose(actual, reference.x[:4], atol=2e-3)
