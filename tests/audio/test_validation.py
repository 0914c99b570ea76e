import os

import numpy as np
import polars as pl
import pytest
import soundfile

from qapref.audio.loading import hash_waveform, open_audio
from qapref.audio.validation import check_unusable_fraction, find_audio_header_problems, hash_and_validate_clips
from qapref.errors import QaprefError
from qapref.importers.ingest import normalize_clip_table_columns


def write_noise(path, seed):
    soundfile.write(path, np.random.default_rng(seed).integers(-999, 999, 8000, dtype=np.int16), 16_000)


def make_clip_table(directory, names, **columns):
    return normalize_clip_table_columns(
        pl.DataFrame({"clip": names, "audio": [str(directory / name) for name in names], **columns})
    )


def test_equal_samples_share_a_key_and_segments_do_not(tmp_path):
    for name, seed in (("a.wav", 0), ("a.flac", 0), ("b.wav", 1)):
        write_noise(tmp_path / name, seed)
    clips = make_clip_table(
        tmp_path, ["a.wav", "a.flac", "b.wav", "b.wav", "c.wav"], start=[None, None, None, 0.25, None]
    )
    validated_clips = hash_and_validate_clips(clips, tmp_path / "cache", threads=2)
    assert validated_clips["key"][0] == validated_clips["key"][1]
    assert validated_clips["key"].drop_nulls().n_unique() == 3
    assert validated_clips["seconds"].to_list() == [0.5, 0.5, 0.5, 0.25, None]
    assert (
        validated_clips["problem"].to_list()
        == find_audio_header_problems(clips)["problem"].to_list()
        == [None] * 4 + ["missing"]
    )


def test_only_a_modified_file_is_decoded_again_even_with_equal_size_and_mtime(tmp_path, monkeypatch):
    write_noise(tmp_path / "a.wav", 0)
    write_noise(tmp_path / "b.wav", 1)
    clips, cache_directory = make_clip_table(tmp_path, ["a.wav", "b.wav"]), tmp_path / "cache"
    cache_directory.write_text("not Parquet")
    first, file_stat = hash_and_validate_clips(clips, cache_directory, threads=1), (tmp_path / "b.wav").stat()
    write_noise(tmp_path / "b.wav", 2)
    os.utime(tmp_path / "b.wav", ns=(file_stat.st_atime_ns, file_stat.st_mtime_ns))
    opened_paths = []
    monkeypatch.setattr(
        "qapref.audio.validation.open_audio", lambda path: opened_paths.append(path) or open_audio(path)
    )
    second = hash_and_validate_clips(clips, cache_directory, threads=1)
    assert (first["key"] == second["key"]).to_list() == [True, False]
    assert hash_and_validate_clips(clips, cache_directory, threads=1).equals(second)
    assert opened_paths == [str(tmp_path / "b.wav")]
    assert len(pl.read_parquet(cache_directory / "*.parquet")) == 2


def test_a_recording_is_opened_once_and_only_truncated_segments_are_rejected(tmp_path, monkeypatch):
    path, opened_paths = tmp_path / "a.wav", []
    soundfile.write(path, np.random.default_rng(0).uniform(-0.5, 0.5, 100 * 8000), 8000)
    samples = soundfile.read(path, dtype="float32")[0]
    path.write_bytes(path.read_bytes()[: 90 * 16_000])
    starts = np.random.default_rng(0).permutation(98) + 0.125
    clips = make_clip_table(tmp_path, ["a.wav"] * 98, start=starts, end=starts + 1.5)
    monkeypatch.setattr(
        "qapref.audio.validation.open_audio", lambda path: opened_paths.append(path) or open_audio(path)
    )
    validated_clips = hash_and_validate_clips(clips, tmp_path / "cache", threads=2)
    assert len(opened_paths) == 1
    for start, end, key, problem in validated_clips.select("start", "end", "key", "problem").iter_rows():
        expected = hash_waveform(samples[round(start * 8000) : round(end * 8000)], 8000), None
        assert (key, problem) == (expected if end < 90 else (None, "truncated"))
    assert find_audio_header_problems(clips)["problem"].equals(validated_clips["problem"])


def test_five_percent_may_be_unusable_and_no_more(tmp_path):
    def make_validated_clips(*problems):
        clips = make_clip_table(tmp_path / "wav", [f"{index}.wav" for index in range(20)])
        return clips.with_columns(problem=pl.Series([*problems, *[None] * (20 - len(problems))]))

    check_unusable_fraction(make_validated_clips("truncated"), "x")
    with pytest.raises(QaprefError, match=r"(?s)2 of 20 clips.*1 digital silence: \S+1.wav.*1 truncated"):
        check_unusable_fraction(make_validated_clips("truncated", "digital silence"), "x")
    with pytest.raises(QaprefError, match="wav does not exist"):
        check_unusable_fraction(make_validated_clips(*["missing"] * 20), "x")
