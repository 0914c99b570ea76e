import numpy as np
import pytest
import torch

from qapref.models import numpy_mlp
from qapref.models.base import ModelSpec
from qapref.models.fitted_model import FittedModel
from qapref.models.mlp import Mlp
from qapref.training.optimizer import Optimizer

FEATURES = torch.randn(40, 7, generator=torch.Generator().manual_seed(0))
TARGETS = FEATURES[:, :3].T
SETTINGS = {"layers": 2, "hidden": 8, "activation": "relu", "dropout": 0.5, "input_dropout": 0.1, "shared": False}


def create_mlp(output_count, **settings):
    torch.manual_seed(0)
    return Mlp(ModelSpec(output_count, 7, SETTINGS | settings))


def train_mlp(model, truth, active_outputs=None):
    optimizer = Optimizer(model.get_parameter_groups(0.01))
    for step in range(10):
        if active_outputs and step == 5:
            model.set_active_outputs(active_outputs)
            truth = truth[active_outputs]
        (model(FEATURES) - truth).square().mean(1).sum().backward()
        optimizer.step()
    return model.eval()


@pytest.mark.parametrize("settings", [{}, {"activation": "sigmoid"}, {"shared": True}, {"layers": 0}], ids=str)
def test_numpy_inference_matches_torch(settings):
    model = train_mlp(create_mlp(3, **settings), TARGETS)
    tensors = {name: tensor.numpy() for name, tensor in model.get_weights_for_outputs([1]).items()}
    scores = numpy_mlp.run_mlp(FittedModel("mlp", SETTINGS | settings, ["a"], tensors), FEATURES.numpy())
    np.testing.assert_allclose(scores[0], model(FEATURES)[1].detach(), atol=1e-5)


def test_a_network_does_not_depend_on_the_others_or_on_their_stopping():
    joint_model, single_model = (
        train_mlp(create_mlp(3), TARGETS, active_outputs=[0, 2]),
        train_mlp(create_mlp(1), TARGETS[2:]),
    )
    assert joint_model(FEATURES)[1].equal(single_model(FEATURES)[0])


def test_shared_networks_differ_only_in_their_last_layer():
    model = train_mlp(create_mlp(3, shared=True), TARGETS)
    first, second = model.get_weights_for_outputs([0]), model.get_weights_for_outputs([1])
    assert [name for name in first if not first[name].equal(second[name])] == ["weight2", "bias2"]


@torch.no_grad()
def test_input_dropout_has_the_mean_and_variance_of_independent_masks():
    model = create_mlp(1, layers=0, input_dropout=0.75)
    noise = (torch.stack([model(FEATURES)[0] for _ in range(300)]) - model.eval()(FEATURES)).numpy()
    variance = 0.75 / 0.25 * (FEATURES * model.get_weights_for_outputs([0])["weight0"]).square().sum(1).numpy()
    assert np.abs(noise.mean(0) / np.sqrt(variance / 300)).max() < 4
    assert (noise.var(0) / variance).mean() == pytest.approx(1, abs=0.1)


@torch.no_grad()
def test_subspace_input_noise_matches_dropout_over_the_full_features():
    torch.manual_seed(0)
    basis, clips = torch.linalg.qr(torch.randn(700, 100)).Q, torch.randn(20, 100)
    model = Mlp(ModelSpec(1, 100, SETTINGS | {"layers": 0, "input_dropout": 0.75}, full_width=700))
    noise = torch.stack([model(clips)[0] for _ in range(300)]) - model.eval()(clips)
    masked = torch.nn.functional.dropout((clips @ basis.T).expand(300, -1, -1), 0.75) @ basis
    expected = torch.stack([model(batch)[0] for batch in masked])
    assert (noise.mean(0) / noise.std(0) * 300**0.5).abs().max() < 4
    assert (noise.var(0) / expected.var(0)).mean().item() == pytest.approx(1, abs=0.1)
