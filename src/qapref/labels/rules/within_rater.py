"""QA on the two ratings of each rater who rated both clips, which cancels each rater's bias."""

from dataclasses import replace

import polars as pl

from qapref.config.corpus import CorpusSettings
from qapref.config.label_rules import ConsensusLabels
from qapref.corpora.corpus import Corpus
from qapref.errors import QaprefError
from qapref.labels.equivalence_classes import ResolvedRule
from qapref.labels.rules import qa
from qapref.labels.thresholds import get_corpus_path_or_name

SENTENCE = "Within-rater labels compare only ratings that the same rater gave to both clips."

compute_values = qa.compute_values


def resolve_rule(
    corpus: Corpus, attribute: str, labels: ConsensusLabels, clips: pl.Series | None, settings: CorpusSettings | None
) -> ResolvedRule:
    """Return the QA rule restricted to ratings by one rater. Raise `QaprefError` if `corpus` has no rater ids."""
    if not (corpus.has_judgements or corpus.ratings["rater"].count()):
        raise QaprefError(
            f"Rule within-rater compares within raters, but {get_corpus_path_or_name(settings)} has no rater ids. "
            "Use rule qa or soft."
        )
    qa_rule = qa.resolve_rule(corpus, attribute, labels, clips, settings)
    if qa_rule.scope == "all":
        return replace(qa_rule, scope="within_rater")
    return qa_rule  # traces and A-or-B judgements are compared within raters already
