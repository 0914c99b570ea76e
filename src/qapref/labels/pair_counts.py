"""Labels a study's split: the train pairs of one label setting, and the pair counts in labels.csv."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from qapref.config.corpus import CorpusSettings
from qapref.config.methods import LabelSettings
from qapref.config.study import Study
from qapref.corpora.corpus import Corpus, resolve_study_attributes
from qapref.errors import QaprefError
from qapref.labels.dispatch import build_pairs_with_resolved_rule, resolve_rule
from qapref.labels.pairs import Pairs
from qapref.labels.thresholds import check_attribute_names_in_settings
from qapref.splits.speaker_split import PARTITIONS

_COUNT_SCHEMA = {"attribute": pl.String, "fold": pl.Int64, "part": pl.String}
_COUNT_SCHEMA |= dict.fromkeys(("clips", "pairs_possible", "pairs_kept"), pl.Int64) | {"margin": pl.Float64}
EMPTY_PAIR_COUNTS = pl.DataFrame(schema={"method": pl.String} | _COUNT_SCHEMA)


def build_train_pairs_and_pair_counts(
    corpora: dict[str, Corpus],
    settings: Sequence[CorpusSettings],
    attributes: Sequence[str],
    labels: LabelSettings,
    fold: pl.DataFrame,
) -> tuple[dict[str, Pairs], pl.DataFrame]:
    """Return the train pairs by attribute, and a table of clip and pair counts per attribute and partition.

    `fold` holds the split's rows of one fold. The parameters of the rule in `labels` are estimated on each corpus's
    train clips, and no pair crosses corpora.
    """
    check_attribute_names_in_settings(labels, corpora.values())
    train_pairs, counts = {}, []
    partitions = {part: fold.filter(part=part).with_row_index("row") for part in PARTITIONS}
    for attribute in attributes:
        groups: dict[str, list] = {part: [] for part in PARTITIONS}
        margins = set()
        for corpus_settings in settings:
            corpus = corpora[corpus_settings.name]
            if attribute not in corpus.attributes:
                continue
            train_clips = partitions["train"].filter(source=corpus_settings.name)["clip"]
            rule = resolve_rule(corpus, attribute, labels, train_clips if len(train_clips) else None, corpus_settings)
            if len(train_clips) and "margin" in labels.setting_keys:
                margins.add(rule.min_difference)
            for part, rows in partitions.items():
                for corpus_rows in rows.filter(source=corpus_settings.name).partition_by("corpus"):
                    pairs = build_pairs_with_resolved_rule(corpus, attribute, labels, rule, corpus_rows["clip"])
                    row_indices = corpus_rows["row"].to_numpy()
                    groups[part] += [replace(group, rows=row_indices[group.rows]) for group in pairs.groups]
        margin = margins.pop() if len(margins) == 1 else None
        for part, rows in partitions.items():
            pairs = Pairs(rows["clip"].to_list(), groups[part])
            counts.append(
                (attribute, fold["fold"][0], part, pairs.rated_clip_count, pairs.possible, pairs.count(), margin)
            )
            if part == "train":
                train_pairs[attribute] = pairs
    return train_pairs, pl.DataFrame(counts, schema=_COUNT_SCHEMA, orient="row")


def concatenate_and_validate_pair_counts(study: Study, counts: dict[str, pl.DataFrame]) -> pl.DataFrame:
    """Concatenate `counts`, the pair counts by method name, into one table with a `method` column.

    Raise `QaprefError` if a method has no train pair, unless another value of its sweep has one.
    """
    tables = [method_counts.select(pl.lit(name).alias("method"), pl.all()) for name, method_counts in counts.items()]
    table = pl.concat([EMPTY_PAIR_COUNTS, *tables])
    sweep_by_method = {
        method.name: method.name if method.sweep is None else f"{method.sweep.method}/" for method in study.methods
    }
    train = table.filter(part="train").with_columns(family=pl.col("method").replace(sweep_by_method))
    rows_without_pairs = train.filter(pl.col("pairs_kept").max().over("family", "attribute", "fold") == 0)
    if rows_without_pairs.height:
        methods, attributes = (
            ", ".join(rows_without_pairs[key].unique(maintain_order=True)) for key in ("method", "attribute")
        )
        raise QaprefError(
            f"The labels of {methods} leave no pair of train clips for {attributes}. Lower `consensus`, `threshold` or "
            "`margin`, use rule soft, or exclude the attribute. `qapref pairs` counts the pairs for any setting."
        )
    return table


def compute_study_pair_count_table(study: Study, corpora: dict[str, Corpus], split: pl.DataFrame) -> pl.DataFrame:
    """Return the table of labels.csv for all methods of `study` and all folds of `split`, outside the workflow."""
    attributes = resolve_study_attributes(corpora, study.attributes)
    folds = split.partition_by("fold")
    labels_by_method = {method.name: method.labels for method in study.methods if method.labels}
    unique_labels = {labels.model_dump_json(): labels for labels in labels_by_method.values()}
    counts_by_labels = {
        key: pl.concat(
            build_train_pairs_and_pair_counts(corpora, study.corpora, attributes, labels, fold)[1] for fold in folds
        )
        for key, labels in unique_labels.items()
    }
    counts = {name: counts_by_labels[labels.model_dump_json()] for name, labels in labels_by_method.items()}
    return concatenate_and_validate_pair_counts(study, counts)
