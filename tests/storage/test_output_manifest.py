import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from qapref.errors import QaprefError
from qapref.storage.output_manifest import OutputDirectory, stage_output_file


def write_result(directory: Path, files: dict[str, str], **options) -> None:
    with OutputDirectory(directory, "test", **options).stage_files() as staging_directory:
        for name, text in files.items():
            (staging_directory / name).parent.mkdir(parents=True, exist_ok=True)
            (staging_directory / name).write_text(text)


def read_files(directory: Path) -> dict[str, str]:
    files = (path for path in directory.rglob("*") if path.is_file() and path.name != ".qapref-test.json")
    return {path.relative_to(directory).as_posix(): path.read_text() for path in files}


def test_a_result_replaces_the_previous_one_and_keeps_other_files(tmp_path):
    write_result(tmp_path, {"a.csv": "1", "top/1.wav": "1", "top/2.wav": "1", "old/deep/x": "1", "edited.csv": "1"})
    (tmp_path / "top/mine.wav").write_text("mine")
    (tmp_path / "edited.csv").write_text("mine")
    write_result(tmp_path, {"a.csv": "2", "top/1.wav": "2"})
    assert read_files(tmp_path) == {"a.csv": "2", "top/1.wav": "2", "top/mine.wav": "mine", "edited.csv": "mine"}
    assert not (tmp_path / "old").exists()
    assert OutputDirectory(tmp_path, "test").list_previous_output_files() == {
        tmp_path / "a.csv",
        tmp_path / "top/1.wav",
    }


def test_a_failure_changes_nothing(tmp_path):
    write_result(tmp_path / "out", {"a.csv": "1"})
    for directory in (tmp_path / "out", tmp_path / "new/deeper"):
        with pytest.raises(ZeroDivisionError), OutputDirectory(directory, "test").stage_files() as staging_directory:
            (staging_directory / "a.csv").write_text(str(1 / 0))
    assert sorted(path.name for path in tmp_path.rglob("*")) == [".qapref-test.json", "a.csv", "out"]
    assert read_files(tmp_path) == {"out/a.csv": "1"}


@pytest.mark.parametrize(
    ("name", "reason"), [("b.csv", "no record of writing"), ("a.csv", "changed after qapref wrote")]
)
def test_a_conflicting_user_file_is_rejected(tmp_path, name, reason):
    write_result(tmp_path, {"a.csv": "1", "c.csv": "1"})
    (tmp_path / name).write_text("mine")
    expected = read_files(tmp_path)
    with pytest.raises(QaprefError, match=f"{name}, which .*{reason}"):
        OutputDirectory(tmp_path, "test").check_replaceable("a.csv", "b.csv")
    with pytest.raises(QaprefError, match=reason):
        write_result(tmp_path, {"a.csv": "2", "b.csv": "2"})
    assert read_files(tmp_path) == expected


def test_an_input_is_neither_replaced_nor_removed_under_any_name(tmp_path):
    write_result(tmp_path / "out", {"a.csv": "1", "top/1.wav": "1"})
    (tmp_path / "link").symlink_to(tmp_path / "out")
    for name in ("a.csv", "top/1.wav"):
        with pytest.raises(QaprefError, match=f"{name}, which they are made from"):
            write_result(tmp_path / "out", {"a.csv": "2"}, inputs=[tmp_path / "link" / name, tmp_path / "missing"])
    assert read_files(tmp_path / "out") == {"a.csv": "1", "top/1.wav": "1"}


def test_conflicting_links_directories_and_files_are_rejected(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "nowhere")
    (tmp_path / "directory").mkdir()
    (tmp_path / "file").write_text("mine")
    for name in ("link", "directory", "file/a.csv"):
        with pytest.raises(QaprefError, match=name.split("/")[0]):
            write_result(tmp_path, {name: "1"})
    with pytest.raises(QaprefError, match="file is a file"):
        write_result(tmp_path / "file/out", {"a.csv": "1"})
    assert read_files(tmp_path) == {"file": "mine"}


def test_legacy_outputs_are_used_only_without_a_manifest(tmp_path, monkeypatch):
    (tmp_path / "out").mkdir()
    for name in ("out/a.csv", "out/stale.csv", "outside.csv"):
        (tmp_path / name).write_text("old")
    legacy_files = [tmp_path / "out" / name for name in ("a.csv", "stale.csv", "../outside.csv")]
    monkeypatch.setattr("qapref.storage.output_manifest.list_legacy_outputs", lambda kind, directory: legacy_files)
    (tmp_path / "out/.qapref-test.json").write_text(json.dumps(["the released listing"]))
    write_result(tmp_path / "out", {"a.csv": "1"})
    assert read_files(tmp_path) == {"out/a.csv": "1", "outside.csv": "old"}
    (tmp_path / "out/stale.csv").write_text("mine")
    write_result(tmp_path / "out", {"a.csv": "2"})
    assert read_files(tmp_path / "out") == {"a.csv": "2", "stale.csv": "mine"}


def test_a_copied_output_directory_is_replaceable(tmp_path):
    write_result(tmp_path / "out", {"a.csv": "1"})
    shutil.copytree(tmp_path / "out", tmp_path / "copy", copy_function=shutil.copy)
    write_result(tmp_path / "copy", {"a.csv": "2"})
    assert read_files(tmp_path) == {"out/a.csv": "1", "copy/a.csv": "2"}


def test_the_next_result_recovers_from_a_crash_during_commit(tmp_path):
    write_result(tmp_path, {"a": "1", "b": "1"})
    crashing_script = """
import os, shutil, sys
from pathlib import Path
from qapref.storage.output_manifest import OutputDirectory
shutil.move = lambda source, target: (os.rename(source, target), os._exit(9))
with OutputDirectory(Path(sys.argv[1]), "test").stage_files() as staging_directory:
    for name in "ab":
        (staging_directory / name).write_text("2")
"""
    assert subprocess.run([sys.executable, "-c", crashing_script, tmp_path], check=False).returncode == 9
    assert [(tmp_path / name).read_text() for name in "ab"] == ["2", "1"]
    write_result(tmp_path, {"a": "3", "b": "3"})
    assert read_files(tmp_path) == {"a": "3", "b": "3"}


def test_single_output_files_share_a_directory(tmp_path):
    (tmp_path / "same.csv").write_text("1")  # as an earlier qapref left it
    (tmp_path / "mine.csv").write_text("mine")
    for name, text in (("a.csv", "1"), ("same.csv", "1"), ("a.csv", "2"), ("same.csv", "2")):
        with stage_output_file(tmp_path / name) as temporary_path:
            temporary_path.write_text(text)
    for path, inputs in ((tmp_path / "mine.csv", []), (tmp_path / "a.csv", [tmp_path / "a.csv"]), (tmp_path, [])):
        with pytest.raises(QaprefError, match=path.name), stage_output_file(path, inputs=inputs) as temporary_path:
            temporary_path.write_text("3")
    assert [(tmp_path / name).read_text() for name in ("a.csv", "same.csv", "mine.csv")] == ["2", "2", "mine"]
