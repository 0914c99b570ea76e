"""The settings that `preset` supplies, in the syntax of a study file."""

from typing import Any

_QA_LABELS = {"rule": "qa"}
_MEAN_LABELS = {"rule": "mean"}
_METHODS_2018: list[dict[str, Any]] = [
    {"name": "ranknet-qa", "loss": "ranknet", "labels": _QA_LABELS},
    {"name": "ranknet-avg", "loss": "ranknet", "labels": _MEAN_LABELS},
    {"name": "rankmargin-qa", "loss": "rankmargin", "labels": _QA_LABELS},
    {"name": "rankmargin-avg", "loss": "rankmargin", "labels": _MEAN_LABELS},
    {"name": "regression", "loss": "ccc"},
]
_PAPER_TRAINING = {"sampling": "pairs", "batch": 128, "epochs": 100, "patience": 10}
_RIDGE_METHOD = {"name": "ridge", "loss": "ridge"}
_FIVE_POINT_MEAN_LABELS = {"rule": "mean", "span": 4}
_BEST_MEMBER = {
    "name": "best-one-seed",
    "loss": "ranknet",
    "labels": {"rule": "soft"},
    "features": {  # those of `builtin`, and the four layers above them, which encode more lexical content
        "encoder": "openai/whisper-small",
        "layers": None,
        "revision": "973afd24965f72e36ca33b3055d56a652f456b4d",
        "halve_after": 2,
        "silence": True,
        "precision": "auto",
    },
    "start_from": "builtin",
    "or_scratch": True,
    "shared": True,
    "hidden": 128,
    "input_dropout": "auto",
    "learning_rate": 2e-4,
    "patience": 20,
}

DEFAULT_PRESET: dict[str, Any] = {"features": "is13", "methods": [*_METHODS_2018, _RIDGE_METHOD], "training": {}}

PRESETS: dict[str, dict[str, Any]] = {
    "paper-2018": {
        "features": "is13",
        "methods": _METHODS_2018,
        "training": {**_PAPER_TRAINING, "pairs": 200_000, "learning_rate": 1e-4},
    },
    "paper-2017": {
        "features": "egemaps",
        "methods": [
            {"name": "ranknet", "loss": "ranknet", "labels": _FIVE_POINT_MEAN_LABELS | {"margin": 2}},
            {
                "name": "ranksvm",
                "loss": "ranksvm",
                "labels": _FIVE_POINT_MEAN_LABELS | {"margin": {"valence": 0.9, "default": 1}},
            },
            {"name": "regression", "loss": "mse"},
            {"name": "ranknet", "loss": "ranknet", "labels": _FIVE_POINT_MEAN_LABELS | {"margin": [0, 1, 2, 3]}},
        ],
        "training": {
            **_PAPER_TRAINING,
            "pairs": 10_000,
            "fixed_pairs": True,
            "learning_rate": 1e-5,
            "activation": "sigmoid",
            "dropout": 0,
            "sigma": 2,
        },
    },
    "best": {
        "features": "is13",
        "methods": [{"name": "best", "average_of": [_BEST_MEMBER["name"]]}, _BEST_MEMBER, *_METHODS_2018],
        "training": {},
    },
}
