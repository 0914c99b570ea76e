import numpy as np
import polars as pl
import pytest
import soundfile
from support.corpus_factories import make_corpus, make_study

from qapref.audio.validation import hash_and_validate_clips
from qapref.features.external_features import audit_feature_tables
from qapref.splits.speaker_split import build_speaker_independent_split
from qapref.synthetic.synthesizer import Voice, synthesize_phrase

PARTS = ["train"] * 5 + ["dev"] * 2 + ["test"] * 2


def make_phrases():
    rng = np.random.default_rng(0)
    phrases = [synthesize_phrase(Voice.sample("female", rng), np.zeros(3), 1.0, rng) for _ in PARTS]
    return [0.5 * phrase / np.abs(phrase).max() for phrase in phrases]


def split_waveforms(directory, waveforms, suffixes, has_vector_table=False):
    """Write each of `waveforms` in the format `suffixes.get(row, "wav")`, and split them by `PARTS`."""
    files = [directory / f"{row}.{suffixes.get(row, 'wav')}" for row in range(len(PARTS))]
    for file, waveform in zip(files, waveforms, strict=True):
        soundfile.write(file, waveform, 16_000)
    clips = make_corpus([[1]] * len(PARTS), speaker=list("abcdefghi"), part=PARTS, audio=list(map(str, files))).clips
    audits = {"a": hash_and_validate_clips(clips, directory / "cache", threads=1)}
    if has_vector_table:
        clips.select("clip", value=pl.int_range(pl.len())).write_csv(directory / "vectors.csv")
        audits = audit_feature_tables({"a": clips}, audits, [directory / "vectors.csv"])
    return build_speaker_independent_split({"a": clips}, make_study(), audits)


@pytest.mark.parametrize("has_vector_table", [False, True])
def test_a_reencoded_copy_remains_only_in_the_later_part(tmp_path, has_vector_table):
    waveforms = make_phrases()
    waveforms[0] = waveforms[8]
    waveforms[1] = np.r_[np.zeros(8_000), -0.3 * waveforms[5]]
    exclusions = split_waveforms(tmp_path, waveforms, {8: "mp3", 1: "ogg"}, has_vector_table).exclusions
    assert exclusions["clip"].to_list() == ["c0000", "c0001"]
    assert set(exclusions["reason"]) == {"the same audio is in a later part of the split"}


def test_copies_within_one_part_all_remain(tmp_path):
    waveforms = make_phrases()
    waveforms[1] = waveforms[2] = waveforms[0]
    assert split_waveforms(tmp_path, waveforms, {1: "mp3", 2: "ogg"}).exclusions.is_empty()


@pytest.mark.parametrize("tone_amplitude", [0, 0.5])
def test_distinct_stationary_sounds_with_matching_signatures_all_remain(tmp_path, tone_amplitude):
    tone = tone_amplitude * np.sin(2 * np.pi * 440 * np.arange(16_000) / 16_000)
    waveforms = tone + np.random.default_rng(0).normal(0, 0.003, (len(PARTS), len(tone)))
    assert split_waveforms(tmp_path, waveforms, {}).exclusions.is_empty()
