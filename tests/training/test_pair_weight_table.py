import numpy as np
import pytest
import torch
from support.corpus_factories import make_corpus

from qapref.config.methods import LabelSettings
from qapref.labels.dispatch import build_pairs
from qapref.labels.pairs import Pairs
from qapref.training.pair_weight_table import PairWeightTable

RNG = np.random.default_rng(0)
RATINGS = RNG.integers(1, 8, (200, 3)).astype(float)


@pytest.mark.parametrize("rule", ["qa", "soft", "mean"])
def test_the_table_matches_the_weight_matrix_of_the_pairs(rule):
    corpus = make_corpus(RATINGS, recording=[f"r{index % 3}" for index in range(200)])
    pairs = build_pairs(corpus, "arousal", LabelSettings(rule=rule), corpus.clips["clip"])
    pairs, rows = Pairs([*pairs.clips, "unrated"], pairs.groups), RNG.permutation(201)
    assert pairs.block(rows).any()
    table = PairWeightTable.from_pairs(pairs, torch.device("cpu"))
    assert (table.get_weight_matrix(torch.from_numpy(rows)).numpy() == pairs.block(rows)).all()
