"""Qualitative agreement (Parthasarathy and Busso, 2018): label by the fraction of rating comparisons won."""

import polars as pl

from qapref.config.corpus import CorpusSettings
from qapref.config.label_rules import ConsensusLabels
from qapref.corpora.corpus import Corpus
from qapref.errors import QaprefError
from qapref.labels.defaults import DEFAULT_CONSENSUS, DEFAULT_TRACE_CONSENSUS
from qapref.labels.equivalence_classes import ResolvedRule
from qapref.labels.thresholds import get_configured_threshold, get_corpus_path_or_name, get_default_threshold

SENTENCE = (
    "Under qualitative agreement (QA; Parthasarathy and Busso, 2018), every rating of one clip is compared with "
    "every rating of another, and a clip wins if it leads by at least the threshold in more than the consensus "
    "share of those comparisons."
)


def resolve_rule(
    corpus: Corpus, attribute: str, labels: ConsensusLabels, clips: pl.Series | None, settings: CorpusSettings | None
) -> ResolvedRule:
    """Return the QA rule for `attribute`, with defaults where `labels` and the corpus's `settings` set no value."""
    scale = corpus.attributes[attribute]
    if corpus.has_judgements:  # A-or-B judgements need no threshold
        return ResolvedRule("consensus", 0, labels.consensus or DEFAULT_CONSENSUS, labels.inclusive, "edges")
    threshold = get_configured_threshold(corpus, attribute, labels, settings) or get_default_threshold(scale)
    if threshold is None:
        raise QaprefError(
            f"{attribute} in {get_corpus_path_or_name(settings)} runs from {scale.low:g} to {scale.high:g}, so one "
            "step is not a natural threshold. Give `threshold` (or --threshold): the difference that counts as higher, "
            f"such as {(scale.high - scale.low) / 6 or 1:.3g}. Or declare the `scale`, and it is a sixth of that."
        )
    is_trace = scale.kind == "trace"
    consensus = labels.consensus or (DEFAULT_TRACE_CONSENSUS if is_trace else DEFAULT_CONSENSUS)
    if is_trace and consensus <= 0.5:
        raise QaprefError(f"With consensus {consensus:g} both bins of a trace could win. Set `consensus` above 0.5.")
    return ResolvedRule("consensus", threshold, consensus, labels.inclusive or is_trace, "bins" if is_trace else "all")


def compute_values(corpus: Corpus, attribute: str, *_: object) -> pl.DataFrame:
    """Return the columns `clip`, `rater` and `value`, with a row per rating of `attribute`."""
    return corpus.ratings.select("clip", "rater", value=pl.col(attribute).cast(pl.Float64)).drop_nulls("value")
