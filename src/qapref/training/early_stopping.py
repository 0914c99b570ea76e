"""Early stopping on dev τ, over the epochs of a network or the regularisation strengths of a linear model."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from qapref.models.fitted_model import FittedModel
from qapref.rank_correlation import average_taus
from qapref.training.partition import Partition


class EarlyStopping:
    """Tracks the candidate model with the best mean τ of `attributes` on `dev`, until `patience` fail to beat it."""

    best_model: FittedModel  # standardised on dev
    best_outputs: np.ndarray  # its raw outputs on dev, [attributes, clips]

    def __init__(self, dev: Partition, attributes: list[str], patience: int) -> None:
        self._dev = dev
        self._patience = patience
        self.attributes = attributes
        self.curve: list[list[dict[str, float]]] = []  # the metrics by candidate and attribute
        self.best_index = -1
        self.is_warm_start = False

    def evaluate_candidate(
        self, dev_outputs: np.ndarray, export_model: Callable[[], FittedModel], metrics: Sequence[dict[str, float]]
    ) -> None:
        """Append a candidate's τ and its other `metrics` by attribute to `curve`, and export it if it is the best.

        `dev_outputs` is [attributes, clips]. While the best τ is undefined, the latest candidate is the best.
        """
        taus = map(self._dev.compute_tau, dev_outputs, self.attributes, strict=True)
        self.curve.append([{"dev_tau": tau, **point} for tau, point in zip(taus, metrics, strict=True)])
        best_tau = self._compute_mean_tau(self.best_index) if self.best_index >= 0 else math.nan
        if math.isnan(best_tau) or self._compute_mean_tau(-1) > best_tau:
            self.set_best_model(export_model(), dev_outputs)
            self.best_index = len(self.curve) - 1

    def set_best_model(self, model: FittedModel, dev_outputs: np.ndarray) -> None:
        """Store `model`, standardised by its `dev_outputs`, as the best. The curve is unchanged."""
        self.best_model = model.copy_with_output_statistics(dev_outputs)
        self.best_outputs = dev_outputs

    @property
    def best_tau(self) -> float:
        """The best candidate's mean dev τ, or −∞ if it is undefined."""
        tau = self._compute_mean_tau(self.best_index)
        return -math.inf if math.isnan(tau) else tau

    @property
    def candidates_since_best(self) -> int:
        return len(self.curve) - 1 - self.best_index

    @property
    def is_stopped(self) -> bool:
        return self.candidates_since_best >= self._patience

    def _compute_mean_tau(self, candidate_index: int) -> float:
        return average_taus(point["dev_tau"] for point in self.curve[candidate_index])


def format_best_taus(stoppers: Sequence[EarlyStopping]) -> str:
    """Return each attribute's dev τ at the best candidate, such as "dev τ arousal 0.512, valence 0.301"."""
    return "dev τ " + ", ".join(
        f"{attribute} {point['dev_tau']:.3f}"
        for stopper in stoppers
        for attribute, point in zip(stopper.attributes, stopper.curve[stopper.best_index], strict=True)
    )
