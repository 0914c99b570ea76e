"""Distillation of an ensemble into one MLP (Hinton, Vinyals and Dean, 2015). No rating is used."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.sparse import csr_array, eye_array, vstack

from qapref.devices import supports_bfloat16
from qapref.features.subspace import TrainingSubspace
from qapref.models.base import ModelSpec
from qapref.models.mlp import Mlp
from qapref.training.defaults import DISTILLATION_MIXUPS
from qapref.training.optimizer import Optimizer
from qapref.training.train_method import use_reproducible_arithmetic

STUDENT_SETTINGS = {"layers": 2, "activation": "relu", "shared": True}

_CLIPS_PER_MIXUP = 3
_BATCH_SIZE = 128
_MIN_STEPS = 800
_EPOCHS = 15
_LEARNING_RATE = 0.015  # divided by the square root of a layer's input width
_FIRST_LAYER_INIT_SCALE = 0.1  # small, since what remains of the initial weights is noise on out-of-distribution clips


@use_reproducible_arithmetic()
def distill_ensemble(
    teacher: Callable[[csr_array], np.ndarray], vectors: np.ndarray, hidden_size: int
) -> dict[str, np.ndarray]:
    """Return the tensors of an MLP with two layers of `hidden_size`, trained on `vectors` to imitate `teacher`.

    `vectors` [clips, width] are standardised. `teacher` maps mixup weights [examples, clips] to scores
    [examples, attributes]. The examples are the clips themselves, and mixups of a few, which simulate unseen clips.
    """
    mixup_weights = _sample_mixup_weights(len(vectors))
    subspace = TrainingSubspace.from_matrix(vectors, len(vectors))
    teacher_scores = torch.from_numpy(teacher(mixup_weights))
    inputs = torch.from_numpy(mixup_weights @ (subspace.coordinates if subspace else vectors))

    torch.manual_seed(0)
    settings = STUDENT_SETTINGS | {"hidden": hidden_size, "dropout": 0, "input_dropout": 0}
    student = Mlp(ModelSpec(teacher_scores.shape[1], inputs.shape[1], settings, full_width=vectors.shape[1]))
    first_weight, *other_parameters = student.parameters()
    first_weight.data *= _FIRST_LAYER_INIT_SCALE
    optimizer = Optimizer(
        [
            {"params": [first_weight], "lr": _LEARNING_RATE / inputs.shape[1] ** 0.5},
            {"params": other_parameters, "lr": _LEARNING_RATE / hidden_size**0.5},
        ]
    )
    step_count = max(_MIN_STEPS, _EPOCHS * len(inputs) // _BATCH_SIZE)
    for step in range(step_count):
        rows = torch.randint(len(inputs), [_BATCH_SIZE])
        with torch.autocast("cpu", torch.bfloat16, supports_bfloat16("cpu")):
            scores = student(inputs[rows])
        (scores.T - teacher_scores[rows]).square().mean().backward()
        optimizer.step(min(20 * (step + 1), step_count - step) / step_count)  # linear warm-up and decay
    weights = student.get_weights_for_outputs(range(teacher_scores.shape[1]))
    tensors = {name: tensor.numpy() for name, tensor in weights.items()}
    if subspace:
        tensors["weight0"] = tensors["weight0"] @ subspace.compute_basis(vectors).T
    return tensors


def _sample_mixup_weights(clip_count: int) -> csr_array:
    """Return weights [examples, `clip_count`]: the identity matrix, then random convex combinations of clips."""
    rng = np.random.default_rng(0)
    weights = rng.dirichlet(np.ones(_CLIPS_PER_MIXUP), DISTILLATION_MIXUPS).astype(np.float32).ravel()
    rows = np.arange(DISTILLATION_MIXUPS).repeat(_CLIPS_PER_MIXUP)
    columns = rng.integers(clip_count, size=len(weights))
    mixups = csr_array((weights, (rows, columns)), (DISTILLATION_MIXUPS, clip_count))
    return vstack([eye_array(clip_count, dtype=np.float32), mixups], "csr")
