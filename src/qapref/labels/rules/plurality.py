"""Plurality labels: clips in which a class has the most votes win over those in which another class has more."""

import polars as pl

from qapref.config.corpus import CorpusSettings
from qapref.config.methods import LabelSettings
from qapref.corpora.corpus import Corpus
from qapref.errors import QaprefError
from qapref.labels.equivalence_classes import ResolvedRule
from qapref.labels.thresholds import get_corpus_path_or_name

SENTENCE = "Under plurality labels, clips in which a class has the most votes win over the others."


def resolve_rule(
    corpus: Corpus, attribute: str, labels: LabelSettings, clips: pl.Series | None, settings: CorpusSettings | None
) -> ResolvedRule:
    """Return the rule that compares the values of `compute_values` with no margin."""
    require_vote_attribute(corpus, attribute, labels, settings)
    return ResolvedRule("margin", 0)


def require_vote_attribute(
    corpus: Corpus, attribute: str, labels: LabelSettings, settings: CorpusSettings | None
) -> None:
    """Raise `QaprefError` unless `attribute` holds class votes, as the rule in `labels` requires."""
    if (kind := corpus.attributes[attribute].kind) != "vote":
        raise QaprefError(
            f"Rule {labels.rule} needs votes, but {attribute} in {get_corpus_path_or_name(settings)} is a {kind}. "
            "Use rule mean or qa."
        )


def compute_values(corpus: Corpus, attribute: str, *_: object) -> pl.DataFrame:
    """Return `clip` and `value`: 1 if the class `attribute` has the most votes, 0 if another has more. Omit ties."""
    other_classes = [
        name
        for name, attribute_info in corpus.attributes.items()
        if attribute_info.kind == "vote" and name != attribute
    ]
    votes = {name: pl.col(name).cast(pl.Float64) for name in (attribute, *other_classes)}
    max_other_votes = (
        pl.max_horizontal(votes[name].sum() for name in other_classes)
        if other_classes
        else (1 - votes[attribute]).sum()
    )
    vote_differences = corpus.ratings.group_by("clip").agg(value=votes[attribute].sum() - max_other_votes)
    return vote_differences.filter(pl.col("value") != 0).with_columns((pl.col("value") > 0).cast(pl.Float64))
