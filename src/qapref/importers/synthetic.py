"""The synthetic corpus: speech-like clips with a hidden emotion, scored from 1 to 7 by simulated raters.

Everything follows from the seed. Voices, emotions, audio and ratings draw on separate random streams, so other raters
or more clips leave the existing audio as it is. No result on it says anything about real speech.
"""

from itertools import cycle, islice

import numpy as np
import polars as pl

from qapref.config.corpus import SyntheticSettings, SyntheticSize
from qapref.corpora.corpus import CLIP_COLUMNS, DIMENSIONS, AttributeInfo, Corpus
from qapref.progress import ProgressReporter
from qapref.synthetic.sampling import (
    EMOTION_MIXING_MATRIX,
    PHRASE_SECONDS,
    SYNTHETIC_DATA_NOTE,
    RandomStream,
    generate_speaker_voices,
    write_pcm16_audio_if_changed,
)
from qapref.synthetic.synthesizer import synthesize_phrase

_POOL_PER_RATING = 4  # as in crowdsourcing, each rater rates only some of the clips


def read_corpus(settings: SyntheticSettings) -> Corpus:
    """Generate the corpus that `settings.synthetic` specifies, and write its audio to any `settings.audio`."""
    size = settings.synthetic
    if size.recordings:
        from qapref.synthetic.recordings import generate_trace_corpus

        return generate_trace_corpus(settings, size.recordings)
    voices = generate_speaker_voices(size)
    clip_speakers = list(islice(cycle(voices), size.clips))
    names = [f"synthetic_{speaker}_{index:06d}.flac" for index, speaker in enumerate(clip_speakers)]
    emotions = (
        RandomStream.EMOTION.create_rng(size.seed).normal(size=(size.clips, len(DIMENSIONS))) @ EMOTION_MIXING_MATRIX
    )

    if settings.audio:
        progress = ProgressReporter(f"Generating {settings.name}")
        for index, (name, speaker) in enumerate(zip(names, clip_speakers, strict=True)):
            rng = RandomStream.AUDIO.create_rng(size.seed, index)
            write_pcm16_audio_if_changed(
                settings.audio / name,
                synthesize_phrase(voices[speaker], emotions[index], rng.uniform(*PHRASE_SECONDS), rng),
            )
            progress(f"{index:,} of {size.clips:,} clips")

    clip_columns = {
        "clip": names,
        "audio": [str(settings.audio / name) for name in names] if settings.audio else None,
        "speaker": clip_speakers,
        "gender": [voices[speaker].gender for speaker in clip_speakers],
    }
    clips = pl.DataFrame({column: clip_columns.get(column) for column in CLIP_COLUMNS}, schema=CLIP_COLUMNS)
    attributes = dict.fromkeys(DIMENSIONS, AttributeInfo(1, 7))
    return Corpus(
        clips.sort("clip"), _simulate_ratings(clips["clip"], emotions, size), attributes, notes=[SYNTHETIC_DATA_NOTE]
    )


def _simulate_ratings(clips: pl.Series, emotions: np.ndarray, size: SyntheticSize) -> pl.DataFrame:
    """Return `size.raters` ratings from 1 to 7 of each of `clips`, whose latent `emotions` have shape [clips, 3].

    Each rater has their own bias, gain and noise level for each attribute.
    """
    rng = RandomStream.RATERS.create_rng(size.seed)
    pool_shape = (_POOL_PER_RATING * size.raters, len(DIMENSIONS))
    bias, gain, noise = (
        rng.normal(0, 0.5, pool_shape),
        rng.uniform(0.8, 1.3, pool_shape),
        rng.uniform(0.6, 1.2, pool_shape),
    )
    rater_names = pl.Series([f"r{index + 1:03d}" for index in range(pool_shape[0])])
    ratings = []
    for group in range(size.raters):
        rater_indices = _POOL_PER_RATING * group + rng.integers(_POOL_PER_RATING, size=len(clips))
        perceived = (
            4
            + bias[rater_indices]
            + gain[rater_indices] * emotions
            + noise[rater_indices] * rng.normal(size=emotions.shape)
        )
        scores = dict(zip(DIMENSIONS, np.clip(perceived.round(), 1, 7).T, strict=True))
        ratings.append(pl.DataFrame({"clip": clips, "rater": rater_names.gather(rater_indices), **scores}))
    return pl.concat(ratings).sort("clip", "rater")
