import os
import re
import shutil

import numpy as np
import pytest
import soundfile
import soxr
from support.synthetic_media import encode_media
from support.synthetic_rankers import STORED_RANKER, make_phrase, make_recording, write_study
from support.tiny_encoders import save_encoder

from qapref.audio.loading import SAMPLE_RATE
from qapref.config.retrieval import SearchSettings
from qapref.ranker.export import export_ranker
from qapref.ranker.inference import Ranker
from qapref.retrieval.chunking import probe_audio_tracks
from qapref.retrieval.domain_shift import list_domain_shift_warnings
from qapref.retrieval.file_discovery import find_audio_files
from qapref.retrieval.gain_normalization import remove_dc_offset_and_apply_gain
from qapref.retrieval.result_export import write_search_results
from qapref.retrieval.search import merge_shard_search_results, segment_and_score_recordings

STARTS = [3, 100, 178.5, 186, 358, 470]  # two lie across the chunk boundaries
TALK = make_recording(36, {1 + 5 * index: make_phrase(index / 2 - 1.5, seed=index) for index in range(7)})


@pytest.fixture(scope="module")
def ranker():
    return Ranker.load(STORED_RANKER)


@pytest.fixture(scope="module")
def long_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("audio") / "long.wav"
    signal = soxr.resample(
        make_recording(480, {start: make_phrase(seconds=3, seed=int(start)) for start in STARTS}), SAMPLE_RATE, 22_050
    )
    soundfile.write(path, np.column_stack([signal, signal]), 22_050)
    return path


def search_paths(ranker, paths, cache_directory, shards=1, **options):
    recordings = probe_audio_tracks(find_audio_files(paths), cache_directory)
    return merge_shard_search_results(
        recordings,
        [
            segment_and_score_recordings(
                ranker, recordings, cache_directory, shard_index=shard_index, shard_count=shards, **options
            )
            for shard_index in range(shards)
        ],
    )


@pytest.fixture(scope="module")
def long_file_result(ranker, long_file):
    return search_paths(ranker, [long_file], long_file.parent / "cache")


def test_each_phrase_is_one_segment_at_its_time_in_the_original_file(ranker, long_file, long_file_result):
    assert long_file_result.segments["start"].to_numpy() == pytest.approx(np.array(STARTS) - 0.3, abs=0.3)
    assert long_file_result.segments["end"].to_numpy() == pytest.approx(np.array(STARTS) + 3.3, abs=0.3)
    waveform = soxr.resample(soundfile.read(long_file, dtype="float32")[0][:, 0], 22_050, SAMPLE_RATE)
    clips = [
        waveform[round(start * SAMPLE_RATE) : round(end * SAMPLE_RATE)]
        for start, end in long_file_result.segments.select("start", "end").iter_rows()
    ]
    expected = ranker.score(
        [remove_dc_offset_and_apply_gain(clip, long_file_result.segments["gain"][0]) for clip in clips], SAMPLE_RATE
    )["arousal_score"].to_numpy()
    assert long_file_result.segments["scores"].to_numpy()[:, 0] == pytest.approx(expected, abs=0.02)


def test_muted_pauses_do_not_change_a_score(ranker, tmp_path):
    clip = make_phrase(seconds=1.6)
    soundfile.write(tmp_path / "gated.wav", np.pad(clip, 8 * SAMPLE_RATE), SAMPLE_RATE, "FLOAT")
    [scores] = search_paths(ranker, [tmp_path], tmp_path / ".cache", calibrated=True).segments["scores"].to_list()
    assert scores == pytest.approx(ranker.score(clip, SAMPLE_RATE).select("^.*_score$").row(0), abs=0.05)


@pytest.mark.parametrize("options", [{"shards": 3}, {"worker_count": 2}])
def test_shards_and_processes_change_nothing(ranker, long_file, long_file_result, tmp_path, options):
    segments = search_paths(ranker, [long_file], tmp_path, **options).segments
    assert segments.drop("scores").equals(long_file_result.segments.drop("scores"))
    assert segments["scores"].to_numpy() == pytest.approx(long_file_result.segments["scores"].to_numpy(), abs=1e-5)


def test_nothing_is_extracted_twice_even_for_a_copy(ranker, long_file, long_file_result, tmp_path):
    progress_events = []
    second_result = search_paths(
        ranker, [long_file], long_file.parent / "cache", progress=lambda *state: progress_events.append(state)
    )
    assert (long_file_result.extracted_count, second_result.extracted_count, progress_events) == (len(STARTS), 0, [])
    assert second_result.segments.equals(long_file_result.segments)
    assert (
        search_paths(
            ranker, [shutil.copy(long_file, tmp_path / "copy.wav")], long_file.parent / "cache"
        ).extracted_count
        == 0
    )


def test_an_interrupted_scan_resumes(ranker, long_file, tmp_path):
    def interrupt(stage, completed_seconds, total_seconds):
        if stage == "Scoring" and completed_seconds:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        search_paths(ranker, [long_file], tmp_path, progress=interrupt)
    resumed = search_paths(ranker, [long_file], tmp_path)
    assert 0 < resumed.extracted_count < len(resumed.segments) == len(STARTS)


def test_a_changed_file_and_a_damaged_cache_are_noticed(ranker, tmp_path):
    path, cache_directory = tmp_path / "a.wav", tmp_path / "cache"
    soundfile.write(path, make_phrase(-2), SAMPLE_RATE)
    before, status = search_paths(ranker, [path], cache_directory).segments, path.stat()
    soundfile.write(path, make_phrase(2), SAMPLE_RATE)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    after = search_paths(ranker, [path], cache_directory).segments
    assert after["scores"][0][0] > before["scores"][0][0] + 1
    for cache_file in cache_directory.rglob("*.parquet"):
        cache_file.write_bytes(cache_file.read_bytes()[:50])
    assert search_paths(ranker, [path], cache_directory).segments.equals(after)


def test_corrupt_cached_vectors_are_extracted_again(ranker, tmp_path):
    soundfile.write(tmp_path / "a.wav", TALK, SAMPLE_RATE)
    before = search_paths(ranker, [tmp_path / "a.wav"], tmp_path / "cache").segments
    shutil.rmtree(tmp_path / "cache" / "scores")
    [cache_file] = tmp_path.glob("cache/features/*/*.parquet")
    content = bytearray(cache_file.read_bytes())
    content[len(content) // 2] ^= 1
    cache_file.write_bytes(content)
    second_result = search_paths(ranker, [tmp_path / "a.wav"], tmp_path / "cache")
    assert second_result.segments.equals(before) and second_result.extracted_count == len(before)


def compute_arousal_percentiles(ranker, segments):
    return ranker.compute_percentiles(segments["scores"].to_numpy())[:, 0]


@pytest.mark.parametrize("features", ["opensmile", "encoder"])
def test_gain_and_offset_do_not_decide_a_rank(ranker, tmp_path, features):
    if features == "encoder":
        save_encoder(tmp_path / "tiny", "whisper")
        methods = [{"name": "ridge", "loss": "ridge", "features": {"encoder": str(tmp_path / "tiny")}}]
        ranker = Ranker.load(export_ranker(*write_study(tmp_path, methods)[:2]))
    versions = {"a.wav": TALK, "b.wav": TALK / 10, "c.wav": TALK / 10 + 0.005}
    for name, signal in versions.items():
        soundfile.write(tmp_path / name, signal, SAMPLE_RATE)
    segments = search_paths(ranker, [tmp_path / name for name in versions], tmp_path / "cache").segments
    loud, *others = segments.partition_by("file")
    for quiet in others:
        assert quiet["gain"].to_numpy() - loud["gain"].to_numpy() == pytest.approx(20, abs=0.2)
        assert np.median(compute_arousal_percentiles(ranker, quiet)) == pytest.approx(
            np.median(compute_arousal_percentiles(ranker, loud)), abs=3
        )
    assert loud["level"].median() == pytest.approx(ranker.require_training_audio_profile().target_level, abs=0.1)


def test_quiet_pauses_are_not_taken_for_muted_ones_at_a_low_gain(ranker, tmp_path):
    clean = TALK - 0.9 * make_recording(36, {})
    for name, gain in [("a.wav", 1), ("b.wav", 0.1)]:
        soundfile.write(tmp_path / name, gain * clean, SAMPLE_RATE, "FLOAT")
    loud, quiet = search_paths(ranker, [tmp_path], tmp_path / ".cache").segments.partition_by("file")
    assert compute_arousal_percentiles(ranker, quiet) == pytest.approx(compute_arousal_percentiles(ranker, loud), abs=1)


def test_speech_is_detected_after_a_channel_inverts_its_polarity(ranker, tmp_path):
    soundfile.write(tmp_path / "a.wav", TALK, SAMPLE_RATE)
    soundfile.write(
        tmp_path / "b.wav", np.c_[TALK, np.r_[TALK[: 20 * SAMPLE_RATE], -TALK[20 * SAMPLE_RATE :]]], SAMPLE_RATE
    )
    mono, inverted = search_paths(ranker, [tmp_path], tmp_path / ".cache").segments.partition_by("file")
    assert inverted["start"].to_numpy() == pytest.approx(mono["start"].to_numpy(), abs=0.1)
    assert compute_arousal_percentiles(ranker, inverted) == pytest.approx(
        compute_arousal_percentiles(ranker, mono), abs=3
    )


def test_a_gap_of_unknown_length_is_reported_as_a_partial_ranking(ranker, tmp_path, capsys):
    content = encode_media(
        path := tmp_path / "a.mp3", TALK, SAMPLE_RATE, "mp3", options={"write_xing": "0"}
    ).read_bytes()
    path.write_bytes(content[: len(content) // 2] + bytes(5000) + content[len(content) // 2 + 5000 :])
    write_search_results(ranker, search_paths(ranker, [path], tmp_path / "cache"), SearchSettings(), tmp_path / "out")
    messages = capsys.readouterr().err
    assert f"Ranked part of {path}: times after 18 s are too early" in messages and "Skipped" not in messages


def test_loudness_within_a_recording_is_kept_and_calibrated_levels_can_be(ranker, tmp_path):
    phrases = {start: make_phrase() * (3 if start > 200 else 1) for start in (5, 100, 170, 280)}
    soundfile.write(tmp_path / "a.wav", make_recording(300, phrases) / 8, SAMPLE_RATE)
    normalized = search_paths(ranker, [tmp_path / "a.wav"], tmp_path / "cache", shards=4).segments
    assert normalized["gain"].n_unique() == 1
    assert normalized["level"][3] - normalized["level"][0] == pytest.approx(9.5, abs=0.5)
    calibrated = search_paths(ranker, [tmp_path / "a.wav"], tmp_path / "cache", calibrated=True).segments
    assert calibrated["gain"].is_null().all()
    assert (compute_arousal_percentiles(ranker, calibrated) < compute_arousal_percentiles(ranker, normalized)).all()


def test_speakers_on_separate_channels_keep_their_full_level(ranker, tmp_path):
    left = make_recording(60, {start: make_phrase() for start in range(2, 50, 4)})
    right = make_recording(60, {55: make_phrase()})
    soundfile.write(tmp_path / "call.wav", np.c_[left, right], SAMPLE_RATE)
    soundfile.write(tmp_path / "mono.wav", left + right - make_recording(60, {}), SAMPLE_RATE)
    call, mono = search_paths(ranker, [tmp_path], tmp_path / ".cache", calibrated=True).segments.partition_by("file")
    assert call["level"].to_numpy() == pytest.approx(mono["level"].to_numpy(), abs=0.5)


def test_every_sound_track_is_searched(ranker, tmp_path):
    tracks = [
        make_recording(20, {1: make_phrase(), 12: make_phrase()}),
        make_recording(20, {6: make_phrase(2)}),
        np.zeros(20 * SAMPLE_RATE),
    ]
    encode_media(tmp_path / "long.mp4", tracks, SAMPLE_RATE, "aac", video=True)
    encode_media(tmp_path / "short.mkv", [0 * make_phrase(), make_phrase()], SAMPLE_RATE, "flac")
    result = search_paths(ranker, [tmp_path], tmp_path / ".cache")
    assert result.segments["track"].to_list() == [1, 1, 2, 2]
    assert result.segments["start"].to_numpy() == pytest.approx([0.7, 11.7, 5.7, 0], abs=0.3)
    assert result.skipped.is_empty()


@pytest.mark.parametrize(("name", "codec"), [("a.flac", "flac"), ("a.opus", "libopus"), ("a.webm", "libopus")])
def test_a_long_recording_that_is_damaged_and_cut_is_named_and_the_rest_is_ranked(ranker, tmp_path, name, codec):
    path = encode_media(tmp_path / name, TALK, SAMPLE_RATE, codec)
    content = bytearray(path.read_bytes())
    byte_offset = len(content) * 3 // 10
    content[byte_offset : byte_offset + len(content) // 30] = np.random.default_rng(0).bytes(len(content) // 30)
    path.write_bytes(content[: len(content) * 9 // 10])
    result = search_paths(ranker, [path], tmp_path / "cache")
    gap_reason, truncation_reason = result.skipped["reason"]
    low, high = map(int, re.fullmatch(r"truncated or damaged between (\d+) and (\d+) s", gap_reason).groups())
    assert 6 <= low < high <= 16 and re.search(r"ends early, at (29|3[0-3]) s", truncation_reason)
    assert 4 <= len(result.segments) < 7
    assert result.segments["start"][-1] > 25
    assert search_paths(ranker, [path], tmp_path / "cache").skipped.equals(result.skipped)


@pytest.mark.parametrize("seconds", [4, 40])
def test_silence_noise_and_hum_never_rank_and_faint_or_clipped_speech_does(ranker, tmp_path, seconds):
    time = np.arange(seconds * SAMPLE_RATE) / SAMPLE_RATE
    hum = (time > 1) * sum(0.1 / k * np.sin(2 * np.pi * 100 * k * time) for k in range(1, 20))
    room, speech = make_recording(seconds, {}), make_recording(seconds, {1: make_phrase()})
    non_speech = {
        "zeros": 0 * room,
        "room": room,
        "hiss": 100 * room,
        "hum": room + hum,
        "tone": np.sin(2000 * time) / 2,
    }
    for name, signal in (non_speech | {"faint": speech / 30, "clipped": np.clip(speech * 30, -1, 1)}).items():
        soundfile.write(tmp_path / f"{name}.wav", signal, SAMPLE_RATE)
    result = search_paths(ranker, [tmp_path], tmp_path / ".cache")
    assert result.segments["file"].to_list() == [str(tmp_path / "clipped.wav"), str(tmp_path / "faint.wav")]
    assert len(result.skipped) == len(non_speech)


@pytest.mark.parametrize(
    ("transform", "rate", "expected"),
    [
        (lambda signal: signal, SAMPLE_RATE, None),
        (lambda signal: soxr.resample(signal, SAMPLE_RATE, 8000), 8000, "telephone"),
        (lambda signal: signal + 40 * make_recording(2.5, {}), SAMPLE_RATE, "higher noise level"),
        (lambda signal: signal / 20, SAMPLE_RATE, "quieter speech"),
    ],
)
def test_domain_shift_is_reported_with_the_file_name(ranker, tmp_path, transform, rate, expected):
    soundfile.write(tmp_path / "a.wav", transform(make_phrase()), rate)
    messages = " ".join(
        list_domain_shift_warnings(
            search_paths(ranker, [tmp_path], tmp_path / ".cache").segments, ranker.require_training_audio_profile()
        )
    )
    assert (expected in messages and "a.wav" in messages) if expected else not messages
