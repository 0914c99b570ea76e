"""Frame-level voice activity detection with Silero VAD (Silero Team, MIT licence)."""

from functools import cache
from importlib.metadata import distribution
from typing import Any

import numpy as np

from qapref.audio.loading import SAMPLE_RATE

VAD_FRAME_SAMPLES = 512
FRAME_SECONDS = VAD_FRAME_SAMPLES / SAMPLE_RATE

_CONTEXT_SAMPLES = 64  # from the previous frame, prepended to the model's input
_BATCH_FRAMES = 256
# A frame is stationary if the power stays within 2.5 dB for a second on each side, which is longer than any vowel.
_STATIONARY_RADIUS_FRAMES, _MAX_STATIONARY_RATIO = 31, 1.8
_TARGET_PEAK, _MAX_GAIN = 0.25, 100.0  # the model's output depends on the level, so its input is peak-normalized
_PEAK_FRAME_RANK = 8  # normalize by the 8th highest frame peak, which ignores clicks and bangs


def compute_speech_probability(waveform: np.ndarray) -> np.ndarray:
    """Return the speech probability of each complete frame of a 16 kHz `waveform`. Stationary frames get 0."""
    probability = np.zeros(len(waveform) // VAD_FRAME_SAMPLES, np.float32)
    if not len(probability) or waveform.min() == waveform.max():
        return probability
    normalized = np.pad(waveform - waveform.mean(), (_CONTEXT_SAMPLES, 0))
    frame_peaks = np.sort(
        np.abs(normalized[_CONTEXT_SAMPLES:][: len(probability) * VAD_FRAME_SAMPLES])
        .reshape(-1, VAD_FRAME_SAMPLES)
        .max(axis=1)
    )
    normalized *= _TARGET_PEAK / max(frame_peaks[-_PEAK_FRAME_RANK:][0], _TARGET_PEAK / _MAX_GAIN)
    frames = np.lib.stride_tricks.sliding_window_view(normalized, _CONTEXT_SAMPLES + VAD_FRAME_SAMPLES)[
        ::VAD_FRAME_SAMPLES
    ]
    hidden_state = cell_state = np.zeros((1, 1, 128), np.float32)
    active_indices = np.flatnonzero(~_detect_stationary_frames(frames))
    for batch_start in range(0, len(active_indices), _BATCH_FRAMES):
        batch_indices = active_indices[batch_start : batch_start + _BATCH_FRAMES]
        batch_probability, hidden_state, cell_state = _load_vad_model().run(
            ["speech_probs", "hn", "cn"], {"input": frames[batch_indices], "h": hidden_state, "c": cell_state}
        )
        probability[batch_indices] = batch_probability.ravel()
    return probability


def _detect_stationary_frames(frames: np.ndarray) -> np.ndarray:
    """Return a mask of the `frames` [frames, samples] in silence, hiss or hum, which the model can skip.

    Both the power and the power of the first differences must be stationary, because noise may mask a change in either.
    """
    power = np.einsum("ij,ij->i", frames, frames)
    difference_power = np.abs(power - np.einsum("ij,ij->i", frames[:, 1:], frames[:, :-1]))
    padded = np.pad(
        [power, difference_power], [(0, 0), (_STATIONARY_RADIUS_FRAMES, _STATIONARY_RADIUS_FRAMES)], mode="edge"
    )
    windows = np.lib.stride_tricks.sliding_window_view(padded, 2 * _STATIONARY_RADIUS_FRAMES + 1, axis=1)
    return (windows.max(axis=2) <= _MAX_STATIONARY_RATIO * windows.min(axis=2)).all(axis=0)


@cache
def _load_vad_model() -> Any:
    """Load the package's whole-sequence ONNX model by its path, because `import silero_vad` would import torch."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.inter_op_num_threads = options.intra_op_num_threads = 1
    options.log_severity_level = 3
    path = distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k_sequence.onnx")
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
