"""Adds each clip's ground truth to a split: its mean rating, or its pairwise score within its partition."""

from collections.abc import Sequence

import polars as pl

from qapref.corpora.corpus import Corpus
from qapref.corpora.pairwise_scores import compute_ground_truth
from qapref.errors import QaprefError
from qapref.labels.pairwise_coverage import require_min_judgements_per_partition


def add_ground_truth(split: pl.DataFrame, corpora: dict[str, Corpus], attributes: Sequence[str]) -> pl.DataFrame:
    """Return `split` with the struct column `truth`, which has a field for each of `attributes`.

    Raise `QaprefError` if an attribute is constant in train, or if a partition has no rating of it or too few pairwise
    judgements.
    """
    require_min_judgements_per_partition(split, corpora, attributes)
    partitions = split.partition_by("source", "fold", "part", "corpus", as_dict=True)
    ground_truth = pl.concat(
        compute_ground_truth(corpora[name], corpora[name].select_available_attributes(attributes), rows["clip"]).select(
            "clip",
            source=pl.lit(name),
            fold=pl.lit(fold, split["fold"].dtype),
            truth=pl.struct(_select_attribute_or_null(corpora[name], attribute) for attribute in attributes),
        )
        for (name, fold, *_), rows in partitions.items()
    )
    table = split.join(ground_truth, ["source", "fold", "clip"], "left", maintain_order="left")
    for attribute in attributes:
        unique_count = pl.col("truth").struct.field(attribute).drop_nulls().n_unique()
        if table.filter(part="train").group_by("fold").agg(distinct=unique_count)["distinct"].lt(2).any():
            raise QaprefError(
                f"The train clips do not differ in {attribute}, so there is no pair to train on. "
                "Check its ratings, or list the other attributes under `attributes`."
            )
        rated_counts = table.group_by("fold", "part").agg(rated=pl.col("truth").struct.field(attribute).count())
        if not any(attribute in corpora[name].attributes for name, _, part, _ in partitions if part == "test"):
            rated_counts = rated_counts.filter(pl.col("part") != "test")  # only corpora to train on have it
        for part in rated_counts.filter(rated=0)["part"].sort():
            raise QaprefError(
                f"No {part} clip has a rating of {attribute}. Choose another split, or list the other attributes under "
                "`attributes`."
            )
    return table


def _select_attribute_or_null(corpus: Corpus, attribute: str) -> pl.Expr:
    return pl.col(attribute) if attribute in corpus.attributes else pl.lit(None, pl.Float64).alias(attribute)
