"""Adapters that turn clip features (vectors, frames or waveforms) into batches of tensors on a device."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

import numpy as np
import torch
from torch import Tensor

from qapref.devices import copy_to_device, get_available_device_bytes
from qapref.features.waveform import SAMPLES_PER_FRAME

if TYPE_CHECKING:
    from qapref.config.features import FeatureSet
    from qapref.features.ragged_frames import RaggedFrames

type ClipFeatures = np.ndarray | RaggedFrames


class ModelInputs(Protocol):
    """The features of a set of clips, batched on demand."""

    device: torch.device
    lengths: np.ndarray  # each clip's frame count

    def get_batch(self, rows: np.ndarray) -> tuple[Tensor, ...]:
        """Return the arguments of the model's `forward` for the clips at `rows`."""
        ...


class VectorInputs:
    """One vector per clip. A batch is [clips, width]. `matrix` stays on `device` if it fits."""

    def __init__(self, matrix: np.ndarray, device: torch.device) -> None:
        self.device = device
        self.lengths = np.ones(len(matrix), np.int64)
        self._matrix = torch.from_numpy(matrix).to(
            device if matrix.nbytes <= get_available_device_bytes(device) else "cpu"
        )

    def get_batch(self, rows: np.ndarray) -> tuple[Tensor, ...]:
        indices = copy_to_device(torch.from_numpy(rows), self._matrix.device)
        return (copy_to_device(self._matrix.index_select(0, indices), self.device),)


class AugmentedInputs:
    """Original and augmented `versions` of a matrix. torch's generator draws a version for each clip of a batch."""

    def __init__(self, versions: Sequence[np.ndarray], device: torch.device) -> None:
        self._versions = [VectorInputs(matrix, device) for matrix in versions]
        self.device = device
        self.lengths = self._versions[0].lengths

    def get_batch(self, rows: np.ndarray) -> tuple[Tensor, ...]:
        version_indices = torch.randint(len(self._versions), [len(rows)]).numpy()
        batch = torch.cat(
            [version.get_batch(rows[version_indices == index])[0] for index, version in enumerate(self._versions)]
        )
        original_order = version_indices.argsort(kind="stable").argsort()
        return (batch[copy_to_device(torch.from_numpy(original_order), self.device)],)


class FrameInputs:
    """Frame sequences. A batch is [clips, max frames, width], padded with zeros, and the frame counts [clips]."""

    def __init__(self, frames: RaggedFrames, device: torch.device) -> None:
        self.device = device
        self.lengths = frames.lengths
        self._frames = frames

    def get_batch(self, rows: np.ndarray) -> tuple[Tensor, ...]:
        arrays = self._frames.build_padded_batch(rows), self.lengths[rows]
        return tuple(copy_to_device(torch.from_numpy(array), self.device) for array in arrays)


class WaveformInputs:
    """16 kHz waveforms. A batch is [clips, max samples], unscaled and zero-padded, and the sample counts [clips]."""

    def __init__(self, samples: RaggedFrames, device: torch.device) -> None:
        self.device = device
        self.lengths = -(-samples.lengths // SAMPLES_PER_FRAME)
        self._samples = FrameInputs(samples.copy_with_standardizer(None), device)

    def get_batch(self, rows: np.ndarray) -> tuple[Tensor, ...]:
        samples, sample_counts = self._samples.get_batch(rows)
        return samples[..., 0], sample_counts


def create_model_inputs(
    clips: ClipFeatures,
    device: torch.device,
    augmented_matrices: Sequence[np.ndarray] = (),
    features: Sequence[FeatureSet] = (),
) -> ModelInputs:
    """Return the adapter for `clips`, which were extracted with `features`. Only vectors can be augmented."""
    if isinstance(clips, np.ndarray):
        return (
            AugmentedInputs([clips, *augmented_matrices], device) if augmented_matrices else VectorInputs(clips, device)
        )
    if any(feature_set.waveform for feature_set in features):
        return WaveformInputs(clips, device)
    return FrameInputs(clips, device)
