"""Counts the A-or-B judgements that a split retains: only those with both clips in one partition are usable."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from qapref.corpora.corpus import Corpus
from qapref.corpora.pairwise_scores import select_comparisons
from qapref.errors import QaprefError
from qapref.splits.speaker_split import PARTITIONS

# Judgements with a winner in one partition: below the first number is an error, below the second a warning.
MIN_JUDGEMENTS = 5
MIN_JUDGEMENTS_WITHOUT_WARNING = 100

_COUNT_SCHEMA = {"source": pl.String, "attribute": pl.String, "fold": pl.Int64, "part": pl.String}
_COUNT_SCHEMA |= dict.fromkeys(("judgements", "decided", "unjudged_clips", "corpus_total"), pl.Int64)
_SUGGESTION = (
    "A judgement counts only if both its speakers are in one part. Collect more judgements within speakers or groups "
    "of them (a `session` keeps a group together), try another `split: {seed: N}` or fewer folds, or give the corpus "
    "`use: train` or `use: test` beside another."
)


def count_judgements_per_partition(
    split: pl.DataFrame, corpora: dict[str, Corpus], attributes: Sequence[str]
) -> pl.DataFrame:
    """Return a row of counts per `source`, `attribute`, `fold` and `part` of `split`, for corpora of judgements.

    The counts are `judgements`, `decided` (those with a winner), `unjudged_clips` and `corpus_total`.
    """
    counts = []
    for name, corpus in corpora.items():
        if not corpus.has_judgements:
            continue
        partitions = split.filter(source=name).partition_by("fold", "part", "corpus", as_dict=True)
        for attribute in attributes:
            if attribute not in corpus.attributes:
                continue
            total = round(corpus.comparisons.filter(attribute=attribute)["weight"].sum())
            for (fold, part, _), rows in partitions.items():
                first, second, difference, weight = select_comparisons(corpus, attribute, rows["clip"])
                decided_count = round(weight @ (difference != 0))
                unjudged_count = rows.height - len(np.union1d(first, second))
                counts.append((name, attribute, fold, part, round(weight.sum()), decided_count, unjudged_count, total))
    by_part = pl.DataFrame(counts, _COUNT_SCHEMA, orient="row").group_by(
        "source", "attribute", "fold", "part", maintain_order=True
    )
    return by_part.agg(pl.exclude("corpus_total").sum(), pl.col("corpus_total").first())


def require_min_judgements_per_partition(
    split: pl.DataFrame, corpora: dict[str, Corpus], attributes: Sequence[str]
) -> None:
    """Raise `QaprefError` if a partition of `split` has under `MIN_JUDGEMENTS` decided judgements and no ratings."""
    counts = count_judgements_per_partition(split, corpora, attributes)
    for (attribute, fold, part), rows in counts.group_by("attribute", "fold", "part", maintain_order=True):
        partition_corpora = (corpora[name] for name in split.filter(fold=fold, part=part)["source"].unique())
        has_ratings = any(attribute in corpus.attributes and not corpus.has_judgements for corpus in partition_corpora)
        is_divided = (rows["judgements"] < rows["corpus_total"]).any()
        if is_divided and not has_ratings and rows["decided"].sum() < MIN_JUDGEMENTS:
            corpus_counts = counts.filter(attribute=attribute, fold=fold, source=rows["source"][0])
            coverage = _describe_judgements_per_partition(corpus_counts, has_folds=split["fold"].n_unique() > 1)
            raise QaprefError(
                f"The split leaves too few judgements inside its parts: {part} has {rows['decided'].sum()} with a "
                f"winner, and needs {MIN_JUDGEMENTS}. {coverage} {_SUGGESTION}"
            )


def iter_judgement_count_notes(counts: pl.DataFrame) -> Iterator[str]:
    """Yield a note per corpus and attribute on the judgements that fold 0 retains in `counts`."""
    for _, corpus_counts in counts.filter(fold=0).group_by("source", "attribute", maintain_order=True):
        yield _describe_judgements_per_partition(corpus_counts, has_folds=counts["fold"].n_unique() > 1)


def iter_low_judgement_count_warnings(counts: pl.DataFrame) -> Iterator[str]:
    """Yield a warning per corpus and attribute that has few decided judgements in a partition of `counts`.

    Test counts are summed over folds. For train and dev the smallest fold counts.
    """
    decided = pl.when(pl.col("part").first() == "test").then(pl.col("decided").sum()).otherwise(pl.col("decided").min())
    decided_counts = counts.group_by("source", "attribute", "part", maintain_order=True).agg(decided=decided)
    low_counts = decided_counts.filter(
        pl.col("decided") < MIN_JUDGEMENTS_WITHOUT_WARNING, pl.len().over("source", "attribute") > 1
    )
    for (name, attribute), corpus_counts in low_counts.group_by("source", "attribute", maintain_order=True):
        parts = ", ".join(f"{count:,} in {part}" for part, count in corpus_counts.select("part", "decided").rows())
        yield (
            f"Corpus {name}: the split leaves too few judgements of {attribute} for a stable result: {parts}, "
            f"not counting draws. {_SUGGESTION}"
        )


def _describe_judgements_per_partition(counts: pl.DataFrame, *, has_folds: bool) -> str:
    """Return a note on the judgements per partition in `counts`, the rows of one corpus, attribute and fold."""
    name, attribute, fold, total = counts.select("source", "attribute", "fold", "corpus_total").row(0)
    count_by_part = dict(counts.select("part", "judgements").rows())
    parts = ", ".join(f"{count_by_part[part]:,} in {part}" for part in PARTITIONS if part in count_by_part)
    unjudged_count = counts["unjudged_clips"].sum()
    location = f"Corpus {name}, fold {fold}" if has_folds else f"Corpus {name}"
    text = (
        f"{location}: of {total:,} judgements of {attribute}, {parts}; "
        f"{max(total - sum(count_by_part.values()), 0):,} are left out, as their clips are not in one part."
    )
    if unjudged_count:
        text += f" {unjudged_count:,} clips have no judgement within their part."
    return text
