"""A corpus's label diagnostics: inter-rater agreement, and the number of QA pairs at each consensus level."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
import yaml

from qapref.agreement.pairwise_statistics import compute_judgement_statistics
from qapref.agreement.rater_statistics import compute_rating_statistics
from qapref.config.corpus import CorpusSettings
from qapref.config.methods import LabelSettings
from qapref.corpora.corpus import Corpus
from qapref.corpora.id_normalization import normalize_id
from qapref.errors import QaprefError
from qapref.labels.dispatch import build_pairs_with_resolved_rule, resolve_rule
from qapref.labels.equivalence_classes import ResolvedRule
from qapref.labels.thresholds import get_default_threshold
from qapref.tables.table import normalize_header

_CONSENSUS_LEVELS = (0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95)
MAX_CLASSES = 1500  # counting is quadratic in the distinct sets of ratings, so beyond this it takes a sample


def compute_label_diagnostics(
    corpus: Corpus, attributes: Sequence[str], labels: LabelSettings, settings: CorpusSettings | None = None
) -> dict[str, Any]:
    """Return the JSON-serializable diagnostics of `attributes` in `corpus`.

    `labels` are the QA settings for the pair counts. The corpus's `settings` may override the threshold.
    """
    compute_statistics = compute_judgement_statistics if corpus.has_judgements else compute_rating_statistics
    diagnostics = compute_statistics(corpus, attributes)
    for attribute, statistics in diagnostics["attributes"].items():
        statistics["pair_yield"] = _count_qa_pairs_by_consensus(corpus, attribute, labels, settings)
    return diagnostics


def format_rater_exclusion_yaml(raters: Sequence[str], settings: CorpusSettings | None) -> str:
    """Return the `where:` line for a study file that excludes `raters` and keeps the conditions in `settings`.

    >>> format_rater_exclusion_yaml(["007", "r38"], None)
    "where: {rater: {not: ['007', r38]}}"
    """
    conditions = dict(settings.where) if settings else {}
    key = next((name for name in conditions if normalize_header(name) == "rater"), "rater")
    rater_condition = conditions.get(key)
    if rater_condition and not rater_condition.excluded:
        excluded_ids = set(map(normalize_id, raters))
        values = [rater for rater in rater_condition.values if normalize_id(rater or "") not in excluded_ids]
    else:
        values = [*(rater_condition.values if rater_condition else ()), *raters]
    updated = {name: (list(condition.values), condition.excluded) for name, condition in conditions.items()}
    updated[key] = values, not rater_condition or rater_condition.excluded
    yaml_conditions = {name: {"not": values} if excluded else values for name, (values, excluded) in updated.items()}
    return (
        "where: " + yaml.safe_dump(yaml_conditions, default_flow_style=True, allow_unicode=True, width=math.inf).strip()
    )


def resolve_qa_rule(
    corpus: Corpus, attribute: str, labels: LabelSettings, settings: CorpusSettings | None
) -> tuple[ResolvedRule, bool]:
    """Return the QA rule for `attribute`, and whether its threshold was assumed because the study sets none."""
    try:
        return resolve_rule(corpus, attribute, labels, None, settings), False
    except QaprefError:
        attribute_info = corpus.attributes[attribute]
        assumed_labels = labels.model_copy(
            update={"threshold": get_default_threshold(replace(attribute_info, declared=True)) or 1.0}
        )
        return resolve_rule(corpus, attribute, assumed_labels, None, settings), True


def _count_qa_pairs_by_consensus(
    corpus: Corpus, attribute: str, labels: LabelSettings, settings: CorpusSettings | None
) -> dict[str, Any]:
    """Return the number of pairs that QA labels for `attribute` at each consensus level, with the settings used."""
    rule, is_assumed = resolve_qa_rule(corpus, attribute, labels, settings)
    pairs = build_pairs_with_resolved_rule(corpus, attribute, labels, rule, _subsample_rated_clips(corpus, attribute))
    levels = sorted(level for level in {*_CONSENSUS_LEVELS, rule.consensus} if level > 0.5 or not rule.inclusive)
    return {
        "threshold": rule.min_difference,
        "assumed": is_assumed,
        "inclusive": rule.inclusive,
        "clips": pairs.rated_clip_count,
        "pairs_possible": pairs.possible,
        "consensus": levels,
        "pairs_kept": [
            sum(replace(group, rule=replace(rule, consensus=level)).ordered_count for group in pairs.groups)
            for level in levels
        ],
    }


def _subsample_rated_clips(corpus: Corpus, attribute: str) -> pl.Series:
    """Return the clips rated for `attribute`, or a fixed sample if they have over `MAX_CLASSES` equivalence classes."""
    ratings = corpus.ratings.select("clip", value=attribute).drop_nulls()
    clips = ratings.group_by("clip", maintain_order=True).agg(ratings_hash=(pl.col("value").hash() // 2**16).sum())
    class_count = len(clips) if corpus.attributes[attribute].kind == "trace" else clips["ratings_hash"].n_unique()
    if class_count <= MAX_CLASSES or corpus.has_judgements:
        return clips["clip"]
    return clips["clip"].gather(np.random.default_rng(0).choice(len(clips), MAX_CLASSES, replace=False))
