"""Scores clips with fitted models of any type. torch is imported only for the types that need it."""

import json
from collections.abc import Sequence
from pkgutil import resolve_name
from typing import TYPE_CHECKING

import numpy as np

from qapref.config.registry import MODELS
from qapref.devices import select_device
from qapref.models.fitted_model import FittedModel

if TYPE_CHECKING:
    from qapref.config.features import FeatureSet
    from qapref.models.base import Model
    from qapref.models.batching import ClipFeatures


class Scorer:
    """Scores clips, extracted with `features`, on `device`.

    Models with the same architecture are loaded into one module in turn, so an encoder's frozen weights are held once.
    """

    def __init__(self, features: Sequence[FeatureSet] = (), device: str = "auto") -> None:
        self._features = features
        self._device = device
        self._modules: dict[str, Model] = {}

    def __call__(self, models: Sequence[FittedModel], clips: ClipFeatures) -> dict[str, np.ndarray]:
        """Return the standardised float32 scores of `clips` for each attribute of `models`."""
        scores: dict[str, np.ndarray] = {}
        for model in models:
            scores |= model.convert_outputs_to_scores(self._compute_outputs(model, clips))
        return scores

    def _compute_outputs(self, fitted: FittedModel, clips: ClipFeatures) -> np.ndarray:
        """Return the raw outputs [attributes, clips] of `fitted`."""
        model_type = MODELS[fitted.kind]
        if not len(clips):
            return np.empty((len(fitted.attributes), 0), np.float32)
        if model_type.inference_entry_point:
            return resolve_name(model_type.inference_entry_point)(fitted, clips)

        import torch

        from qapref.models.base import ModelSpec
        from qapref.models.batching import create_model_inputs
        from qapref.models.chunked_forward import predict_outputs

        device = torch.device(select_device(self._device))
        spec = ModelSpec(len(fitted.attributes), clips.shape[-1], fitted.settings, self._features)
        key = json.dumps([fitted.kind, spec.output_count, spec.settings], sort_keys=True)
        if key not in self._modules:
            with torch.random.fork_rng([]):  # preserves the caller's random state
                self._modules[key] = resolve_name(model_type.entry_point)(spec).to(device)
        module = self._modules[key]
        module.load_trainable_state({name: torch.tensor(array) for name, array in fitted.tensors.items()})
        return predict_outputs(module, create_model_inputs(clips, device, features=self._features))
