import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.stats import chisquare
from support.corpus_factories import make_corpus

from qapref import QaprefError, make_pairs
from qapref.config.methods import LabelSettings
from qapref.labels.dispatch import build_pairs
from qapref.labels.pair_serialization import read_pairs, write_pairs

ROWS = np.arange(24)


@pytest.fixture(params=["qa", "mean", "soft", "within-rater"])
def pairs(request):
    ratings = np.random.default_rng(1).integers(1, 5, (24, 2))
    return build_pairs(
        make_corpus(ratings, recording=["x"] * 9 + ["y"] * 15), "arousal", LabelSettings(rule=request.param)
    )


def test_no_pair_crosses_groups(pairs):
    block = pairs.block(ROWS)
    assert block[:9, :9].any() and not block[:9, 9:].any() and not block[9:, :9].any()
    assert pairs.possible == 9 * 8 // 2 + 15 * 14 // 2


def test_samples_are_uniform_over_the_labelled_pairs(pairs):
    block, sample_counts = pairs.block(ROWS), np.zeros((24, 24))
    winners, losers, weights = pairs.sample(40_000, 0)
    np.add.at(sample_counts, (winners, losers), 1)
    assert len(winners) == 40_000
    assert (weights == block[winners, losers]).all()
    assert ((sample_counts > 0) == (block > 0)).all()
    assert chisquare(sample_counts[block > 0]).pvalue > 0.001


@pytest.mark.parametrize("size", [20, 10_000])
def test_without_replacement_no_pair_repeats(pairs, size):
    winners, losers, _ = pairs.sample(size, 0, replace=False)
    assert len(set(zip(winners, losers, strict=True))) == len(winners) == min(size, np.count_nonzero(pairs.block(ROWS)))


def test_pairs_survive_a_serialization_round_trip(pairs, tmp_path):
    empty_pairs = build_pairs(make_corpus([[3], [3]]), "arousal", LabelSettings())
    write_pairs({"arousal": pairs, "flat": empty_pairs}, tmp_path / "pairs.parquet")
    stored = read_pairs(tmp_path / "pairs.parquet", pairs.clips)
    assert list(stored) == ["arousal"]
    assert (stored["arousal"].block(ROWS) == pairs.block(ROWS)).all()
    assert len(empty_pairs.sample(5).winners) == 0


@pytest.mark.parametrize("frame_type", [pl.DataFrame, pd.DataFrame])
def test_pairs_from_a_table_keep_its_ids_and_order(frame_type):
    pairs = make_pairs(frame_type({"file": [9, 9, 2, 5, 2], "arousal": [6, 7, 1, None, 2]}), "arousal")
    assert pairs.clips == [9, 2, 5]
    assert np.argwhere(pairs.block(np.arange(3))).tolist() == [[0, 1]]
    with pytest.raises(QaprefError, match=r"Row 1.*'high'"):
        make_pairs(frame_type({"file": ["a", "b"], "arousal": ["1", "high"]}), "arousal")
