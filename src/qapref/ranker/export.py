"""Exports a study's best models as a self-contained directory. Selection uses dev clips only."""

import math
import shutil
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import polars as pl
from safetensors.numpy import save

from qapref.audio.augmentation import augment_waveform
from qapref.audio.loading import SAMPLE_RATE, load_waveform
from qapref.config.features import FeatureSet
from qapref.config.methods import Method
from qapref.config.pretrained_ranker import get_ranker_key
from qapref.config.registry import DEFAULT_MODEL
from qapref.config.study import Study
from qapref.features.encoder_download import list_model_files, locate_or_download_encoder
from qapref.features.vector_store import BaseStore
from qapref.rank_correlation import average_taus, compute_mean_within_group_tau
from qapref.ranker.ensemble import EnsembleMember, copy_or_distill_models, score_clips_with_student
from qapref.ranker.inference import Ranker
from qapref.ranker.manifest import (
    FORMAT_VERSION,
    REFERENCE_FILE,
    AttributeEntry,
    FeatureEntry,
    RankerManifest,
    TrainingAudioProfile,
    hashes_to_uint64,
)
from qapref.ranker.training_set_hashes import TRAINING_SET_FILE, TrainingSetHashes
from qapref.result_paths import ResultPaths
from qapref.speech.acoustic_statistics import AcousticStatistics, contains_speech, measure_level_noise_and_treble
from qapref.speech.vad import compute_speech_probability
from qapref.splits.split_unit import get_split_unit_name
from qapref.storage.output_manifest import OutputDirectory, hash_file

_PROFILE_CLIPS_PER_CORPUS = 60
_PROFILE_SECONDS_PER_CLIP = 15.0
_MIN_SPEECH_FRACTION = 0.9  # of the profiled clips, for the training audio to count as speech


def export_ranker(study: Study, result_paths: ResultPaths) -> Path:
    """Write the `ranker` directory of `study`, and return its path. Files that the user added to it are kept."""
    directory = result_paths.study_directory / "ranker"
    with OutputDirectory(directory, "ranker", suggestion="rename the study").stage_files() as staging_directory:
        _write_ranker(study, result_paths, staging_directory)
    return directory


def _write_ranker(study: Study, result_paths: ResultPaths, directory: Path) -> None:
    """Write all files of the ranker of `study` into the empty `directory`, the manifest last."""
    dev_scores = _read_seed_averaged_scores(result_paths.work_directory / "dev_scores.parquet", result_paths)
    test_scores = _read_seed_averaged_scores(result_paths.study_directory / "scores.parquet", result_paths)
    zero_shot_methods = [method.name for method in study.methods if method.ranker]
    best_methods = _select_best_methods(study, dev_scores.filter(~pl.col("method").is_in(zero_shot_methods)))
    attributes, reference = _build_attribute_entries_and_references(best_methods, dev_scores, test_scores)
    members = list(_iter_ensemble_members(study, best_methods, dev_scores))
    feature_sets = list(dict.fromkeys(feature_set for member in members for feature_set in member.method.features))

    audio_profile = None
    if not any(feature_set.table for feature_set in feature_sets):
        clips = _read_audited_clips(result_paths)
        uses_augmentation = any(member.method.augmented_features for member in members)
        audio_profile = _measure_training_audio_profile(clips, uses_augmentation)
        reference["clips"] = np.unique(hashes_to_uint64(clips["key"]))
    features = [_export_feature_set(feature_set, result_paths, directory) for feature_set in feature_sets]
    _collect_training_set_hashes(members, result_paths).save(directory / TRAINING_SET_FILE)

    size_budget = 1e6 * study.ranker_mb - len(save(reference)) - (directory / TRAINING_SET_FILE).stat().st_size
    copies, students = copy_or_distill_models(members, feature_sets, result_paths, directory, size_budget)
    # With cross-validation, a student was distilled on every clip, so its own τ would be optimistic.
    if students and len(study.folds) == 1:
        student_scores = [
            score_clips_with_student(student, feature_sets, result_paths, directory) for student in students
        ]
        attributes, student_reference = _build_attribute_entries_and_references(
            best_methods,
            _substitute_student_scores(dev_scores, student_scores, members),
            _substitute_student_scores(test_scores, student_scores, members),
        )
        reference |= student_reference
    (directory / REFERENCE_FILE).write_bytes(save(reference))
    files = sorted(path for path in directory.rglob("*") if path.is_file())
    RankerManifest(
        format=FORMAT_VERSION,
        qapref=version("qapref"),
        study=study.study,
        synthetic=any(corpus.format == "synthetic" and corpus.use != "test" for corpus in study.corpora),
        split_unit=get_split_unit_name(pl.read_parquet(result_paths.study_directory / "split.parquet", glob=False)),
        attributes=attributes,
        features=features,
        models=copies + students,
        sound=audio_profile,
        sha256={path.relative_to(directory).as_posix(): hash_file(path) for path in files},
    ).write(directory)


def _collect_training_set_hashes(members: list[EnsembleMember], result_paths: ResultPaths) -> TrainingSetHashes:
    """Return the study's train and dev clips, and those of each ranker from which `members` were warm-started."""
    training_set = TrainingSetHashes.from_study(result_paths)
    for parent in {member.method.start_from for member in members}:
        # After data leakage, the method was trained from scratch instead.
        if parent and not result_paths.get_leakage_report_path(get_ranker_key(parent)).read_bytes():
            training_set |= Ranker.load(parent).training_set
    return training_set


def _build_attribute_entries_and_references(
    best_methods: dict[str, Method], dev_scores: pl.DataFrame, test_scores: pl.DataFrame
) -> tuple[dict[str, AttributeEntry], dict[str, np.ndarray]]:
    """Return each attribute's manifest entry, and its sorted dev scores, which are the reference for percentiles.

    `best_methods` maps each attribute to its selected method.
    """
    attributes, reference = {}, {}
    for name, method in best_methods.items():
        attribute_dev, attribute_test = (
            scores.filter(method=method.name, attribute=name) for scores in (dev_scores, test_scores)
        )
        reference[f"scores/{name}"] = attribute_dev["score"].sort().to_numpy().astype(np.float32)
        attributes[name] = AttributeEntry(
            method=method.name,
            dev_tau=_compute_mean_fold_tau(attribute_dev),
            test_tau={
                corpus: _compute_mean_fold_tau(rows)
                for (corpus,), rows in attribute_test.group_by("corpus", maintain_order=True)
            },
            reference_clips=len(attribute_dev),
        )
    return attributes, reference


def _substitute_student_scores(
    scores: pl.DataFrame, student_scores: list[pl.DataFrame], members: list[EnsembleMember]
) -> pl.DataFrame:
    """Replace `score` in one fold's `scores` with the exported ranker's score.

    That is the sum of `student_scores` and the weighted scores of those `members` that were copied, not distilled.
    """
    key_columns = ["attribute", "corpus", "clip"]
    copied_model_scores = [
        scores.filter(method=member.method.name, attribute=name).select(*key_columns, pl.col("score") * weight)
        for member in members
        if member.method.model != DEFAULT_MODEL
        for name, weight in member.weights.items()
    ]
    ranker_scores = (
        pl.concat(student_scores + copied_model_scores, how="diagonal").group_by(key_columns).agg(pl.col("score").sum())
    )
    return scores.drop("score").join(ranker_scores, key_columns, maintain_order="left")


def _read_seed_averaged_scores(path: Path, result_paths: ResultPaths) -> pl.DataFrame:
    """Read the scores at `path`, and average them over seeds.

    The added column `group` identifies the clips that are compared with each other: for traces, their recording.
    """
    group = pl.col("recording").rank("dense").fill_null(0).cast(pl.Int64)
    groups = pl.scan_parquet(result_paths.study_directory / "split.parquet", glob=False).select(
        "fold", "corpus", "clip", group=group
    )
    return (
        pl.scan_parquet(path, glob=False)
        .group_by("method", "attribute", "fold", "corpus", "clip", maintain_order=True)
        .agg(pl.col("score").cast(pl.Float64).mean(), pl.col("truth").first())
        .join(groups, on=["fold", "corpus", "clip"], maintain_order="left")
        .collect()
    )


def _compute_mean_fold_tau(scores: pl.DataFrame) -> float | None:
    """Return the τ of `scores` by which training selected models, averaged over the folds in which it is defined."""

    def compute_fold_tau(fold: pl.DataFrame) -> float:
        corpus_indices = (rows["index"].to_numpy() for rows in fold.with_row_index().partition_by("corpus"))
        return compute_mean_within_group_tau(
            fold["score"].to_numpy(), fold["truth"].to_numpy(), fold["group"].to_numpy(), corpus_indices
        )

    tau = average_taus(map(compute_fold_tau, scores.partition_by("fold")))
    return None if math.isnan(tau) else round(tau, 9)


def _select_best_methods(study: Study, dev_scores: pl.DataFrame) -> dict[str, Method]:
    """Return the best method for each attribute of `dev_scores`.

    Prefer a method that can score audio, then one with models in more folds, then the higher τ, then the first.
    """
    scores = dev_scores.partition_by("method", "attribute", as_dict=True)

    def compute_method_sort_key(method: Method, attribute: str) -> tuple[bool, int, float]:
        """Return the sort key of `method` for `attribute`: accepts audio, fold count, dev τ."""
        method_scores = scores[method.name, attribute]
        accepts_audio = not any(
            feature_set.table for member in study.get_ensemble_members(method) for feature_set in member.features
        )
        tau = _compute_mean_fold_tau(method_scores)
        return accepts_audio, method_scores["fold"].n_unique(), -math.inf if tau is None else tau

    best_methods = {}
    for attribute in dev_scores["attribute"].unique(maintain_order=True):
        candidates = [method for method in study.methods if (method.name, attribute) in scores]
        best_methods[attribute] = max(candidates, key=partial(compute_method_sort_key, attribute=attribute))
    return best_methods


def _iter_ensemble_members(
    study: Study, best_methods: dict[str, Method], dev_scores: pl.DataFrame
) -> Iterator[EnsembleMember]:
    """Yield the training jobs behind `best_methods`, with their ensemble weights.

    An attribute's weight is divided equally among folds, then among a fold's averaged methods, then among seeds.
    """
    jobs = dev_scores.select("method", "attribute", "fold").unique()
    weights: dict[tuple[int, int], dict[str, float]] = defaultdict(dict)
    for attribute, method in best_methods.items():
        attribute_jobs = jobs.filter(attribute=attribute)
        folds = attribute_jobs.filter(method=method.name)["fold"].to_list()
        for fold in folds:
            members = [
                member
                for member in study.get_ensemble_members(method)
                if member.name in attribute_jobs.filter(fold=fold)["method"]
            ]
            for member in members:
                weight = 1 / len(folds) / len(members) / len(study.get_seeds(member))
                weights[fold, study.methods.index(member)][attribute] = weight
    for (fold, method_index), attribute_weights in sorted(weights.items()):
        method = study.methods[method_index]
        yield from (
            EnsembleMember(method, method_index, seed, fold, attribute_weights) for seed in study.get_seeds(method)
        )


def _export_feature_set(feature_set: FeatureSet, result_paths: ResultPaths, directory: Path) -> FeatureEntry:
    """Return the entry of `feature_set`, with its encoder's revision pinned. Copy a local encoder to `directory`."""
    if feature_set.table:
        return FeatureEntry(settings={"table": feature_set.table.name}, version=None)
    store = BaseStore(result_paths.feature_store, feature_set)
    settings = store.feature_set.model_dump(mode="json", exclude_none=True)
    if source := feature_set.encoder_directory:
        settings["encoder"] = f"encoders/{settings['revision'][:12]}/{source.name}"
        (directory / settings["encoder"]).mkdir(parents=True, exist_ok=True)
        for path in list_model_files(locate_or_download_encoder(feature_set)[0]):
            shutil.copyfile(path, directory / settings["encoder"] / path.name)
    return FeatureEntry(settings=settings, version=store.directory.name)


def _read_audited_clips(result_paths: ResultPaths) -> pl.DataFrame:
    """Return `source`, `clip`, `part` and the audit's columns for each clip of the split that has usable audio."""
    split = pl.read_parquet(
        result_paths.study_directory / "split.parquet", columns=["source", "clip", "part"], glob=False
    ).unique()
    return pl.concat(
        rows.join(pl.read_parquet(result_paths.get_corpus_directory(source) / "audit.parquet", glob=False), on="clip")
        for (source,), rows in split.group_by("source")
    ).drop_nulls("key")


def _measure_training_audio_profile(clips: pl.DataFrame, uses_augmentation: bool) -> TrainingAudioProfile:
    """Measure a sample of the train `clips`, and also their augmented copies if `uses_augmentation`.

    The sample has the lowest fingerprints, so it is random but independent of row order.
    """
    sample = clips.filter(part="train").sort("key").group_by("source").head(_PROFILE_CLIPS_PER_CORPUS)
    statistics, augmented_statistics, has_speech = [], [], []
    for clip in sample.select("audio", "start", "end").iter_rows():
        waveform = load_waveform(*clip)[: int(_PROFILE_SECONDS_PER_CLIP * SAMPLE_RATE)]
        statistics.append(measure_level_noise_and_treble(waveform))
        if uses_augmentation:
            augmented_statistics.append(measure_level_noise_and_treble(augment_waveform(waveform, 1)))
        has_speech.append(contains_speech(waveform, compute_speech_probability(waveform)))
    ranges = np.percentile(statistics + augmented_statistics, [2, 98], axis=0).round(1).T
    return TrainingAudioProfile(
        ranges=dict(zip(AcousticStatistics._fields, map(tuple, ranges), strict=True)),
        is_speech=bool(np.mean(has_speech) >= _MIN_SPEECH_FRACTION),
        longest_clip=float(clips["seconds"].to_numpy().max()),
        level=round(float(np.median([clip_statistics.level for clip_statistics in statistics])), 1),
    )
