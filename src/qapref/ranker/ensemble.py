"""Writes a ranker's model files: copies of a study's ensemble or, if those are too large, distilled students."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
import polars as pl

from qapref.config.features import Features, FeatureSet, get_features_key
from qapref.config.methods import Method
from qapref.config.registry import DEFAULT_MODEL, MODELS
from qapref.features.matrix import read_feature_matrix, read_standardized_matrix
from qapref.features.standardization import Standardizer
from qapref.features.subspace import TrainingSubspace, load_subspace
from qapref.models.fitted_model import FittedModel, load_models, save_models
from qapref.models.inference import Scorer
from qapref.models.numpy_mlp import run_first_layer, run_layers_after_first
from qapref.ranker.manifest import ModelEntry
from qapref.result_paths import ResultPaths
from qapref.training.defaults import DISTILLATION_CLIPS, DISTILLATION_VECTORS

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_UNITS_PER_ATTRIBUTE = 32  # of a student's hidden layers
_MIN_UNITS, _MAX_UNITS = 128, 1024
_STANDARDIZER_BYTES_PER_FEATURE = 16


class EnsembleMember(NamedTuple):
    """One training job whose models contribute to a ranker's scores."""

    method: Method
    method_index: int  # in `study.methods`
    seed: int
    fold: int
    weights: dict[str, float]  # its weight in the score of each attribute

    def load_models(self, result_paths: ResultPaths) -> list[FittedModel]:
        return load_models(result_paths.get_model_path(self.method.name, self.seed, self.fold), self.weights)

    def get_standardizer_path(self, result_paths: ResultPaths) -> Path:
        return result_paths.get_standardizer_path(get_features_key(self.method.features), self.fold)


class _FoldInputs:
    """The standardizer and the training subspace that all networks on the same `features` and `fold` share."""

    def __init__(self, features: Features, fold: int, result_paths: ResultPaths) -> None:
        self._features, self._fold, self._result_paths = features, fold, result_paths
        self.standardizer = Standardizer.load(result_paths.get_standardizer_path(get_features_key(features), fold))

    def uses_subspace(self, network: FittedModel) -> bool:
        """Return whether `network` takes coordinates in the training subspace, rather than standardized features."""
        return network.kind == DEFAULT_MODEL and network.tensors["weight0"].shape[1] != len(self.standardizer.mean)

    @cached_property
    def basis(self) -> np.ndarray:
        """The basis of the training subspace, of shape [features, dimensions]."""
        train_clips = _read_split(self._result_paths).filter(fold=self._fold, part="train")
        path = self._result_paths.get_subspace_path(get_features_key(self._features), self._fold)
        subspace = cast(TrainingSubspace, load_subspace(path, len(self.standardizer.mean)))
        return subspace.compute_basis(
            self.standardizer.transform(
                read_feature_matrix(self._features, train_clips, self._result_paths.feature_store)
            )
        )

    def convert_model_to_feature_space(self, model: FittedModel) -> FittedModel:
        """Return an equivalent of `model` that takes standardized features, rather than subspace coordinates."""
        if not self.uses_subspace(model):
            return model
        return replace(model, tensors=model.tensors | {"weight0": model.tensors["weight0"] @ self.basis.T})


def _iter_members_by_features_and_fold(
    members: Sequence[EnsembleMember], result_paths: ResultPaths
) -> Iterator[tuple[_FoldInputs, Iterator[EnsembleMember]]]:
    """Yield each run of consecutive `members` that have the same features and fold, with their shared inputs."""
    for (features, fold), fold_members in groupby(members, lambda member: (member.method.features, member.fold)):
        yield _FoldInputs(features, fold, result_paths), fold_members


def _read_split(result_paths: ResultPaths) -> pl.DataFrame:
    return pl.read_parquet(result_paths.study_directory / "split.parquet", glob=False)


def copy_or_distill_models(
    members: Sequence[EnsembleMember],
    feature_sets: list[FeatureSet],
    result_paths: ResultPaths,
    directory: Path,
    max_bytes: float,
) -> tuple[list[ModelEntry], list[ModelEntry]]:
    """Write the models of `members` into `directory`/models. Return the entries of the copies and of the students.

    If the networks on feature vectors exceed `max_bytes`, they are distilled into one student for each feature list.
    Models of other kinds are always copied, and do not count towards the limit.
    """
    size_budget = 0.98 * max_bytes  # the rest is for the manifest
    copies: list[ModelEntry] = []
    file_sizes: dict[str | None, int] = {}
    for entry in _copy_member_model_files(members, feature_sets, result_paths, directory):
        copies.append(entry)
        if entry.kind == DEFAULT_MODEL:
            file_sizes |= {name: (directory / str(name)).stat().st_size for name in (entry.file, entry.scaling)}
        if sum(file_sizes.values()) > size_budget:
            break
    else:
        return copies, []
    shutil.rmtree(directory / "models")
    teachers = [member for member in members if member.method.model == DEFAULT_MODEL]
    other_members = [member for member in members if member not in teachers]
    students = []
    copies = list(_copy_member_model_files(other_members, feature_sets, result_paths, directory))
    feature_lists = list(dict.fromkeys(member.method.features for member in teachers))
    for index, features in enumerate(feature_lists):
        feature_teachers = [member for member in teachers if member.method.features == features]
        standardizer, student = _distill_members(
            feature_teachers, features, result_paths, size_budget / len(feature_lists)
        )
        entry = ModelEntry(
            file=f"models/merged{index}.safetensors",
            scaling=f"models/merged{index}-scaling.safetensors",
            features=list(map(feature_sets.index, features)),
            weights=dict.fromkeys(student.attributes, 1.0),
            stands_for=len(feature_teachers),
        )
        standardizer.save(directory / str(entry.scaling))
        save_models(directory / entry.file, [student])
        students.append(entry)
    return copies, students


def _copy_member_model_files(
    members: Sequence[EnsembleMember], feature_sets: list[FeatureSet], result_paths: ResultPaths, directory: Path
) -> Iterator[ModelEntry]:
    """Copy the models and standardizer of each of `members` into `directory`/models, and yield its entry."""
    (directory / "models").mkdir()
    standardizer_files: dict[Path, str] = {}
    for fold_inputs, fold_members in _iter_members_by_features_and_fold(members, result_paths):
        for member in fold_members:
            is_standardized = MODELS[member.method.model].standardizes_inputs
            source = member.get_standardizer_path(result_paths)
            if is_standardized and source not in standardizer_files:
                standardizer_files[source] = f"models/scaling{len(standardizer_files)}.safetensors"
                shutil.copyfile(source, directory / standardizer_files[source])
            file = f"models/method{member.method_index}-seed{member.seed}-fold{member.fold}.safetensors"
            save_models(
                directory / file,
                list(map(fold_inputs.convert_model_to_feature_space, member.load_models(result_paths))),
            )
            yield ModelEntry(
                kind=member.method.model,
                file=file,
                scaling=standardizer_files[source] if is_standardized else None,
                features=list(map(feature_sets.index, member.method.features)),
                weights=member.weights,
            )


def _distill_members(
    members: list[EnsembleMember], features: Features, result_paths: ResultPaths, max_bytes: float
) -> tuple[Standardizer, FittedModel]:
    """Distill the ensemble `members` on train and dev clips. Return the student's standardizer and the student.

    The student's hidden layers are narrowed until both fit in `max_bytes`.
    """
    from qapref.training.distillation import STUDENT_SETTINGS, distill_ensemble  # with torch

    attributes = list(dict.fromkeys(name for member in members for name in member.weights))

    def compute_teacher_mixup_scores(mixup_weights: csr_array) -> np.ndarray:
        """Return the ensemble's scores, [mixtures, attributes], for the inputs `mixup_weights @ vectors`.

        A first layer is linear, so it runs on the clips, and its outputs are mixed.
        """
        scores = np.zeros((mixup_weights.shape[0], len(attributes)), np.float32)
        standardized = np.empty_like(vectors)
        for fold_inputs, fold_members in _iter_members_by_features_and_fold(members, result_paths):
            inputs = {False: fold_inputs.standardizer.transform(vectors, out=standardized)}  # keyed by `uses_subspace`
            for member in fold_members:
                for network in member.load_models(result_paths):
                    uses_subspace = fold_inputs.uses_subspace(network)
                    if uses_subspace not in inputs:
                        inputs[uses_subspace] = standardized @ fold_inputs.basis
                    mixtures = mixup_weights @ run_first_layer(network, inputs[uses_subspace])
                    network_scores = network.convert_outputs_to_scores(run_layers_after_first(network, mixtures))
                    for name in member.weights.keys() & network_scores:
                        scores[:, attributes.index(name)] += member.weights[name] * network_scores[name]
        return scores

    split = _read_split(result_paths).filter(pl.col("part") != "test")
    clips = split.unique(["source", "clip"]).sort("source", "clip")
    feature_variants = [features, *max((member.method.augmented_features for member in members), key=len)]
    max_clips = min(DISTILLATION_CLIPS, DISTILLATION_VECTORS // len(feature_variants))
    clips = clips.sample(min(len(clips), max_clips), seed=0)
    vectors = np.vstack(
        [read_feature_matrix(variant, clips, result_paths.feature_store) for variant in feature_variants]
    )
    standardizer = Standardizer.fit(vectors[: len(clips)])
    hidden = _compute_student_hidden_size(vectors.shape[1], len(attributes), max_bytes)
    tensors = distill_ensemble(compute_teacher_mixup_scores, standardizer.transform(vectors), hidden)
    teacher_settings = members[0].load_models(result_paths)[0].settings  # for a warm start from the student
    settings = teacher_settings | STUDENT_SETTINGS | {"hidden": hidden}
    return standardizer, FittedModel(DEFAULT_MODEL, settings, attributes, tensors).round_weights_to_float16()


def _compute_student_hidden_size(feature_count: int, attribute_count: int, max_bytes: float) -> int:
    """Return the largest power of two, up to a limit set by `attribute_count`, whose student fits in `max_bytes`."""
    max_units = max(_MIN_UNITS, _UNITS_PER_ATTRIBUTE * attribute_count)
    hidden = _MAX_UNITS
    while hidden > 1:
        parameter_count = hidden * (feature_count + hidden + attribute_count + 2)
        byte_count = 2 * parameter_count + _STANDARDIZER_BYTES_PER_FEATURE * feature_count  # float16 parameters
        if hidden <= max_units and byte_count <= max_bytes:
            break
        hidden //= 2
    return hidden


def score_clips_with_student(
    entry: ModelEntry, feature_sets: list[FeatureSet], result_paths: ResultPaths, directory: Path
) -> pl.DataFrame:
    """Score the dev and test clips with the student `entry`. Return `corpus`, `clip`, `attribute` and `score`."""
    features = tuple(feature_sets[index] for index in entry.features)
    [student] = load_models(directory / entry.file)
    tables = []
    for clips in _read_split(result_paths).filter(pl.col("part") != "train").iter_slices(DISTILLATION_CLIPS):
        inputs = read_standardized_matrix(features, clips, result_paths.feature_store, directory / str(entry.scaling))
        for attribute, scores in Scorer()([student], inputs).items():
            tables.append(clips.select("corpus", "clip", attribute=pl.lit(attribute), score=scores))
    return pl.concat(tables).cast({"score": pl.Float64})
