import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Subset, TensorDataset

import qapref

RNG = np.random.default_rng(0)
RATINGS = {"file": np.arange(90) // 3, "a": [None] * 30 + RNG.integers(1, 8, 60).tolist(), "b": RNG.integers(1, 8, 90)}


@pytest.mark.parametrize("worker_count", [0, 1])
@pytest.mark.parametrize(
    "make_sampler", [qapref.BlockSampler, lambda pairs, batch: qapref.PairSampler(pairs, batch, size=50)]
)
def test_data_loader_yields_the_sampler_batches(make_sampler, worker_count):
    pairs, scores = qapref.make_pairs(RATINGS, "b", rule="soft"), torch.randn(30, generator=torch.manual_seed(0))
    sampler, dataset = make_sampler(pairs, 8), Subset(TensorDataset(torch.arange(30)), range(30))
    loader = DataLoader(dataset, batch_sampler=sampler, num_workers=worker_count)
    expected_batches = list(make_sampler(pairs, 8))
    assert len(loader) == len(expected_batches)
    for (rows,), batch in zip(loader, expected_batches, strict=True):
        assert rows.equal(batch.rows)
        assert sampler.batch_of(rows.tolist()).mean(qapref.ranknet_loss, scores[rows]) == batch.mean(
            qapref.ranknet_loss, scores[rows]
        )


def test_multi_attribute_batch_covers_every_rated_clip():
    pairs, scores = qapref.make_pairs(RATINGS, ["a", "b"]), torch.randn(30, 2, generator=torch.manual_seed(0))
    (batch,) = qapref.BlockSampler(pairs)
    assert sorted(batch) == list(range(30))
    attribute_losses = [
        qapref.BlockSampler(attribute_pairs).batch_of(batch.rows).mean(qapref.ranknet_loss, scores[:, index])
        for index, attribute_pairs in enumerate(pairs.values())
    ]
    assert batch.mean(qapref.ranknet_loss, scores).item() == pytest.approx(np.mean(attribute_losses))
    with pytest.raises(qapref.QaprefError, match="30 clips, 2 attributes"):
        batch.mean(qapref.ranknet_loss, scores[:, 0])
