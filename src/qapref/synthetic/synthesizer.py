"""A source-filter synthesizer of nonsense syllables whose pitch, energy, rate and voice quality follow an emotion."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from qapref.audio.loading import SAMPLE_RATE

_HOP_SAMPLES = 160  # the control parameters are updated every 10 ms
_WINDOW = np.hanning(2 * _HOP_SAMPLES + 1)[:-1].astype(np.float32)  # sums to 1 at this hop
_FFT_SIZE = 4 * _HOP_SAMPLES  # zero-padded for the formants' impulse responses
_BIN_HERTZ = np.fft.rfftfreq(_FFT_SIZE, 1 / SAMPLE_RATE).astype(np.float32)
_VOWEL_FORMANTS = np.array(
    [[730, 1090, 2440], [530, 1840, 2480], [290, 2250, 3000], [570, 840, 2410], [310, 870, 2240], [500, 1500, 2500]]
)
_FORMANT_BANDWIDTHS = np.array([90.0, 120.0, 170.0])
_CONSONANT_FRACTION = 0.25  # of a syllable's length

# The change of each acoustic cue for one standard deviation of arousal, valence and dominance.
_CUE_EFFECTS = {
    "pitch": (2.0, 0.6, -1.2),  # semitones
    "pitch_range": (0.25, 0.25, 0.0),  # natural logarithm, as are the rest unless marked
    "pitch_slope": (0.0, 1.6, -1.6),  # semitones over the phrase
    "level": (2.8, 0.0, 2.0),  # dB
    "rate": (0.13, 0.04, -0.03),
    "brightness": (0.25, -0.10, 0.25),
    "breathiness": (-0.15, -0.10, -0.55),
    "roughness": (0.10, -0.60, 0.0),
    "smile": (0.0, 0.06, -0.01),  # raises the formants
}
_CUE_WEIGHTS = np.array(list(_CUE_EFFECTS.values()))
_CUE_NORMS = np.linalg.norm(_CUE_WEIGHTS, axis=1)
# Standard deviations of each cue between speakers and between phrases, relative to the emotion's effect.
_SPEAKER_DEVIATION, _PHRASE_DEVIATION = 0.45, 0.55


@dataclass(frozen=True)
class Voice:
    """The parameters of one synthetic speaker."""

    gender: str
    pitch: float  # Hz
    formant_scale: float
    cue_offsets: np.ndarray  # the speaker's constant offset of each cue

    @classmethod
    def sample(cls, gender: str, rng: np.random.Generator) -> Voice:
        """Return a random voice of `gender`, which is "female" or "male"."""
        pitch, formant_scale = (205.0, 1.15) if gender == "female" else (118.0, 1.0)
        cue_offsets = _SPEAKER_DEVIATION * _CUE_NORMS * rng.normal(size=len(_CUE_EFFECTS))
        return cls(
            gender, pitch * np.exp(rng.normal(0, 0.06)), formant_scale * np.exp(rng.normal(0, 0.02)), cue_offsets
        )


def synthesize_phrase(voice: Voice, emotion: np.ndarray, seconds: float, rng: np.random.Generator) -> np.ndarray:
    """Return a 16 kHz phrase of `seconds` in `voice`. `emotion` is the z-scored arousal, valence and dominance."""
    phrase_offsets = _PHRASE_DEVIATION * _CUE_NORMS * rng.normal(size=len(_CUE_EFFECTS))
    cues = dict(zip(_CUE_EFFECTS, _CUE_WEIGHTS @ emotion + voice.cue_offsets + phrase_offsets, strict=True))
    frame_count = round(seconds * SAMPLE_RATE / _HOP_SAMPLES)
    frame_times = (np.arange(frame_count) + 1.0) * _HOP_SAMPLES / SAMPLE_RATE

    syllable_seconds = rng.uniform(0.7, 1.3, size=int(20 * seconds) + 2) / (4.3 * np.exp(min(cues["rate"], 1)))
    syllable_position = np.interp(
        frame_times, np.cumsum(syllable_seconds) - syllable_seconds[0], np.arange(len(syllable_seconds))
    )
    syllable_index, syllable_phase = syllable_position.astype(int), syllable_position % 1
    syllable_count = syllable_index[-1] + 1
    fade = np.clip(np.minimum(frame_times - 0.04, seconds - 0.04 - frame_times) / 0.06, 0, 1)
    stress = rng.normal(size=syllable_count)
    vowel_envelope = (
        np.sin(np.pi * np.clip((syllable_phase - _CONSONANT_FRACTION) / (1 - _CONSONANT_FRACTION), 0, 1)) ** 0.6
    )
    voicing = fade * (0.06 + vowel_envelope) * np.exp(0.18 * stress[syllable_index])
    consonant_envelope = np.sin(np.pi * np.minimum(syllable_phase / _CONSONANT_FRACTION, 1)) ** 2
    frication = fade * consonant_envelope * (rng.random(syllable_count) < 0.5)[syllable_index]

    accents = 1.6 * np.exp(cues["pitch_range"]) * np.interp(syllable_position, np.arange(syllable_count) + 0.6, stress)
    semitones = cues["pitch"] + accents + (cues["pitch_slope"] - 1.5) * (frame_times / seconds - 0.5)
    semitones += 0.18 * np.exp(cues["roughness"]) * rng.normal(size=frame_count)
    pulses = _generate_glottal_pulses(
        voice.pitch * 2 ** (semitones / 12), shimmer=0.06 * np.exp(cues["roughness"]), rng=rng
    )
    noise = rng.standard_normal(len(pulses), dtype=np.float32)

    formants = _VOWEL_FORMANTS[rng.integers(len(_VOWEL_FORMANTS), size=syllable_count)] * voice.formant_scale
    vocal_tract_response = _compute_formant_response(formants * np.exp(cues["smile"]))[syllable_index]
    glottal_response = 1 / (1 + 1j * _BIN_HERTZ / np.float32(500 * np.exp(cues["brightness"])))
    aspiration_gain = np.float32(0.05 * np.exp(cues["breathiness"]))
    fricative_response = np.exp(
        -(((_BIN_HERTZ - rng.uniform(3500, 6000, (syllable_count, 1)).astype(np.float32)) / 1300) ** 2)
    )[syllable_index]
    pulse_spectra, noise_spectra = _compute_stft(pulses), _compute_stft(noise)
    spectra = (
        voicing[:, None].astype(np.float32)
        * vocal_tract_response
        * (glottal_response * pulse_spectra + aspiration_gain * noise_spectra)
    )
    spectra += 0.25 * frication[:, None].astype(np.float32) * fricative_response * noise_spectra

    waveform = _overlap_add(np.fft.irfft(spectra))
    waveform *= 10 ** ((cues["level"] - 30) / 20) / waveform.std()
    return np.tanh(waveform + 3e-4 * noise[: len(waveform)])  # add a noise floor, and soft-limit


def _generate_glottal_pulses(pitch: np.ndarray, shimmer: float, rng: np.random.Generator) -> np.ndarray:
    """Return a pulse train of about unit power for `pitch`, in Hz per frame.

    `shimmer` is the standard deviation of the log amplitude. Each pulse is interpolated between two samples.
    """
    frame_edges = np.arange(len(pitch) + 1) * _HOP_SAMPLES
    cycles = np.concatenate([[0], np.cumsum(pitch) * _HOP_SAMPLES / SAMPLE_RATE])
    pulse_positions = np.interp(np.arange(1, cycles[-1]), cycles, frame_edges)
    amplitudes = np.sqrt(SAMPLE_RATE / pitch.mean()) * np.exp(shimmer * rng.normal(size=len(pulse_positions)))
    pulses = np.zeros(frame_edges[-1] + _HOP_SAMPLES, dtype=np.float32)
    left_indices, fraction = pulse_positions.astype(int), pulse_positions % 1
    pulses[left_indices], pulses[left_indices + 1] = amplitudes * (1 - fraction), amplitudes * fraction
    return pulses


def _compute_formant_response(formants: np.ndarray) -> np.ndarray:
    """Return the frequency response [syllables, bins] of parallel resonators at `formants` [syllables, 3]."""
    centre, bandwidth = formants[:, :, None], _FORMANT_BANDWIDTHS[:, None]
    responses = centre * bandwidth / (centre**2 - _BIN_HERTZ**2 + 1j * bandwidth * _BIN_HERTZ)
    return (responses * np.array([[4.0], [-3.0], [2.0]])).sum(axis=1).astype(np.complex64)


def _compute_stft(waveform: np.ndarray) -> np.ndarray:
    return np.fft.rfft(sliding_window_view(waveform, 2 * _HOP_SAMPLES)[::_HOP_SAMPLES] * _WINDOW, _FFT_SIZE)


def _overlap_add(frames: np.ndarray) -> np.ndarray:
    hops = frames.reshape(len(frames), -1, _HOP_SAMPLES)
    waveform = hops[:, 0].copy()
    for delay in range(1, hops.shape[1]):
        waveform[delay:] += hops[:-delay, delay]
    return waveform.ravel()
