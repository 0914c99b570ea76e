"""The linear baselines. Each decreases its regularisation until τ on dev stops improving."""

import warnings

import numpy as np
import torch

from qapref.labels.pairs import PairList, Pairs
from qapref.models.numpy_mlp import create_linear_model, run_mlp
from qapref.training.defaults import RANKSVM_PAIRS
from qapref.training.early_stopping import EarlyStopping
from qapref.training.partition import Partition

_PATIENCE = 2
_RIDGE_ALPHAS_PER_FEATURE = 10 ** np.arange(2, -3.1, -0.5)
_RANKSVM_COSTS_TIMES_WIDTH = 10 ** np.arange(-3, 2.1, 0.5)
_CHUNK_ROWS = 4096


def train_ridge(train: Partition, dev: Partition, *_: object) -> list[EarlyStopping]:
    """Fit ridge regression for each attribute of `train`, selecting α on `dev`. Return each attribute's selection.

    It minimises ‖Xw − y‖² + α‖w‖² on centred features. Attributes rated on the same clips share each factorisation.
    """
    stoppers = {attribute: EarlyStopping(dev, [attribute], _PATIENCE) for attribute in train.truth}
    attributes_by_mask: dict[bytes, list[str]] = {}
    for attribute, truth in train.truth.items():
        attributes_by_mask.setdefault(np.isnan(truth).tobytes(), []).append(attribute)
    for attributes in attributes_by_mask.values():
        rows = torch.from_numpy(np.flatnonzero(~np.isnan(train.truth[attributes[0]])))
        target_columns = [train.compute_standardized_targets(attribute) for attribute in attributes]
        targets = torch.from_numpy(np.stack(target_columns, axis=1))[rows]
        problem = RidgeProblem(torch.as_tensor(train.features), rows, targets)
        for alpha in _RIDGE_ALPHAS_PER_FEATURE * train.features.shape[-1]:
            for attribute, weight in zip(attributes, problem.solve(alpha).T, strict=True):
                if not stoppers[attribute].is_stopped:
                    _evaluate_linear_candidate(stoppers[attribute], dev, weight.numpy(), alpha)
            if all(stoppers[attribute].is_stopped for attribute in attributes):
                break
    return list(stoppers.values())


class RidgeProblem:
    """The normal equations for `targets` at `rows` of `features`: in dual form if there are fewer rows than columns."""

    def __init__(self, features: torch.Tensor, rows: torch.Tensor, targets: torch.Tensor) -> None:
        width = features.shape[1]
        chunks = rows.split(_CHUNK_ROWS)
        mean = torch.stack([features[chunk].sum(0) for chunk in chunks]).sum(0) / len(rows)
        self._centred = features[rows].sub_(mean) if len(rows) < width else None
        if self._centred is not None:
            self._gram = self._centred @ self._centred.T
            self._right_hand_side = targets
            return
        self._gram = torch.zeros(width, width)
        self._right_hand_side = torch.zeros(width, targets.shape[1])
        for chunk, chunk_targets in zip(chunks, targets.split(_CHUNK_ROWS), strict=True):
            centred = features[chunk].sub_(mean)
            self._gram.addmm_(centred.T, centred)
            self._right_hand_side.addmm_(centred.T, chunk_targets)

    def solve(self, alpha: float) -> torch.Tensor:
        """Return the weights [width, targets] for the penalty `alpha`, by Cholesky factorisation."""
        factor = self._gram.double().T
        factor.diagonal().add_(alpha)
        torch.linalg.cholesky_ex(factor, out=(factor, torch.empty((), dtype=torch.int32)))
        intermediate = torch.linalg.solve_triangular(factor, self._right_hand_side.double(), upper=False)
        solution = torch.linalg.solve_triangular(factor.T, intermediate, upper=True).float()
        return solution if self._centred is None else self._centred.T @ solution


def train_ranksvm(
    train: Partition, dev: Partition, pairs_by_attribute: dict[str, Pairs], seed: int, *, pairs: int | None
) -> list[EarlyStopping]:
    """Fit a linear RankSVM to `pairs` sampled pairs of each attribute, selecting its cost C on `dev`."""
    stoppers = {attribute: EarlyStopping(dev, [attribute], _PATIENCE) for attribute in pairs_by_attribute}
    for attribute, stopper in stoppers.items():
        sampled_pairs = pairs_by_attribute[attribute].sample(pairs or RANKSVM_PAIRS, seed, replace=False)
        for cost in _RANKSVM_COSTS_TIMES_WIDTH / train.features.shape[-1]:
            _evaluate_linear_candidate(
                stopper, dev, solve_ranksvm(np.asarray(train.features), sampled_pairs, cost), cost
            )
            if stopper.is_stopped:
                break
    return list(stoppers.values())


def _evaluate_linear_candidate(stopper: EarlyStopping, dev: Partition, weight: np.ndarray, strength: float) -> None:
    """Score `dev` with the linear model `weight`, fitted with regularisation `strength`, and pass it to `stopper`."""
    fitted = create_linear_model(stopper.attributes[0], weight)
    stopper.evaluate_candidate(run_mlp(fitted, np.asarray(dev.features)), lambda: fitted, [{"strength": strength}])


def solve_ranksvm(features: np.ndarray, pairs: PairList, cost: float) -> np.ndarray:
    """Return the w that minimises ½‖w‖² + `cost` Σ max(0, 1 − ⟨w, x_winner − x_loser⟩) over `pairs`, by LIBLINEAR.

    Parthasarathy, Lotfian and Busso (2017), equation 3. The solver needs two classes, so the first pair also enters
    reversed, each way at half its weight, which leaves the objective as it is.
    """
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.svm import LinearSVC

    winners, losers, weights = pairs
    classes = np.append(np.ones(len(winners)), -1)
    winners, losers = np.append(winners, losers[0]), np.append(losers, winners[0])
    weights = np.append(weights, weights[0])
    weights[[0, -1]] /= 2
    solver = LinearSVC(loss="hinge", C=cost, fit_intercept=False, dual=True, tol=1e-3, max_iter=20_000, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # dev τ validates it either way
        return solver.fit(features[winners] - features[losers], classes, sample_weight=weights).coef_[0]
