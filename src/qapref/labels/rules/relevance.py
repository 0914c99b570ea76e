"""Relevance scores for class votes: our reading of Lotfian and Busso (Interspeech 2016).

A clip has one hidden class, and its votes are drawn independently from that class's row of one confusion matrix. This
is the model of Dawid and Skene (1979) with one confusion matrix for all listeners.
"""

from dataclasses import dataclass, field

import numpy as np
import polars as pl
from scipy.special import logsumexp, softmax

from qapref.config.corpus import CorpusSettings
from qapref.config.label_rules import MarginLabels
from qapref.corpora.corpus import Corpus
from qapref.labels.equivalence_classes import ResolvedRule
from qapref.labels.rules import mean, plurality

SENTENCE = (
    "Under relevance labels (our reading of Lotfian and Busso, 2016), class priors and one matrix of listeners' "
    "confusions were estimated from the train clips' votes, and a clip wins if the log-odds of the class given its "
    "votes are higher, by at least the margin."
)

_SMOOTHING = 1.0  # clips added to each class, and votes to each cell of the matrix
_MAX_ITERATIONS = 2000
_CONVERGENCE_TOLERANCE = 1e-10


@dataclass(frozen=True, kw_only=True)
class RelevanceRule(ResolvedRule):
    """A margin rule with a fitted vote model.

    Its classes are the corpus's, followed by a class for votes for none of them, if any train clip has such a vote.
    """

    priors: np.ndarray = field(compare=False)
    confusion: np.ndarray = field(compare=False)  # [class, vote]


def resolve_rule(
    corpus: Corpus, attribute: str, labels: MarginLabels, clips: pl.Series | None, settings: CorpusSettings | None
) -> ResolvedRule:
    """Fit the vote model on `clips` (None: all clips), and return it with the margin in `labels`."""
    plurality.require_vote_attribute(corpus, attribute, labels, settings)
    _, votes = _count_class_votes_per_clip(corpus, corpus.clips["clip"] if clips is None else clips)
    has_none_class = votes[:, -1].any() or votes.shape[1] == 2
    priors, confusion = fit_confusion_model(votes if has_none_class else votes[:, :-1])
    rule = RelevanceRule("margin", 0, priors=priors, confusion=confusion)
    return mean.resolve_margin(rule, corpus, attribute, labels, clips, settings)


def compute_values(corpus: Corpus, attribute: str, rule: RelevanceRule, clips: pl.Series) -> pl.DataFrame:
    """Return `clip` and `value`: the log-odds under `rule` that the class of each of `clips` is `attribute`."""
    clips, votes = _count_class_votes_per_clip(corpus, clips)
    unique_votes, inverse = np.unique(votes[:, : len(rule.priors)], axis=0, return_inverse=True)  # equal votes must tie
    log_joint = _compute_log_joint_probability(unique_votes, rule.priors, rule.confusion)
    class_index = _get_class_names(corpus).index(attribute)
    log_odds = log_joint[:, class_index] - logsumexp(np.delete(log_joint, class_index, axis=1), axis=1)
    ratings = corpus.ratings.select("clip", attribute).drop_nulls()
    return pl.DataFrame({"clip": clips, "value": log_odds[inverse]}).join(ratings, "clip", "semi")


def fit_confusion_model(votes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the class priors and the confusion matrix of `votes` [clips, classes], by EM from the vote fractions."""
    votes, clip_counts = np.unique(votes, axis=0, return_counts=True)
    posterior = votes / np.maximum(votes.sum(axis=1, keepdims=True), 1)
    for _ in range(_MAX_ITERATIONS):
        expected_counts = posterior * clip_counts[:, None]
        priors, confusion = expected_counts.sum(axis=0) + _SMOOTHING, expected_counts.T @ votes + _SMOOTHING
        priors, confusion = priors / priors.sum(), confusion / confusion.sum(axis=1, keepdims=True)
        previous_posterior, posterior = (
            posterior,
            softmax(_compute_log_joint_probability(votes, priors, confusion), axis=1),
        )
        if np.abs(posterior - previous_posterior).max(initial=0) < _CONVERGENCE_TOLERANCE:
            break
    return priors, confusion


def _compute_log_joint_probability(votes: np.ndarray, priors: np.ndarray, confusion: np.ndarray) -> np.ndarray:
    """Return log p(class, votes) as [clips, classes], up to a constant per clip."""
    return np.log(priors) + votes @ np.log(confusion).T


def _get_class_names(corpus: Corpus) -> list[str]:
    return [name for name, attribute_info in corpus.attributes.items() if attribute_info.kind == "vote"]


def _count_class_votes_per_clip(corpus: Corpus, clips: pl.Series) -> tuple[pl.Series, np.ndarray]:
    """Return the sorted `clips` that have votes, and their counts [clips, classes + 1]; the last is for no class."""
    ratings = corpus.ratings.filter(pl.col("clip").is_in(clips.implode()))
    votes = ratings.select(_get_class_names(corpus)).cast(pl.Float64).to_numpy()
    has_vote = ~np.isnan(votes).all(axis=1)
    votes = np.nan_to_num(votes[has_vote])
    clip_names = ratings["clip"].filter(has_vote)
    votes = np.column_stack([votes, np.maximum(1 - votes.sum(axis=1), 0)])
    counts = np.zeros((clip_names.n_unique(), votes.shape[1]))
    np.add.at(counts, clip_names.rank("dense").to_numpy() - 1, votes)
    return clip_names.unique().sort(), counts.round(9)
