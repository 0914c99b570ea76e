"""Feature sets in complete study runs."""

import json
import re
import shutil

import numpy as np
import polars as pl
import pytest
from support.study_runner import TINY_STUDY, run_study
from support.tiny_encoders import save_encoder

from qapref.features.standardization import Standardizer
from qapref.models.fitted_model import load_models
from qapref.ranker.inference import Ranker


def test_a_table_needs_no_audio(tmp_path):
    rng = np.random.default_rng(0)
    files, levels = [f"{index}.wav" for index in range(200)], rng.integers(1, 6, 200)
    pl.DataFrame({"file": files, "speaker": np.arange(200) % 10, "arousal": levels}).write_csv(tmp_path / "ratings.csv")
    vectors = levels[:, None] + rng.normal(0, 0.5, (200, 4))
    pl.DataFrame({"file": files, "vector": vectors})[1:].reverse().write_parquet(tmp_path / "face.parquet")
    corpus = {"name": "mine", "format": "table", "path": "ratings.csv"}
    run_study(tmp_path, {"corpora": [corpus], "features": {"table": "face.parquet"}, "methods": ["ridge"], "seeds": 1})

    study = tmp_path / "results/studies/study"
    assert pl.read_csv(study / "metrics.csv").filter(metric="tau")["value"].item() > 0.8
    assert pl.read_parquet(study / "work/left_out.parquet").rows() == [("mine", "0.wav", "no vector in face.parquet")]


@pytest.mark.parametrize(("ranker_mb", "tolerance"), [(25, 1e-4), (1, 0.15)], ids=["copied", "distilled"])
def test_networks_trained_in_a_subspace_are_exported_for_the_full_features(tmp_path, ranker_mb, tolerance):
    rng = np.random.default_rng(0)
    files, levels = [f"{index}.wav" for index in range(100)], rng.integers(1, 6, 100)
    pl.DataFrame({"file": files, "speaker": np.arange(100) % 10, "arousal": levels}).write_csv(tmp_path / "ratings.csv")
    vectors = levels[:, None] * rng.normal(size=300) + rng.normal(size=(100, 300))
    pl.DataFrame({"file": files, "vector": vectors}).write_parquet(tmp_path / "face.parquet")
    settings = {"corpora": [{"name": "mine", "path": "ratings.csv"}], "features": {"table": "face.parquet"}}
    settings |= {"methods": ["regression"], "seeds": 3, "training": {"epochs": 10}, "ranker_mb": ranker_mb}
    run_study(tmp_path, settings, "--until", "export_ranker", "--cores", "1")

    study = tmp_path / "results/studies/study"
    assert load_models(study / "models/regression/seed0-fold0.safetensors")[0].tensors["weight0"].shape[1] < 75
    ranker = Ranker.load(study / "ranker")
    assert len(ranker.models) == (3 if ranker_mb == 25 else 1)
    study_scores = pl.read_parquet(study / "scores.parquet").group_by("clip").agg(pl.col("score").mean())
    ranker_scores = ranker.score_vectors(vectors[list(map(files.index, study_scores["clip"]))])
    np.testing.assert_allclose(ranker_scores["arousal_score"], study_scores["score"], atol=tolerance)


@pytest.mark.slow
def test_a_small_matrix_is_not_saved_and_jobs_that_need_it_refill_the_store(tmp_path):
    settings = TINY_STUDY | {"features": "is13", "methods": ["regression"], "seeds": 1, "shards": 1}
    run_study(tmp_path, settings, "--until", "train", "--cores", "1")
    study = tmp_path / "results/studies/study"
    assert [path.stat().st_size for path in study.glob("work/matrices/*.npy")] == [0]

    shutil.rmtree(tmp_path / "results/features")
    settings |= {"methods": ["regression", "ridge"], "shards": 2}
    stderr = run_study(tmp_path, settings, "--until", "export_ranker", "--cores", "1").stderr
    assert re.findall(r"Trained (\S+),", stderr) == ["ridge"]
    assert Ranker.load(study / "ranker").attributes


@pytest.mark.slow
def test_a_local_encoder_is_concatenated_pinned_and_checked_for_changes(tmp_path):
    save_encoder(tmp_path / "models/tiny")
    settings = TINY_STUDY | {"features": ["egemaps", {"encoder": "models/tiny"}], "methods": ["ridge"], "training": {}}
    stderr = run_study(tmp_path, settings).stderr

    [metadata_path] = tmp_path.glob("results/features/tiny-*/about.json")
    assert json.loads(metadata_path.read_text())["revision"] in stderr
    [standardizer_path] = tmp_path.glob("results/studies/study/work/matrices/*.scaling.safetensors")
    assert len(Standardizer.load(standardizer_path).mean) == 88 + 128

    def get_dry_run_output():
        """Also add a label rule, which must neither cause nor hide an extraction."""
        process = run_study(tmp_path, settings | {"methods": ["ridge", "ranknet-qa"]}, "-n")
        return process.stdout + process.stderr

    assert "\nextract " not in get_dry_run_output()
    save_encoder(tmp_path / "models/tiny", seed=1)
    assert "\nextract " in get_dry_run_output()


def test_changed_encoder_weights_retrain_a_model_whose_waveform_inputs_are_unchanged(tmp_path):
    tuned = {"name": "tuned", "loss": "ccc", "model": "fine-tune", "tuned_layers": "all", "epochs": 1}
    settings = TINY_STUDY | {"features": {"encoder": "tiny"}, "methods": [tuned], "training": {}}
    for seed in range(2):
        save_encoder(tmp_path / "tiny", seed=seed)
        assert "Trained tuned" in run_study(tmp_path, settings, "--until", "train", "--cores", "1").stderr
