import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.study_runner import TINY_STUDY

from qapref.config.loading import parse_study
from qapref.config.model_sizes import ModelSize
from qapref.config.registry import MODELS
from qapref.pipeline import resource_estimates
from qapref.pipeline.host_resources import HostResources
from qapref.pipeline.job_plan import JobPlan
from qapref.pipeline.resource_estimates import (
    MACHINE_CAPACITY,
    ResourceEstimate,
    ResourceEstimator,
    build_resource_callbacks,
)
from qapref.result_paths import ResultPaths

TRAINING_ESTIMATE = ResourceEstimate(1500, 5, "auto", shared_mb=600)


def count_concurrent_jobs(monkeypatch, cores, memory_mb, gpus):
    monkeypatch.setattr(
        resource_estimates, "get_host_resources", lambda: HostResources(cores, memory_mb, dict(enumerate(gpus)))
    )
    return MACHINE_CAPACITY // build_resource_callbacks(lambda _: TRAINING_ESTIMATE)["machine"](None, threads=1)


@pytest.mark.parametrize(
    ("cores", "memory_mb", "gpus", "expected_count"),
    [
        (2, 24_000, [], 2),
        (16, 16_000, [], 16),
        (16, 4_300, [], 4),
        (16, 500, [], 1),
        (16, 128_000, [8_000], 2),
        (16, 128_000, [100], 1),
        (16, 128_000, [100, 8_000, 11_000], 5),
    ],
)
def test_concurrency_is_limited_by_the_scarcest_resource(monkeypatch, cores, memory_mb, gpus, expected_count):
    assert count_concurrent_jobs(monkeypatch, cores, memory_mb, gpus) == expected_count


def test_on_a_cluster_node_the_gpu_limits_concurrency_and_memory_does_not(monkeypatch):
    monkeypatch.setattr(resource_estimates, "is_cluster_run", lambda: True)
    assert count_concurrent_jobs(monkeypatch, 8, 500, [11_000]) == 3


def test_a_retry_doubles_the_request():
    resources = build_resource_callbacks(lambda _: TRAINING_ESTIMATE)
    assert [resources["mem_mb"](None, attempt) for attempt in (1, 2)] == [1500, 3000]
    assert [resources["runtime"](None, attempt) for attempt in (1, 2)] == [15, 30]


@pytest.mark.parametrize(
    ("settings", "layers", "weights_mb"),  # the published models' encoders, in float32
    [
        ({"d_model": 512, "encoder_ffn_dim": 2048, "encoder_layers": 6}, None, 82),
        ({"d_model": 1280, "encoder_ffn_dim": 5120, "encoder_layers": 32}, None, 2548),
        ({"d_model": 1280, "encoder_ffn_dim": 5120, "encoder_layers": 32}, 8, 660),
        ({"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 24}, None, 1262),
    ],
)
def test_an_encoders_memory_estimate_scales_with_its_size(tmp_path, settings, layers, weights_mb):
    features = {"encoder": "some/model", "layers": layers}
    study = parse_study(TINY_STUDY | {"features": features, "training": {"device": "cuda"}}, Path("study.yaml"))
    estimator, key = ResourceEstimator(JobPlan(study, ResultPaths("study", tmp_path))), study.feature_sets[0].key
    estimator.get_encoder_config_path(key).parent.mkdir(parents=True)
    estimator.get_encoder_config_path(key).write_text(json.dumps(settings))
    for estimate in (estimator.estimate_extract(SimpleNamespace(feature_set=key)), estimator.estimate_scan(None)):
        assert 1.2 * weights_mb < estimate.mem_mb - 1400 < 1.4 * weights_mb + 400
        assert estimate.device == "cuda" and estimate.gpu_mb > 1.2 * weights_mb


def test_storing_waveforms_needs_no_gpu_and_training_on_them_does(tmp_path):
    method = {"name": "m", "loss": "ranknet", "model": "fine-tune", "tuned_layers": "all"}
    overrides = {"features": {"encoder": "some/model"}, "training": {"device": "cuda"}, "methods": [method]}
    study = parse_study(TINY_STUDY | overrides, Path("study.yaml"))
    estimator = ResourceEstimator(JobPlan(study, ResultPaths("study", tmp_path)))
    assert estimator.estimate_extract(SimpleNamespace(feature_set=study.feature_sets[0].key)).device == "cpu"
    assert estimator.estimate_train(SimpleNamespace(method="m"), tmp_path / "none").device == "cuda"


@pytest.mark.parametrize("model", ["mlp", "recurrent", "fine-tune"])
def test_a_training_job_is_sized_by_its_models_registry_entry(tmp_path, monkeypatch, model):
    overrides = {"features": {"encoder": "some/model"}, "methods": [{"name": "m", "loss": "ranknet", "model": model}]}
    estimator = ResourceEstimator(
        JobPlan(parse_study(TINY_STUDY | overrides, Path("study.yaml")), ResultPaths("study", tmp_path))
    )
    estimates = []
    for size in (ModelSize(1e9, 1000), ModelSize(3e9, 6000)):
        monkeypatch.setitem(MODELS, model, replace(MODELS[model], estimate_size=lambda *_, size=size: size))
        estimates.append(estimator.estimate_train(SimpleNamespace(method="m"), tmp_path / "absent"))
    small, large = estimates
    assert large.mem_mb - small.mem_mb == pytest.approx(5000)
    assert large.minutes / small.minutes == pytest.approx(3, rel=0.01)
