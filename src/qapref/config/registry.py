"""The registries of losses and models. Each entry holds the schema of its `training` keys and its entry point.

An entry point is a `module:name` string, imported on first use, so that planning and reporting need no torch.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from pydantic import create_model

from qapref.config.base_model import Section
from qapref.config.model_sizes import (
    ModelInput,
    ModelSize,
    estimate_fine_tune_size,
    estimate_mlp_size,
    estimate_recurrent_size,
)
from qapref.config.training import (
    FineTuneSettings,
    LoopSettings,
    MlpSettings,
    PairsSettings,
    RankNetSettings,
    RecurrentSettings,
)

Settings = Mapping[str, Any]


@dataclass(frozen=True)
class LossKind:
    """A registry entry for one value of a method's `loss`."""

    entry_point: str  # a function of score differences if `is_pairwise`, else of scores and targets [attributes, clips]
    label: str  # the display name in the report
    is_pairwise: bool = True
    settings: type[Section] = Section  # its fields are passed to the function as keyword arguments
    is_linear_solver: bool = False  # the function is a solver that fits a linear model, as in training/linear.py
    depends_on_seed: bool = True

    @property
    def setting_keys(self) -> tuple[str, ...]:
        """The `training` keys that are passed to the loss."""
        return tuple(self.settings.model_fields)


@dataclass(frozen=True)
class ModelKind:
    """A registry entry for one value of a method's `model`."""

    entry_point: str  # a subclass of `models.base.Model`
    settings: type[LoopSettings]
    estimate_size: Callable[[Any, ModelInput], ModelSize]  # from an instance of `settings`, for resource requests
    input_type: Literal["vectors", "frames", "waveforms"] = "vectors"
    standardizes_inputs: bool = True  # whether inputs are standardized with train-set statistics; waveforms never are
    describe_settings: Callable[[Settings], str] | None = None  # returns the sentence for the report's methods section
    check_features: Callable[[Any], None] | None = None  # raises ValueError for unsupported features
    inference_entry_point: str | None = None  # a torch-free inference function of a `FittedModel` and its inputs

    @property
    def setting_keys(self) -> tuple[str, ...]:
        """The `training` keys that the model takes in addition to those of `LoopSettings`."""
        return tuple(key for key in self.settings.model_fields if key not in LoopSettings.model_fields)


LOSSES = {
    "ranknet": LossKind("qapref.training.losses:ranknet_loss", "RankNet", settings=RankNetSettings),
    "rankmargin": LossKind("qapref.training.losses:rankmargin_loss", "RankMargin (hinge, margin 1)"),
    "ranksvm": LossKind(
        "qapref.training.linear:train_ranksvm", "linear RankSVM", settings=PairsSettings, is_linear_solver=True
    ),
    "ccc": LossKind("qapref.training.losses:rowwise_ccc_loss", "regression, 1 − CCC", is_pairwise=False),
    "mse": LossKind("qapref.training.losses:rowwise_mse_loss", "regression, squared error", is_pairwise=False),
    "ridge": LossKind(
        "qapref.training.linear:train_ridge",
        "ridge regression",
        is_pairwise=False,
        is_linear_solver=True,
        depends_on_seed=False,
    ),
}


def _check_single_encoder(features: Any) -> None:
    if len(features) != 1 or not features[0].encoder:
        raise ValueError("`model: fine-tune` trains one encoder. Give it `features: {encoder: openai/whisper-base}`.")


def _describe_tuned_layers(layers: int | str) -> str:
    return "convolutions and all its layers" if layers == "all" else f"top layers (at most {layers})"


DEFAULT_MODEL = "mlp"
MODELS = {
    "mlp": ModelKind(
        "qapref.models.mlp:Mlp", MlpSettings, estimate_mlp_size, inference_entry_point="qapref.models.numpy_mlp:run_mlp"
    ),
    "recurrent": ModelKind(
        "qapref.models.recurrent:Recurrent",
        RecurrentSettings,
        estimate_recurrent_size,
        input_type="frames",
        describe_settings=lambda settings: (
            f"The model was a bidirectional {settings['cell'].upper()} (depth {settings['layers']}, "
            f"{settings['hidden']} units each way, dropout {settings['dropout']:g}) over steps of "
            f"{settings['stride']} frames, with attention pooling for each attribute"
        ),
    ),
    "fine-tune": ModelKind(
        "qapref.models.fine_tune:FineTune",
        FineTuneSettings,
        estimate_fine_tune_size,
        input_type="frames",
        standardizes_inputs=False,
        describe_settings=lambda settings: (
            f"The encoder's {_describe_tuned_layers(settings['tuned_layers'])} were fine-tuned with LoRA of rank "
            f"{settings['lora_rank']}, under two heads, one on every layer's mean and "
            "deviation over time and one on the frames. The learning rate rose over the first tenth of the steps, and "
            "then fell to zero"
        ),
        check_features=_check_single_encoder,
    ),
}


def find_keys_of_other_models(model: str) -> set[str]:
    """Return the `training` keys that other models take and `model` does not."""
    return {key for kind in MODELS.values() for key in kind.setting_keys} - set(MODELS[model].setting_keys)


@cache
def combine_settings_classes(*classes: type[Section]) -> type[LoopSettings]:
    """Return a settings class with the fields of all `classes`. The first class to define a field gives its default."""
    ancestors = {ancestor for settings_class in classes for ancestor in settings_class.__mro__[1:]}
    bases: Any = [settings_class for settings_class in dict.fromkeys(classes) if settings_class not in ancestors]
    return create_model("Training", __base__=tuple(bases)) if len(bases) > 1 else bases[0]
