import json
import os
import shutil
from pathlib import Path

import polars as pl
import pytest
import yaml

from qapref.config.loading import load_study
from qapref.errors import QaprefError
from qapref.pipeline.directory_ownership import build_and_check_owner_record, load_result_paths, write_owner_record
from qapref.result_paths import ResultPaths


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")


def register_study(study_file, path="ratings.csv", name="ratings", **overrides):
    """Write `study_file`, take ownership of its directories as a run does, and return its corpus directory's name."""
    Path(study_file).parent.mkdir(exist_ok=True)
    Path(study_file).write_text(yaml.safe_dump({"corpora": [{"name": name, "path": path}]} | overrides))
    study = load_study(Path(study_file))
    write_owner_record(build_and_check_owner_record(study, Path(study_file).absolute()), ResultPaths(study.study))
    (ResultPaths(study.study).study_directory / "split.parquet").touch()
    return load_result_paths(study.study).get_corpus_directory(name).name


def test_another_study_file_of_the_same_name_is_rejected_with_a_working_remedy():
    register_study("a/study.yaml")
    with pytest.raises(QaprefError, match=r"results of a/study.yaml, and b/study.yaml would .*`study: study-2`"):
        register_study("b/study.yaml")
    register_study("b/study.yaml", study="study-2")
    shutil.rmtree("results/studies/study")
    register_study("b/study.yaml")


def test_an_edited_moved_or_copied_file_is_the_same_study():
    register_study("a/study.yaml")
    for name in ("ratings", "other"):
        Path(f"a/{name}.csv").write_text("file,arousal\na.wav,1\n")
    assert register_study("a/study.yaml", "other.csv", seeds=2) == "ratings"
    Path("a").rename("b")
    assert register_study("b/study.yaml", seeds=3) == "ratings"
    assert register_study("c/study.yaml", "../b/ratings.csv", seeds=3) == "ratings"
    for study_file in ("a/study.yaml", "c/study.yaml"):  # b owns the results, and an edited copy is another study
        with pytest.raises(QaprefError, match=r"results of b/study\.yaml"):
            register_study(study_file, seeds=4)


def test_an_unrelated_study_does_not_inherit_the_directory_of_a_deleted_file():
    register_study("a/study.yaml")
    Path("a/study.yaml").unlink()
    with pytest.raises(QaprefError, match=r"a/study\.yaml"):
        register_study("b/study.yaml")


def test_results_without_an_owner_record_retain_their_owner_and_their_edits():
    study_directory = ResultPaths("study").study_directory
    corpus_directory = ResultPaths("study").get_corpus_directory("ratings")
    for directory in (study_directory / "tables", corpus_directory, Path("a")):
        directory.mkdir(parents=True)
    Path("a/ratings.csv").touch()
    pl.DataFrame({"source": ["ratings"]}).write_parquet(study_directory / "split.parquet")
    (corpus_directory / "corpus.json").write_text(json.dumps({"sources": [str(Path("a/ratings.csv").absolute())]}))
    (study_directory / "report.html").write_text('<a href="tables/tau.tex">')
    for name in ("tests.csv", "metrics.csv", "tables/tau.tex", "tables/mine.tex"):
        (study_directory / name).touch()
    (study_directory / "metrics.csv").write_text("edited")
    os.utime(study_directory / "metrics.csv", (0, 1000))  # after `cp -r`, an edited file may predate the report
    with pytest.raises(QaprefError, match=r"a study of .*a/ratings\.csv, and b/study\.yaml would replace"):
        register_study("b/study.yaml")
    register_study("a/study.yaml")
    register_study("a/study.yaml")
    backup_names = sorted(path.name for path in study_directory.glob("before-upgrade*/**/*.*"))
    assert backup_names == ["metrics.csv", "report.html", "tau.tex", "tests.csv"]
    assert (study_directory / "before-upgrade/metrics.csv").read_text() == "edited"


def test_corpora_share_a_directory_only_if_their_import_settings_match(monkeypatch):
    for _ in range(2):
        assert register_study("one.yaml") == register_study("two.yaml", seeds=2) == "ratings"
        assert register_study("three.yaml", "other.csv") == "ratings-2"
        assert register_study("four.yaml", "fourth.csv", name="Ratings") == "Ratings-3"
        if Path.cwd().name == "project":
            monkeypatch.chdir(shutil.copytree(".", "../copy", dirs_exist_ok=True))
    assert register_study("two.yaml", "edited.csv") == "ratings-4"
    assert register_study("one.yaml") == "ratings"
