import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from scipy.stats import kendalltau
from support.synthetic_rankers import ATTRIBUTES, STORED_RANKER, run_search, write_study

from qapref.errors import QaprefError
from qapref.features.matrix import read_feature_matrix
from qapref.features.standardization import Standardizer
from qapref.models.fitted_model import load_models
from qapref.models.inference import Scorer
from qapref.ranker.ensemble import EnsembleMember
from qapref.ranker.export import _substitute_student_scores, export_ranker
from qapref.ranker.inference import Ranker
from qapref.retrieval.chunking import probe_audio_tracks
from qapref.retrieval.file_discovery import find_audio_files
from qapref.retrieval.search import segment_and_score_recordings

RELU = {"name": "relu", "loss": "ranknet"}
SIGMOID = {"name": "sig/moid", "loss": "ranknet", "activation": "sigmoid"}
RIDGE = {"name": "ridge", "loss": "ridge"}
TABLE = {"name": "table", "loss": "ridge", "features": {"table": "vectors.csv"}}


@pytest.fixture(scope="module")
def project_directory(tmp_path_factory):
    """The studies share it, and so extract their features once."""
    return tmp_path_factory.mktemp("studies")


def read_seed_averaged_scores(path, method, attribute):
    rows = pl.read_parquet(path).filter(method=method, attribute=attribute)
    return rows.group_by("clip").agg(pl.col("score", "truth").mean()).sort("clip")


def make_method_best(path, method):
    """Change the targets in a table of scores, so that `method` has a τ of 1 and every other has -1."""
    mean = pl.col("score").mean().over("method", "attribute", "fold", "clip")
    truth = pl.when(pl.col("method") == method).then(mean).otherwise(-mean)
    pl.read_parquet(path).with_columns(truth=truth).write_parquet(path)


def assert_reproduces_study_scores(ranker, result_paths, clips):
    for attribute, entry in ranker.manifest.attributes.items():
        expected = read_seed_averaged_scores(result_paths.study_directory / "scores.parquet", entry.method, attribute)
        files = clips.join(expected, on="clip").sort("clip")["audio"].to_list()
        assert ranker.score(files)[f"{attribute}_score"].to_numpy() == pytest.approx(expected["score"], abs=1e-4)
        assert ranker.score(files[-1])[f"{attribute}_score"][0] == pytest.approx(expected["score"][-1], abs=1e-4)


def assert_test_tau_is_recorded(ranker, result_paths):
    for attribute, entry in ranker.manifest.attributes.items():
        test = read_seed_averaged_scores(result_paths.study_directory / "scores.parquet", entry.method, attribute)
        assert entry.test_tau == {"made-up": pytest.approx(kendalltau(test["score"], test["truth"]).statistic)}


def test_a_split_by_recording_is_named_on_the_ranking_page(project_directory, tmp_path):
    study, result_paths, clips = write_study(project_directory, [RIDGE])
    assert "split_unit" not in (export_ranker(study, result_paths) / "ranker.json").read_text()
    split_path = result_paths.study_directory / "split.parquet"
    pl.read_parquet(split_path).with_columns(speaker=pl.lit("rec-0123abcd")).write_parquet(split_path)
    ranker = Ranker.load(export_ranker(study, result_paths))
    run_search([Path(clips["audio"][0])], tmp_path / "found", tmp_path / "cache", ranker)
    assert "split by recording" in (tmp_path / "found" / "ranking.html").read_text()


def test_the_best_method_is_selected_on_dev_regardless_of_test(project_directory):
    study, result_paths, clips = write_study(project_directory, [RELU, SIGMOID, RIDGE])
    make_method_best(result_paths.work_directory / "dev_scores.parquet", "sig/moid")
    assert_test_tau_is_recorded(Ranker.load(export_ranker(study, result_paths)), result_paths)
    make_method_best(result_paths.study_directory / "scores.parquet", "ridge")
    ranker = Ranker.load(export_ranker(study, result_paths))
    assert [entry.method for entry in ranker.manifest.attributes.values()] == ["sig/moid", "sig/moid"]
    assert_reproduces_study_scores(ranker, result_paths, clips)


def test_an_ensemble_with_a_local_encoder_scores_the_same_after_a_move(project_directory, tmp_path):
    import transformers

    transformers.set_seed(0)
    sizes = {"d_model": 8, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8, "encoder_layers": 1, "decoder_layers": 1}
    config = transformers.WhisperConfig(encoder_attention_heads=1, decoder_attention_heads=1, **sizes)
    transformers.WhisperModel(config).save_pretrained(project_directory / "whisper")
    concatenated = RIDGE | {"features": [{"encoder": "./whisper"}, "egemaps"]}
    study, result_paths, clips = write_study(
        project_directory, [{"name": "both", "average_of": ["relu", "ridge"]}, RELU, concatenated]
    )
    make_method_best(result_paths.work_directory / "dev_scores.parquet", "both")
    moved = shutil.move(export_ranker(study, result_paths), tmp_path / "moved")
    shutil.rmtree(project_directory / "whisper")

    ranker = Ranker.load(moved)
    assert {entry.method for entry in ranker.manifest.attributes.values()} == {"both"}
    assert str(project_directory) not in (moved / "ranker.json").read_text()
    assert {path.suffix for path in moved.rglob("*") if path.is_file()} == {".json", ".safetensors"}
    assert_reproduces_study_scores(ranker, result_paths, clips)
    files = find_audio_files([project_directory / "audio"])[:3]
    segments = segment_and_score_recordings(ranker, probe_audio_tracks(files, tmp_path), tmp_path).segments.sort("file")
    assert segments["scores"].to_numpy()[:, 0] == pytest.approx(ranker.score(files)["arousal_score"], abs=1e-4)


def test_folds_are_averaged(project_directory):
    study, result_paths, clips = write_study(project_directory, [RELU], split={"folds": 3})
    vectors = read_feature_matrix(study.features, clips, result_paths.feature_store)
    member_scores = [
        Scorer()(
            load_models(result_paths.get_model_path("relu", seed, fold)),
            Standardizer.load(result_paths.get_standardizer_path("egemaps", fold)).transform(vectors),
        )["valence"]
        for seed in range(2)
        for fold in range(3)
    ]
    scored = Ranker.load(export_ranker(study, result_paths)).score_vectors(vectors)
    assert scored["valence_score"].to_numpy() == pytest.approx(np.mean(member_scores, axis=0), abs=1e-5)


@pytest.mark.slow
def test_networks_over_the_size_limit_are_distilled_into_a_similar_student(project_directory):
    methods = [{"name": "both", "average_of": ["relu", "ridge"]}, RELU, RIDGE]
    study, result_paths, clips = write_study(project_directory, methods, features="is13", split={"folds": 3})
    make_method_best(result_paths.work_directory / "dev_scores.parquet", "both")
    vectors = read_feature_matrix(study.features, clips, result_paths.feature_store)
    expected = Ranker.load(export_ranker(study, result_paths)).score_vectors(vectors)

    distilled_ranker = Ranker.load(export_ranker(study.model_copy(update={"ranker_mb": 1}), result_paths))
    assert sum(path.stat().st_size for path in distilled_ranker.directory.rglob("*") if path.is_file()) <= 1e6
    assert [model.stands_for for model in distilled_ranker.manifest.models] == [9]
    for column in ("arousal_score", "valence_score"):
        assert distilled_ranker.score_vectors(vectors)[column].to_numpy() == pytest.approx(expected[column], abs=0.1)


def test_distillation_ignores_test_clips(project_directory):
    study, result_paths, _ = write_study(project_directory, [RELU], features={"table": "vectors.csv"})
    study = study.model_copy(update={"ranker_mb": 0.002})
    expected = Ranker.load(export_ranker(study, result_paths)).manifest
    assert [model.stands_for for model in expected.models] == [2]
    is_test = pl.col("clip").is_in(
        pl.read_parquet(result_paths.study_directory / "split.parquet").filter(part="test")["clip"].implode()
    )
    vectors = pl.read_csv(project_directory / "vectors.csv")
    vectors.with_columns(x=pl.when(is_test).then(-pl.col("x")).otherwise("x")).write_csv(
        project_directory / "vectors.csv"
    )
    actual = Ranker.load(export_ranker(study, result_paths)).manifest
    assert actual.sha256 == expected.sha256
    assert actual.attributes["arousal"].test_tau != expected.attributes["arousal"].test_tau


def test_a_distilled_ranker_records_the_students_taus_and_reference(project_directory):
    study, result_paths, clips = write_study(project_directory, [RELU], features="is13", clips=48)
    ranker = Ranker.load(export_ranker(study.model_copy(update={"ranker_mb": 0.24}), result_paths))
    student_scores = ranker.score_vectors(
        read_feature_matrix(study.features, clips, result_paths.feature_store)
    ).with_columns(clips["clip"])
    for name, entry in ranker.manifest.attributes.items():
        dev, test = (
            read_seed_averaged_scores(path, "relu", name).join(student_scores, "clip")
            for path in (
                result_paths.work_directory / "dev_scores.parquet",
                result_paths.study_directory / "scores.parquet",
            )
        )
        assert test[f"{name}_score"].to_numpy() != pytest.approx(test["score"], abs=0.01)
        taus = [kendalltau(rows[f"{name}_score"], rows["truth"]).statistic for rows in (dev, test)]
        assert [entry.dev_tau, entry.test_tau["made-up"]] == pytest.approx(taus)
        assert ranker.reference[f"scores/{name}"] == pytest.approx(dev[f"{name}_score"].sort(), abs=1e-5)


def test_the_substituted_scores_include_models_that_were_not_distilled():
    rows = {"attribute": "arousal", "corpus": "a", "clip": ["x", "y"]}
    scores = pl.concat(pl.DataFrame(rows | {"method": name, "score": [2.0, 4.0]}) for name in ("mlp", "recurrent"))
    methods = (SimpleNamespace(name=name, model=name) for name in ("mlp", "recurrent"))
    members = [EnsembleMember(method, 0, seed, 0, {"arousal": 0.25}) for method in methods for seed in range(2)]
    student_scores = pl.DataFrame(rows | {"score": [10.0, 20.0]})
    assert _substitute_student_scores(scores, [student_scores], members)["score"].to_list() == [11, 22, 11, 22]


def test_a_method_that_accepts_audio_is_preferred_to_a_better_one_on_a_table(project_directory):
    study, result_paths, _ = write_study(project_directory, [TABLE, RIDGE])
    make_method_best(result_paths.work_directory / "dev_scores.parquet", "table")
    assert Ranker.load(export_ranker(study, result_paths)).manifest.attributes["arousal"].method == "ridge"


def test_a_ranker_of_a_table_scores_vectors_and_refuses_audio(project_directory):
    study, result_paths, clips = write_study(project_directory, [TABLE])
    ranker = Ranker.load(export_ranker(study, result_paths))
    expected = read_seed_averaged_scores(result_paths.study_directory / "scores.parquet", "table", "arousal")
    vectors = (
        pl.read_csv(project_directory / "vectors.csv")
        .join(expected, on="clip")
        .sort("clip")
        .select("x", "y")
        .to_numpy()
    )
    assert ranker.score_vectors(vectors)["arousal_score"].to_numpy() == pytest.approx(expected["score"], abs=1e-5)
    with pytest.raises(QaprefError, match=r"precomputed vectors \(vectors.csv\)"):
        ranker.score(clips["audio"][0])
    with pytest.raises(QaprefError, match="takes 2 features, not 3"):
        ranker.score_vectors(np.zeros((1, 3)))


def test_the_same_study_gives_the_same_ranker(project_directory):
    study, result_paths, _ = write_study(project_directory, [RELU, RIDGE])
    first, second = (json.loads((export_ranker(study, result_paths) / "ranker.json").read_text()) for _ in range(2))
    assert first == second
    assert tuple(first["attributes"]) == ATTRIBUTES


def test_neither_export_nor_search_imports_torch():
    code = "import sys, qapref.ranker.export, qapref.retrieval.result_export; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_reexport_keeps_user_files_and_removes_format_1_models(tmp_path):
    study, result_paths, _ = write_study(tmp_path, ["ridge"])
    ranker_directory = shutil.copytree(STORED_RANKER, result_paths.study_directory / "ranker")
    (ranker_directory / "models" / "notes.txt").write_text("mine")
    for _ in range(2):
        manifest = Ranker.load(export_ranker(study, result_paths)).manifest
        assert {f"models/{path.name}" for path in ranker_directory.glob("models/*")} == {
            "models/notes.txt",
            *(name for model in manifest.models for name in (model.file, model.scaling)),
        }
    assert manifest.sound.ranges["level"][0] < manifest.sound.level < manifest.sound.ranges["level"][1]
