import numpy as np
import polars as pl
import pytest
import soundfile

from qapref.audio.loading import SAMPLE_RATE, hash_waveform, read_mono_waveform


@pytest.fixture(scope="session")
def voice():
    """A function that returns a seeded, voice-like signal: harmonics of a gliding pitch in bursts, over noise."""

    def synthesize_voice(seconds, seed=0):
        rng = np.random.default_rng(seed)
        time = np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE
        phase = 2 * np.pi * np.cumsum(rng.uniform(110, 220) + 20 * np.sin(5 * time)) / SAMPLE_RATE
        harmonics = sum(np.sin(k * phase) / k for k in range(1, 12))
        signal = 0.2 * harmonics * np.sin(9 * time).clip(min=0) + 0.003 * rng.standard_normal(len(time))
        return (np.round(signal * 32768) / 32768).astype(np.float32)

    return synthesize_voice


@pytest.fixture
def clips(tmp_path, voice):
    """Eight short files, as the audit describes them."""
    rows = []
    for seed in range(8):
        path = tmp_path / f"clip é {seed}.wav"
        soundfile.write(path, voice(0.3, seed), SAMPLE_RATE)
        rows.append(
            {"source": "mine", "clip": path.name, "audio": str(path), "key": hash_waveform(*read_mono_waveform(path))}
        )
    return pl.DataFrame(rows).with_columns(start=pl.lit(None, pl.Float64), end=pl.lit(None, pl.Float64))
