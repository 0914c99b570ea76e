"""Random streams, speakers and file output shared by the synthetic clip and trace corpora."""

import io
from enum import IntEnum
from pathlib import Path

import numpy as np
import soundfile

from qapref.audio.loading import SAMPLE_RATE
from qapref.config.corpus import SyntheticSize
from qapref.storage.atomic_write import write_atomically
from qapref.synthetic.synthesizer import Voice

SYNTHETIC_DATA_NOTE = (
    "Synthetic data: the voices and the raters are simulated, so the results say nothing about real speech."
)
PHRASE_SECONDS = (1.5, 2.5)

# Correlates independent normal draws: arousal and dominance are correlated, as in rated speech.
EMOTION_MIXING_MATRIX = np.linalg.cholesky([[1.0, 0.1, 0.5], [0.1, 1.0, 0.1], [0.5, 0.1, 1.0]]).T


class RandomStream(IntEnum):
    """Independent random streams, so that drawing more values of one kind does not change the others."""

    VOICE, EMOTION, AUDIO, RATERS, SLIDERS = range(5)

    def create_rng(self, seed: int, index: int = 0) -> np.random.Generator:
        """Return this stream's generator for `seed` and the `index` of a speaker, clip, recording or rater."""
        return np.random.default_rng([self, index, seed])


def generate_speaker_voices(size: SyntheticSize) -> dict[str, Voice]:
    """Return a random voice for each of `size.speakers` speaker IDs, alternating female and male."""
    return {
        f"s{index + 1:03d}": Voice.sample(
            ("female", "male")[index % 2], RandomStream.VOICE.create_rng(size.seed, index)
        )
        for index in range(size.speakers)
    }


def write_pcm16_audio_if_changed(path: Path, waveform: np.ndarray) -> None:
    """Write a 16 kHz `waveform` as 16-bit PCM, in the format given by the suffix of `path`."""
    buffer = io.BytesIO()
    # Quantize here, because libsndfile rounds floats differently for each format.
    samples = np.rint(waveform * 2**31).clip(-(2**31), 2**31 - 1).astype(np.int32)
    soundfile.write(buffer, samples, SAMPLE_RATE, format=path.suffix[1:], subtype="PCM_16")
    write_if_changed(path, buffer.getvalue())


def write_if_changed(path: Path, content: bytes) -> None:
    """Write `content` to `path` unless it is already there, so that cached audio validation stays valid."""
    if not path.is_file() or path.read_bytes() != content:
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)
