"""A pretrained ranker that a method names in `ranker` or `start_from`, and the settings that it supplies."""

import hashlib
import json
import os
from collections import Counter
from pathlib import Path
from typing import Any

from qapref.config.features import Features

BUILTIN = "builtin"
NETWORK_KEYS = ("layers", "hidden", "activation")  # the `training` keys that a warm start's ranker fixes

_OVERRIDABLE_KEYS = ("shared", "dropout", "input_dropout")  # inherited unless the study file sets them
_BUILTIN_DIRECTORY = Path(__file__).parents[1] / "ranker" / BUILTIN
_SUGGESTION = "Give `builtin`, or a study's results/studies/STUDY/ranker."


def get_ranker_directory(name: str | os.PathLike[str]) -> Path:
    """Return the directory of the ranker `name`. Only the string `builtin`, not a Path, selects the bundled one."""
    return _BUILTIN_DIRECTORY if name == BUILTIN else Path(name)


def get_ranker_key(name: str) -> str:
    """Return an identifier of the ranker `name` that is safe as a file name."""
    return name if name == BUILTIN else hashlib.sha256(os.fsencode(name)).hexdigest()[:12]


def get_ranker_label(name: str) -> str:
    """Return the display name of the ranker `name`. One in a study's results is named after that study."""
    path = Path(name)
    return f"the ranker of {path.parent.name}" if path.name == "ranker" else f"the ranker {path.name}"


def read_ranker_feature_settings(name: str) -> list[dict[str, Any]]:
    """Return the feature sets of the ranker `name`, in the syntax of a study file."""
    feature_sets = [entry["settings"] for entry in _read_ranker_manifest(name)["features"]]
    if any("table" in feature_set for feature_set in feature_sets):
        raise ValueError(
            f"{name} was trained on a table of vectors, which cannot be computed from audio. {_SUGGESTION}"
        )
    for feature_set in feature_sets:
        if "encoder" in feature_set:
            bundled_encoder = get_ranker_directory(name) / feature_set["encoder"]
            if bundled_encoder.is_dir():
                feature_set["encoder"] = str(bundled_encoder)
    return feature_sets


def read_warm_start_settings(name: str) -> dict[str, Any]:
    """Return `features` and the `training` keys of the MLP architecture with the most weight in the ranker `name`.

    An architecture with hidden layers takes precedence over a linear one.
    """
    feature_sets = read_ranker_feature_settings(name)
    architectures = {}
    ensemble_weights = Counter[str]()
    for model in _read_ranker_manifest(name)["models"]:
        if model.get("kind", "mlp") != "mlp":
            continue
        architecture = {"features": [feature_sets[index] for index in model["features"]]}
        architecture |= _read_mlp_settings(name, model["file"])
        architecture_key = json.dumps(architecture)
        architectures[architecture_key] = architecture
        ensemble_weights[architecture_key] += sum(model["weights"].values())
    if not architectures:
        raise ValueError(f"{name} has only models that read frames, and `start_from` needs an `mlp` model.")
    best_key = max(architectures, key=lambda key: (bool(architectures[key]["layers"]), ensemble_weights[key]))
    return architectures[best_key]


def _read_mlp_settings(name: str, file_name: str) -> dict[str, Any]:
    """Return the `training` keys of the first MLP in the weights file `file_name` of the ranker `name`."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(get_ranker_directory(name) / file_name, "numpy") as file:
            metadata = file.metadata()
            prefixes = [key.rpartition("/")[0] for key in file.keys()]  # noqa: SIM118
            hidden_layer_count = prefixes.count(prefixes[0]) // 2 - 1  # each layer has a weight and a bias
            hidden_width = file.get_slice(f"{prefixes[0]}/weight0").get_shape()[0]
    except OSError, SafetensorError:
        raise ValueError(f"{name} is damaged: {file_name} cannot be read. Copy the directory again.") from None
    if not hidden_layer_count:
        return {"layers": 0}
    settings = json.loads(metadata["models"])[0]["settings"] if "models" in metadata else metadata
    stored_settings = {key: settings[key] for key in ("activation", *_OVERRIDABLE_KEYS) if key in settings}
    return {"layers": hidden_layer_count, **stored_settings, "hidden": hidden_width}


def has_feature_prefix(features: Features, base_features: Features) -> bool:
    """Return whether vectors of `base_features` are a prefix of those of `features`.

    That holds if both are equal, or if the last feature set of `features` only runs more encoder layers.
    """
    *others, last = features
    is_deep_enough = last.layers is None or last.layers >= (base_features[-1].layers or float("inf"))
    return is_deep_enough and (*others, last.model_copy(update={"layers": base_features[-1].layers})) == base_features


def _read_ranker_manifest(name: str) -> dict[str, Any]:
    """Return the `features` and `models` entries of the ranker.json of the ranker `name`."""
    try:
        manifest = json.loads((get_ranker_directory(name) / "ranker.json").read_bytes())
        return {key: manifest[key] for key in ("features", "models")}
    except OSError, ValueError, KeyError, TypeError:
        raise ValueError(f"{name} is not a ranker: it has no readable ranker.json. {_SUGGESTION}") from None
