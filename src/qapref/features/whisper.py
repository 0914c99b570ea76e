"""Whisper's encoder on clips of any length up to 30 seconds. The `forward` of transformers requires exactly 30."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn
from torch.nn.functional import avg_pool1d, gelu
from torch.nn.utils.rnn import pad_sequence

from qapref.devices import copy_to_device

_FRAME_COUNT_MULTIPLE = 32  # a batch is padded to few shapes, since each needs its own kernels

# Runs a batch of signals through an encoder, whose hooks record the hidden states. Returns each signal's frame count.
type EncoderForward = Callable[[Sequence[np.ndarray]], list[int]]


class WhisperFrontend(nn.Module):
    """The modules before the first transformer layer: log-mel spectrogram, two convolutions and positional embedding.

    Submodule names are tensor names in stored rankers.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.conv1 = model.encoder.conv1
        self.conv2 = model.encoder.conv2
        self.positions = model.encoder.embed_positions
        preprocessor = transformers.WhisperFeatureExtractor(feature_size=model.config.num_mel_bins)
        self._hop_length = preprocessor.hop_length
        self.window = nn.Buffer(torch.hann_window(preprocessor.n_fft).to(model.device), persistent=False)
        mel_filters = torch.from_numpy(preprocessor.mel_filters).float()
        self.mel_filters = nn.Buffer(mel_filters.to(model.device), persistent=False)

    def forward(self, signals: Sequence[Tensor]) -> list[Tensor]:
        """Return the input [frames, width] of the first transformer layer for each of `signals`."""
        lengths = [(len(signal) // self._hop_length + 1) // 2 for signal in signals]  # conv2 has stride 2
        mel, frame_mask = self.compute_log_mel(signals)
        frames = gelu(self.conv2(gelu(self.conv1(mel * frame_mask)) * frame_mask)).mT
        frames = frames[:, : max(lengths)] + self.positions.weight[: max(lengths)]
        return [clip[:length] for clip, length in zip(frames, lengths, strict=True)]

    def compute_log_mel(self, signals: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the log-mel spectrograms [signals, bands, frames] and the mask [signals, 1, frames] of real frames.

        Each spectrogram equals that of `WhisperFeatureExtractor` for its signal alone, with reflection at both ends.
        """
        fft_size = len(self.window)
        device = self.window.device
        sample_counts = copy_to_device(torch.tensor(list(map(len, signals))), device)[:, None]
        batch = pad_sequence(list(signals), batch_first=True)
        frame_count = batch.shape[1] // self._hop_length
        if len(signals) > 1:
            frame_count += -frame_count % _FRAME_COUNT_MULTIPLE
        padded_length = (frame_count - 1) * self._hop_length + fft_size
        sample_indices = (torch.arange(padded_length, device=device) - fft_size // 2).abs()
        mirrored = batch.gather(1, torch.minimum(sample_indices, 2 * (sample_counts - 1) - sample_indices).clamp(min=0))
        frame_mask = (torch.arange(frame_count, device=device) < sample_counts // self._hop_length)[:, None]
        with torch.autocast(device.type, enabled=False):
            spectra = torch.stft(
                mirrored, fft_size, self._hop_length, window=self.window, center=False, return_complex=True
            )
            log_mel = (self.mel_filters.T @ spectra.abs().square() * frame_mask).clamp(min=1e-10).log10()
        return (log_mel.maximum(log_mel.amax((1, 2), keepdim=True) - 8) + 4) / 4, frame_mask


def create_whisper_forward(model: Any, halve_after: int | None = None) -> EncoderForward:
    """Return a function that runs a batch of signals through `model`, and returns each signal's initial frame count.

    The frame rate is halved after `halve_after` layers.
    """
    frontend = WhisperFrontend(model)

    def encode_signals(signals: Sequence[np.ndarray]) -> list[int]:
        tensors = [copy_to_device(torch.tensor(signal, dtype=torch.float32), model.device) for signal in signals]
        clips = frontend(tensors)
        lengths = [len(clip) for clip in clips]
        hidden_states, frame_mask = pad_clips_and_build_mask(clips)
        for layer_index, layer in enumerate(model.encoder.layers):
            if layer_index == halve_after:
                hidden_states, frame_mask = pad_clips_and_build_mask(
                    [halve_frame_rate(clip[:length]) for clip, length in zip(hidden_states, lengths, strict=True)]
                )
            attention_mask = None if frame_mask is None else frame_mask.float().log()[:, None, None]
            hidden_states = layer(hidden_states, attention_mask)
        return lengths

    return encode_signals


def pad_clips_and_build_mask(clips: Sequence[Tensor]) -> tuple[Tensor, Tensor | None]:
    """Return `clips` padded to [clips, frames, width], and the mask of real frames, or None if nothing is padded."""
    batch = pad_sequence(list(clips), batch_first=True)
    lengths = torch.tensor([len(clip) for clip in clips])
    frame_mask = torch.arange(batch.shape[1]) < lengths[:, None]
    return batch, None if frame_mask.all() else frame_mask.to(batch.device)


def halve_frame_rate(hidden_states: Tensor) -> Tensor:
    """Average consecutive pairs of frames in `hidden_states` [..., frames, width]. An odd last frame is unchanged."""
    return avg_pool1d(hidden_states.mT, 2, ceil_mode=True).mT.contiguous()
