"""Evaluates a study's test scores, for the workflow and for `qapref evaluate`."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import polars as pl

from qapref.config.methods import LabelSettings
from qapref.config.study import Study
from qapref.corpora.corpus import Corpus, resolve_study_attributes
from qapref.evaluation.human_baseline import compute_human_baseline
from qapref.evaluation.metric_tables import compute_metric_tables
from qapref.evaluation.pair_accuracy import collect_majority_winner_test_pairs
from qapref.evaluation.reference_hotspots import label_reference_hotspots
from qapref.evaluation.subsets import build_clip_subset_table


class StudyEvaluation(NamedTuple):
    """The result tables. The report reads each from work/NAME.parquet, where NAME is the field's name."""

    metrics: pl.DataFrame
    groups: pl.DataFrame
    listeners: pl.DataFrame


def evaluate_study(
    study: Study,
    corpora: dict[str, Corpus],
    split: pl.DataFrame,
    scores: pl.DataFrame | pl.LazyFrame,
    *,
    methods: Sequence[str],
    prediction_methods: Collection[str],
    subset_columns: Sequence[str],
    labels: LabelSettings,
) -> StudyEvaluation:
    """Return the metrics, the τ per speaker and subset, and the human baseline for the `scores` of `methods`.

    `prediction_methods` are the zero-shot methods and those with external predictions, `subset_columns` is
    `report.by`, and `labels` is the QA setting that labels the hotspots of traces.
    """
    hotspots = None
    if split["recording"].count():
        attributes = resolve_study_attributes(corpora, study.attributes)
        hotspots = label_reference_hotspots(corpora, study.corpora, attributes, labels, split)
    split = split.join(
        build_clip_subset_table(corpora, subset_columns), ["source", "clip"], "left", maintain_order="left"
    )
    metrics, groups = compute_metric_tables(
        scores, split, methods, hotspots, prediction_methods, collect_majority_winner_test_pairs(corpora, split)
    )
    return StudyEvaluation(metrics, groups, compute_human_baseline(scores, split, corpora, methods))
