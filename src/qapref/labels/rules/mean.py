"""Mean labels: the clip with the higher mean rating wins, if the difference is at least the margin."""

from bisect import bisect_left
from dataclasses import replace

import numpy as np
import polars as pl

from qapref.config.corpus import CorpusSettings
from qapref.config.label_rules import MarginLabels, MeanLabels
from qapref.corpora.corpus import Corpus
from qapref.corpora.pairwise_scores import compute_ground_truth, select_ratings_or_fit_scores
from qapref.errors import QaprefError
from qapref.labels.dispatch import build_pairs, build_pairs_with_resolved_rule
from qapref.labels.equivalence_classes import ResolvedRule
from qapref.labels.exact_arithmetic import RESOLUTION
from qapref.labels.pairs import EquivalenceClasses
from qapref.labels.thresholds import get_corpus_override, get_setting_for_attribute

SENTENCE = "Under mean labels, the clip with the higher mean rating wins if it leads by at least the margin."


def resolve_rule(
    corpus: Corpus, attribute: str, labels: MarginLabels, clips: pl.Series | None, settings: CorpusSettings | None
) -> ResolvedRule:
    """Return the rule that compares mean ratings by the margin in `labels`."""
    return resolve_margin(ResolvedRule("margin", 0), corpus, attribute, labels, clips, settings)


def compute_values(corpus: Corpus, attribute: str, _: ResolvedRule, clips: pl.Series) -> pl.DataFrame:
    """Return the columns `clip` and `value`: the ground truth of `attribute` for each rated clip in `clips`."""
    return compute_ground_truth(corpus, [attribute], clips).rename({attribute: "value"}).drop_nulls()


def resolve_margin(
    rule: ResolvedRule,
    corpus: Corpus,
    attribute: str,
    labels: MarginLabels,
    clips: pl.Series | None,
    settings: CorpusSettings | None,
) -> ResolvedRule:
    """Return `rule`, which compares one value per clip, with the margin that `labels` or `settings` specify.

    `margin: match` selects the margin that labels about as many pairs among `clips` as QA does.
    """
    if labels.margin != "match":
        return replace(rule, min_difference=_compute_configured_margin(corpus, attribute, labels, clips, settings))
    target_count = build_pairs(corpus, attribute, labels.convert_to_rule("qa"), clips, settings).count()
    groups = [
        group
        for group in build_pairs_with_resolved_rule(corpus, attribute, labels, rule, clips).groups
        if isinstance(group, EquivalenceClasses)
    ]
    return replace(rule, min_difference=_find_margin_for_pair_count(target_count, groups))


def _compute_configured_margin(
    corpus: Corpus, attribute: str, labels: MarginLabels, clips: pl.Series | None, settings: CorpusSettings | None
) -> float:
    """Return the numeric margin for `attribute`: the override in `settings`, or else the margin in `labels`.

    With `labels.span`, the latter is rescaled to the declared scale range, or else to the range observed in `clips`.
    """
    if (override := get_corpus_override("margin", settings, corpus, attribute)) is not None:
        return override
    margin = get_setting_for_attribute(labels.margin, attribute)
    if margin is None:
        raise QaprefError(f"`margin` has no entry for {attribute}. Add one, or add a `default` entry.")
    if not isinstance(labels, MeanLabels) or labels.span is None:
        return margin
    attribute_info = corpus.attributes[attribute]
    if attribute_info.declared or clips is None:
        return margin * (attribute_info.high - attribute_info.low) / labels.span
    ratings = select_ratings_or_fit_scores(corpus, [attribute], clips)[attribute].drop_nulls().to_numpy()
    return margin * float(np.ptp(ratings) if len(ratings) else 0) / labels.span


def _find_margin_for_pair_count(target_count: int, groups: list[EquivalenceClasses]) -> float:
    """Return the difference between two means that, as a margin, gives `groups` nearest to `target_count` pairs."""
    max_range = max((np.ptp(group.histograms.value) for group in groups), default=0)
    steps = range(round(max_range / RESOLUTION) + 2)

    def count_pairs_at_step(step: int) -> int:
        return sum(replace(group, rule=ResolvedRule("margin", step * RESOLUTION)).ordered_count for group in groups)

    def find_largest_margin_step(min_count: int) -> int:
        """Return the largest margin, in units of `RESOLUTION`, that labels at least `min_count` pairs, or 0."""
        return max(bisect_left(steps, True, key=lambda step: count_pairs_at_step(step) < min_count) - 1, 0)

    step_at_target = find_largest_margin_step(target_count)
    step_below_target = find_largest_margin_step(max(count_pairs_at_step(step_at_target + 1), 1))
    return round(
        min(step_at_target, step_below_target, key=lambda step: abs(count_pairs_at_step(step) - target_count))
        * RESOLUTION,
        9,
    )
