from math import log, prod

import numpy as np
import polars as pl
import pytest
from support.corpus_factories import make_corpus, make_study

from qapref.config.methods import LabelSettings
from qapref.corpora.corpus import AttributeInfo, Corpus
from qapref.errors import QaprefError
from qapref.importers.ingest import clean_and_sort_corpus_tables
from qapref.labels.dispatch import build_pairs
from qapref.labels.pair_counts import build_train_pairs_and_pair_counts
from qapref.splits.speaker_split import build_speaker_independent_split

CLASSES = ("fear", "sad", "happy")
CONFUSION = np.array([[0.6, 0.35, 0.05], [0.2, 0.7, 0.1], [0.02, 0.08, 0.9]])


def simulate_votes(clips, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.choice(3, rng.integers(3, 8), p=CONFUSION[rng.integers(3)]).tolist() for _ in range(clips)]


def make_vote_corpus(votes):
    names = [f"c{row:03}" for row in range(len(votes))]
    rows = [
        {"clip": clip} | {name: int(vote == class_index) for class_index, name in enumerate(CLASSES)}
        for clip, clip_votes in zip(names, votes, strict=True)
        for vote in clip_votes
    ]
    clips = pl.DataFrame({"clip": names, "speaker": [str(row % 10) for row in range(len(votes))]})
    return clean_and_sort_corpus_tables(
        Corpus(clips, pl.DataFrame(rows), dict.fromkeys(CLASSES, AttributeInfo(0, 1, "vote"))), "votes"
    )


def compute_reference_log_odds(votes):
    """Return each clip's log-odds of class 0, by EM on `votes` (a list of class indices per clip) in plain loops."""
    classes = range(3)
    posterior = [[clip_votes.count(c) / len(clip_votes) for c in classes] for clip_votes in votes]
    for _ in range(600):
        prior = [1 + sum(weights[c] for weights in posterior) for c in classes]
        confusion_counts = [
            [
                1 + sum(weights[c] * clip_votes.count(v) for weights, clip_votes in zip(posterior, votes, strict=True))
                for v in classes
            ]
            for c in classes
        ]
        joint = [
            [
                prior[c] * prod(confusion_counts[c][v] / sum(confusion_counts[c]) for v in sorted(clip_votes))
                for c in classes
            ]
            for clip_votes in votes
        ]
        posterior = [[value / sum(weights) for value in weights] for weights in joint]
    return [log(weights[0] / (weights[1] + weights[2])) for weights in posterior]


@pytest.mark.parametrize("margin", [0, 1.5])
def test_relevance_matches_a_reference_loop(margin):
    votes = simulate_votes(60)
    odds = compute_reference_log_odds(votes)
    expected = np.array([[a > b and a - b >= margin for b in odds] for a in odds])
    pairs = build_pairs(make_vote_corpus(votes), "fear", LabelSettings(rule="relevance", margin=margin))
    assert (pairs.block(np.arange(60)) == expected).all() and pairs.count() == expected.sum()


def test_votes_for_a_confusable_class_rank_above_votes_for_a_distinct_class():
    corpus = make_vote_corpus([[1, 1, 1], [2, 2, 2], *simulate_votes(200)])
    assert build_pairs(corpus, "fear", LabelSettings(rule="relevance")).block([0, 1]).tolist() == [[0, 1], [0, 0]]
    assert not build_pairs(corpus, "fear", LabelSettings(rule="mean")).block([0, 1]).any()


def test_dev_and_test_clips_cannot_change_the_model():
    votes, study = simulate_votes(200), make_study()
    fold = build_speaker_independent_split({"a": make_vote_corpus(votes).clips}, study, {}).table
    train = {int(clip[1:]) for clip in fold.filter(part="train")["clip"]}

    def compute_train_log_odds(is_changed):
        corpus = make_vote_corpus(
            [[2, 0, 0, 9] if is_changed(row) else clip_votes for row, clip_votes in enumerate(votes)]
        )
        pairs, _ = build_train_pairs_and_pair_counts(
            {"a": corpus}, study.corpora, ["fear"], LabelSettings(rule="relevance", margin=1), fold
        )
        return pairs["fear"].groups[0].histograms.value.tolist()

    assert compute_train_log_odds(lambda row: False) == compute_train_log_odds(lambda row: row not in train)
    assert (
        len(set(compute_train_log_odds(lambda row: False)) & set(compute_train_log_odds(lambda row: row == min(train))))
        == 0
    )


def test_relevance_needs_votes():
    with pytest.raises(QaprefError, match="Rule relevance needs votes"):
        build_pairs(make_corpus([[1], [5]]), "arousal", LabelSettings(rule="relevance"))
