"""Forward passes over any number of clips, in chunks of similar length, for training and inference."""

from contextlib import AbstractContextManager

import numpy as np
import torch
from torch import Tensor

from qapref.arrays import bucket_by_length
from qapref.devices import copy_to_device
from qapref.models.base import Model
from qapref.models.batching import ModelInputs


def use_deterministic_kernels() -> AbstractContextManager:
    """Return a context in which cuDNN is deterministic and does not use TF32."""
    return torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)


def forward_in_chunks(model: Model, inputs: ModelInputs, rows: np.ndarray) -> Tensor:
    """Return the scores [outputs, rows] of the clips at `rows` of `inputs`, differentiable if gradients are enabled.

    Chunks beyond `model.max_retained_frames` use gradient checkpointing: they keep no activations, and the backward
    pass recomputes them one at a time, with the same dropout. So memory does not limit the pairs of a step.
    """

    def score_rows(chunk_rows: np.ndarray, _: Tensor | None = None) -> Tensor:
        return model(*inputs.get_batch(chunk_rows)).float()

    lengths = inputs.lengths[rows]
    if len(rows) * lengths.max() <= model.max_frames_per_pass and lengths.min() == lengths.max():
        return score_rows(rows)
    chunks = bucket_by_length(lengths, model.max_frames_per_pass)
    frame_count = 0
    scores = []
    for chunk in chunks:
        frame_count += len(chunk) * lengths[chunk[0]]
        if frame_count <= model.max_retained_frames or len(chunks) == 1 or not torch.is_grad_enabled():
            scores.append(score_rows(rows[chunk]))
        else:
            from torch.utils.checkpoint import checkpoint  # it imports torch's compiler, which takes seconds

            device_marker = torch.empty(0, device=inputs.device)  # tells `checkpoint` which generator to restore
            scores.append(checkpoint(score_rows, rows[chunk], device_marker, use_reentrant=False))
    original_order = torch.from_numpy(np.argsort(np.concatenate(chunks)))
    return torch.cat(scores, dim=-1)[..., copy_to_device(original_order, inputs.device)]


@torch.no_grad()
def predict_outputs(model: Model, inputs: ModelInputs) -> np.ndarray:
    """Return the outputs [outputs, clips] for all `inputs`, without dropout and in float32: bfloat16 would tie."""
    with use_deterministic_kernels():
        return forward_in_chunks(model.eval(), inputs, np.arange(len(inputs.lengths))).cpu().numpy()
