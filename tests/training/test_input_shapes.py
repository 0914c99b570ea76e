"""The public losses, batches and metrics accept column vectors, and reject shapes that would broadcast silently."""

from functools import partial

import numpy as np
import pytest
import torch
from support.corpus_factories import make_corpus

import qapref
from qapref.config.methods import LabelSettings
from qapref.labels.dispatch import build_pairs

PAIRS = build_pairs(make_corpus(np.random.default_rng(0).integers(1, 8, (12, 3))), "arousal", LabelSettings())
VALUES = torch.randn(3, 12, generator=torch.Generator().manual_seed(0))
SAMPLERS = [partial(qapref.BlockSampler, PAIRS, 6), partial(qapref.PairSampler, PAIRS, 4, size=4)]


def compute_loss_and_gradient(loss, scores):
    scores = scores.clone().requires_grad_()
    value = loss(scores)
    value.backward()
    assert scores.grad.any()
    return [value.item(), *scores.grad.flatten().tolist()]


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_batch_takes_a_column_of_any_precision_and_refuses_other_shapes(sampler):
    batch = next(iter(sampler()))
    loss, scores = partial(batch.mean, qapref.ranknet_loss), VALUES[0, batch.rows]
    for reshaped_scores in (scores[:, None], scores[:, None, None], scores.double(), scores[:, None].bfloat16()):
        assert compute_loss_and_gradient(loss, reshaped_scores) == pytest.approx(
            compute_loss_and_gradient(loss, scores), abs=0.01
        )
    for invalid_scores in (VALUES[0], VALUES.T[batch.rows], scores[0]):
        with pytest.raises(qapref.QaprefError, match="one score for each"):
            loss(invalid_scores)
    with pytest.raises(qapref.QaprefError, match="a value for each lead"):
        batch.mean(lambda lead: qapref.ranknet_loss(lead).mean(), scores)


@pytest.mark.parametrize("loss", [qapref.ccc_loss, qapref.mse_loss])
def test_regression_losses_take_columns_and_never_broadcast(loss):
    scores, truth, _ = VALUES
    expected = compute_loss_and_gradient(partial(loss, truth=truth), scores)
    for reshaped_scores, reshaped_truth in (
        (scores[:, None], truth),
        (scores, truth[:, None]),
        (scores[:, None], truth[:, None]),
    ):
        assert compute_loss_and_gradient(partial(loss, truth=reshaped_truth), reshaped_scores) == expected
    for reshaped_scores, reshaped_truth in ((VALUES.T, VALUES.T), (VALUES.T, truth[:, None]), (scores, truth[:1])):
        with pytest.raises(qapref.QaprefError, match="one score and one truth"):
            loss(reshaped_scores, reshaped_truth)


@pytest.mark.parametrize("metric", [qapref.kendall_tau, partial(qapref.local_tau, percent=50), qapref.precision_at])
def test_metrics_take_columns(metric):
    assert metric(VALUES[0, :, None], VALUES[1]) == metric(VALUES[0], VALUES[1])


def test_a_block_of_one_clip_is_refused():
    with pytest.raises(qapref.QaprefError, match="holds no pair"):
        qapref.BlockSampler(PAIRS, batch=1)
