"""Level and spectrum statistics that distinguish speech from stationary noise, and one recording setup from another."""

from typing import NamedTuple

import numpy as np

from qapref.audio.loading import SAMPLE_RATE
from qapref.speech.segmentation import detect_voiced_frames
from qapref.speech.vad import VAD_FRAME_SAMPLES

_POWER_FLOOR = 1e-12  # -120 dB
_WINDOW = np.hanning(VAD_FRAME_SAMPLES).astype(np.float32)
_BIN_HERTZ = np.fft.rfftfreq(VAD_FRAME_SAMPLES, 1 / SAMPLE_RATE)
_BAND_EDGES_HERTZ = ((200, 4000), (2000, 3300), (4500, 7000))  # speech, upper telephone band, treble
_BAND_WEIGHTS = np.stack([(low <= _BIN_HERTZ) & (high > _BIN_HERTZ) for low, high in _BAND_EDGES_HERTZ], axis=1).astype(
    np.float32
)
_BAND_WEIGHTS = _BAND_WEIGHTS * (2 / VAD_FRAME_SAMPLES / (_WINDOW**2).sum())
_SMOOTHING_KERNEL = np.ones(3) / 3
_MUTED_AMPLITUDE_RATIO = 10 ** (-70 / 20)  # relative to the loud blocks, peak to peak; below any room's noise floor
_ONSET_FRAMES = 2
_MIN_LEVEL_RANGE_DB = 3.5  # hum, white noise and brown noise vary by less


class AcousticStatistics(NamedTuple):
    """Statistics in dB. Levels are in dBFS between 200 and 4,000 Hz. The field names are keys in stored data."""

    level: float  # 95th percentile of the frame levels
    noise: float  # 5th percentile of the frame levels
    treble: float  # power in 4.5–7 kHz, above the telephone band, relative to that in 2–3.3 kHz


def measure_level_noise_and_treble(waveform: np.ndarray) -> AcousticStatistics:
    """Return the statistics of a 16 kHz `waveform`, excluding frames in or next to digital silence."""
    speech_power, telephone_power, treble_power = _compute_band_powers(waveform)
    is_nonsilent = np.pad(speech_power > 2 * _POWER_FLOOR, 1, constant_values=True)
    is_valid = is_nonsilent[:-2] & is_nonsilent[1:-1] & is_nonsilent[2:]
    if not is_valid.any():
        return AcousticStatistics(-120.0, -120.0, 0.0)
    noise, level = np.percentile(10 * np.log10(speech_power[is_valid]), [5, 95])
    return AcousticStatistics(
        float(level), float(noise), float(10 * np.log10(treble_power[is_valid].sum() / telephone_power[is_valid].sum()))
    )


def contains_speech(waveform: np.ndarray, speech_probability: np.ndarray) -> bool:
    """Return whether `speech_probability` has voiced frames and the level of `waveform` varies after their onset.

    The level test is needed because the VAD alone classifies the onset of a hum as speech.
    """
    is_voiced = detect_voiced_frames(speech_probability)
    if not is_voiced.any():
        return False
    speech_power = _compute_band_powers(waveform[(is_voiced.argmax() + _ONSET_FRAMES) * VAD_FRAME_SAMPLES :])[0]
    quiet_level, loud_level = np.percentile(
        10 * np.log10(np.convolve(speech_power, _SMOOTHING_KERNEL, "valid")), [20, 98]
    )
    return bool(loud_level - quiet_level >= _MIN_LEVEL_RANGE_DB)


def remove_digital_silence(waveform: np.ndarray) -> np.ndarray:
    """Return `waveform` without the blocks that an editor or a noise gate muted, which distort the features.

    Its length must be a whole number of VAD frames. The threshold is relative, so the result does not depend on gain.
    """
    blocks = waveform.reshape(-1, VAD_FRAME_SAMPLES // 4)
    peak_to_peak = np.ptp(blocks, axis=1)
    return (
        blocks[peak_to_peak > _MUTED_AMPLITUDE_RATIO * np.quantile(peak_to_peak, 0.95)].ravel()
        if len(blocks)
        else waveform
    )


def _compute_band_powers(waveform: np.ndarray) -> np.ndarray:
    """Return the power of `waveform` in each band of `_BAND_EDGES_HERTZ`, as [bands, frames]."""
    frames = waveform[: len(waveform) // VAD_FRAME_SAMPLES * VAD_FRAME_SAMPLES].reshape(-1, VAD_FRAME_SAMPLES)
    return (np.abs(np.fft.rfft(frames * _WINDOW)) ** 2 @ _BAND_WEIGHTS + _POWER_FLOOR).T
