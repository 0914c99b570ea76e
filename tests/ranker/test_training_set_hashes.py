import hashlib
from dataclasses import replace

import numpy as np
import polars as pl
import soundfile
from support.synthetic_rankers import STORED_RANKER, make_phrase, write_study

from qapref.audio.loading import SAMPLE_RATE
from qapref.audio.name_matching import BLIND_NAME_LENGTH
from qapref.audio.signatures import compute_signature, stack_signatures
from qapref.ranker.export import export_ranker
from qapref.ranker.inference import Ranker
from qapref.ranker.manifest import hashes_to_uint64
from qapref.ranker.training_set_hashes import TrainingSetHashes

AUDIT_SCHEMA = {"audio": pl.String, "start": pl.Float64, "end": pl.Float64, "key": pl.String, "seconds": pl.Float64}


def make_fingerprint(index):
    return hashlib.sha256(str(index).encode()).hexdigest()[:32]


def save_and_load_hashes(rows, directory):
    signatures = pl.Series([hashlib.sha256(repr(row).encode()).digest() for row in rows])
    TrainingSetHashes.from_clips(
        pl.DataFrame(rows, AUDIT_SCHEMA, orient="row").with_columns(signature=signatures)
    ).save(directory / "seen")
    return TrainingSetHashes.load(directory / "seen")


def query_files(training_set, rows):
    """Return whether `training_set` contains each of `rows`: file, seconds, start and end, without any audio."""
    schema = {"file": pl.String} | dict.fromkeys(["seconds", "start", "end"], pl.Float64)
    clips = pl.DataFrame(list(rows), schema, orient="row")
    return training_set.contains(
        clips.with_columns(fingerprint=pl.lit(None, pl.String), signature=pl.lit(None, pl.Binary))
    )


def test_the_training_set_contains_train_and_dev_clips_but_no_test_clips(tmp_path):
    study, result_paths, clips = write_study(tmp_path, ["ridge"])
    clips = clips.join(pl.read_parquet(result_paths.study_directory / "split.parquet"), on="clip")
    training_set, expected = (
        Ranker.load(export_ranker(study, result_paths)).training_set,
        (clips["part"] != "test").to_list(),
    )
    assert training_set.contains_fingerprints(clips["key"]).tolist() == expected
    converted = clips["audio"].str.to_uppercase().str.replace(r"^.*/(.*)\.\w+$", r"D:\other\$1.opus")
    assert training_set.contains_file_names(converted).tolist() == expected
    renamed = clips.select(
        "seconds", "start", "end", "signature", file=pl.lit("x"), fingerprint=pl.lit(make_fingerprint(0))
    )
    assert training_set.contains(renamed).tolist() == expected
    format_1_training_set = Ranker.load(STORED_RANKER).training_set
    assert len(format_1_training_set.fingerprints) and format_1_training_set.clips.is_empty()


def test_ten_thousand_clips_take_520_kb_and_show_no_name(tmp_path):
    training_set = save_and_load_hashes(
        [(f"/data/secret{index}.wav", None, None, make_fingerprint(index), 2.0) for index in range(10_000)], tmp_path
    )
    content = (tmp_path / "seen").read_bytes()
    assert len(content) < 521_000
    assert b"secret" not in content
    assert training_set.contains_fingerprints([make_fingerprint(9_999), make_fingerprint(10_000), None]).tolist() == [
        True,
        False,
        False,
    ]
    assert training_set.contains_file_names([]).tolist() == []


def test_a_name_matches_only_with_its_duration_and_an_overlapping_interval(tmp_path):
    soundfile.write(talk := str(tmp_path / "talk.wav"), np.zeros(60_000), 1000)
    training_set = save_and_load_hashes(
        [("a/001.wav", None, None, make_fingerprint(0), 2.0), (talk, 10, 14, make_fingerprint(1), 4.0)], tmp_path
    )
    training_set |= save_and_load_hashes(
        [(talk, 50, None, make_fingerprint(2), 10.0), ("no-audio", None, None, None, None)], tmp_path
    )
    training_set |= save_and_load_hashes(
        [(name, None, None, make_fingerprint(3), 2.5) for name in ("2024010112ab.wav", "202401011200.wav")], tmp_path
    )
    expected_by_query = {
        ("2024010112ab.mp3", 3.0, None, None): True,
        ("202401011200.wav", 3.0, None, None): False,
        ("d/001.wav", 2.0, None, None): True,
        ("b/001.mp3", 2.05, 0, 2.05): True,
        ("c/001.m4a", 1.875, None, None): True,
        ("b/001.wav", 3.0, 0, 3): False,
        (talk, None, 13, 17): True,
        (talk, None, 14, 17): False,
        ("b/talk.flac", 60.0, 13, 17): True,
        ("b/talk.flac", 60.0, 14, 17): False,
        ("b/talk.flac", 60.0, 55, 58): True,
        ("b/talk.flac", 90.0, 13, 17): False,
        ("no-audio", 1.0, 0, 1): True,
    }
    assert query_files(training_set, expected_by_query).tolist() == list(expected_by_query.values())
    assert training_set.contains_file_names(["no-audio.wav", "talk#1-2", "002"]).tolist() == [True, True, False]


def test_a_batch_clip_matches_the_fingerprint_that_it_is_named_after():
    """A batch's WAV of a lossy file has other samples, and `builtin` has no signatures."""
    training_set = TrainingSetHashes.from_fingerprints(hashes_to_uint64([make_fingerprint(0)]))
    files = [f"round1/audio/{make_fingerprint(index)[:BLIND_NAME_LENGTH]}.wav" for index in (0, 1)] + ["talk.wav"]
    assert query_files(training_set, [(file, 2.0, None, None) for file in files]).tolist() == [True, False, False]


def test_durations_that_agree_by_chance_do_not_match_numbered_files(tmp_path):
    seen_durations, durations = np.random.default_rng(0).uniform(2, 6, (2, 500))
    rows = [
        (f"a/{index}.wav", None, None, make_fingerprint(index), seconds) for index, seconds in enumerate(seen_durations)
    ]
    training_set = save_and_load_hashes(rows, tmp_path)

    def query_durations():
        return query_files(
            training_set, [(f"b/{index}.flac", seconds, None, None) for index, seconds in enumerate(durations)]
        )

    assert (np.abs(durations - seen_durations) < 0.1).sum() > 10
    assert not query_durations().any()
    durations[:50] = seen_durations[:50]
    assert query_durations()[:50].all()


def test_independent_noises_and_impulses_do_not_match_by_signature():
    def compute_signatures(seed):
        noises = [np.random.default_rng(seed).normal(size=seconds * SAMPLE_RATE) for seconds in (1, 3, 20)]
        impulse = np.pad([1.0], 4096 * (seed + 1))
        waveforms = [np.zeros(SAMPLE_RATE), *noises, impulse, make_phrase()]
        return pl.Series([compute_signature(waveform, SAMPLE_RATE) for waveform in waveforms])

    empty_set = TrainingSetHashes.from_fingerprints(np.empty(0, np.uint64))
    training_set = replace(empty_set, signatures=stack_signatures(compute_signatures(0)))
    clips = pl.DataFrame({"signature": compute_signatures(1), "file": "x.wav", "fingerprint": make_fingerprint(0)})
    assert training_set.contains_audio(clips).tolist() == [False] * 5 + [True]


def test_a_fixed_duration_does_not_match_numbered_files_if_signatures_can_be_compared(tmp_path):
    durations = [3.0] * 9 + [1.7]
    training_set = save_and_load_hashes(
        [(f"a/{index}.wav", None, None, make_fingerprint(index), seconds) for index, seconds in enumerate(durations)],
        tmp_path,
    )
    rows = [(f"b/{index}.wav", seconds, None, None) for index, seconds in enumerate(durations)]
    rows += [("b/0.wav", 3.0, 0, 3), ("b/0.wav", 3.0, 1, 2), ("b/0.wav", None, None, None)]
    assert query_files(training_set, rows).tolist() == [False] * 9 + [True, False, True, True]
    assert query_files(replace(training_set, signatures=training_set.signatures[:0]), rows).all()
