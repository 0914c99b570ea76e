"""Expands a study for the Snakefile: the wildcard values of its jobs, and the settings that each job depends on."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from qapref.config.corpus import USAGE_KEYS
from qapref.config.features import get_features_key
from qapref.config.methods import LabelSettings, Method
from qapref.config.pretrained_ranker import get_ranker_key
from qapref.config.registry import LOSSES
from qapref.config.study import Study
from qapref.result_paths import ResultPaths, make_safe_file_name

_INGEST_OUTPUTS = ("clips.parquet", "ratings.parquet", "comparisons.parquet", "exclusions.parquet", "corpus.json")


class JobPlan:
    """The jobs of `study`. Each dictionary attribute maps the values of a wildcard to the settings that they name.

    The `dump_*` methods return JSON text with sorted keys, for use as a rule's param.
    """

    def __init__(self, study: Study, result_paths: ResultPaths) -> None:
        self.study = study
        self.result_paths = result_paths
        self.corpora = {make_safe_file_name(corpus.name): corpus for corpus in study.corpora}
        self.corpora_by_directory = {
            result_paths.get_corpus_directory(corpus.name).name: corpus for corpus in study.corpora
        }
        self.methods = {make_safe_file_name(method.name): method for method in study.trained_methods}
        self.zero_shot_methods = {make_safe_file_name(method.name): method for method in study.methods if method.ranker}
        self.rankers = {get_ranker_key(name): name for name in study.rankers}
        self.labels = {get_labels_key(method.labels): method.labels for method in study.methods if method.labels}
        self.feature_sets = {feature_set.key: feature_set for feature_set in study.feature_sets}
        self.feature_lists = {get_features_key(method.features): method.features for method in study.trained_methods}

    def list_corpus_output_paths(self, file_names: Sequence[str] = _INGEST_OUTPUTS) -> list[str]:
        """Return the paths of `file_names` in every corpus directory. The default is all outputs of `ingest`."""
        directories = [self.result_paths.get_corpus_directory(corpus.name) for corpus in self.study.corpora]
        return [str(directory / file_name) for directory in directories for file_name in file_names]

    def list_model_paths(self, suffix: str) -> list[str]:
        """Return the path of the `train` output with `suffix`, for every trained method, seed and fold."""
        return [
            str(self.result_paths.get_model_path(method.name, seed, fold).with_suffix(suffix))
            for method in self.study.trained_methods
            for seed in self.study.get_seeds(method)
            for fold in self.study.folds
        ]

    def is_report_dependency(self, path: Path) -> bool:
        """Return whether `path` is in the study directory, and belongs to neither the ranker nor the retrieval."""
        study_directory = self.result_paths.study_directory
        excluded_directories = (
            study_directory / "ranker",
            study_directory / "retrieval",
            self.result_paths.work_directory / "retrieval",
        )
        return path.is_relative_to(study_directory) and not any(map(path.is_relative_to, excluded_directories))

    def dump_settings(self, *keys: str, corpus_keys: Sequence[str] = ()) -> str:
        """Return as JSON the study's `keys`, such as "seeds" or "split.folds", and the `corpus_keys` of each corpus.

        Reading any other setting raises in the job, so it reruns for exactly the settings that can affect it.
        """
        included_fields: dict[str, Any] = {
            "study": True,
            "corpora": {"__all__": {"name", "format", "path", *corpus_keys}},
        }
        for key in keys:
            section, _, field = key.partition(".")
            included_fields[section] = {*included_fields.get(section, ()), field} if field else True
        return dump_sorted_json(self.study.model_dump(mode="json", include=included_fields))

    def dump_all_settings(self) -> str:
        return self.dump_settings(*Study.model_fields)

    def dump_import_settings(self, directory_name: str) -> str:
        """Return the import settings of the corpus in `directory_name`, equal in all studies that share it."""
        settings = self.study.get_import_settings(self.corpora_by_directory[directory_name])
        return dump_sorted_json(settings.model_dump(mode="json", exclude=USAGE_KEYS))

    def dump_study_settings_for_labels(self, labels_key: str) -> str:
        """Return the study's settings that affect the pairs of the label settings `labels_key`."""
        corpus_keys = [key for key in ("threshold", "margin") if key in self.labels[labels_key].setting_keys]
        return self.dump_settings("attributes", corpus_keys=corpus_keys[:1])  # `margin: match` uses only the threshold

    def dump_training_settings(self, method_key: str) -> str:
        """Return the arguments of `train_method` for `method_key` as JSON. A linear loss gets only its own keys."""
        method: Method = self.methods[method_key]
        training_keys = set(LOSSES[str(method.loss)].setting_keys) if method.is_linear else None
        training = method.training.model_dump(include=training_keys)
        return dump_sorted_json(
            {"loss": method.loss, "model": method.model, "training": training, "or_scratch": method.or_scratch}
        )


def get_labels_key(labels: LabelSettings) -> str:
    """Return the wildcard value for `labels`: the name of the rule, and a hash of the non-default settings."""
    settings_json = dump_sorted_json(labels.model_dump(mode="json", exclude_defaults=True))
    return f"{labels.rule}-{hashlib.sha256(settings_json.encode()).hexdigest()[:8]}"


def dump_sorted_json(value: Any) -> str:
    return json.dumps(value, sort_keys=True, ensure_ascii=False)
