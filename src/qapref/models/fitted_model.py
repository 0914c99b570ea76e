"""The framework-independent record of a trained model of any type, and its safetensors file.

Tensors are named `<first attribute>/<name>`. The metadata's `models` lists the other fields as JSON.
"""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save

from qapref.storage.migrations import parse_model_descriptions


@dataclass(frozen=True)
class FittedModel:
    """A trained model of `attributes`. A score is (output − `mean`) / `deviation`, so that models can be averaged.

    The field names are keys in stored files.
    """

    kind: str  # a key of `config.registry.MODELS`
    settings: dict[str, Any]  # the study-file keys of that model type
    attributes: list[str]
    tensors: dict[str, np.ndarray]
    mean: list[float] = field(default_factory=lambda: [0.0])
    deviation: list[float] = field(default_factory=lambda: [1.0])

    @property
    def layers(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """An MLP's (weight, bias) pairs, from the first layer to the output layer."""
        layer_count = len(self.tensors) // 2
        return [(self.tensors[f"weight{index}"], self.tensors[f"bias{index}"]) for index in range(layer_count)]

    def copy_with_output_statistics(self, outputs: np.ndarray) -> Self:
        """Return a copy that maps `outputs` [attributes, clips] to scores with mean 0 and standard deviation 1."""
        deviation = [std or 1.0 for std in outputs.std(1, dtype=np.float64).tolist()]
        return replace(self, mean=outputs.mean(1, dtype=np.float64).tolist(), deviation=deviation)

    def round_weights_to_float16(self) -> Self:
        """Return a copy with weights rounded to float16 precision, which halves its file. The dtype stays float32."""
        rounded = {name: _upcast_to_float32(_downcast_unless_overflow(tensor)) for name, tensor in self.tensors.items()}
        return replace(self, tensors=rounded)

    def convert_outputs_to_scores(self, outputs: np.ndarray) -> dict[str, np.ndarray]:
        """Return standardised float32 scores by attribute, given raw `outputs` [attributes, clips]."""
        scores = (outputs - np.array(self.mean)[:, None]) / np.array(self.deviation)[:, None]
        return dict(zip(self.attributes, scores.astype(np.float32), strict=True))


def save_models(path: Path | str, models: Sequence[FittedModel]) -> None:
    tensors = {f"{model.attributes[0]}/{name}": tensor for model in models for name, tensor in model.tensors.items()}
    tensors = {name: _downcast_if_lossless(tensor) for name, tensor in tensors.items()}
    descriptions = [{key: value for key, value in vars(model).items() if key != "tensors"} for model in models]
    Path(path).write_bytes(save(tensors, {"models": json.dumps(descriptions, sort_keys=True)}))


def load_models(path: Path | str, attributes: Collection[str] | None = None) -> list[FittedModel]:
    """Return the models in the file at `path` that score any of `attributes`, or all models if it is None."""
    tensors: dict[str, dict[str, np.ndarray]] = {}
    with safe_open(path, "numpy") as file:
        for key in file.keys():  # noqa: SIM118 (not a dict)
            attribute, _, name = key.rpartition("/")
            tensors.setdefault(attribute, {})[name] = _upcast_to_float32(file.get_tensor(key))
        metadata = file.metadata()
    descriptions = parse_model_descriptions(metadata, tensors)
    models = [FittedModel(**fields, tensors=tensors[fields["attributes"][0]]) for fields in descriptions]
    return [model for model in models if attributes is None or set(model.attributes) & set(attributes)]


def _downcast_if_lossless(tensor: np.ndarray) -> np.ndarray:
    """Return a float32 `tensor` as float16 if that changes no value, and otherwise unchanged."""
    if tensor.dtype != np.float32:
        return tensor
    downcast = _downcast_unless_overflow(tensor)
    return downcast if np.array_equal(downcast, tensor) else tensor


def _downcast_unless_overflow(tensor: np.ndarray) -> np.ndarray:
    """Return `tensor` as float16, or unchanged if a value would overflow."""
    return tensor.astype(np.float16) if np.abs(tensor).max(initial=0) <= np.finfo(np.float16).max else tensor


def _upcast_to_float32(tensor: np.ndarray) -> np.ndarray:
    return tensor.astype(np.float32) if tensor.dtype == np.float16 else tensor
