import io
import os
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import soundfile
from support.synthetic_media import encode_media
from support.synthetic_rankers import STORED_RANKER, make_phrase, make_recording

from qapref.audio.loading import SAMPLE_RATE


def run_rank(workspace, *arguments):
    command = [sys.executable, "-m", "qapref", "rank", STORED_RANKER, *arguments]
    environment = os.environ | {"QAPREF_CACHE": str(workspace / "cache")}
    return subprocess.run(command, cwd=workspace, env=environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    workspace = tmp_path_factory.mktemp("rank")
    (workspace / "audio" / "sub").mkdir(parents=True)
    talk = make_recording(50, {2 + 6 * index: make_phrase(3 if index == 4 else -1, seed=index) for index in range(8)})
    encode_media(workspace / "audio" / "talk.m4a", talk, SAMPLE_RATE, "aac")
    soundfile.write(workspace / "audio" / "sub" / "talk.aiff", talk[: 14 * SAMPLE_RATE], SAMPLE_RATE)
    soundfile.write(workspace / "audio" / "=clip.WAV", make_phrase(), SAMPLE_RATE)
    (workspace / "audio" / "broken.wav").write_text("not audio")
    (workspace / "audio" / "notes.txt").write_text("not audio either")
    return workspace


def test_second_search_reuses_the_cache_and_replaces_the_outputs(workspace):
    out = workspace / "audio" / "found"
    first = run_rank(workspace, "audio", "lost.wav", "--out", out, "--query", "arousal high", "--wav", "2")
    assert first.returncode == 0, first.stderr
    ranking = pl.read_csv(out / "ranking.csv")
    assert ranking.columns[:8] == [
        "rank",
        "file",
        "start",
        "end",
        "arousal",
        "arousal_score",
        "valence",
        "valence_score",
    ]
    assert ranking["rank"].to_list() == list(range(1, 12))
    assert ranking["arousal"].is_sorted(descending=True)
    printed = pl.read_csv(io.StringIO(first.stdout))
    assert printed.equals(ranking.head(10).select(printed.columns).with_columns(pl.col(pl.Float64).round(2)))
    assert printed.columns[:4] == ranking.columns[:4] and printed.width < ranking.width
    _, file, start, end = ranking.row(0)[:4]
    assert (file, start, end) == (
        str(workspace / "audio" / "talk.m4a"),
        *(pytest.approx(t, abs=0.4) for t in (25.7, 28.8)),
    )
    for message in ("broken.wav: unreadable", "lost.wav: missing", "Ignored 1 ", "synthetic data"):
        assert message in first.stderr

    hotspot = pl.read_csv(out / "hotspots.csv").filter(attribute="arousal", direction="high")
    assert hotspot.select("file", "start", "end").rows() == [(file, start, end)]
    labels = pl.read_csv(out / "labels" / "talk-2.ranking.txt", separator="\t", has_header=False)
    assert labels.shape == (8, 3)
    assert labels.row(4)[:2] == (start, end)
    assert labels.row(4)[2].startswith("#1 arousal high")
    top_waveform, rate = soundfile.read(min((out / "top").iterdir()))
    assert len(top_waveform) / rate == pytest.approx(end - start, abs=0.002)
    assert np.std(top_waveform) == pytest.approx(np.std(make_phrase(3, seed=4)), rel=0.2)

    (out / "top" / "mine.txt").write_text("a user's own file")
    second = run_rank(workspace, "audio", "--out", out, "--query", "arousal low", "--per-file", "1")
    assert "Extracted the features of 0 segments" in second.stderr
    assert sorted(pl.read_csv(out / "ranking.csv")["file"]) == sorted(set(ranking["file"]))
    assert [path.name for path in (out / "top").iterdir()] == ["mine.txt"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["audio", "--out", "out", "--query", "anger high"], "which this ranker lacks"),
        (["audio/broken.wav", "--out", "out"], "None of the audio could be used"),
        (["audio", "--out", "audio/notes.txt"], "audio/notes.txt is a file"),
        (["audio", "--out", "out", "--device", "gpu"], "is not one of"),
    ],
)
def test_bad_input_gives_a_message(workspace, arguments, message):
    result = run_rank(workspace, *arguments)
    assert result.returncode in (1, 2)
    assert message in result.stderr
    assert "Traceback" not in result.stderr
    assert not (workspace / "out").exists()


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_failing_or_input_overwriting_run_preserves_previous_outputs(workspace, tmp_path):
    assert run_rank(workspace, "audio/talk.m4a", "--out", tmp_path, "--wav", "2").returncode == 0
    before = read_files(tmp_path)
    for source, message in [("adio", "adio: missing"), (tmp_path / "top", "which they are made from")]:
        result = run_rank(workspace, source, "--out", tmp_path)
        assert result.returncode == 1 and message in result.stderr
        assert read_files(tmp_path) == before


def test_user_files_are_preserved_and_legacy_outputs_are_replaced(workspace, tmp_path):
    (tmp_path / "ranking.csv").write_text("mine")
    assert "no record of writing" in run_rank(workspace, "audio/talk.m4a", "--out", tmp_path).stderr
    assert read_files(tmp_path) == {tmp_path / "ranking.csv": b"mine"}

    (tmp_path / "top").mkdir()
    for name in ("0001-old-0.0s.wav", "mine.wav"):
        (tmp_path / "top" / name).touch()
    (tmp_path / ".qapref-rank.json").write_text('["top/0001-old-0.0s.wav"]')
    assert run_rank(workspace, "audio/talk.m4a", "--out", tmp_path, "--device", "cpu").returncode == 0
    assert len(pl.read_csv(tmp_path / "ranking.csv")) == 8
    assert [path.name for path in (tmp_path / "top").iterdir()] == ["mine.wav"]


def test_segment_of_second_track_is_labelled_and_exported_from_it(workspace, tmp_path):
    tracks = [make_recording(14, {1: make_phrase(-2)}), make_recording(14, {8: make_phrase(2)})]
    result = run_rank(
        workspace,
        encode_media(tmp_path / "a.mkv", tracks, SAMPLE_RATE, "flac"),
        "--out",
        tmp_path / "out",
        "--wav",
        "1",
        "--calibrated",
    )
    assert pl.read_csv(io.StringIO(result.stdout))["track"].to_list() == [2, 1]
    assert pl.read_csv(tmp_path / "out" / "ranking.csv").select("track", "gain_db").rows() == [(2, 0), (1, 0)]
    [exported_path] = tmp_path.glob("out/top/0001-a-track2-*.wav")
    assert soundfile.read(exported_path)[0].std() == pytest.approx(make_phrase(2).std(), rel=0.2)
    assert (tmp_path / "out" / "labels" / "a-track2.ranking.txt").exists()
    assert "a.mkv, track 2" in (tmp_path / "out" / "ranking.html").read_text()
