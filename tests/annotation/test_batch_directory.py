import errno
import fcntl
import os
import resource
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from threading import Event

import pytest
import soundfile
from support.synthetic_rankers import make_phrase, make_recording, run_search

from qapref.annotation import batch_export
from qapref.annotation.batch_export import write_annotation_batch
from qapref.audio.loading import SAMPLE_RATE
from qapref.errors import QaprefError


@pytest.fixture(scope="module")
def search_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("search")
    for index in range(6):
        soundfile.write(directory / f"{index}.wav", make_phrase(index - 3, 1.5, seed=index), SAMPLE_RATE)
    run_search(sorted(directory.glob("*.wav")), directory / "found", directory / "cache")
    return directory


@pytest.fixture
def results_directory(search_directory, tmp_path):
    return shutil.copytree(search_directory / "found", tmp_path / "found")


def read_tree(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@contextmanager
def limit_file_size(byte_count):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("name", ["rated/anna.csv", "anna.xlsx", "anna.json"])
def test_a_copied_batch_with_ratings_is_not_replaced(results_directory, tmp_path, name):
    write_annotation_batch(results_directory, original := tmp_path / "round1", size=3)
    (original / "rated").mkdir()
    (original / name).write_text("file,arousal\n")
    copy = shutil.copytree(original, tmp_path / "copy", copy_function=shutil.copy)
    os.utime(copy / name, (0, 0))
    expected = read_tree(copy)
    with pytest.raises(QaprefError, match=f"{name} may be its ratings"):
        write_annotation_batch(results_directory, copy, size=1)
    assert read_tree(copy) == expected


def test_a_table_that_predates_the_batch_blocks_a_redraw_only_once_it_is_edited(results_directory, tmp_path):
    (batch_directory := tmp_path / "round1").mkdir()
    (table := batch_directory / "plan.csv").write_text("rater\nanna\n")
    write_annotation_batch(results_directory, batch_directory, size=3)
    os.utime(table, (2**32, 2**32))
    assert len(write_annotation_batch(results_directory, batch_directory, size=2)) == 2
    table.write_text("rater,first clip\nanna,7\n")
    os.utime(table, (0, 0))
    with pytest.raises(QaprefError, match=r"plan\.csv may be its ratings"):
        write_annotation_batch(results_directory, batch_directory, size=1)


def test_a_batch_whose_sheet_was_taken_away_is_not_replaced(results_directory, tmp_path):
    write_annotation_batch(results_directory, batch_directory := tmp_path / "round1", size=3)
    (batch_directory / "ratings.csv").rename(tmp_path / "anna.csv")
    with pytest.raises(QaprefError, match=r"ratings\.csv was moved"):
        write_annotation_batch(results_directory, batch_directory, size=1)


def test_ratings_that_arrive_while_clips_are_cut_stop_the_redraw(results_directory, tmp_path, monkeypatch):
    write_annotation_batch(results_directory, batch_directory := tmp_path / "round1", size=3)
    monkeypatch.setattr(batch_export, "_log_exclusion_counts", lambda *_: (batch_directory / "anna.csv").touch())
    with pytest.raises(QaprefError, match=r"anna\.csv may be its ratings"):
        write_annotation_batch(results_directory, batch_directory, size=1)
    assert len(list(batch_directory.glob("audio/*"))) == 3


def test_a_batch_copied_without_hidden_files_is_still_excluded(results_directory, tmp_path):
    first = write_annotation_batch(results_directory, tmp_path / "a" / "round1", size=3)
    shutil.copytree(tmp_path / "a", tmp_path / "b", ignore=shutil.ignore_patterns(".*"))
    shutil.rmtree(tmp_path / "a")
    assert set(write_annotation_batch(results_directory, tmp_path / "b" / "round2", size=6)["name"]).isdisjoint(
        first["name"]
    )


def test_a_recording_is_excluded_for_changed_audio_but_not_for_a_new_modification_time(
    search_directory, tmp_path, capsys
):
    paths = [Path(shutil.copy(search_directory / f"{index}.wav", tmp_path)) for index in range(3)]
    soundfile.write(
        talk := tmp_path / "talk.flac",
        make_recording(13, {1: make_phrase(seed=7), 6: make_phrase(seed=8)}),
        SAMPLE_RATE,
    )
    run_search([*paths, talk], tmp_path / "found", search_directory / "cache")
    shutil.copy(search_directory / "5.wav", paths[0])
    for path in (*paths, talk):
        os.utime(path, (0, 0))
    key = write_annotation_batch(tmp_path / "found", tmp_path / "round1", size=5)
    assert sorted(Path(file).name for file in key["file"]) == ["1.wav", "2.wav", "talk.flac", "talk.flac"]
    assert (
        f"1 segment whose files have changed or gone since they were ranked, such as {paths[0]}"
        in capsys.readouterr().err
    )


@pytest.mark.parametrize("shared_directory", ["results", "parent"])
def test_concurrent_commands_draw_different_clips(results_directory, tmp_path, monkeypatch, shared_directory):
    """The first command pauses after its draw until the second either blocks on a lock or has finished."""
    first_has_drawn, first_may_finish = Event(), Event()
    flock = fcntl.flock

    def pause_first_command(*_):
        if not first_has_drawn.is_set():
            first_has_drawn.set()
            assert first_may_finish.wait(60)

    def signal_blocking_flock(descriptor, operation):
        if operation == fcntl.LOCK_EX:
            first_may_finish.set()
        flock(descriptor, operation)

    monkeypatch.setattr(batch_export, "_log_exclusion_counts", pause_first_command)
    monkeypatch.setattr(fcntl, "flock", signal_blocking_flock)
    second_results = (
        results_directory if shared_directory == "results" else shutil.copytree(results_directory, tmp_path / "found2")
    )
    with ThreadPoolExecutor(1) as executor:
        first = executor.submit(write_annotation_batch, results_directory, tmp_path / "a" / "round1", size=3)
        assert first_has_drawn.wait(60)
        second = write_annotation_batch(
            second_results, tmp_path / ("a" if shared_directory == "parent" else "b") / "round2", size=3
        )
        first_may_finish.set()
    assert set(first.result()["name"]).isdisjoint(second["name"])


def test_a_full_disk_gives_a_message_and_keeps_the_previous_batch(results_directory, tmp_path, monkeypatch):
    write_annotation_batch(results_directory, batch_directory := tmp_path / "round1", size=3)
    expected, unraisable_errors = read_tree(tmp_path), []
    monkeypatch.setattr(sys, "unraisablehook", unraisable_errors.append)
    with pytest.raises(QaprefError, match=r"Cannot write in .*round1 .*Free some space"), limit_file_size(10_000):
        write_annotation_batch(results_directory, batch_directory, size=2)
    assert read_tree(tmp_path) == expected and not unraisable_errors


def test_a_full_disk_does_not_truncate_the_list_of_earlier_batches(results_directory, tmp_path, monkeypatch):
    first = write_annotation_batch(results_directory, tmp_path / "a" / "round1", size=2)
    write_bytes = Path.write_bytes

    def fail_in_results(path, content):
        if path.parent != results_directory:
            return write_bytes(path, content)
        write_bytes(path, b"")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", fail_in_results)
        write_annotation_batch(results_directory, tmp_path / "b" / "round2", size=1)
    assert set(write_annotation_batch(results_directory, tmp_path / "c" / "round3", size=6)["name"]).isdisjoint(
        first["name"]
    )
