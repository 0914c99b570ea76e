"""The forward pass of the waveform encoders: wav2vec 2.0, HuBERT and WavLM."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from qapref.audio.loading import SAMPLE_RATE
from qapref.errors import QaprefError
from qapref.features.encoder_download import PREPROCESSOR_FILES
from qapref.features.whisper import EncoderForward, pad_clips_and_build_mask

WAVLM_MASK_WARNING = "Support for mismatched key_padding_mask"  # raised by the way WavLM calls torch


class Wav2VecFrontend(nn.Module):
    """The modules before the first transformer layer. Submodule names are tensor names in stored rankers.

    Each signal runs alone, because some of these models normalise their first convolution over the whole clip.
    """

    def __init__(self, model: Any, directory: Path) -> None:
        super().__init__()
        if any((directory / name).is_file() for name in PREPROCESSOR_FILES):
            preprocessor = transformers.Wav2Vec2FeatureExtractor.from_pretrained(directory)
        else:
            preprocessor = transformers.Wav2Vec2FeatureExtractor()
        if preprocessor.sampling_rate != SAMPLE_RATE:
            raise QaprefError(
                f"{directory} is a model of {preprocessor.sampling_rate} Hz audio. Use a {SAMPLE_RATE} Hz model."
            )
        self._do_normalize = preprocessor.do_normalize
        self.convolutions = model.feature_extractor
        self.projection = model.feature_projection
        self.positions = model.encoder.pos_conv_embed
        self.norm = nn.Identity() if model.config.do_stable_layer_norm else model.encoder.layer_norm

    def forward(self, signals: Sequence[Tensor]) -> list[Tensor]:
        """Return the input [frames, width] of the first transformer layer for each of `signals`."""
        return [
            self.norm(frames + self.positions(frames[None])[0])
            for frames in map(self.extract_projected_frames, signals)
        ]

    def extract_projected_frames(self, signal: Tensor) -> Tensor:
        """Return the convolutional features [frames, width] of `signal`, before the positional embedding."""
        if self._do_normalize:
            signal = (signal - signal.mean()) / (signal.var(correction=0) + 1e-7).sqrt()
        return get_hidden_states(self.projection(self.convolutions(signal[None]).mT))[0]


def create_wav2vec_forward(model: Any, directory: Path) -> EncoderForward:
    """Return a function that runs a batch of signals through `model`, and returns each signal's frame count."""
    frontend = Wav2VecFrontend(model, directory)

    def encode_signals(signals: Sequence[np.ndarray]) -> list[int]:
        tensors = (torch.tensor(signal, dtype=torch.float32, device=model.device) for signal in signals)
        clips = [frontend.extract_projected_frames(tensor) for tensor in tensors]
        hidden_states, frame_mask = pad_clips_and_build_mask(clips)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", WAVLM_MASK_WARNING)
            model.encoder(hidden_states, attention_mask=frame_mask)
        return list(map(len, clips))

    return encode_signals


def get_hidden_states(output: Tensor | tuple[Tensor, ...]) -> Tensor:
    """Return the hidden states from a module's `output`, which is that tensor or a tuple that starts with it."""
    return output[0] if isinstance(output, tuple) else output
