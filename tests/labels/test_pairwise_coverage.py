from collections import Counter
from fractions import Fraction

import numpy as np
import polars as pl
import pytest
from support.corpus_factories import make_study
from support.judgement_reference import count_outcomes, read_judgements, split_corpus
from support.synthetic_judgements import simulate_judgements

from qapref import QaprefError, make_pairs
from qapref.config.methods import LabelSettings
from qapref.labels.ground_truth import add_ground_truth
from qapref.labels.pair_counts import build_train_pairs_and_pair_counts
from qapref.labels.pairwise_coverage import count_judgements_per_partition, iter_low_judgement_count_warnings


@pytest.mark.parametrize(
    ("labels", "compute_weight"),
    [
        ({}, lambda fraction: fraction > Fraction(3, 5)),
        ({"consensus": 0.75, "inclusive": True}, lambda fraction: fraction >= Fraction(3, 4)),
        ({"rule": "within-rater", "consensus": 0.5}, lambda fraction: fraction > Fraction(1, 2)),
        ({"rule": "soft"}, float),
    ],
)
def test_pooled_labels_match_a_reference_loop(tmp_path, labels, compute_weight):
    table = simulate_judgements(20, 4, 700)[0]
    (comparison_counts, win_counts), pairs = (
        count_outcomes(table),
        make_pairs(read_judgements(tmp_path, table), "preference", **labels),
    )
    expected = np.array(
        [
            [compute_weight(Fraction(win_counts[a, b], comparison_counts[a, b] or 1)) for b in pairs.clips]
            for a in pairs.clips
        ],
        float,
    )
    np.testing.assert_allclose(pairs.block(np.arange(20)), expected, rtol=1e-6)
    assert (pairs.count(), pairs.possible) == (
        np.count_nonzero(np.triu(expected + expected.T)),
        len(comparison_counts) // 2,
    )
    winners, losers, weights = pairs.sample(1000, 0, replace=False)
    assert len(winners) == np.count_nonzero(expected) and np.allclose(weights, expected[winners, losers])


@pytest.mark.parametrize("labels", [{"rule": "qa"}, {"rule": "mean", "margin": 1, "span": 4}])
def test_only_judgements_within_train_reach_its_labels_and_truths(tmp_path, labels):
    table = simulate_judgements(60, 10, 2000)[0]
    split = split_corpus(read_judgements(tmp_path, table))
    is_in_train = pl.all_horizontal(pl.col("file_a", "file_b").is_in(split.filter(part="train")["clip"].implode()))
    results = []
    for variant in (table, table.with_columns(choice=pl.when(is_in_train).then("choice").otherwise(pl.lit("A")))):
        corpora = {"a": read_judgements(tmp_path, variant).corpus}
        pairs = build_train_pairs_and_pair_counts(
            corpora, make_study().corpora, ["preference"], LabelSettings(**labels), split
        )[0]["preference"]
        truth = add_ground_truth(split, corpora, ["preference"]).partition_by("part")
        results.append((pairs.block(np.arange(len(pairs.clips))).tolist(), truth[0].rows(), truth[2].rows()))
    assert np.any(results[0][0]) and results[0][:2] == results[1][:2] and results[0][2] != results[1][2]


def test_a_split_that_leaves_few_judgements_is_counted_and_gives_a_warning_or_an_error(tmp_path):
    table = simulate_judgements(judgements=1000)[0]
    corpus = read_judgements(tmp_path, table)
    split = split_corpus(corpus)
    counts, part = (
        count_judgements_per_partition(split, {"a": corpus.corpus}, ["preference"]),
        dict(split["clip", "part"].rows()),
    )
    inside = Counter(part[a] for a, b, *_ in table.rows() if part[a] == part[b] and a != b)
    assert dict(counts["part", "judgements"].rows()) == inside
    (warning,) = iter_low_judgement_count_warnings(counts)
    assert " in dev" in warning and " in train" not in warning

    single_opponent = read_judgements(tmp_path, table.with_columns(file_b=pl.lit("s0_0.wav")))
    with pytest.raises(QaprefError, match=r"too few judgements inside its parts: .* has 0 with a winner"):
        add_ground_truth(split_corpus(single_opponent), {"a": single_opponent.corpus}, ["preference"])
