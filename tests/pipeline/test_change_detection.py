import os
from pathlib import Path

from qapref.pipeline.change_detection import FileSnapshot, read_with_snapshot


def create_file(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()


def test_a_modified_file_or_new_audio_is_a_change_and_other_files_are_not(tmp_path):
    ratings = tmp_path / "ratings.csv"
    ratings.write_text("1")
    changes = (
        lambda: os.utime(ratings, (1e9, 1e9)),
        (tmp_path / "new.WAV").touch,
        lambda: create_file(tmp_path / "paper0/deep/new.wav"),
        ratings.unlink,
    )
    for index, change in enumerate(changes):
        snapshot = FileSnapshot.from_paths([ratings, f"{tmp_path}/"], suffixes=[".wav"])
        for name in (f"notes{index}.txt", f"paper{index}/draft.tex", f"results/{index}.wav"):
            create_file(tmp_path / name)
        assert not snapshot.has_changed()
        change()
        assert snapshot.has_changed()


def test_a_ratings_directory_changes_with_a_new_file_but_not_with_an_empty_subdirectory_or_results(tmp_path):
    create_file(tmp_path / "anna.csv")
    snapshot = FileSnapshot.from_paths([tmp_path], suffixes=[".wav"])
    (tmp_path / "plots").mkdir()
    for name in (".snakemake/log", "results/studies/report.html", "~$anna.csv"):
        create_file(tmp_path / name)
    assert not snapshot.has_changed()
    create_file(tmp_path / "ben.csv")
    assert snapshot.has_changed()


def test_a_required_path_changes_only_when_it_disappears(tmp_path):
    audio_path = tmp_path / "a.wav"
    create_file(audio_path)
    snapshot = FileSnapshot.from_paths(required_paths=[audio_path])
    audio_path.write_text("edited")
    assert not snapshot.has_changed()
    audio_path.rename(tmp_path / "a.flac")
    assert snapshot.has_changed()


def read_while_modifying(ratings: Path, write_count: int):
    """Return `read_with_snapshot` of `ratings`, which is appended to after each of the first `write_count` reads."""
    ratings.write_text("")

    def read_ratings():
        text = ratings.read_text()
        if len(text) < write_count:
            ratings.write_text(text + "x")
        return text

    return read_with_snapshot(read_ratings, lambda _: FileSnapshot.from_paths([ratings]))


def test_a_file_modified_during_the_read_is_reread_or_leaves_the_snapshot_stale(tmp_path):
    for write_count in range(5):
        text, snapshot = read_while_modifying(tmp_path / "ratings.csv", write_count)
        assert text == "x" * write_count or snapshot.has_changed()
        assert write_count > 2 or not snapshot.has_changed()
