"""Soft labels: a pair counts in both directions, each weighted by the fraction of rating comparisons won."""

from dataclasses import replace

import polars as pl

from qapref.config.corpus import CorpusSettings
from qapref.config.label_rules import ThresholdLabels
from qapref.corpora.corpus import Corpus
from qapref.labels.equivalence_classes import ResolvedRule
from qapref.labels.rules import qa

SENTENCE = "Soft labels weight each pair by the shares of rater comparisons that each clip wins."

compute_values = qa.compute_values


def resolve_rule(
    corpus: Corpus, attribute: str, labels: ThresholdLabels, clips: pl.Series | None, settings: CorpusSettings | None
) -> ResolvedRule:
    """Return the QA rule for `attribute` with win fractions as weights, in place of a consensus."""
    return replace(qa.resolve_rule(corpus, attribute, labels.convert_to_rule("qa"), clips, settings), kind="soft")
