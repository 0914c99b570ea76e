"""An entry of `methods`, with its labels and training settings."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, SerializeAsAny, ValidationInfo, field_validator, model_validator

from qapref.config.base_model import Name, Section, StudyPath, validate_and_filter_variant_keys
from qapref.config.features import Features, FeatureSet
from qapref.config.label_rules import LabelSettings
from qapref.config.registry import (
    DEFAULT_MODEL,
    LOSSES,
    MODELS,
    LossKind,
    combine_settings_classes,
    find_keys_of_other_models,
)
from qapref.config.training import FineTuneSettings, LoopSettings, MlpSettings

if TYPE_CHECKING:
    Loss = str
    Model = str
else:
    Loss, Model = Literal[tuple(LOSSES)], Literal[tuple(MODELS)]
REGRESSION_LOSSES = tuple(name for name, loss in LOSSES.items() if not loss.is_pairwise)
_PAIR_SAMPLING_KEYS = {"pairs", "fixed_pairs"}


# A study's `training`, which may hold the keys of any model and loss.
if TYPE_CHECKING:
    Training = LoopSettings
else:
    Training = combine_settings_classes(*(kind.settings for kind in (*MODELS.values(), *LOSSES.values())))


class Sweep(Section):
    """The origin of a method that a sweep generated: the base method's name, and its value of each swept key."""

    method: str
    values: dict[str, float | int | str | bool | dict[str, float]]


class Method(Section):
    """One ranking method. Keys of `training` may also be given directly in the method."""

    name: Name
    """Its name in the results."""
    loss: Loss | None = None
    """See [models and losses](methods.md#models-and-losses)."""
    model: Model = DEFAULT_MODEL
    """The model that the loss trains. A model may have [its own defaults](models.md) for `training`."""
    labels: LabelSettings | None = None
    """The label rule of a ranking loss. Default: QA."""
    training: SerializeAsAny[LoopSettings]
    """Replaces keys of the study's `training`."""
    start_from: str | None = None
    """`builtin` or a ranker's directory, whose network is the [warm start](builtin.md#warm-start)."""
    or_scratch: bool = False
    """With `start_from`: also train from scratch, and keep whichever is better on dev."""
    ranker: str | None = None
    """Instead of a loss: `builtin` or a ranker's directory, which scores the clips zero-shot."""
    features: Features
    """Replaces the study's `features`."""
    average_of: Annotated[tuple[Name, ...], Field(min_length=1)] | None = None
    """Instead of a loss: an ensemble that averages the scores of all seeds of these methods."""
    predictions: StudyPath | None = None
    """Instead of a loss: a table of [another model's predictions](evaluate.md), evaluated unchanged."""
    sweep: Sweep | None = None

    @field_validator("training", mode="before")
    @classmethod
    def _parse_training(cls, data: Any, info: ValidationInfo) -> Any:
        """Validate `training` with the settings class of the method's `model` and `loss`.

        A discriminated union cannot do this, because both tags are siblings of `training` and not its fields.
        """
        if not isinstance(data, dict) or not {"model", "loss"} <= info.data.keys():
            return Training.model_validate(data)
        Training.reject_unknown_keys(data, Training.get_known_keys())
        model, loss = info.data["model"], LOSSES.get(info.data["loss"])
        other_model_settings = {key: value for key, value in data.items() if key in find_keys_of_other_models(model)}
        classes_by_model = {name: kind.settings for name, kind in MODELS.items()}
        validate_and_filter_variant_keys(
            "model", model, classes_by_model, other_model_settings
        )  # raises for a non-default value
        settings_class = combine_settings_classes(MODELS[model].settings, loss.settings if loss else Section)
        values = {key: data[key] for key in settings_class.model_fields if data.get(key) is not None}
        return settings_class.model_validate(values)

    @field_validator("features")
    @classmethod
    def _adapt_features_to_model(cls, features: Features, info: ValidationInfo) -> Features:
        """Return `features` in the form that the method's model reads: vectors, frames or waveforms."""
        if info.data.get("ranker"):
            return features
        model_kind = MODELS[info.data.get("model", DEFAULT_MODEL)]
        if model_kind.check_features:
            model_kind.check_features(features)
        if model_kind.input_type == "waveforms":
            return (FeatureSet(frames=True, waveform=True),)
        if model_kind.input_type == "frames" and any(feature_set.table for feature_set in features):
            raise ValueError(
                "this model reads frames, and a table has one vector a clip. Give openSMILE or an encoder."
            )
        frames = True if model_kind.input_type == "frames" else None
        update: dict[str, Any] = {"frames": frames, "tuned": None, "waveform": None}
        training = info.data.get("training")
        if isinstance(training, FineTuneSettings):
            update |= {"waveform": True} if training.tuned_layers == "all" else {"tuned": training.tuned_layers}
            update["silence"] = features[0].silence is not False
        return tuple(feature_set.model_copy(update=update) for feature_set in features)

    @model_validator(mode="after")
    def _validate_key_combinations(self) -> Self:
        if sum(source is not None for source in (self.loss, self.average_of, self.predictions, self.ranker)) != 1:
            raise ValueError("give either a `loss`, such as ranknet, or `average_of`, `predictions` or `ranker`.")
        if self.start_from and not (self.has_epochs and self.model == DEFAULT_MODEL):
            raise ValueError("only a network on vectors can use `start_from`. Give `loss: ranknet`, and no `model`.")
        if self.or_scratch and not self.start_from:
            raise ValueError("`or_scratch` needs `start_from`. Add that, or remove it.")
        if self.augmented_features and any(feature_set.table for feature_set in self.features):
            raise ValueError("a table of vectors has no audio to augment. Remove `altered_copies`.")
        for feature_set in self.features:
            if problem := feature_set.find_halve_after_error():
                raise ValueError(problem)
        if self.labels and (self.loss is None or self.loss in REGRESSION_LOSSES):
            raise ValueError("only a ranking loss takes `labels`. Remove them, or choose ranknet.")
        if self.model != DEFAULT_MODEL and not self.has_epochs:
            raise ValueError(f"{self.loss or 'this method'} takes no `model`. Remove it, or give `loss: ranknet`.")
        return self

    @property
    def augmented_features(self) -> list[Features]:
        """The method's `features` for each augmented copy of the training audio."""
        if not (self.has_epochs and isinstance(self.training, MlpSettings)):
            return []
        return [
            tuple(feature_set.model_copy(update={"altered": copy_number}) for feature_set in self.features)
            for copy_number in range(1, 1 + self.training.altered_copies)
        ]

    @property
    def input_feature_sets(self) -> list[FeatureSet]:
        """All feature sets that the method reads, including those of augmented copies."""
        return [feature_set for features in (self.features, *self.augmented_features) for feature_set in features]

    @property
    def training_keys(self) -> set[str]:
        """The keys of `training` that the method reads."""
        if not self.has_epochs:
            return set(self._loss_kind.setting_keys if self._loss_kind else ())
        unused_keys = () if self.training.sampling == "pairs" else _PAIR_SAMPLING_KEYS
        return set(type(self.training).model_fields).difference(unused_keys)

    @property
    def depends_on_seed(self) -> bool:
        """Whether the trained model depends on the seed. If not, the tables repeat one result for every seed."""
        return bool(self._loss_kind and self._loss_kind.depends_on_seed)

    @property
    def is_linear(self) -> bool:
        """Whether the loss is a solver that fits a linear model."""
        return bool(self._loss_kind and self._loss_kind.is_linear_solver)

    @property
    def has_epochs(self) -> bool:
        """Whether the method is trained by the gradient descent loop."""
        return bool(self._loss_kind and not self._loss_kind.is_linear_solver)

    @property
    def _loss_kind(self) -> LossKind | None:
        return LOSSES[self.loss] if self.loss else None


def describe_settings_that_use_key(key: str) -> str:
    """Return the setting that makes a method read this key of `training`.

    >>> [describe_settings_that_use_key(key) for key in ("sigma", "cell", "fixed_pairs")]
    ['`loss: ranknet`', '`loss: ranknet` and `model: recurrent`', '`loss: ranknet` and `sampling: pairs`']
    """
    loss = next(
        (name for name, kind in LOSSES.items() if key in kind.setting_keys and not kind.is_linear_solver), "ranknet"
    )
    if key in _PAIR_SAMPLING_KEYS:
        return f"`loss: {loss}` and `sampling: pairs`"
    model = next((name for name, kind in MODELS.items() if key in kind.setting_keys), DEFAULT_MODEL)
    return f"`loss: {loss}`" if model == DEFAULT_MODEL else f"`loss: {loss}` and `model: {model}`"
