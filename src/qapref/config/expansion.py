"""Applies a study file's preset, propagates study-level settings to each method, and expands sweeps."""

import math
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from qapref.config.base_model import resolve_path
from qapref.config.features import Features
from qapref.config.methods import REGRESSION_LOSSES, Method, Training
from qapref.config.presets import DEFAULT_PRESET, PRESETS
from qapref.config.pretrained_ranker import (
    BUILTIN,
    NETWORK_KEYS,
    has_feature_prefix,
    read_ranker_feature_settings,
    read_warm_start_settings,
)
from qapref.config.registry import DEFAULT_MODEL, MODELS, find_keys_of_other_models
from qapref.config.study import MAX_METHODS

Settings = dict[str, Any]


def expand_presets_and_sweeps(settings: Settings, base_directory: Path = Path()) -> Settings:
    """Return the raw study `settings` with the preset applied, every method complete and sweeps expanded.

    Ranker paths are resolved against `base_directory`. Values of the wrong type are left for the schema to reject.
    """
    settings = {key: value for key, value in settings.items() if value is not None}
    preset = PRESETS.get(str(settings.get("preset")), DEFAULT_PRESET)
    study = preset | settings
    if not isinstance(study["training"], dict) or not isinstance(study["methods"], list):
        return study
    training = preset["training"] | study["training"]

    overridden_keys = set(settings.get("training", ())) | ({"features"} & set(settings))
    if overridden_keys & {"features", *NETWORK_KEYS}:  # the preset's warm start no longer fits the architecture
        overridden_keys |= {"start_from", "or_scratch"}
    preset_methods = [
        {key: value for key, value in method.items() if key not in overridden_keys} for method in preset["methods"]
    ]
    methods = [_resolve_method_settings(method, preset_methods) for method in settings.get("methods", preset_methods)]
    methods = [
        _apply_method_defaults(_inherit_ranker_settings(method, training, base_directory), study["features"], training)
        for method in _add_missing_ensemble_members(methods, preset_methods)
    ]

    method_count = sum(math.prod(map(len, _find_sweep_values(method).values())) for method in methods)
    if method_count > MAX_METHODS:
        raise ValueError(
            f"methods: the sweeps expand to {method_count:,} methods, and the limit is {MAX_METHODS}. "
            "Shorten the lists, or divide the study."
        )
    if methods and all(method.keys() & {"predictions", "ranker"} for method in methods):
        study["seeds"] = 1
    return study | {
        "methods": [variant for method in methods for variant in _expand_sweep(method)],
        "training": _drop_swept_keys(training),
    }


def _resolve_method_settings(method: Any, preset_methods: list[Settings]) -> Settings:
    """Return `method` if it is a mapping, and otherwise the first preset or default method of that name."""
    if isinstance(method, dict):
        return method
    candidates = [*preset_methods, *DEFAULT_PRESET["methods"], {"name": BUILTIN, "ranker": BUILTIN}]
    methods_by_name = {candidate["name"]: candidate for candidate in reversed(candidates)}
    if str(method) not in methods_by_name:
        raise ValueError(
            f"methods: {method!r} needs a `name` and a `loss`, or else to be one of {', '.join(methods_by_name)}."
        )
    return methods_by_name[method]


def _add_missing_ensemble_members(methods: list[Settings], preset_methods: list[Settings]) -> list[Settings]:
    """Return `methods`, followed by the `preset_methods` that a preset ensemble averages and `methods` lacks."""
    member_names = [name for method in methods if method in preset_methods for name in method.get("average_of", ())]
    defined_names = [method.get("name") for method in methods]
    missing_names = [name for name in member_names if name not in defined_names]
    return methods + [method for method in preset_methods if method["name"] in missing_names]


def _inherit_ranker_settings(method: Settings, training: Settings, base_directory: Path) -> Settings:
    """Return `method` with the settings of its `ranker` or `start_from`, whose path is made absolute.

    The method's keys and the study's `training` take precedence, except that the ranker fixes `NETWORK_KEYS`.
    """
    ranker_field = next((key for key in ("ranker", "start_from") if method.get(key)), None)
    if not ranker_field or method.get("model", DEFAULT_MODEL) != DEFAULT_MODEL:  # the schema rejects another model
        return method
    is_warm_start = ranker_field == "start_from"
    ranker = method[ranker_field]
    resolved_ranker = BUILTIN if ranker == BUILTIN else str(resolve_path(base_directory, str(ranker)))
    explicit_settings = method | (method["training"] if isinstance(method.get("training"), dict) else {})
    try:
        if is_warm_start and not method.get("loss"):
            raise ValueError("it needs a `loss`, such as ranknet. To use a ranker zero-shot, write `ranker` instead.")
        if is_warm_start:
            ranker_settings = read_warm_start_settings(resolved_ranker)
        else:
            ranker_settings = {"features": read_ranker_feature_settings(resolved_ranker)}
        for key in NETWORK_KEYS:
            if key in ranker_settings and explicit_settings.get(key) not in (None, ranker_settings[key]):
                raise ValueError(f"its network has `{key}: {ranker_settings[key]}`. Remove the method's own `{key}`.")
        if "features" in method:
            if isinstance(method["features"], dict):  # omitted keys are inherited from the ranker
                method = method | {"features": ranker_settings["features"][-1] | method["features"]}
            parse_features = partial(TypeAdapter(Features).validate_python, context={"base_directory": base_directory})
            with suppress(ValidationError):  # the schema reports it later
                if not is_warm_start or not has_feature_prefix(
                    parse_features(method["features"]), parse_features(ranker_settings["features"])
                ):
                    raise ValueError("it supplies the features. Remove the method's own `features`.")
    except ValueError as error:
        raise ValueError(f"methods: {method.get('name', ranker)}: {ranker_field}: {error}") from None
    overridden_keys = explicit_settings.keys() | (training.keys() - set(NETWORK_KEYS))
    inherited_settings = {key: value for key, value in ranker_settings.items() if key not in overridden_keys}
    return inherited_settings | method | {ranker_field: resolved_ranker}


def _apply_method_defaults(method: Settings, features: Any, training: Settings) -> Settings:
    """Return `method` with a name, its shorthands expanded, and the study's `features` and `training` as defaults."""
    source_path = Path(str(method.get("predictions", method.get("ranker", ""))))
    name = method.get("name", method.get("loss", source_path.stem or None))
    known_keys = [key for key in (*Method.model_fields, *Training.model_fields) if key != "sweep"]
    try:
        Method.reject_unknown_keys(method, known_keys)
    except ValueError as error:
        raise ValueError(f"methods: {name}: {error}") from None

    inline_training = {key: value for key, value in method.items() if key in Training.model_fields}
    method = {key: value for key, value in method.items() if key not in inline_training and value is not None}
    nested_training = method.get("training", {})
    if isinstance(nested_training, dict):
        method["training"] = _drop_other_models_keys(method, training) | nested_training | inline_training
        if method.get("loss") in (None, "ridge"):  # no swept key affects these methods
            method["training"] = _drop_swept_keys(method["training"])
    if isinstance(method.get("average_of"), str):
        method["average_of"] = [method["average_of"]]
    if isinstance(method.get("labels"), str):
        method["labels"] = {"rule": method["labels"]}
    if "loss" in method and method["loss"] not in REGRESSION_LOSSES:
        method.setdefault("labels", {})
    return {"name": name, "features": features} | method


def _drop_other_models_keys(method: Settings, training: Settings) -> Settings:
    """Return `training` without the keys that only models other than that of `method` take."""
    model = str(method.get("model", DEFAULT_MODEL))
    foreign_keys = find_keys_of_other_models(model) if model in MODELS else ()  # the schema rejects an unknown model
    return {key: value for key, value in training.items() if key not in foreign_keys}


def _drop_swept_keys(training: Settings) -> Settings:
    return {key: value for key, value in training.items() if not isinstance(value, list)}


def _find_sweep_values(method: Settings) -> dict[tuple[str, str], list]:
    """Return each non-empty list under the `labels` and `training` of `method`, by (section, key)."""
    return {
        (section, key): values
        for section in ("labels", "training")
        if isinstance(method.get(section), dict)
        for key, values in sorted(method[section].items(), key=str)
        if isinstance(values, list) and values
    }


def _expand_sweep(method: Settings) -> list[Settings]:
    """Return a named copy of `method` for each combination of its swept values, or `[method]` if it has none."""
    sweep_values = _find_sweep_values(method)
    if not sweep_values:
        return [method]
    variants = []
    for combination in product(*sweep_values.values()):
        variant, values = dict(method), {}
        for (section, key), value in zip(sweep_values, combination, strict=True):
            variant[section] = variant[section] | {key: value}
            values[key] = _parse_sweep_value(value)
        suffixes = [f"{key}={_format_sweep_value(value)}" for key, value in values.items()]
        variant["name"] = "-".join([str(method["name"]), *suffixes])
        variants.append(variant | {"sweep": {"method": method["name"], "values": values}})
    return variants


def _parse_sweep_value(value: Any) -> Any:
    """Return `value` with text such as 1e-4, 0.60 or `no` converted to a number or a boolean."""
    if isinstance(value, dict):
        return {key: _parse_sweep_value(item) for key, item in value.items()}
    if isinstance(value, str):
        for value_type in (float, bool):
            with suppress(ValueError):
                return TypeAdapter(value_type).validate_python(value)
    return value


def _format_sweep_value(value: Any) -> str:
    """Return `value` as it appears in the name of a swept method."""
    if isinstance(value, dict):
        return "+".join(f"{key}{_format_sweep_value(item)}" for key, item in sorted(value.items()))
    return f"{value:.10g}" if isinstance(value, float) else str(value).lower()
