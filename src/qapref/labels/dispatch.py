"""Applies a study's label settings to a corpus, by dispatching to the module of the label rule."""

from dataclasses import replace
from importlib import import_module
from types import ModuleType

import numpy as np
import polars as pl

from qapref.config.corpus import CorpusSettings
from qapref.config.methods import LabelSettings
from qapref.corpora.corpus import Corpus
from qapref.corpora.pairwise_scores import select_comparisons
from qapref.errors import QaprefError
from qapref.labels.edge_list import EdgeList
from qapref.labels.equivalence_classes import ResolvedRule
from qapref.labels.exact_arithmetic import count_values_lower_by_threshold
from qapref.labels.pairs import EquivalenceClasses, Pairs

MAX_CLASSES = 250_000  # counting is quadratic in the distinct sets of ratings


def build_pairs(
    corpus: Corpus,
    attribute: str,
    labels: LabelSettings,
    clips: pl.Series | None = None,
    settings: CorpusSettings | None = None,
) -> Pairs:
    """Return the pairs for `attribute` among `clips` (default: all) under the label rule in `labels`.

    The corpus's `settings` may override the threshold and the margin.
    """
    return build_pairs_with_resolved_rule(
        corpus, attribute, labels, resolve_rule(corpus, attribute, labels, clips, settings), clips
    )


def resolve_rule(
    corpus: Corpus, attribute: str, labels: LabelSettings, clips: pl.Series | None, settings: CorpusSettings | None
) -> ResolvedRule:
    """Return the rule in `labels` with its threshold or margin and its consensus resolved for `attribute`.

    Parameters that depend on ratings are estimated from `clips` alone (None: all clips). The corpus's `settings` may
    override the threshold and the margin.
    """
    return load_rule_module(labels.rule).resolve_rule(corpus, attribute, labels, clips, settings)


def load_rule_module(rule_name: str) -> ModuleType:
    """Import the module of `qapref.labels.rules` that implements `rule_name`, such as "within-rater"."""
    return import_module(f"qapref.labels.rules.{rule_name.replace('-', '_')}")


def build_pairs_with_resolved_rule(
    corpus: Corpus, attribute: str, labels: LabelSettings, rule: ResolvedRule, clips: pl.Series | None
) -> Pairs:
    """Return the pairs that the resolved `rule` labels for `attribute` among `clips` (None: all clips).

    Rules that compare ratings give one group of pairs per recording; clips without a recording form one group.
    """
    clips = corpus.clips["clip"] if clips is None else clips
    if rule.scope == "edges":
        return Pairs(clips, [build_edge_list(corpus, attribute, rule, clips)])  # type: ignore[arg-type]
    ratings = load_rule_module(labels.rule).compute_values(corpus, attribute, rule, clips)
    clip_rows = (
        pl.DataFrame({"clip": clips}).with_row_index("row").join(corpus.clips.select("clip", "recording"), "clip")
    )
    rater = pl.lit(0)
    if rule.scope != "all":  # an anonymous rating is compared with no other
        rater = pl.col("rater").rank("dense").fill_null(pl.len() + 1 + pl.col("row"))
    ratings = ratings.join(clip_rows, "clip").select("recording", "row", "value", rater=rater)
    recordings = ratings.sort("recording").partition_by("recording") if ratings.height else []
    groups = [
        EquivalenceClasses.from_ratings(rule, *(table[column].to_numpy() for column in ("row", "rater", "value")))
        for table in recordings
    ]
    class_count = max((len(group.sizes) for group in groups), default=0)
    if rule.kind != "margin" and class_count > MAX_CLASSES:
        raise QaprefError(
            f"{attribute} has {class_count:,} distinct sets of ratings, and rule {labels.rule} takes at most "
            f"{MAX_CLASSES:,}. Round the ratings to fewer steps, or use rule mean."
        )
    return Pairs(clips, groups)  # type: ignore[arg-type]


def build_edge_list(corpus: Corpus, attribute: str, rule: ResolvedRule, clips: pl.Series) -> EdgeList:
    """Aggregate by pair the corpus's comparisons on `attribute` that have both their clips in `clips`."""
    first, second, difference, weight = select_comparisons(corpus, attribute, clips)
    outcome = count_values_lower_by_threshold(np.zeros(1), np.abs(difference), rule.min_difference) * np.sign(
        difference
    )
    if corpus.has_judgements:
        is_rated = np.bincount(np.concatenate([first, second]), minlength=len(clips)) > 0
    else:
        rated_clips = corpus.ratings["clip"].filter(corpus.ratings[attribute].is_not_null())
        is_rated = clips.is_in(rated_clips.implode()).to_numpy()
    rows = np.flatnonzero(is_rated)
    node_index = is_rated.cumsum() - 1
    edges = EdgeList.from_comparisons(rule, rows, node_index[first], node_index[second], outcome, weight)
    # Any two rated clips could have had a label, as under the other rules for ratings.
    return edges if corpus.has_judgements else replace(edges, possible=len(rows) * (len(rows) - 1) // 2)
