"""The checks of `qapref check`. They perform a run's first steps, and continue after each step that fails."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from qapref.agreement.corpus_summary import summarize_corpus
from qapref.audio.validation import check_unusable_fraction, describe_audio_problems, find_audio_header_problems
from qapref.config.corpus import CorpusSettings
from qapref.config.loading import load_study, parse_study, read_raw_study_settings
from qapref.config.study import Study
from qapref.corpora.corpus import Corpus, describe_missing_attributes, resolve_study_attributes
from qapref.corpora.exclusions import concatenate_corpus_and_split_exclusions
from qapref.devices import find_gpu_problem
from qapref.errors import QaprefError
from qapref.evaluation.external_predictions import read_predictions
from qapref.evaluation.significance import MIN_SPEAKERS
from qapref.evaluation.subsets import build_clip_subset_table
from qapref.features.encoder_download import check_encoder_and_list_warnings
from qapref.features.external_features import audit_feature_tables
from qapref.importers.ingest import ingest_corpus, normalize_clip_table_columns
from qapref.importers.rating_table import read_clips_from_rating_table
from qapref.labels.dispatch import resolve_rule
from qapref.labels.ground_truth import add_ground_truth
from qapref.labels.pair_counts import compute_study_pair_count_table
from qapref.labels.pairwise_coverage import (
    count_judgements_per_partition,
    iter_judgement_count_notes,
    iter_low_judgement_count_warnings,
)
from qapref.labels.thresholds import list_default_threshold_notes
from qapref.ranker.transfer import check_leakage_and_describe_fallback
from qapref.retrieval.queries import parse_query
from qapref.schema_inference.error_suggestions import add_error_suggestions
from qapref.splits.speaker_split import (
    build_speaker_independent_split,
    describe_speaker_leakage_risks,
    format_split_summary,
)
from qapref.splits.split_unit import get_split_unit_name

_MIN_TRAIN_PAIRS = 100


@dataclass
class CheckResults:
    errors: list[str] = field(default_factory=list)  # these stop a run
    warnings: list[str] = field(default_factory=list)  # these may make its results unreliable
    notes: list[str] = field(default_factory=list)

    @contextmanager
    def collect_errors(self) -> Iterator[None]:
        """Catch a `QaprefError` or `OSError` in the block, and append its message to `errors`."""
        try:
            yield
        except (QaprefError, OSError) as error:
            self.errors.append(str(error))


def collect_study_check_results(path: Path) -> CheckResults:
    """Return the errors, warnings and notes for the study file at `path`, without decoding audio or training."""
    results = CheckResults()
    study = None
    with results.collect_errors():
        study = load_study(path)
    if study is None:
        for settings in _parse_valid_corpora(path):
            _import_and_check_corpus(results, settings, needs_audio=True)
        return results

    corpora, clip_tables, validation_tables = {}, {}, {}
    for settings in map(study.get_import_settings, study.corpora):
        corpus, clips, validation_table = _import_and_check_corpus(results, settings, needs_audio=study.needs_audio)
        if corpus:
            corpora[settings.name] = corpus
        if clips is not None:
            clip_tables[settings.name] = clips
        if validation_table is not None:
            validation_tables[settings.name] = validation_table
    _check_encoders_gpu_and_retrieval_paths(results, study)
    vector_tables = [feature_set.table for feature_set in study.feature_sets if feature_set.table]
    if vector_tables and clip_tables:
        with results.collect_errors():
            validation_tables = audit_feature_tables(
                clip_tables, validation_tables, vector_tables, corpora, study.attributes
            )
    has_valid_labels = len(corpora) == len(study.corpora) and _check_attributes_and_label_rules(results, study, corpora)
    if len(clip_tables) == len(study.corpora):
        with results.collect_errors():
            split = build_speaker_independent_split(
                clip_tables, study, validation_tables, is_training=bool(study.trained_methods)
            )
            exclusions = concatenate_corpus_and_split_exclusions(
                {name: corpus.exclusions for name, corpus in corpora.items()}, split.exclusions
            )
            results.notes.append(f"{format_split_summary(split.table)}; {exclusions.height:,} left out.")
            _add_split_warnings(results, split.table, split.exclusions)
            if has_valid_labels:
                _check_predictions_leakage_and_pair_counts(results, study, corpora, split.table, validation_tables)
    return results


def _check_predictions_leakage_and_pair_counts(
    results: CheckResults,
    study: Study,
    corpora: dict[str, Corpus],
    split: pl.DataFrame,
    validation_tables: dict[str, pl.DataFrame],
) -> None:
    """Check external predictions, data leakage, subset columns, judgement counts and pair counts on `split`."""
    attributes = resolve_study_attributes(corpora, study.attributes)
    ground_truth = add_ground_truth(split, corpora, attributes)
    if study.prediction_files:
        results.notes += read_predictions(study.prediction_files, corpora, ground_truth)[1]
    if len(validation_tables) == len(corpora):
        for ranker in study.rankers:
            if note := check_leakage_and_describe_fallback(
                ranker, ground_truth, validation_tables, **study.get_method_names_using_ranker(ranker)
            ):
                results.notes.append(note)
    build_clip_subset_table(corpora, study.report.by)  # raises for an unknown column
    judgement_counts = count_judgements_per_partition(split, corpora, attributes)
    results.notes += iter_judgement_count_notes(judgement_counts)
    results.warnings += iter_low_judgement_count_warnings(judgement_counts)
    _warn_about_few_pairs(results, compute_study_pair_count_table(study, corpora, split))


def _parse_valid_corpora(path: Path) -> list[CorpusSettings]:
    """Return the valid entries of `corpora` in the otherwise invalid study file at `path`."""
    corpora: list[CorpusSettings] = []
    with suppress(QaprefError, KeyError, TypeError):
        for entry in read_raw_study_settings(path)["corpora"]:
            with suppress(QaprefError):
                corpora += parse_study({"corpora": [entry | {"use": "all"}]}, path).corpora
    return corpora


def _import_and_check_corpus(
    results: CheckResults, settings: CorpusSettings, *, needs_audio: bool
) -> tuple[Corpus | None, pl.DataFrame | None, pl.DataFrame | None]:
    """Import one corpus and, if `needs_audio`, validate its audio headers. Add the messages to `results`.

    Return the corpus, its clip table and its audio validation table, with None for each that is unavailable.
    """
    corpus, clips, validation_table = None, None, None
    name, is_synthetic = settings.name, settings.format == "synthetic"
    with results.collect_errors(), add_error_suggestions(settings):
        corpus = ingest_corpus(settings.model_copy(update={"audio": None}) if is_synthetic else settings)
        clips = corpus.clips
        results.notes += [f"Corpus {name}: {note}" for note in (summarize_corpus(corpus), *corpus.notes)]
    if clips is None and settings.format == "table":
        with suppress(QaprefError, OSError):  # a bad rating need not hide missing audio
            clips = normalize_clip_table_columns(read_clips_from_rating_table(settings))
    if clips is not None and needs_audio and not is_synthetic:
        with results.collect_errors():
            headers = find_audio_header_problems(clips)
            check_unusable_fraction(headers, name)
            results.warnings += [f"Corpus {name}: left out: {line}" for line in describe_audio_problems(headers)]
            validation_table = headers.with_columns(key=pl.lit(None, pl.String))
    return corpus, clips, validation_table


def _check_encoders_gpu_and_retrieval_paths(results: CheckResults, study: Study) -> None:
    """Add to `results` any problem with the encoders, the requested GPU or the `retrieve.audio` paths of `study`."""
    for feature_set in study.feature_sets:
        if feature_set.encoder:
            with results.collect_errors():
                results.warnings += check_encoder_and_list_warnings(feature_set)
    if any(method.training.device == "cuda" for method in study.trained_methods) and (problem := find_gpu_problem()):
        results.warnings.append(f"`device: cuda` is set, but {problem}. The study can train only elsewhere.")
    for path in study.retrieve.audio if study.retrieve else ():
        if not path.exists():
            results.errors.append(f"retrieve: {path} does not exist. Give the files or directories to rank.")


def _check_attributes_and_label_rules(results: CheckResults, study: Study, corpora: dict[str, Corpus]) -> bool:
    """Return whether every method's label rule applies to all `corpora`, and add the messages to `results`."""
    attributes = []
    with results.collect_errors():
        attributes = resolve_study_attributes(corpora, study.attributes)
    if study.retrieve and attributes:
        with results.collect_errors():
            parse_query(study.retrieve.query, attributes)
    results.warnings += describe_missing_attributes(corpora, attributes)
    initial_error_count = len(results.errors)
    for settings in study.corpora:
        corpus = corpora[settings.name]
        if corpus.ratings.height == corpus.clips.height and not corpus.has_judgements:
            results.warnings.append(f"Corpus {settings.name} has one rating a clip, so QA has no agreement to measure.")
        with results.collect_errors():
            rules = [method.labels for method in study.methods]
            results.notes += [
                f"Corpus {settings.name}: {note}"
                for note in list_default_threshold_notes(corpus, attributes, rules, settings)
            ]
        for name in corpus.select_available_attributes(attributes):
            if corpus.ratings[name].drop_nulls().n_unique() == 1:
                results.warnings.append(f"Corpus {settings.name}: all ratings of {name} are equal.")
            for labels in (method.labels for method in study.methods if method.labels):
                with results.collect_errors():
                    resolve_rule(corpus, name, labels, None, settings)
    return bool(attributes) and len(results.errors) == initial_error_count


def _add_split_warnings(results: CheckResults, split: pl.DataFrame, exclusions: pl.DataFrame) -> None:
    """Add to `results` warnings about `exclusions`, and about the speakers in `split`."""
    for name, reason, count in exclusions.group_by("source", "reason", maintain_order=True).len().rows():
        if not any(f"Corpus {name}: left out: {count:,} {reason}" in line for line in results.warnings):
            results.warnings.append(f"Corpus {name}: left out: {count:,} ({reason}).")
    results.warnings += describe_speaker_leakage_risks(split)
    unit = get_split_unit_name(split)
    test_speaker_counts = (
        split.filter(part="test").group_by("corpus", maintain_order=True).agg(pl.col("speaker").n_unique())
    )
    results.warnings += [
        f"Corpus {name} has {count} test {unit}(s), and a verdict between methods needs {MIN_SPEAKERS}. "
        f"`split: {{folds: 5}}` tests every {unit}."
        for name, count in test_speaker_counts.rows()
        if count < MIN_SPEAKERS
    ]


def _warn_about_few_pairs(results: CheckResults, counts: pl.DataFrame) -> None:
    """Add a warning for each method and attribute in `counts` with a fold below `_MIN_TRAIN_PAIRS` train pairs."""
    train_counts = counts.filter(part="train").group_by("method", "attribute", maintain_order=True)
    results.warnings += [
        f"{method} has only {pair_count} train pairs for {attribute}. Lower `consensus`, `threshold` or `margin`."
        for method, attribute, pair_count in train_counts.agg(pl.col("pairs_kept").min()).rows()
        if pair_count < _MIN_TRAIN_PAIRS
    ]
