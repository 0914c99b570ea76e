"""Long synthetic recordings with a drifting latent emotion, annotated with traces in [−1, 1] by simulated raters."""

from itertools import cycle
from pathlib import Path

import numpy as np
import polars as pl

from qapref.audio.loading import SAMPLE_RATE
from qapref.config.corpus import SyntheticSettings
from qapref.corpora.corpus import DIMENSIONS, AttributeInfo, Corpus
from qapref.progress import ProgressReporter
from qapref.synthetic.sampling import (
    EMOTION_MIXING_MATRIX,
    PHRASE_SECONDS,
    SYNTHETIC_DATA_NOTE,
    RandomStream,
    generate_speaker_voices,
    write_if_changed,
    write_pcm16_audio_if_changed,
)
from qapref.synthetic.synthesizer import Voice, synthesize_phrase
from qapref.traces.bin_clips import build_clips_and_ratings_from_bins, create_binning_from_settings
from qapref.traces.binning import TracePanel
from qapref.traces.reader import check_total_bin_limit

_TRACE_SAMPLE_RATE = 5
_SMOOTHING_SIGMA_SECONDS = 2.5  # of the Gaussian window that smooths the emotion and the raters' noise
_REACTION_SECONDS = (1.0, 3.0)


def generate_trace_corpus(settings: SyntheticSettings, recording_count: int) -> Corpus:
    """Generate `recording_count` recordings with traces, and return a corpus whose clips are their bins.

    If `settings.audio` is set, write the audio to that directory, and the traces as wide tables.
    """
    size, binning = settings.synthetic, create_binning_from_settings(settings)
    check_total_bin_limit(int(recording_count * size.raters * len(DIMENSIONS) * size.seconds / binning.width))
    times = np.arange(size.seconds * _TRACE_SAMPLE_RATE) / _TRACE_SAMPLE_RATE
    raters = [f"r{index + 1:03d}" for index in range(size.raters)]
    panels, recordings = [], []
    progress = ProgressReporter(f"Generating {settings.name}")
    for index, (speaker, voice) in zip(range(recording_count), cycle(generate_speaker_voices(size).items())):
        name = f"synthetic_{speaker}_{index:03d}"
        emotion = (
            _sample_smooth_noise(len(times), RandomStream.EMOTION.create_rng(size.seed, index)) @ EMOTION_MIXING_MATRIX
        )
        traces_by_dimension = _simulate_rater_traces(times, emotion, size.raters, size.seed, index)
        for attribute, traces in zip(DIMENSIONS, traces_by_dimension, strict=True):
            traces_by_rater = dict(zip(raters, traces, strict=True))
            binned_traces = {rater: binning.bin_samples(times, trace) for rater, trace in traces_by_rater.items()}
            panels.append(TracePanel(name, attribute, binned_traces, binning))
            if settings.audio:
                table = pl.DataFrame({"time": times, **traces_by_rater})
                write_if_changed(settings.audio / "traces" / attribute / f"{name}.csv", table.write_csv().encode())
        path = str(settings.audio / f"{name}.wav") if settings.audio else None
        if path:
            write_pcm16_audio_if_changed(
                Path(path),
                _synthesize_recording(
                    voice, times, emotion, size.seconds, RandomStream.AUDIO.create_rng(size.seed, index)
                ),
            )
        recordings.append({"recording": name, "audio": path, "speaker": speaker, "gender": voice.gender, "offset": 0.0})
        progress(f"{index:,} of {recording_count:,} recordings")
    clips, ratings = build_clips_and_ratings_from_bins(panels, pl.DataFrame(recordings))
    clips = clips.filter(pl.col("end") <= size.seconds)
    attributes = dict.fromkeys(DIMENSIONS, AttributeInfo(-1, 1, "trace"))
    return Corpus(clips, ratings.join(clips, on="clip", how="semi"), attributes, notes=[SYNTHETIC_DATA_NOTE])


def _sample_smooth_noise(sample_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return low-pass filtered Gaussian noise of unit variance, as [`sample_count`, dimensions]."""
    radius = round(3 * _SMOOTHING_SIGMA_SECONDS * _TRACE_SAMPLE_RATE)
    window = np.exp(-0.5 * np.linspace(-3, 3, 2 * radius + 1) ** 2)
    noise = rng.normal(size=(len(DIMENSIONS), sample_count + 2 * radius))
    return np.array(
        [np.convolve(dimension_noise, window / np.linalg.norm(window), "valid") for dimension_noise in noise]
    ).T


def _simulate_rater_traces(
    times: np.ndarray, emotion: np.ndarray, rater_count: int, seed: int, recording_index: int
) -> np.ndarray:
    """Return the raters' traces of `emotion` [samples, dimensions] at `times`, as [dimensions, raters, samples].

    Each rater has the same bias, gain, noise level and reaction delay in every recording.
    """
    noise_rng = RandomStream.SLIDERS.create_rng(seed, recording_index)
    dimension_count = len(DIMENSIONS)
    traces = []
    for rater_index in range(rater_count):
        rater_rng = RandomStream.RATERS.create_rng(seed, rater_index)
        bias = rater_rng.normal(0, 0.15, dimension_count)
        gain = rater_rng.uniform(0.15, 0.3, dimension_count)
        noise_scale = rater_rng.uniform(0.5, 1.0, dimension_count)
        delayed_times = times - rater_rng.uniform(*_REACTION_SECONDS)
        perceived_emotion = np.array([np.interp(delayed_times, times, dimension) for dimension in emotion.T]).T
        traces.append(bias + gain * (perceived_emotion + noise_scale * _sample_smooth_noise(len(times), noise_rng)))
    return np.clip(traces, -1, 1).round(2).transpose(2, 0, 1)


def _synthesize_recording(
    voice: Voice, times: np.ndarray, emotion: np.ndarray, seconds: int, rng: np.random.Generator
) -> np.ndarray:
    """Return `seconds` of concatenated phrases in `voice`, each with the `emotion` at its midpoint in `times`."""
    phrases = []
    elapsed_seconds = 0.0
    while elapsed_seconds < seconds:
        phrase_seconds = rng.uniform(*PHRASE_SECONDS)
        middle_index = min(int(np.searchsorted(times, elapsed_seconds + phrase_seconds / 2)), len(times) - 1)
        phrases.append(synthesize_phrase(voice, emotion[middle_index], phrase_seconds, rng))
        elapsed_seconds += len(phrases[-1]) / SAMPLE_RATE
    return np.concatenate(phrases)[: seconds * SAMPLE_RATE]
