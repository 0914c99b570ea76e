from collections import Counter
from fractions import Fraction

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.corpus_factories import make_corpus

from qapref import BlockSampler, QaprefError, make_pairs, read_corpus
from qapref.config.methods import LabelSettings
from qapref.labels.dispatch import build_pairs
from qapref.labels.pair_serialization import read_pairs, write_pairs
from qapref.labels.pairs import Pairs

TRIAL = st.tuples(st.integers(0, 5), st.none() | st.integers(10, 40))  # a clip, and its rating in tenths
SESSIONS = st.dictionaries(
    st.tuples(st.sampled_from("ab"), st.sampled_from("xy")), st.dictionaries(st.integers(2, 12), TRIAL), max_size=4
)


def make_trial_table(sessions):
    """Return `sessions` with one valid session added, and the same trials as a rating table."""
    sessions = sessions | {("c", "x"): {0: (0, 10), 1: (1, 20)}}
    rows = [
        (f"c{clip}", rater, session, order, tenths and tenths / 10)
        for (rater, session), trials in sessions.items()
        for order, (clip, tenths) in trials.items()
    ]
    return sessions, pl.DataFrame(
        rows, {"file": str, "rater": str, "session": str, "order": int, "arousal": float}, orient="row"
    )


def get_named_pairs(pairs):
    return {
        (pairs.clips[winner], pairs.clips[loser])
        for chunk in pairs.iter_chunks(3)
        for winner, loser, _ in zip(*chunk, strict=True)
    }


@settings(max_examples=40, deadline=None)
@given(SESSIONS, st.sampled_from([3, 9, 10]), st.sampled_from(["0.6", "0.75", "1"]), st.booleans())
def test_consecutive_matches_a_reference_loop(sessions, threshold, consensus, inclusive):
    sessions, table = make_trial_table(sessions)
    comparison_counts, win_counts = Counter(), Counter()
    for trials in sessions.values():
        for order, (a, x) in trials.items():
            b, y = trials.get(order + 1, (a, None))
            if a != b and x and y:
                comparison_counts.update([(a, b), (b, a)])
                win_counts[a, b] += x - y >= threshold
                win_counts[b, a] += y - x >= threshold
    win_fractions, level = (
        {pair: Fraction(win_counts[pair], comparison_counts[pair]) for pair in comparison_counts},
        Fraction(consensus),
    )
    expected = {
        (f"c{a}", f"c{b}")
        for (a, b), fraction in win_fractions.items()
        if fraction > level or (inclusive and fraction == level)
    }
    options = {"threshold": threshold / 10, "consensus": float(level), "inclusive": inclusive}
    pairs = make_pairs(table, "arousal", rule="consecutive", **options)
    assert get_named_pairs(pairs) == expected and pairs.count() == len(expected)
    block = pairs.block(np.arange(len(pairs.clips)))
    assert {(pairs.clips[winner], pairs.clips[loser]) for winner, loser in np.argwhere(block)} == expected


def test_repeated_trials_count_separately_and_gaps_in_order_are_not_compared(tmp_path):
    rows = "a,r,1,1 b,r,2,5 a,r,3,2 c,r,4,7 d,r,6,1 e,r,7,4 c,s,8,1".replace(" ", "\n")
    (tmp_path / "t.csv").write_text(f"file,rater,step,arousal\n{rows}\n")
    corpus = read_corpus(tmp_path / "t.csv", format="table", columns={"order": "step"}, reversed=["arousal"])
    assert get_named_pairs(make_pairs(corpus, "arousal", rule="consecutive")) == {("a", "b"), ("a", "c"), ("d", "e")}


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        ("place", "a,r,1,1 b,r,2,5", "columns `rater` and `order`"),
        ("order", "a,r,1,1 b,r,1,5", "row 3: 'r' has the order 1 again"),
        ("order", "a,r,1,1 b,r,late,5", "row 3: order is 'late'"),
        ("order", "a,r,10,1 b,r,20,5", "differs by 1"),
    ],
)
def test_an_unusable_order_stops_only_the_rule_that_needs_it(tmp_path, header, rows, message):
    (tmp_path / "t.csv").write_text(f"file,rater,{header},arousal\n" + rows.replace(" ", "\n"))
    corpus = read_corpus(tmp_path / "t.csv", format="table")
    assert make_pairs(corpus, "arousal").count() == 1
    with pytest.raises(QaprefError, match=message):
        make_pairs(corpus, "arousal", rule="consecutive")


def make_chain_pairs(clip_count):
    """Return the consecutive pairs of `clip_count` clips that one rater rated in order."""
    table = {
        "file": range(clip_count),
        "rater": ["r"] * clip_count,
        "order": range(clip_count),
        "arousal": np.arange(clip_count) % 7 + 1,
    }
    return make_pairs(table, "arousal", rule="consecutive")


def test_a_block_of_sparse_pairs_is_drawn_from_the_pairs():
    pairs, sample_counts = make_chain_pairs(1000), np.zeros(1000)
    sampler = BlockSampler(pairs, 32)
    for _ in range(15):
        batches = list(sampler)
        assert len(batches) == len(sampler)
        for batch in batches:
            assert len(batch) <= 32 and batch.weights.sum() >= 15  # 32 random clips would hold one pair
            np.add.at(sample_counts, batch.rows[batch.weights.nonzero()].min(1).values, 1)
    assert np.count_nonzero(sample_counts) == pairs.count() == 999


def test_edges_and_classes_are_serialized_and_sampled_together(tmp_path):
    rating_group = build_pairs(make_corpus([[1], [4], [7]]), "arousal", LabelSettings()).groups[0]
    (edges,) = make_chain_pairs(4).groups
    pairs = Pairs("abcdefg", [rating_group, type(edges)(**vars(edges) | {"rows": edges.rows + 3})])
    write_pairs({"arousal": pairs}, tmp_path / "pairs.parquet")
    stored = read_pairs(tmp_path / "pairs.parquet", pairs.clips)["arousal"]
    assert {"".join(pair) for pair in get_named_pairs(stored)} == {"ba", "ca", "cb", "ed", "fe", "gf"}
    assert (stored.count(), stored.possible) == (6, 9)
    assert np.unique(np.column_stack(stored.sample(6000, 0)[:2]), axis=0, return_counts=True)[1].min() > 900
