"""Inference for fitted MLPs and linear models in numpy, so that it needs no torch.

Layer i maps x to x · weight{i}ᵀ + bias{i}, in float32. Ridge and RankSVM are MLPs of one layer.
"""

import numpy as np

from qapref.models.fitted_model import FittedModel

_ACTIVATIONS = {"relu": lambda values: np.maximum(values, 0), "sigmoid": lambda values: (1 + np.tanh(values / 2)) / 2}
_CHUNK_ROWS = 4096


def run_mlp(fitted: FittedModel, features: np.ndarray) -> np.ndarray:
    """Return the raw float32 outputs [attributes, rows] for standardised `features` [rows, width]."""
    scores = np.empty((len(fitted.attributes), len(features)), np.float32)
    for start in range(0, len(features), _CHUNK_ROWS):
        rows = slice(start, start + _CHUNK_ROWS)
        scores[:, rows] = run_layers_after_first(fitted, run_first_layer(fitted, features[rows]))
    return scores


def run_first_layer(fitted: FittedModel, features: np.ndarray) -> np.ndarray:
    """Return the first layer's pre-activations [rows, units] for `features` [rows, width]."""
    weight, bias = fitted.layers[0]
    return features @ weight.T + bias


def run_layers_after_first(fitted: FittedModel, values: np.ndarray) -> np.ndarray:
    """Return the raw outputs [attributes, rows], given the `values` returned by `run_first_layer`."""
    for weight, bias in fitted.layers[1:]:
        values = _ACTIVATIONS[fitted.settings["activation"]](values) @ weight.T + bias
    return values.T


def create_linear_model(attribute: str, weight: np.ndarray) -> FittedModel:
    """Return a one-layer MLP for `attribute` with the vector `weight` and no bias."""
    tensors = {"weight0": weight.astype(np.float32).reshape(1, -1), "bias0": np.zeros(1, np.float32)}
    return FittedModel("mlp", {}, [attribute], tensors)
