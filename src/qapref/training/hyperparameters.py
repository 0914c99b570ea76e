"""Training settings with every `auto` resolved for the data and the hardware."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import torch

from qapref.config.registry import LOSSES, MODELS
from qapref.devices import select_device, supports_bfloat16
from qapref.models.base import Model, ModelSpec
from qapref.models.fitted_model import FittedModel
from qapref.training.defaults import resolve_input_dropout, resolve_training_schedule

if TYPE_CHECKING:
    from qapref.config.features import FeatureSet


@dataclass(frozen=True)
class Hyperparameters:
    """The resolved settings of one training run. `qapref.config.training` documents the keys."""

    epochs: int
    patience: int
    batch: int
    learning_rate: float
    training: dict[str, Any]  # the unresolved settings
    device: torch.device
    model: str  # a key of `MODELS`
    model_spec: ModelSpec  # with a placeholder `output_count`
    warm_start_models: Sequence[FittedModel] = ()  # from another study's ranker

    @classmethod
    def resolve(
        cls,
        training: dict[str, Any],
        clip_count: int,
        width: int,
        model: str = "mlp",
        features: Sequence[FeatureSet] = (),
    ) -> Hyperparameters:
        """Resolve the `training` settings for `clip_count` train clips of `width` features, on this machine."""
        settings = {key: training[key] for key in MODELS[model].setting_keys}
        if "input_dropout" in settings:
            settings["input_dropout"] = resolve_input_dropout(settings["input_dropout"], width)
        return cls(
            **resolve_training_schedule(training, clip_count, width)._asdict(),
            training=training,
            device=torch.device(select_device(training["device"])),
            model=model,
            model_spec=ModelSpec(1, width, settings, features),
        )

    def build_model(self, output_count: int) -> Model:
        """Return a newly initialised model with `output_count` outputs, on `device`."""
        model_class = resolve_name(MODELS[self.model].entry_point)
        return model_class(self.model_spec._replace(output_count=output_count)).to(self.device)

    def uses_bfloat16(self, model: Model) -> bool:
        precision = self.training["precision"]
        return precision == "bfloat16" or (
            precision == "auto" and model.benefits_from_bfloat16() and supports_bfloat16(self.device.type)
        )


def create_loss_function(loss: str, training: dict[str, Any]) -> partial:
    """Return the function registered as `loss` (a trainer, for a linear model), bound to its keys of `training`."""
    return partial(resolve_name(LOSSES[loss].entry_point), **{key: training[key] for key in LOSSES[loss].setting_keys})
