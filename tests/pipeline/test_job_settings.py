"""A workflow script can read only the settings that its rule passes."""

import json
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from support.study_runner import run_study

from qapref.config.base_model import UndeclaredSettingError
from qapref.config.loading import parse_study
from qapref.pipeline.job_context import JobContext
from qapref.pipeline.job_plan import JobPlan
from qapref.ranker.inference import Ranker
from qapref.result_paths import ResultPaths

SETTINGS = {
    "corpora": [{"name": "toy", "format": "synthetic", "threshold": 2, "margin": 0.5}],
    "split": {"folds": 3, "seed": 4},
    "preset": "best",
    "seeds": 2,
}


@pytest.fixture
def plan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    study = parse_study(SETTINGS, tmp_path / "study.yaml")
    return JobPlan(study, ResultPaths(study.study))


def load_job_study(settings):
    return JobContext(SimpleNamespace(config={"study": "study"}, params=SimpleNamespace(settings=settings))).study


@pytest.mark.parametrize(
    "read_setting",
    [
        lambda study: study.seeds,
        lambda study: study.split.seed,
        lambda study: study.corpora[0].margin,
        lambda study: study.corpora[0].model_copy().use,
        lambda study: study.trained_methods,
        lambda study: study.get_import_settings(study.corpora[0]),
        lambda study: getattr(study, "attributes", None),
    ],
)
def test_reading_an_undeclared_setting_raises(plan, read_setting):
    study = load_job_study(plan.dump_settings("split.folds", corpus_keys=["threshold"]))
    assert (study.folds, study.corpora[0].threshold) == (range(3), 2)
    with pytest.raises(UndeclaredSettingError, match="was not passed"):
        read_setting(study)


def test_all_settings_round_trip(plan):
    assert load_job_study(plan.dump_all_settings()).model_dump() == plan.study.model_dump()


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("qa", {"threshold"}),
        ("mean", {"margin"}),
        ({"rule": "mean", "margin": "match"}, {"threshold"}),
        ("plurality", set()),
    ],
)
def test_a_label_rule_depends_only_on_the_corpus_keys_that_it_reads(tmp_path, labels, expected):
    study = parse_study(SETTINGS | {"methods": [{"loss": "ranknet", "labels": labels}]}, tmp_path / "study.yaml")
    plan = JobPlan(study, ResultPaths(study.study))
    (corpus,) = json.loads(plan.dump_study_settings_for_labels(*plan.labels))["corpora"]
    assert corpus.keys() & {"threshold", "margin"} == expected


@pytest.mark.slow
def test_a_distilled_ranker_with_folds_preserves_the_held_out_taus_and_percentiles(tmp_path):
    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((90, 600), np.float32)
    clips = pl.DataFrame({"file": [f"{index}.wav" for index in range(90)]})
    ratings = np.clip(np.round(4 + vectors[:, :20].sum(axis=1) / 4), 1, 7)
    clips.with_columns(speaker=pl.int_range(90) % 9, arousal=ratings).write_csv(tmp_path / "ratings.csv")
    clips.hstack(pl.DataFrame(vectors, [f"x{index}" for index in range(600)])).write_parquet(
        tmp_path / "vectors.parquet"
    )
    settings = {
        "corpora": [{"name": "toy", "path": "ratings.csv"}],
        "features": {"table": "vectors.parquet"},
        "seeds": 1,
        "split": {"folds": 3},
        "methods": ["regression"],
        "training": {"epochs": 5},
    }

    def export_with_limit(ranker_mb):
        run_study(tmp_path, settings | {"ranker_mb": ranker_mb}, "--until", "export_ranker")
        ranker = Ranker.load(tmp_path / "results/studies/study/ranker")
        return ranker.manifest, ranker.score_vectors(vectors)["arousal"].to_numpy()

    (expected, expected_percentiles), (distilled, percentiles) = map(export_with_limit, (25, 1))
    assert (len(expected.models), [model.stands_for for model in distilled.models]) == (3, [3])
    assert distilled.attributes == expected.attributes
    assert np.abs(percentiles - expected_percentiles).mean() < 3
