import numpy as np
import pytest
import torch
from support.gpu import parametrize_devices
from support.synthetic_frames import make_ordered_clips

from qapref.arrays import bucket_by_length
from qapref.features.ragged_frames import RaggedFrames
from qapref.models.base import ModelSpec
from qapref.models.batching import create_model_inputs
from qapref.models.chunked_forward import forward_in_chunks
from qapref.models.recurrent import Recurrent

FRAMES, ROWS = RaggedFrames.from_arrays([make_ordered_clips()[0]]), np.arange(40)[::-1].copy()


def run_training_step(device, dropout, **limits):
    """Return the scores, the gradient of a loss over all pairs, and the bytes of activations saved for it."""
    torch.manual_seed(0)
    model = Recurrent(ModelSpec(2, 6, {"cell": "gru", "stride": 2, "layers": 1, "hidden": 4, "dropout": dropout}))
    vars(model.to(device)).update(limits)
    saved_sizes = []

    def record_size(tensor):
        saved_sizes.append(tensor.nbytes)
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(record_size, lambda tensor: tensor):
        scores = forward_in_chunks(model, create_model_inputs(FRAMES, torch.device(device)), ROWS)
    (scores[:, :, None] - scores[:, None]).triu().exp().mean().backward()
    return scores, [parameter.grad for parameter in model.parameters()], sum(saved_sizes)


def test_chunks_give_the_scores_and_gradient_of_one_pass():
    torch.testing.assert_close(run_training_step("cpu", 0, max_frames_per_pass=60)[:2], run_training_step("cpu", 0)[:2])


@parametrize_devices
def test_recomputed_chunks_have_the_same_dropout_and_save_few_activations(device):
    retained, recomputed = (
        run_training_step(device, 0.5, max_frames_per_pass=60, max_retained_frames=frames) for frames in (10_000, 60)
    )
    torch.testing.assert_close(recomputed[:2], retained[:2])
    assert recomputed[2] < retained[2] / 8


@pytest.mark.parametrize("seed", range(5))
def test_chunks_hold_each_clip_once_within_their_limit_and_are_mostly_not_padding(seed):
    lengths = np.random.default_rng(seed).geometric(0.02, 200)
    chunks = bucket_by_length(lengths, 150)
    assert sorted(np.concatenate(chunks)) == list(range(200))
    for chunk in chunks:
        padded_frames = len(chunk) * lengths[chunk].max()
        assert len(chunk) == 1 or padded_frames <= 150
        assert 2 * lengths[chunk].sum() > padded_frames
