import numpy as np
import pytest
import torch
from support.corpus_factories import make_corpus

from qapref import BlockSampler, PairSampler, ranknet_loss
from qapref.config.methods import LabelSettings
from qapref.labels.dispatch import build_pairs

FEATURES = torch.randn(40, 7, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("rule", ["qa", "soft"])
def test_both_samplers_give_the_mean_loss_over_all_labelled_pairs(rule):
    pairs = build_pairs(
        make_corpus(np.random.default_rng(0).integers(1, 8, (40, 3))), "arousal", LabelSettings(rule=rule)
    )
    scores, weights = FEATURES[:, 0], pairs.block(np.arange(40))
    losses = [[np.log1p(np.exp(float(loser - winner))) for loser in scores] for winner in scores]
    for sampler in (BlockSampler(pairs, 40), PairSampler(pairs, 2000, size=2000, fixed=True)):
        (batch,) = sampler
        assert batch.mean(ranknet_loss, scores[batch.rows]).item() == pytest.approx(np.average(losses, weights=weights))


def test_a_batch_with_no_labelled_pair_adds_no_loss():
    with pytest.warns(UserWarning, match="No pair has a label"):
        (batch,) = BlockSampler(build_pairs(make_corpus([[3]] * 4), "arousal", LabelSettings()))
    assert batch.mean(ranknet_loss, FEATURES[:4, 0]) == 0


def test_attributes_share_their_batches_and_a_sampler_reports_its_length():
    rng = np.random.default_rng(0)
    pairs = [build_pairs(make_corpus(rng.integers(1, 8, (40, 3))), "arousal", LabelSettings()) for _ in range(2)]
    joint_sampler, single_sampler = BlockSampler(pairs, 16), BlockSampler(pairs[1], 16)
    for joint_batch, single_batch in zip(joint_sampler, single_sampler, strict=True):
        assert joint_batch.rows.equal(single_batch.rows) and joint_batch.weights[1].equal(single_batch.weights)
    for sampler in (
        single_sampler,
        PairSampler(pairs[0], 16, size=50),
        PairSampler(pairs[0], 16, size=9999, fixed=True),
    ):
        batches = list(sampler)
        assert (len(sampler), sampler.clips_per_epoch) == (len(batches), sum(len(batch.rows) for batch in batches))
