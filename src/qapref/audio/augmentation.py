"""Data augmentation that simulates recording conditions on 16 kHz waveforms. Noise and reverberation are synthetic."""

import hashlib
import io
from collections.abc import Callable

import numpy as np
import soundfile
import soxr
from numpy.random import Generator
from scipy import fft

from qapref.audio.loading import SAMPLE_RATE, clip_to_full_scale

_AUGMENTATION_PROBABILITY = 0.35  # of each augmentation except the gain, which is always applied
_TELEPHONE_RATE = 8_000
_TELEPHONE_BAND_HERTZ = (300, 3_400)


def add_reverberation(waveform: np.ndarray, rng: Generator) -> np.ndarray:
    """Convolve `waveform` with a random room impulse response.

    Its RT60 is 0.2 to 0.9 s, and its reverberant energy is -10 to +2 dB relative to the direct sound.
    """
    response_length = int(rng.uniform(0.2, 0.9) * SAMPLE_RATE)
    impulse_response = rng.standard_normal(response_length) * np.logspace(0, -3, response_length)
    impulse_response *= _decibels_to_amplitude(rng.uniform(-10, 2)) / np.linalg.norm(impulse_response)
    impulse_response[0] = 1
    fft_size = fft.next_fast_len(len(waveform) + response_length, real=True)
    reverberant = fft.irfft(
        fft.rfft(waveform, fft_size) * fft.rfft(impulse_response / np.linalg.norm(impulse_response), fft_size), fft_size
    )
    return reverberant[: len(waveform)]


def add_noise(waveform: np.ndarray, rng: Generator) -> np.ndarray:
    """Add noise with a random spectral slope between white and brown to `waveform`, at an SNR of 5 to 25 dB."""
    slope = rng.uniform(0, 1)
    coloured_noise = _apply_fft_filter(
        rng.standard_normal(len(waveform)), lambda hertz: np.maximum(hertz, 100) ** -slope
    )
    return waveform + coloured_noise * (
        waveform.std() / coloured_noise.std() * _decibels_to_amplitude(-rng.uniform(5, 25))
    )


def apply_random_gain(waveform: np.ndarray, rng: Generator) -> np.ndarray:
    """Scale `waveform` to a random peak level between -30 and 0 dBFS, regardless of its original level."""
    return waveform * (_decibels_to_amplitude(rng.uniform(-30, 0)) / (np.abs(waveform).max() or 1))


def simulate_telephone_channel(waveform: np.ndarray, rng: Generator) -> np.ndarray:
    """Band-pass filter `waveform` to 300–3,400 Hz, and encode and decode it as 8-bit μ-law at 8 kHz."""
    low_hertz, high_hertz = _TELEPHONE_BAND_HERTZ
    band_limited = _apply_fft_filter(
        waveform, lambda hertz: hertz**4 / np.sqrt((hertz**8 + low_hertz**8) * (1 + (hertz / high_hertz) ** 32))
    )
    decoded = _encode_and_decode(
        soxr.resample(band_limited, SAMPLE_RATE, _TELEPHONE_RATE), _TELEPHONE_RATE, format="WAV", subtype="ULAW"
    )
    return _pad_or_trim(soxr.resample(decoded, _TELEPHONE_RATE, SAMPLE_RATE), waveform)


def apply_lossy_codec(waveform: np.ndarray, rng: Generator) -> np.ndarray:
    """Encode and decode `waveform` with Opus at about 7 to 16 kbit/s, or with MP3 at about 10 to 26 kbit/s."""
    if rng.random() < 0.5:
        decoded = _encode_and_decode(
            waveform, SAMPLE_RATE, format="OGG", subtype="OPUS", compression_level=rng.uniform(0.96, 1)
        )
    else:
        decoded = _encode_and_decode(
            waveform, SAMPLE_RATE, format="MP3", bitrate_mode="AVERAGE", compression_level=rng.uniform(0.9, 0.99)
        )
    return _pad_or_trim(decoded, waveform)


# In the order of a real signal chain.
AUGMENTATIONS = {
    "reverberation": add_reverberation,
    "noise": add_noise,
    "gain": apply_random_gain,
    "telephone": simulate_telephone_channel,
    "codec": apply_lossy_codec,
}


def augment_waveform(waveform: np.ndarray, copy_index: int) -> np.ndarray:
    """Return a randomly augmented copy of `waveform`. Its samples and `copy_index` seed the random generator."""
    rng = np.random.default_rng([int.from_bytes(hashlib.sha256(waveform.tobytes()).digest()), copy_index])
    for augment in AUGMENTATIONS.values():
        if augment is apply_random_gain or rng.random() < _AUGMENTATION_PROBABILITY:
            waveform = augment(waveform, rng)
    return clip_to_full_scale(waveform)


def _decibels_to_amplitude(decibels: float) -> float:
    return 10 ** (decibels / 20)


def _apply_fft_filter(waveform: np.ndarray, frequency_response: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Filter `waveform` with zero phase. `frequency_response` maps frequencies in Hz to amplitude gains."""
    fft_size = fft.next_fast_len(len(waveform), real=True)
    return fft.irfft(
        fft.rfft(waveform, fft_size) * frequency_response(fft.rfftfreq(fft_size, 1 / SAMPLE_RATE)), fft_size
    )[: len(waveform)]


def _encode_and_decode(waveform: np.ndarray, sample_rate: int, **codec_options: object) -> np.ndarray:
    """Return `waveform` after an in-memory round trip through `soundfile.write` with `codec_options`."""
    buffer = io.BytesIO()
    soundfile.write(buffer, clip_to_full_scale(waveform), sample_rate, **codec_options)
    buffer.seek(0)
    return soundfile.read(buffer, dtype="float32")[0]


def _pad_or_trim(waveform: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return `waveform` zero-padded or trimmed at its end to the length of `reference`."""
    return np.pad(waveform, (0, max(len(reference) - len(waveform), 0)))[: len(reference)]
