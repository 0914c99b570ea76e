"""torch's fused AdamW, with gradient clipping, a learning-rate factor for each step, and a flat state to checkpoint."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

_STATE_KEYS = ("exp_avg", "exp_avg_sq", "step")  # a checkpoint stores each under its index here


class Optimizer:
    """Each of `parameter_groups` has `params`, `lr` and optionally a decoupled `weight_decay`, which defaults to 0."""

    def __init__(self, parameter_groups: list[dict[str, Any]], max_gradient_norm: float | None = None) -> None:
        self._adamw = torch.optim.AdamW(parameter_groups, weight_decay=0, fused=True)
        self._base_learning_rates = [group["lr"] for group in self._adamw.param_groups]
        self._parameters = [parameter for group in self._adamw.param_groups for parameter in group["params"]]
        self._max_gradient_norm = max_gradient_norm

    def step(self, learning_rate_factor: float = 1.0) -> None:
        """Update the parameters that have a gradient, then clear the gradients."""
        if self._max_gradient_norm:
            torch.nn.utils.clip_grad_norm_(self._parameters, self._max_gradient_norm)
        for group, base_learning_rate in zip(self._adamw.param_groups, self._base_learning_rates, strict=True):
            group["lr"] = learning_rate_factor * base_learning_rate
        self._adamw.step()
        self._adamw.zero_grad()

    def state_dict(self) -> dict[str, Tensor]:
        """Return the moments and step counts as a flat mapping, which safetensors can store."""
        return {
            f"{parameter_index}.{key_index}": state[key]
            for parameter_index, state in self._adamw.state_dict()["state"].items()
            for key_index, key in enumerate(_STATE_KEYS)
        }

    def load_state_dict(self, tensors: Mapping[str, Tensor]) -> None:
        state: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for name, tensor in tensors.items():
            parameter_index, key_index = map(int, name.split("."))
            state[parameter_index][_STATE_KEYS[key_index]] = tensor
        self._adamw.load_state_dict(self._adamw.state_dict() | {"state": state})
