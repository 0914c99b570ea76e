from fractions import Fraction
from itertools import product

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.corpus_factories import make_corpus, make_study

from qapref.config.methods import LabelSettings
from qapref.corpora.corpus import AttributeInfo, Corpus
from qapref.errors import QaprefError
from qapref.labels import equivalence_classes
from qapref.labels.dispatch import build_pairs, resolve_rule
from qapref.labels.thresholds import list_default_threshold_notes

TENTHS = st.integers(10, 70).map(lambda tenths: Fraction(tenths, 10))
LIKERT = st.integers(1, 7).map(Fraction)
CLIPS = st.sampled_from([LIKERT, TENTHS]).flatmap(
    lambda values: st.lists(st.dictionaries(st.integers(0, 5), values, min_size=1), min_size=1, max_size=12)
)
DIFFERENCES = st.sampled_from(["0.3", "0.9", "1", "2"]).map(Fraction)
CONSENSUS_LEVELS = st.sampled_from(["0.55", "0.6", "0.625", "0.75", "0.8", "1"]).map(Fraction)


def build_test_pairs(clips, attribute_info=None, **labels):
    floats = {key: float(value) if isinstance(value, Fraction) else value for key, value in labels.items()}
    return build_pairs(make_corpus(clips, attribute_info), "arousal", LabelSettings(**floats))


def assert_pairs_match_reference(pairs, clips, compute_weight):
    """Check `block`, `count` and `listed` of `pairs` against `compute_weight` on every two `clips`."""
    rows = range(len(clips))
    expected = np.array([[float(compute_weight(clips[i], clips[j])) if i != j else 0 for j in rows] for i in rows])
    np.testing.assert_allclose(pairs.block(np.array(rows)), expected, rtol=1e-6)
    np.testing.assert_allclose(pairs.block(np.array(rows)[::-2]), expected[::-2, ::-2], rtol=1e-6)
    assert pairs.count() == np.count_nonzero(np.triu(expected + expected.T))
    listed_weights = np.zeros_like(expected)
    for winners, losers, weights in pairs.iter_chunks(chunk_size=7):
        np.add.at(listed_weights, (winners, losers), weights)
    np.testing.assert_allclose(listed_weights, expected, rtol=1e-6)


@pytest.fixture(params=["table", "blocks"], scope="module")
def comparison_path(request):
    """Run with the cached weight table, and with blockwise comparison."""
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "blocks":
            patch.setattr(equivalence_classes, "_MAX_TABLE_CLASSES", 0)
            patch.setattr(equivalence_classes, "_MAX_BLOCK_CELLS", 100)
        yield


def test_the_papers_example_has_15_wins_2_losses_and_7_draws():
    first, second = [3, 4, 4, 5], [2, 3, 3, 3, 4, 4]
    differences = [a - b for a, b in product(first, second)]
    assert [sum(d >= 1 for d in differences), sum(d <= -1 for d in differences), differences.count(0)] == [15, 2, 7]
    assert build_test_pairs([first, second], consensus=0.6).block(np.arange(2)).tolist() == [[0, 1], [0, 0]]
    assert build_test_pairs([first, second], consensus=0.625).count() == 0
    assert build_test_pairs([first, second], consensus=0.625, inclusive=True).count() == 1


@given(CLIPS, DIFFERENCES, CONSENSUS_LEVELS, st.booleans(), st.sampled_from(["qa", "within-rater"]))
def test_consensus_rules_match_a_double_loop(comparison_path, clips, threshold, consensus, inclusive, rule):
    def compute_weight(a, b):
        differences = [a[i] - b[j] for i in a for j in b if rule == "qa" or i == j]
        win_fraction = Fraction(sum(difference >= threshold for difference in differences), len(differences) or 1)
        return win_fraction > consensus or (inclusive and win_fraction == consensus)

    pairs = build_test_pairs(clips, rule=rule, threshold=threshold, consensus=consensus, inclusive=inclusive)
    assert_pairs_match_reference(pairs, clips, compute_weight)


@given(CLIPS, DIFFERENCES)
def test_soft_matches_a_double_loop(comparison_path, clips, threshold):
    def compute_weight(a, b):
        return np.mean([x - y >= threshold for x in a.values() for y in b.values()])

    assert_pairs_match_reference(build_test_pairs(clips, rule="soft", threshold=threshold), clips, compute_weight)


@given(CLIPS, DIFFERENCES | st.just(Fraction(0)))
def test_mean_matches_a_double_loop(clips, margin):
    def compute_weight(a, b):
        difference = sum(a.values()) / len(a) - sum(b.values()) / len(b)
        return difference > 0 and difference >= margin

    assert_pairs_match_reference(build_test_pairs(clips, rule="mean", margin=margin), clips, compute_weight)


@given(CLIPS)
def test_a_matched_margin_comes_closest_to_the_count_of_qa(clips):
    means = [sum(ratings.values()) / len(ratings) for ratings in clips]
    gaps = [a - b for a in means for b in means if a > b]
    qa_count, mean_count = build_test_pairs(clips).count(), build_test_pairs(clips, rule="mean", margin="match").count()
    best_error = min((abs(sum(other >= gap for other in gaps) - qa_count) for gap in gaps), default=qa_count)
    assert abs(mean_count - qa_count) == (best_error if qa_count else 0)


def test_within_rater_ignores_a_raters_bias():
    clips = [dict(enumerate(row)) for row in np.random.default_rng(0).integers(1, 5, (30, 3))]
    biased = [ratings | {0: ratings[0] + 3} for ratings in clips]
    rows = np.arange(30)
    assert (
        build_test_pairs(clips, rule="within-rater").block(rows)
        == build_test_pairs(biased, rule="within-rater").block(rows)
    ).all()
    assert (build_test_pairs(clips).block(rows) != build_test_pairs(biased).block(rows)).any()


def test_plurality_prefers_the_majority_class_and_leaves_ties_out():
    votes = {"won": "aab", "lost": "abb", "tied": "aabb", "neither": "bc"}
    rows = [{"clip": clip} | {name: int(vote == name) for name in "abc"} for clip in votes for vote in votes[clip]]
    clips = pl.DataFrame({"clip": list(votes)}).with_columns(recording=pl.lit(None, pl.String))
    corpus = Corpus(clips, pl.DataFrame(rows), dict.fromkeys("abc", AttributeInfo(0, 1, "vote")))
    block = build_pairs(corpus, "a", LabelSettings(rule="plurality")).block(np.arange(4))
    assert np.argwhere(block).tolist() == [[0, 1], [0, 3]]


def test_a_slider_needs_a_threshold_and_the_message_suggests_one():
    with pytest.raises(QaprefError, match=r"0 to 100.*16\.7"):
        build_test_pairs([[10], [90]], AttributeInfo(0, 100, declared=False))


def test_on_a_declared_slider_the_threshold_is_a_sixth_and_is_stated():
    corpus = make_corpus([[10], [26], [27]], AttributeInfo(0, 100))
    assert build_pairs(corpus, "arousal", LabelSettings()).count() == 1
    (note,) = list_default_threshold_notes(corpus, ["arousal"], [LabelSettings(), None], None)
    assert "16.7, a sixth" in note
    assert (
        list_default_threshold_notes(
            corpus, ["arousal"], [LabelSettings(threshold=5), LabelSettings(rule="mean")], None
        )
        == []
    )


def test_margins_by_attribute_corpus_and_span():
    corpus = make_corpus([[1], [7]])

    def resolve_margin(corpus_settings=None, **labels):
        return resolve_rule(
            corpus, "arousal", LabelSettings(rule="mean", **labels), None, make_study(corpus_settings or {}).corpora[0]
        ).min_difference

    assert resolve_margin(margin={"valence": 0.9, "default": 2}) == 2
    assert resolve_margin(margin=2, span=4) == 3
    assert resolve_margin({"margin": 0}, margin=2) == 0
    with pytest.raises(QaprefError, match="Did you mean 'arousal'"):
        resolve_margin({"margin": {"arusal": 1}})
