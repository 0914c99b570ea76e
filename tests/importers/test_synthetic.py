import numpy as np
import polars as pl
import pytest

from qapref.audio.loading import SAMPLE_RATE, load_waveform
from qapref.config.corpus import CorpusSettings
from qapref.importers.ingest import ingest_corpus
from qapref.synthetic.synthesizer import Voice, synthesize_phrase

CLIPS = {"synthetic": {"speakers": 4, "clips": 10}}
RECORDINGS = {"synthetic": {"speakers": 2, "recordings": 2, "seconds": 12}, "bin": 2, "lag": 2}


def generate_corpus(directory, settings, **size):
    settings = settings | {"synthetic": settings["synthetic"] | size}
    return ingest_corpus(CorpusSettings(name="made", format="synthetic", audio=directory, **settings))


def read_audio_bytes(directory):
    return {path.name: path.read_bytes() for path in directory.glob("*") if path.suffix in (".flac", ".wav")}


@pytest.mark.parametrize("settings", [CLIPS, RECORDINGS])
def test_the_seed_alone_decides_the_audio(settings, tmp_path):
    first, directory = generate_corpus(tmp_path / "a", settings), tmp_path / "a"
    modification_times = {path: path.stat().st_mtime_ns for path in directory.rglob("*.*")}
    assert generate_corpus(directory, settings).ratings.equals(first.ratings)
    assert {path: path.stat().st_mtime_ns for path in directory.rglob("*.*")} == modification_times
    assert generate_corpus(None, settings).ratings.equals(first.ratings)
    assert generate_corpus(tmp_path / "b", settings, raters=2, clips=12).ratings["rater"].n_unique() < 10
    assert (
        read_audio_bytes(directory) and read_audio_bytes(directory).items() <= read_audio_bytes(tmp_path / "b").items()
    )
    generate_corpus(tmp_path / "c", settings, seed=1)
    assert set(read_audio_bytes(directory).values()).isdisjoint(read_audio_bytes(tmp_path / "c").values())
    assert "Synthetic data" in first.notes[0]


def test_clips_have_speakers_audio_and_ratings_on_the_scale(tmp_path):
    corpus = generate_corpus(tmp_path, CLIPS, raters=3)
    assert corpus.clips.select("speaker", "gender").unique()["gender"].value_counts()["count"].to_list() == [2, 2]
    assert all(1.5 <= len(load_waveform(path)) / SAMPLE_RATE <= 2.5 for path in corpus.clips["audio"])
    assert corpus.ratings.group_by("clip").agg(pl.col("rater").n_unique())["rater"].to_list() == [3] * 10
    assert set(corpus.ratings["valence"]) <= set(range(1, 8))


def test_arousal_raises_pitch_and_energy():
    def measure_pitch_and_level(arousal):
        rng = np.random.default_rng(0)
        signal = synthesize_phrase(Voice.sample("male", rng), np.array([arousal, 0, 0]), 2.0, rng)
        correlation = np.fft.irfft(np.abs(np.fft.rfft(signal)) ** 2)
        return SAMPLE_RATE / (60 + correlation[60:240].argmax()), signal.std()

    (calm_pitch, calm_level), (pitch, level) = measure_pitch_and_level(-2), measure_pitch_and_level(2)
    assert 70 < calm_pitch < pitch / 1.3 and calm_level < level / 2


def test_the_written_traces_read_back_as_the_same_corpus(tmp_path):
    generated = generate_corpus(tmp_path, RECORDINGS)
    imported = ingest_corpus(
        CorpusSettings(name="read", format="traces", path=tmp_path, bin=2, lag=2, speaker_pattern=r"s\d+")
    )
    assert imported.ratings.equals(generated.ratings) and generated.ratings.height == 2 * 5 * 5
    assert imported.clips.drop("gender").equals(generated.clips.drop("gender"))
