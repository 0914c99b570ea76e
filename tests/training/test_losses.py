import numpy as np
import pytest
import torch

from qapref import ccc_loss

FEATURES = torch.randn(40, 7, generator=torch.Generator().manual_seed(0))


def test_ccc_follows_its_formula():
    scores, truth = FEATURES[:, 0].numpy() * 2 + 1, FEATURES[:, :2].sum(1).numpy()
    ccc = (
        2 * np.cov(scores, truth, bias=True)[0, 1] / (scores.var() + truth.var() + (scores.mean() - truth.mean()) ** 2)
    )
    assert ccc_loss(torch.tensor(scores), torch.tensor(truth)).item() == pytest.approx(1 - ccc, abs=1e-5)
