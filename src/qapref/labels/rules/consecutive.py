"""Consecutive labels (Naini, Salman and Busso, 2023): each rating against the same rater's previous one."""

from dataclasses import replace

import polars as pl

from qapref.config.corpus import CorpusSettings
from qapref.config.label_rules import ConsensusLabels
from qapref.corpora.corpus import Corpus
from qapref.errors import QaprefError
from qapref.labels.equivalence_classes import ResolvedRule
from qapref.labels.rules import qa
from qapref.labels.thresholds import get_corpus_path_or_name
from qapref.rating_tables.consecutive_ratings import ORDER_UNUSED_NOTE

SENTENCE = (
    "Consecutive labels (Naini, Salman and Busso, 2023) compare only two clips that one rater rated one straight "
    "after the other. A lead of at least the threshold wins that comparison, and a clip wins the pair with more than "
    "the consensus share of them."
)


def resolve_rule(
    corpus: Corpus, attribute: str, labels: ConsensusLabels, clips: pl.Series | None, settings: CorpusSettings | None
) -> ResolvedRule:
    """Return the QA rule restricted to consecutively rated pairs. Raise `QaprefError` if `corpus` has no order."""
    if corpus.comparisons.is_empty():
        explanations = [note for note in corpus.notes if note.startswith(ORDER_UNUSED_NOTE)] or [
            "Give the table the columns `rater` and `order` (each rating's position among that rater's trials), name "
            "them under `columns`, or use rule qa."
        ]
        raise QaprefError(
            f"Rule consecutive needs the order in which {get_corpus_path_or_name(settings)} was rated. "
            f"{explanations[0]}"
        )
    return replace(qa.resolve_rule(corpus, attribute, labels, clips, settings), scope="edges")
