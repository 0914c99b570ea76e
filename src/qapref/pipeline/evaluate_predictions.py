"""`qapref evaluate`: runs a study whose methods are all prediction files, from ratings to report, in one process."""

import json
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl

from qapref.agreement.diagnostics import compute_label_diagnostics
from qapref.config.corpus import CorpusSettings
from qapref.config.loading import parse_study, read_raw_study_settings
from qapref.config.methods import LabelSettings
from qapref.config.study import Study
from qapref.corpora.corpus import Corpus, resolve_study_attributes
from qapref.errors import QaprefError
from qapref.evaluation.external_predictions import read_predictions, strip_prediction_marker
from qapref.evaluation.method_comparison import compute_significance_and_verdict_tables
from qapref.evaluation.metric_tables import METRIC_COLUMNS
from qapref.evaluation.study_evaluation import evaluate_study
from qapref.importers.ingest import ingest_corpus
from qapref.labels.ground_truth import add_ground_truth
from qapref.labels.pair_counts import EMPTY_PAIR_COUNTS
from qapref.pipeline.study_split import collect_exclusions
from qapref.progress import log_message
from qapref.rating_tables.clip_table import CLIP_HEADERS, ClipTable
from qapref.rating_tables.column_aliases import normalize_attribute_name
from qapref.report.html_report import write_report_files
from qapref.report.sections.summary import format_terminal_summary
from qapref.report.study_results import StudyResults
from qapref.result_paths import ResultPaths, make_safe_file_name
from qapref.schema_inference.corpus_settings import build_corpus_settings, is_study_file
from qapref.schema_inference.error_suggestions import add_error_suggestions
from qapref.splits.speaker_split import Split, build_speaker_independent_split
from qapref.storage.output_manifest import OutputDirectory
from qapref.tables.csv_writer import write_spreadsheet_safe_csv
from qapref.tables.reader import read_table
from qapref.training.score_aggregation import collect_learning_curves, collect_scores


def evaluate_predictions(
    ratings_path: Path,
    prediction_paths: Sequence[Path],
    output_directory: Path,
    attributes: Sequence[str] = (),
    subset_columns: Sequence[str] = (),
) -> list[str]:
    """Evaluate `prediction_paths`, write the results to `output_directory`, and return the lines of a summary.

    `ratings_path` is a corpus or a study file. A predefined partition or a study file's split is retained, since a
    model may have trained on it. Otherwise all clips are test clips. `attributes` selects the attributes to evaluate,
    and the metrics are also computed for each value of the `subset_columns`.
    """
    original_study = _build_study_from_prediction_files(ratings_path, prediction_paths, attributes)
    study = _apply_report_options(original_study, attributes, subset_columns)
    corpora = {settings.name: _import_corpus(study.get_import_settings(settings)) for settings in study.corpora}
    for name, corpus in corpora.items():
        for note in corpus.notes:
            log_message(f"Corpus {name}: {note}")
    if not is_study_file(ratings_path) and not any(corpus.clips["part"].count() for corpus in corpora.values()):
        test_corpora = tuple(settings.model_copy(update={"use": "test"}) for settings in study.corpora)
        study = study.model_copy(update={"corpora": test_corpora})
    source_paths = [path for corpus in corpora.values() for path in corpus.sources]
    split = _reproduce_original_split(original_study, study, corpora)

    # A corpus without any of `attributes` affects only the split.
    rated_corpora = [
        settings for settings in study.corpora if corpora[settings.name].select_available_attributes(attributes)
    ]
    if rated_corpora:
        study = study.model_copy(update={"corpora": tuple(rated_corpora)})
        corpora = {settings.name: corpora[settings.name] for settings in rated_corpora}
        split = Split(*(table.filter(pl.col("source").is_in(list(corpora))) for table in split))

    outputs = OutputDirectory(output_directory, "evaluate", inputs=[ratings_path, *prediction_paths, *source_paths])
    outputs.check_replaceable("report.html", "metrics.csv", "tests.csv", "scores.parquet")
    with TemporaryDirectory() as temporary_directory:
        result_paths = ResultPaths(study.study, Path(temporary_directory))
        _evaluate_and_write_report_inputs(study, corpora, split, result_paths)
        results = StudyResults(study, result_paths, output_directory.absolute() / "report.html")
        with outputs.stage_files() as staging_directory:
            write_spreadsheet_safe_csv(results.metrics.select(METRIC_COLUMNS), staging_directory / "metrics.csv")
            tests = pl.read_parquet(result_paths.work_directory / "tests.parquet", glob=False)
            write_spreadsheet_safe_csv(tests, staging_directory / "tests.csv")
            scores_path = result_paths.study_directory / "scores.parquet"
            (staging_directory / "scores.parquet").write_bytes(scores_path.read_bytes())
            write_report_files(results, staging_directory)
        return format_terminal_summary(results)


def _build_study_from_prediction_files(
    ratings_path: Path, prediction_paths: Sequence[Path], attributes: Sequence[str]
) -> Study:
    """Return a study with one method for each of `prediction_paths`, on the study file or corpus at `ratings_path`."""
    settings: dict[str, Any]
    if is_study_file(ratings_path):
        settings = read_raw_study_settings(ratings_path) | {"retrieve": None, "training": None}
    else:
        corpus, _ = build_corpus_settings(ratings_path)
        corpus = corpus.with_requested_columns(attributes or _find_predicted_attributes(corpus, prediction_paths))
        corpus = corpus.model_copy(update={"name": make_safe_file_name(ratings_path.resolve().stem)[:100]})
        settings = {"study": "Predictions", "corpora": [corpus.model_dump(mode="json", exclude_defaults=True)]}
    settings["methods"] = [
        {"name": name, "predictions": str(path)} for name, path in _key_paths_by_method_name(prediction_paths).items()
    ]
    return parse_study(settings, ratings_path)


def _apply_report_options(study: Study, attributes: Sequence[str], subset_columns: Sequence[str]) -> Study:
    """Return a copy of `study` that reports `attributes` and `subset_columns`, and imports all that `study` does."""
    overrides = {
        "corpora": tuple(map(study.get_import_settings, study.corpora)),
        "attributes": tuple(dict.fromkeys(attributes)) or study.attributes,
        "report": study.report.model_copy(update={"by": (*study.report.by, *subset_columns)}),
    }
    return study.model_copy(update=overrides)


def _reproduce_original_split(original_study: Study, study: Study, corpora: dict[str, Corpus]) -> Split:
    """Return the split that `qapref run` makes of `original_study`.

    `study` has the command's options applied, and `corpora` were imported for it. An option can add clips, such as
    those rated only for `--attribute`, which would change the assignment of speakers to partitions.
    """
    clips = {name: corpus.clips for name, corpus in corpora.items()}
    split = build_speaker_independent_split(clips, study, {}, is_training=False)
    if split.table.filter(pl.col("part") != "test", origin="made").is_empty():  # no speaker was assigned at random
        return split
    for original_corpus, corpus in zip(original_study.corpora, study.corpora, strict=True):
        original_settings = original_study.get_import_settings(original_corpus)
        if original_settings != study.get_import_settings(corpus):
            clips[original_corpus.name] = _import_corpus(original_settings).clips
    return build_speaker_independent_split(clips, original_study, {}, is_training=False)


def _find_predicted_attributes(corpus: CorpusSettings, prediction_paths: Sequence[Path]) -> list[str]:
    """Return, as attribute names, the columns of `corpus` that are numeric in any of `prediction_paths`."""
    if corpus.format != "table" or not corpus.location.is_file():
        return []
    column_names: list[str] = []
    for path in prediction_paths:
        table = read_table(path, expected_columns=CLIP_HEADERS)
        column_names += [name for name in ClipTable(table).value_columns if table.parse_numbers_or_null(name).count()]
    column_names += [strip_prediction_marker(name) for name in column_names]
    ratings = read_table(corpus.location, expected_columns=[*CLIP_HEADERS, *column_names])
    return [normalize_attribute_name(column) for column in map(ratings.find_column, column_names) if column]


def _key_paths_by_method_name(prediction_paths: Sequence[Path]) -> dict[str, Path]:
    """Return the absolute `prediction_paths` by method name: the shortest trailing part of each path that is unique."""
    paths = [path.absolute() for path in prediction_paths]
    for depth in range(1, max(len(path.parts) for path in paths) + 1):
        for includes_suffix in (False, True):
            names = ["/".join((*path.parts[-depth:-1], path.name if includes_suffix else path.stem)) for path in paths]
            if len({name.lower() for name in names}) == len(paths):
                return dict(zip(names, paths, strict=True))
    raise QaprefError("A predictions file is given twice. Pass each file once.")


def _import_corpus(settings: CorpusSettings) -> Corpus:
    """Import the corpus of `settings`. A synthetic one is generated without audio."""
    with add_error_suggestions(settings):
        if settings.format == "synthetic":
            return ingest_corpus(settings.model_copy(update={"audio": None}))
        return ingest_corpus(settings)


def _evaluate_and_write_report_inputs(
    study: Study, corpora: dict[str, Corpus], split: Split, result_paths: ResultPaths
) -> None:
    """Compute the tables that the report reads, and write them under `result_paths` as the workflow's rules would."""
    attributes = resolve_study_attributes(corpora, study.attributes)
    ground_truth = add_ground_truth(split.table, corpora, attributes)
    predictions, notes = read_predictions(study.prediction_files, corpora, ground_truth)
    for note in notes:
        log_message(note)
    attributes_by_corpus = {name: corpus.attributes for name, corpus in corpora.items()}
    scores = collect_scores(study, result_paths, attributes_by_corpus, predictions).drop("part")
    method_names = list(study.prediction_files)
    evaluation = evaluate_study(
        study,
        corpora,
        split.table,
        scores,
        methods=method_names,
        prediction_methods=method_names,
        subset_columns=study.report.by,
        labels=LabelSettings(),
    )
    tests, verdicts = compute_significance_and_verdict_tables(
        evaluation.metrics, evaluation.groups, study.report.significance
    )

    diagnostics_directory = result_paths.work_directory / "diagnostics"
    diagnostics_directory.mkdir(parents=True)
    for settings in study.corpora:
        corpus = corpora[settings.name]
        corpus.write(result_paths.get_corpus_directory(settings.name))
        corpus_attributes = [name for name in attributes if name in corpus.attributes]
        diagnostics = compute_label_diagnostics(corpus, corpus_attributes, LabelSettings(), settings)
        (diagnostics_directory / f"{make_safe_file_name(settings.name)}.json").write_text(json.dumps(diagnostics))
    split.table.write_parquet(result_paths.study_directory / "split.parquet")
    scores.write_parquet(result_paths.study_directory / "scores.parquet")
    (result_paths.work_directory / "predictions.json").write_text(json.dumps(notes))
    tables_by_file_stem = {
        "left_out": collect_exclusions(corpora, split.exclusions, ground_truth),
        "predictions": predictions,
        "tests": tests,
        "verdicts": verdicts,
        "labels": EMPTY_PAIR_COUNTS,
        "curves": collect_learning_curves(study, result_paths),
        "metrics": evaluation.metrics,
        "groups": evaluation.groups,
        "listeners": evaluation.listeners,
    }
    for file_stem, table in tables_by_file_stem.items():
        table.write_parquet(result_paths.work_directory / f"{file_stem}.parquet")
