"""The computation of the rule `split`: partitions the clips of all corpora, and derives the dependent tables."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from qapref.config.study import Study
from qapref.corpora.corpus import Corpus, describe_missing_attributes, resolve_study_attributes
from qapref.corpora.exclusions import concatenate_corpus_and_split_exclusions
from qapref.labels.ground_truth import add_ground_truth
from qapref.labels.pairwise_coverage import (
    count_judgements_per_partition,
    iter_judgement_count_notes,
    iter_low_judgement_count_warnings,
)
from qapref.splits.speaker_split import (
    build_speaker_independent_split,
    describe_speaker_leakage_risks,
    format_split_summary,
)


class StudySplit(NamedTuple):
    table: pl.DataFrame  # one row for each clip and fold
    ground_truth: pl.DataFrame  # `table`, with the ground truth of each attribute
    exclusions: pl.DataFrame  # the clips that an importer or the split excluded, with the reason
    dataset_size: dict[str, Any]  # the fields of `resource_estimates.DatasetSize`
    messages: list[str]  # notes and warnings for the user, and finally a summary


def build_study_split(
    study: Study,
    corpora: dict[str, Corpus],
    audits: dict[str, pl.DataFrame],
    feature_table_paths: Sequence[Path],
    *,
    has_trained_methods: bool,
) -> StudySplit:
    """Assign the usable clips of `corpora` to the train, dev and test partitions of each fold of `study`.

    `audits` maps each corpus name to its audio validation table, and is empty if the study needs no audio. A clip
    without a vector in one of `feature_table_paths` is unusable too.
    """
    attributes = resolve_study_attributes(corpora, study.attributes)
    clips = {name: corpus.clips for name, corpus in corpora.items()}
    durations = pl.concat([pl.Series([0.0]), *(audit["seconds"] for audit in audits.values())])
    if feature_table_paths:
        from qapref.features.external_features import audit_feature_tables

        audits = audit_feature_tables(clips, audits, feature_table_paths, corpora, attributes)

    split = build_speaker_independent_split(clips, study, audits, is_training=has_trained_methods)
    ground_truth = add_ground_truth(split.table, corpora, attributes)
    exclusions = collect_exclusions(corpora, split.exclusions, ground_truth)
    judgement_counts = count_judgements_per_partition(split.table, corpora, attributes)
    messages = [
        *describe_missing_attributes(corpora, attributes),
        *describe_speaker_leakage_risks(split.table),
        *iter_judgement_count_notes(judgement_counts),
        *iter_low_judgement_count_warnings(judgement_counts),
        f"{format_split_summary(split.table)}; {exclusions.height:,} left out",
    ]
    dataset_size = {
        "clips": split.table.filter(fold=0).height,
        "attributes": len(attributes),
        "seconds": durations.sum(),
        "longest": durations.max(),
    }
    return StudySplit(split.table, ground_truth, exclusions, dataset_size, messages)


def collect_exclusions(
    corpora: dict[str, Corpus], split_exclusions: pl.DataFrame, ground_truth: pl.DataFrame
) -> pl.DataFrame:
    """Return the exclusions of `corpora`, `split_exclusions`, and the test clips whose `truth` fields are all null."""
    has_no_truth = pl.all_horizontal(pl.col("truth").struct.unnest().is_null())
    unrated_clips = ground_truth.filter(has_no_truth, part="test").select(
        "source", "clip", reason=pl.lit("it has no test rating of any evaluated attribute")
    )
    from_split = pl.concat([split_exclusions, unrated_clips]).unique(["source", "clip"], keep="first")
    return concatenate_corpus_and_split_exclusions(
        {name: corpus.exclusions for name, corpus in corpora.items()}, from_split
    )
