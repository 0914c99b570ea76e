"""Features from a pretrained speech encoder: each layer's statistics over time, or one layer's frames.

The CPU runs each clip alone and unpadded; a GPU runs batches of similar length, with attention masks. Unless
`precision` is set, the arithmetic is float32, so that a vector does not depend on the machine that extracted it.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from safetensors import SafetensorError
from torch import Tensor

from qapref.arrays import bucket_by_length
from qapref.audio.loading import SAMPLE_RATE
from qapref.config.features import FeatureSet
from qapref.devices import select_device, supports_bfloat16
from qapref.errors import QaprefError
from qapref.features.encoder_download import locate_or_download_encoder
from qapref.features.onednn_prepacking import prepack_linear_layers
from qapref.features.wav2vec import create_wav2vec_forward, get_hidden_states
from qapref.features.whisper import EncoderForward, create_whisper_forward, halve_frame_rate
from qapref.features.whisper_padding import add_padding_attention

WINDOW_SECONDS = 30  # Whisper's maximum input. Longer clips are split into equal windows, whose frames are pooled.
WINDOW_FRAMES = 50 * WINDOW_SECONDS
STATISTICS = ("mean", "std")

_WINDOW_SAMPLES = WINDOW_SECONDS * SAMPLE_RATE
_BFLOAT16_LAYERS = ("fc1", "fc2")  # two thirds of Whisper's products. Attention in bfloat16 would triple the error.
_BUFFER_SAMPLES = 240 * SAMPLE_RATE  # audio whose hidden states a GPU holds at once
_BATCH_SAMPLES = 160 * SAMPLE_RATE  # audio in one forward pass on a GPU
_UNUSED_WEIGHT_PREFIXES = ("decoder.", "masked_spec_embed")

type WindowStates = Iterable[list[Tensor]]  # for each window of a clip, every layer's hidden states [frames, width]


class _BaseEncoderExtractor:
    """An `Extractor` that reduces an encoder's hidden states to features."""

    _encoder: _Encoder

    def __call__(self, signal: np.ndarray) -> np.ndarray:
        return next(self.extract_batched([signal]))

    @torch.inference_mode()
    def extract_batched(self, signals: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Yield the float32 features of each of `signals`, in order. On a GPU, read ahead to form batches."""
        for windows in self._encoder.iter_hidden_states(signals):
            features = self._compute_features(windows).float().cpu().numpy()
            if not np.isfinite(features).all():
                raise QaprefError(
                    f"The encoder {self._encoder.label} returns NaN or infinite values. Check its weights."
                )
            yield features

    def _compute_features(self, windows: WindowStates) -> Tensor:
        raise NotImplementedError


class EncoderExtractor(_BaseEncoderExtractor):
    """Extracts one vector per clip: the mean and standard deviation over time of every encoder layer."""

    def __init__(self, feature_set: FeatureSet, device: str = "auto") -> None:
        self._encoder = _Encoder(feature_set, feature_set.layers, device)
        self.names = [
            f"layer{layer}_{statistic}_{unit}"
            for layer in range(self._encoder.depth + 1)
            for statistic in STATISTICS
            for unit in range(self._encoder.width)
        ]

    def _compute_features(self, windows: WindowStates) -> Tensor:
        return _compute_layer_statistics(windows).flatten()


class EncoderFrameExtractor(_BaseEncoderExtractor):
    """Extracts the frames [frames, width] of the last frozen encoder layer, at 50 Hz, or 25 Hz if halved.

    If `feature_set.tuned` is set, the frames are preceded by two rows for each lower layer: its mean and its standard
    deviation over time.
    """

    def __init__(self, feature_set: FeatureSet, device: str = "auto") -> None:
        self._layer_index = count_frozen_layers(feature_set)
        self._is_tuned = bool(feature_set.tuned)
        # The frames are stored at the rate at which the first tuned layer takes them.
        self._is_halved = self._is_tuned and feature_set.halve_after == self._layer_index
        self._encoder = _Encoder(feature_set, max(self._layer_index, 1), device)
        self.names = [f"layer{self._layer_index}_{unit}" for unit in range(self._encoder.width)]

    def _compute_features(self, windows: WindowStates) -> Tensor:
        window_frames: list[Tensor] = []

        def iter_windows_and_record_frames() -> WindowStates:
            """Pass `windows` through one at a time, appending the layer's frames to `window_frames`."""
            for layer_states in windows:
                frames = layer_states[self._layer_index]
                window_frames.append((halve_frame_rate(frames) if self._is_halved else frames).cpu())
                yield layer_states if self._is_tuned else layer_states[:1]

        lower_layer_count = self._layer_index if self._is_tuned else 0
        statistics = _compute_layer_statistics(iter_windows_and_record_frames())[:lower_layer_count].flatten(0, 1)
        return torch.cat([statistics.float(), *window_frames])


class _Encoder:
    """A frozen encoder that records the hidden states of its first `layer_count` layers (all if None).

    Layer 0 is the input of the first transformer layer, and layer k the output of the kth.
    """

    def __init__(self, feature_set: FeatureSet, layer_count: int | None, device: str) -> None:
        device = select_device(device)
        model = load_encoder(feature_set, layer_count).to(device)
        if device == "cpu":
            use_bfloat16 = feature_set.precision == "auto" and supports_bfloat16("cpu")
            prepack_linear_layers(model.encoder, _BFLOAT16_LAYERS if use_bfloat16 else ())
        self.depth = len(model.encoder.layers)
        self.width = model.config.hidden_size
        self.label = feature_set.label
        # A batch norm before the positional convolution would make the padding nonzero.
        self.is_batched = device != "cpu" and not getattr(model.config, "conv_pos_batch_norm", False)
        if model.config.model_type == "whisper":
            self._forward: EncoderForward = create_whisper_forward(model, feature_set.halve_after)
        else:
            self._forward = create_wav2vec_forward(model, locate_or_download_encoder(feature_set)[0])
        states: list[Tensor] = []  # the hooks must not reference `self`, or the model would outlive its last use
        self._states = states
        model.encoder.layers[0].register_forward_pre_hook(lambda _, inputs: states.append(inputs[0]))
        for layer in model.encoder.layers:
            layer.register_forward_hook(lambda _, __, output: states.append(get_hidden_states(output)))

    def iter_hidden_states(self, signals: Iterable[np.ndarray]) -> Iterator[WindowStates]:
        """Yield the hidden states of each of `signals`, in order. A long signal's windows are computed lazily."""
        buffer: list[np.ndarray] = []
        for signal in signals:
            can_batch = self.is_batched and len(signal) <= _WINDOW_SAMPLES
            if can_batch:
                buffer.append(signal)
            if not can_batch or sum(map(len, buffer)) >= _BUFFER_SAMPLES:
                yield from self._encode_in_length_buckets(buffer)
                buffer = []
            if not can_batch:
                windows = np.array_split(signal, math.ceil(len(signal) / _WINDOW_SAMPLES))
                yield (self._encode_batch([window])[0] for window in windows)
        yield from self._encode_in_length_buckets(buffer)

    def _encode_in_length_buckets(self, signals: list[np.ndarray]) -> list[WindowStates]:
        """Return the hidden states of single-window `signals`, in order, computed in batches of similar length."""
        states_by_index: dict[int, list[Tensor]] = {}
        lengths = np.array([len(signal) for signal in signals], int)
        for indices in bucket_by_length(lengths, _BATCH_SAMPLES):
            states_by_index |= zip(indices, self._encode_batch([signals[index] for index in indices]), strict=True)
        return [[states_by_index[index]] for index in range(len(signals))]

    def _encode_batch(self, windows: Sequence[np.ndarray]) -> list[list[Tensor]]:
        """Return the unpadded hidden states [frames, width] of the waveforms `windows`, by window and layer."""
        self._states.clear()
        with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
            frame_counts = self._forward(windows)
        strides = [1 if state.shape[1] == max(frame_counts) else 2 for state in self._states]  # 2 after halving
        return [
            [state[row, : math.ceil(frame_count / stride)] for state, stride in zip(self._states, strides, strict=True)]
            for row, frame_count in enumerate(frame_counts)
        ]


def _compute_layer_statistics(windows: WindowStates) -> Tensor:
    """Return each layer's mean and standard deviation [layers, 2, width] over the frames of all `windows`."""
    frame_counts = sums = torch.zeros((), dtype=torch.float64)
    for layer_states in windows:
        frame_counts = frame_counts + torch.tensor([len(state) for state in layer_states])[:, None, None]
        double_states = (state.double() for state in layer_states)
        sums = sums + torch.stack([torch.stack([state.sum(0), state.square().sum(0)]) for state in double_states]).cpu()
    mean, mean_square = (sums / frame_counts).unbind(1)
    return torch.stack([mean, (mean_square - mean.square()).clamp(min=0).sqrt()], 1)


def count_frozen_layers(feature_set: FeatureSet) -> int:
    """Return the number of transformer layers below the fine-tuned ones."""
    depth = feature_set.layers or _load_model_config(locate_or_download_encoder(feature_set)[0]).num_hidden_layers
    return depth - feature_set.count_tuned_layers(depth)


def load_encoder(feature_set: FeatureSet, layer_count: int | None) -> Any:
    """Return the frozen transformers model of `feature_set`, with its first `layer_count` layers (all if None).

    Raise `QaprefError` if its files are damaged, or lack weights that would then stay randomly initialised.
    """
    directory, revision = locate_or_download_encoder(feature_set)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        config = _load_model_config(directory)
        config.num_hidden_layers = layer_count or config.num_hidden_layers
        if config.model_type == "whisper":
            config.decoder_layers = 0
        model, loading_info = transformers.AutoModel.from_pretrained(
            directory,
            config=config,
            dtype=torch.float32,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise QaprefError(f"{directory}: the model cannot be loaded ({error}). Download or save it again.") from error
    missing_names = sorted(
        name for name in loading_info["missing_keys"] if not name.startswith(_UNUSED_WEIGHT_PREFIXES)
    )
    if missing_names:
        raise QaprefError(
            f"{directory}: {len(missing_names)} weights are missing, such as {missing_names[0]}. Save all its weights."
        )
    model.decoder = None  # Whisper's token embedding alone takes up to 265 MB
    model.eval().requires_grad_(False)
    if feature_set.silence and config.model_type == "whisper":  # the others were not trained on padded audio
        add_padding_attention(model, revision, feature_set.halve_after)
    if feature_set.precision == "auto":  # on every machine, so that machines differ only in rounding the activations
        for module in model.encoder.modules():
            if isinstance(module, torch.nn.Linear):
                for parameter in module.parameters():
                    parameter.copy_(parameter.bfloat16())
    return model


def _load_model_config(directory: Path) -> Any:
    return transformers.AutoConfig.from_pretrained(directory, trust_remote_code=False)
