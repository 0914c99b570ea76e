"""The papers' multilayer perceptron, over one feature vector per clip."""

from collections.abc import Sequence
from copy import deepcopy
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from qapref.models.base import Model, ModelSpec
from qapref.models.fitted_model import FittedModel

_PARAMETER_NAMES = ("weight", "bias")
_MIN_BFLOAT16_WIDTH = 256  # below this the casts cost more than the products save


class Mlp(Model):
    """An independent MLP for each output. They share their initial weights and dropout masks, so none affects another.

    With the setting `shared`, the outputs share one body of hidden layers, and therefore one early-stopping epoch.
    """

    max_frames_per_pass = 1024
    checkpoint_seconds = 60.0

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self._settings = spec.settings
        self._width = spec.width
        sizes = [spec.width, *[spec.settings["hidden"]] * spec.settings["layers"], 1]
        *hidden_layers, output_layer = (nn.Linear(*shape) for shape in pairwise(sizes))
        self._subspace_scale = ((spec.full_width or spec.width) / spec.width) ** 0.5  # 1 without a subspace
        if hidden_layers:
            for parameter in hidden_layers[0].parameters():
                parameter.data /= self._subspace_scale
        body_count = 1 if spec.settings["shared"] else spec.output_count
        self.bodies = nn.ModuleList(nn.ModuleList(deepcopy(hidden_layers)) for _ in range(body_count))
        self.heads = nn.ModuleList(deepcopy(output_layer) for _ in range(spec.output_count))
        self._active_outputs = list(range(spec.output_count))
        self.stops_per_output = not spec.settings["shared"]

    def forward(self, vectors: Tensor) -> Tensor:
        device = vectors.device.type
        activation = getattr(torch, self._settings["activation"])
        if torch.is_autocast_enabled(device) and self._settings["layers"]:
            vectors = vectors.to(torch.get_autocast_dtype(device))  # once, and not for each network
        if self.training and (dropout_rate := self._settings["input_dropout"]):
            vectors = self._apply_input_dropout(vectors, dropout_rate)
        states = dict.fromkeys(map(self._get_body, self._active_outputs), vectors)  # by body
        for layer_index in range(self._settings["layers"]):
            if layer_index > 0 and self.training and (dropout_rate := self._settings["dropout"]):
                mask = _sample_dropout_mask(vectors, [len(vectors), self._settings["hidden"]], dropout_rate)
                states = {body: state * mask for body, state in states.items()}
            states = {body: activation(_apply_linear(body[layer_index], state)) for body, state in states.items()}
        with torch.autocast(device, enabled=False):
            scores = [self.heads[index](states[self._get_body(index)].float())[:, 0] for index in self._active_outputs]
            return torch.stack(scores)

    @torch.no_grad()
    def warm_start(self, models: Sequence[FittedModel], attributes: Sequence[str], seed: int) -> None:
        """Initialise each body from the one of `models` with most of its `attributes`. `seed` selects among ties.

        An attribute that the model lacks keeps its random head, and inputs that it lacks start with zero weights.
        """
        for body in self.bodies:
            head_indices = {name: index for index, name in enumerate(attributes) if self._get_body(index) is body}
            overlaps = [len(head_indices.keys() & model.attributes) for model in models]
            candidates = [model for model, overlap in zip(models, overlaps, strict=True) if overlap == max(overlaps)]
            model = candidates[seed % len(candidates)]
            *hidden_layers, (head_weight, head_bias) = model.layers
            for layer, (weight, bias) in zip(body, hidden_layers, strict=True):  # type: ignore[call-overload]
                _copy_weights_into_layer(layer, weight, bias)
            for row, name in enumerate(model.attributes):
                if name in head_indices:
                    _copy_weights_into_layer(
                        self.heads[head_indices[name]], head_weight[row : row + 1], head_bias[row : row + 1]
                    )

    def get_parameter_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        """Scale the first layer's `learning_rate` so that its steps in a subspace match those over all features."""
        parameters_by_rate: dict[float, list[Tensor]] = {}
        for name, parameter in self.named_parameters():
            is_first_layer = name.startswith("bodies.") and name.endswith(".0.weight")
            rate = learning_rate * (self._subspace_scale if is_first_layer else 1)
            parameters_by_rate.setdefault(rate, []).append(parameter)
        return [{"params": parameters, "lr": rate} for rate, parameters in parameters_by_rate.items()]

    def benefits_from_bfloat16(self) -> bool:
        return self._width >= _MIN_BFLOAT16_WIDTH

    @torch.no_grad()
    def get_weights_for_outputs(self, output_indices: Sequence[int]) -> dict[str, Tensor]:
        """Return the tensors for `run_mlp` of the outputs at `output_indices`, which must share a body."""
        layers = [layer.state_dict() for layer in self._get_body(output_indices[0])]
        heads = [self.heads[index] for index in output_indices]
        layers.append({name: torch.cat([getattr(head, name) for head in heads]) for name in _PARAMETER_NAMES})
        return {f"{name}{index}": layer[name] for index, layer in enumerate(layers) for name in _PARAMETER_NAMES}

    def set_active_outputs(self, output_indices: Sequence[int]) -> None:
        self._active_outputs = list(output_indices)

    def _apply_input_dropout(self, vectors: Tensor, dropout_rate: float) -> Tensor:
        """Return `vectors` [clips, width] after dropout or, in a subspace, with the equivalent Gaussian noise.

        A subspace coordinate sums thousands of features, so their dropout is approximately normal. Each row reuses the
        previous row's random numbers, shifted by one: a draw for every value would cost as much as the step.
        """
        noise_shape = [sum(vectors.shape) - 1]
        if self._subspace_scale == 1:
            return vectors * _sample_dropout_mask(vectors, noise_shape, dropout_rate).unfold(0, self._width, 1)
        noise = torch.randn(noise_shape, device=vectors.device, dtype=vectors.dtype).unfold(0, self._width, 1)
        noise_scale = (dropout_rate / (1 - dropout_rate) / self._width) ** 0.5 / self._subspace_scale
        return vectors.addcmul(vectors.norm(dim=1, keepdim=True), noise, value=noise_scale)

    def _get_body(self, output_index: int) -> nn.ModuleList:
        return self.bodies[output_index % len(self.bodies)]  # type: ignore[return-value]


def _copy_weights_into_layer(layer: nn.Module, weight: np.ndarray, bias: np.ndarray) -> None:
    """Copy `weight` and `bias` into `layer`, with zeros for the input columns that `weight` lacks."""
    state = layer.state_dict()
    state["weight"].zero_()[:, : weight.shape[1]] = torch.tensor(weight)
    state["bias"].copy_(torch.tensor(bias))


def _apply_linear(layer: nn.Module, values: Tensor) -> Tensor:
    if layer.training or not (values.is_cpu and torch.backends.mkldnn.is_available()):
        return layer(values)
    # In float32, twice as fast as MKL on AMD processors.
    return torch.ops.mkldnn._linear_pointwise(values, layer.weight, layer.bias, "none", [], "")


def _sample_dropout_mask(reference: Tensor, shape: list[int], dropout_rate: float) -> Tensor:
    """Return an inverted-dropout mask of `shape`, with the device and dtype of `reference`."""
    return torch.rand(shape, device=reference.device).ge_(dropout_rate).div_(1 - dropout_rate).to(reference.dtype)
