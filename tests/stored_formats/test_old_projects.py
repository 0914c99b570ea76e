"""Today's code opens everything that earlier commits stored. README.md describes the archives."""

import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

from qapref import Ranker, kendall_tau
from qapref.audio.validation import hash_and_validate_clips
from qapref.cli.main import app
from qapref.config.features import FeatureSet
from qapref.corpora.corpus import Corpus
from qapref.features import extraction
from qapref.features.store_factory import open_feature_store
from qapref.models.fitted_model import load_models
from qapref.retrieval.segment_index import SegmentIndex

STUDY, CORPUS, FEATURES = Path("results/studies/study"), Path("results/corpora/synthetic"), Path("results/features")
EGEMAPS = FeatureSet(opensmile="egemaps")
SCORE_COLUMNS = ["arousal", "arousal_score", "valence", "valence_score"]

only_6ccf4f2 = pytest.mark.parametrize("commit", ["6ccf4f2"], indirect=True)


@pytest.fixture(params=["727a9a2", "6ccf4f2"])
def commit(request, tmp_path, monkeypatch):
    """Extract the project that this commit wrote into the working directory."""
    with tarfile.open(Path(__file__).with_name(f"{request.param}.tar.xz")) as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    return request.param


def run_command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def read_store_without_extraction(feature_set, monkeypatch):
    clips = hash_and_validate_clips(Corpus.read(CORPUS).clips, CORPUS / "audit.cache", threads=1).sort("clip")
    monkeypatch.delattr(extraction, "create_extractor")
    assert len(extraction.extract_missing_shard_features(clips, feature_set, FEATURES)) == 24
    return open_feature_store(FEATURES, feature_set).read(clips["key"])


def test_the_feature_store_has_every_vector(commit, monkeypatch):
    assert np.array_equal(read_store_without_extraction(EGEMAPS, monkeypatch), np.load("expected/vectors.npy"))


@only_6ccf4f2
def test_the_frame_store_has_every_frame(commit, monkeypatch):
    frames = read_store_without_extraction(EGEMAPS.model_copy(update={"frames": True}), monkeypatch)
    assert np.array_equal(frames, np.load("expected/frames.npy"))


def test_the_ranker_gives_the_recorded_scores_and_knows_its_training_clips(commit):
    ranker = Ranker.load(STUDY / "ranker")
    expected = {"727a9a2": (1, {"mlp"}), "6ccf4f2": (2, {"mlp", "recurrent"})}[commit]
    assert (ranker.manifest.format, {model.kind for model in ranker.manifest.models}) == expected
    scores = ranker.score(sorted(Path("recordings").iterdir()))
    assert_frame_equal(scores, pl.read_csv("expected/scores.csv"), check_dtypes=False, rel_tol=1e-3, abs_tol=1e-3)
    training_keys = pl.read_parquet(STUDY / "split.parquet").filter(pl.col("part") != "test")["key"]
    assert ranker.training_set.contains_fingerprints([*training_keys, "f" * 32]).tolist() == [True] * 20 + [False]


def test_the_corpus_models_and_result_tables_open(commit):
    ratings = Corpus.read(CORPUS).ratings.select("rater", "arousal", "valence", file="clip")
    expected = pl.read_csv("ratings.csv").select(ratings.columns)
    assert_frame_equal(ratings, expected, check_dtypes=False, check_row_order=False)

    scores, metrics = pl.read_parquet(STUDY / "scores.parquet"), pl.read_csv(STUDY / "metrics.csv")
    recorded_taus = metrics.filter(metric="tau").drop_nulls("value").select("method", "attribute", "value")
    assert len(recorded_taus) >= 2
    for method, attribute, expected_tau in recorded_taus.rows():
        rows = scores.filter(method=method, attribute=attribute)
        assert kendall_tau(rows["score"].to_numpy(), rows["truth"].to_numpy()) == pytest.approx(expected_tau)
    for method in scores["method"].unique():
        models = load_models(STUDY / "models" / method / "seed0-fold0.safetensors")
        assert sorted(attribute for model in models for attribute in model.attributes) == ["arousal", "valence"]


def test_a_new_search_replaces_the_old_results_with_the_same_scores(commit):
    def read_ranking():
        return pl.read_csv("found/ranking.csv").select(pl.col("file").str.extract(r"(\w+)\.flac"), *SCORE_COLUMNS)

    expected = read_ranking()
    Path("found/notes.txt").write_text("The user's own file")
    inputs = ["recordings", "audio/clip00.flac"]
    run_command("rank", STUDY / "ranker", *inputs, "--whole", "--out", "found", "--cache", "cache", "--cores", 1)
    assert_frame_equal(read_ranking(), expected, rel_tol=1e-3, abs_tol=1e-3)
    assert Path("found/notes.txt").exists() and not list(Path("found").glob("top/*"))


@only_6ccf4f2
def test_the_search_index_has_every_segment(commit):
    index, ranking = SegmentIndex.read(Path("found")), pl.read_csv("found/ranking.csv").sort("file")
    assert (index.attributes, index.query) == (["arousal", "valence"], "arousal high")
    assert index.segments["file"].to_list() == ranking["file"].to_list()
    assert index.segments["percentiles"].to_numpy() == pytest.approx(ranking.select(index.attributes).to_numpy())


@only_6ccf4f2
def test_a_new_batch_excludes_the_old_batch_and_the_training_clip(commit):
    def read_file_names(batch):
        return [Path(file).name for file in pl.read_csv(f"{batch}/key.csv")["file"]]

    run_command("batch", "found", "--size", 7, "--out", "round2")
    assert sorted(read_file_names("round1") + read_file_names("round2")) == [f"new{index}.flac" for index in range(6)]


@only_6ccf4f2
def test_redrawing_the_batch_gives_the_same_clip_names(commit):
    expected = pl.read_csv("round1/ratings.csv").select("file")
    run_command("batch", "found", "--size", 3, "--out", "round1")
    assert_frame_equal(pl.read_csv("round1/ratings.csv").select("file"), expected)


@pytest.mark.slow
def test_the_study_reruns_in_its_directory_without_extraction(commit):
    def list_store_files():
        return sorted(FEATURES.glob("egemaps*/*"))

    def read_split():
        return pl.read_parquet(STUDY / "split.parquet").select("clip", "speaker", "part", "key").sort("clip")

    store_files, split = list_store_files(), read_split()
    command = [sys.executable, "-m", "qapref", "run", "study.yaml", "--cores", "1"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0 and "The report is at" in result.stderr, result.stderr
    assert list_store_files() == store_files
    assert_frame_equal(read_split(), split)
    assert not list(STUDY.rglob("*.edited*"))
    assert (STUDY / "before-upgrade/metrics.csv").exists() == (commit == "727a9a2")
