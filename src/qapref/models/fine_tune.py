"""`model: fine-tune`: LoRA fine-tuning of an encoder's top layers, under heads that pool every layer."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, layer_norm, pad

from qapref.audio.loading import SAMPLE_RATE
from qapref.devices import copy_to_device
from qapref.features.encoder import STATISTICS, WINDOW_SECONDS
from qapref.features.standardization import MAX_Z_SCORE
from qapref.features.waveform import SAMPLES_PER_FRAME
from qapref.models.base import Model, ModelSpec
from qapref.models.lora_layers import TunedLayers

_HEAD_WIDTH = 128
_WARMUP_FRACTION = 0.1  # of all steps
_STATISTICS_HEAD_RATE_FACTOR = 0.3  # on the learning rate, since this head has thousands of inputs
_MAX_ACTIVATION_BYTES = 1.5e9  # in one step
_ACTIVATION_BYTES_PER_UNIT = 100  # per frame, layer and unit of the encoder's width


class FineTune(Model):
    """An encoder with LoRA adapters and two regression heads. Submodule names are tensor names in stored rankers.

    The input comes from `EncoderFrameExtractor`: the lower layers' statistics, then the last frozen layer's frames.
    If all layers are tuned, the input is the waveform.

    A score is the mean of the heads, each with its own loss. `of_statistics` takes every layer's mean and standard
    deviation over time, like an MLP on a frozen encoder. `of_frames` pools the tuned layers' frames after the
    frame-wise projection `each_frame`, to detect brief events.
    """

    max_grad_norm = 1.0

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.tuned = TunedLayers(spec.features[0], spec.settings["lora_rank"])
        depth = len(self.tuned.layers)
        width = self.tuned.width
        bytes_per_frame = _ACTIVATION_BYTES_PER_UNIT * (width * depth + self.tuned.frontend_units)
        self.max_retained_frames = int(_MAX_ACTIVATION_BYTES / bytes_per_frame)
        statistic_count = len(STATISTICS) * (self.tuned.frozen_layer_count + 1 + depth) * width
        self.scale_statistics = _RunningStandardizer(statistic_count)
        self.scale_frames = _RunningStandardizer(depth * width)
        self.of_statistics = nn.Sequential(
            nn.Dropout(0.7),
            nn.Linear(statistic_count, _HEAD_WIDTH),
            nn.ReLU(),
            nn.Dropout(0.3),
            nn.Linear(_HEAD_WIDTH, spec.output_count),
        )
        self.each_frame = nn.Linear(depth * width, _HEAD_WIDTH)
        self.of_frames = nn.Sequential(
            nn.Dropout(0.1),
            nn.Linear(2 * _HEAD_WIDTH, _HEAD_WIDTH),
            nn.GELU(),
            nn.Linear(_HEAD_WIDTH, spec.output_count),
        )

    @property
    def max_frames_per_pass(self) -> int:  # type: ignore[override]
        """The limit is lower on a CPU, where larger batches are no faster and waste time on padding."""
        return min(8_000 if self.each_frame.weight.is_cuda else 1_000, self.max_retained_frames)

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        statistics, tuned_frames, windows = self.encode_clips(inputs, lengths)
        hidden_frames = gelu(self.each_frame(self.scale_frames(tuned_frames)).float())
        with torch.autocast(inputs.device.type, enabled=False):
            # tanh clips like `Standardizer`, but keeps a gradient.
            statistics = MAX_Z_SCORE * torch.tanh(self.scale_statistics(statistics) / MAX_Z_SCORE)
            heads = torch.stack(
                [self.of_statistics(statistics), self.of_frames(windows.compute_clip_mean_and_std(hidden_frames))]
            ).mT
            return heads if self.training else heads.mean(0)

    def calibrate(self, batches: Iterable[tuple[Tensor, ...]]) -> None:
        for statistics, tuned_frames, windows in (self.encode_clips(*batch) for batch in batches):
            self.scale_statistics.update_statistics(statistics)
            self.scale_frames.update_statistics(tuned_frames[windows.frame_mask])

    def get_parameter_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        head_parameters = set(self.of_statistics.parameters())
        other_parameters = [
            parameter for parameter in self.parameters() if parameter.requires_grad and parameter not in head_parameters
        ]
        return [
            {"params": other_parameters, "lr": learning_rate},
            {"params": self.of_statistics.parameters(), "lr": _STATISTICS_HEAD_RATE_FACTOR * learning_rate},
        ]

    def get_learning_rate_factor(self, step: int, steps_per_epoch: int, epoch_count: int) -> float:
        """Return the factor of a linear warm-up followed by a linear decay."""
        total_steps = steps_per_epoch * epoch_count
        warmup_factor = (step + 1) / (_WARMUP_FRACTION * total_steps)
        decay_factor = (total_steps - step) / ((1 - _WARMUP_FRACTION) * total_steps)
        return min(warmup_factor, decay_factor, 1)

    def benefits_from_bfloat16(self) -> bool:
        return True

    def encode_clips(self, inputs: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, _WindowBatch]:
        """Run the tuned layers on padded `inputs`, of which each clip has `lengths` rows or samples.

        Return every layer's statistics [clips, statistics], the tuned layers' normalised frames
        [windows, frames, layers × width], and the windows that the clips were split into.
        """
        statistic_rows = len(STATISTICS) * self.tuned.frozen_layer_count
        max_window_length = WINDOW_SECONDS * SAMPLE_RATE if self.tuned.front else self.tuned.window_frames
        windows_by_clip = [
            clip[statistic_rows:length].tensor_split(math.ceil((length - statistic_rows) / max_window_length))
            for clip, length in zip(inputs, lengths.tolist(), strict=True)
        ]
        windows = [window for clip_windows in windows_by_clip for window in clip_windows]
        if self.tuned.front:
            windows = self.tuned.embed_waveforms(
                windows, recompute=inputs.numel() > self.max_retained_frames * SAMPLES_PER_FRAME
            )
        batch = _WindowBatch(windows, [len(clip_windows) for clip_windows in windows_by_clip])
        states = self.tuned(
            batch.frames, batch.frame_mask, recompute=batch.frame_mask.numel() > self.max_retained_frames
        )
        frozen_statistics = inputs[:, :statistic_rows].flatten(1)
        statistics = torch.cat([frozen_statistics, *map(batch.compute_clip_mean_and_std, [batch.frames, *states])], 1)
        tuned_frames = torch.cat([layer_norm(state, state.shape[-1:]) for state in states], -1)
        return statistics, tuned_frames, batch


class _WindowBatch:
    """A padded batch of the equal windows into which clips are split, as they were for the frozen layers."""

    def __init__(self, windows: Sequence[Tensor], windows_per_clip: Sequence[int]) -> None:
        """`windows` are [frames, width], and `windows_per_clip` counts the consecutive windows of each clip."""
        batch = nn.utils.rnn.pad_sequence(list(windows), batch_first=True)
        self.frames = pad(batch, (0, 0, 0, -batch.shape[1] % 16))  # few shapes, since each needs its own kernels
        frame_counts = torch.tensor([len(window) for window in windows])
        frame_mask = torch.arange(self.frames.shape[1]) < frame_counts[:, None]
        clip_indices = torch.repeat_interleave(torch.tensor(windows_per_clip))  # [windows]
        clip_membership = nn.functional.one_hot(clip_indices).float()  # [windows, clips]
        frame_weights = frame_mask / clip_indices.bincount(frame_counts.float())[clip_indices, None]
        self.frame_mask = copy_to_device(frame_mask, batch.device)
        self._clip_membership = copy_to_device(clip_membership, batch.device)
        self._frame_weights = copy_to_device(frame_weights[:, None], batch.device)

    def compute_clip_mean_and_std(self, values: Tensor) -> Tensor:
        """Return each clip's float32 mean and standard deviation [clips, 2 × width] of per-window frame `values`."""
        with torch.autocast(values.device.type, enabled=False):
            mean = self._average_by_clip(values.float())
            variance = self._average_by_clip((values - (self._clip_membership @ mean)[:, None]).square())
            return torch.cat([mean, (variance + 1e-10).sqrt()], 1)

    def _average_by_clip(self, values: Tensor) -> Tensor:
        return self._clip_membership.T @ (self._frame_weights @ values)[:, 0]


class _RunningStandardizer(nn.Module):
    """Standardises by the mean and standard deviation of all rows passed to `update_statistics`. Constants become 0."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.zeros(width))
        self.gain = nn.Buffer(torch.ones(width))
        self._sums = torch.zeros(3, width, dtype=torch.float64)  # count, sum and sum of squares

    def update_statistics(self, rows: Tensor) -> None:
        self._sums += torch.stack([rows.double().pow(power).sum(0) for power in range(3)]).cpu()
        mean, mean_square = self._sums[1:] / self._sums[0]
        variance = mean_square - mean.square()
        self.mean.copy_(mean)
        self.gain.copy_(torch.where(variance > 1e-10 * mean_square, variance.rsqrt(), 0))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) * self.gain
