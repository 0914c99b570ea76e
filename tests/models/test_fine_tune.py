import os
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from safetensors.numpy import load_file
from scipy.stats import kendalltau
from support.gpu import needs_gpu, parametrize_devices
from support.study_runner import TINY_STUDY, run_study
from support.synthetic_frames import PARTS, TEST, flatten_weights, train_on_frames
from support.tiny_encoders import ARCHITECTURES, save_encoder

from qapref import QaprefError
from qapref.audio.loading import MIN_CLIP_SECONDS, SAMPLE_RATE
from qapref.config.features import FeatureSet
from qapref.config.loading import parse_study
from qapref.features.extractor_factory import create_extractor
from qapref.features.ragged_frames import RaggedFrames
from qapref.models.base import ModelSpec
from qapref.models.batching import create_model_inputs
from qapref.models.chunked_forward import forward_in_chunks, predict_outputs
from qapref.models.fine_tune import FineTune

CPU = torch.device("cpu")


def make_noise(seconds, seed=0):
    return np.random.default_rng(seed).normal(0, 0.1, round(seconds * SAMPLE_RATE)).astype(np.float32)


def make_feature_set(directory, tuned):
    if tuned == "all":
        return FeatureSet(encoder=str(directory), frames=True, waveform=True)
    return FeatureSet(encoder=str(directory), frames=True, tuned=tuned)


def build_calibrated_model(directory, signals, tuned=2, device=CPU):
    """Return a model with nonzero adapters, calibrated on `signals`, and their model inputs."""
    feature_set = make_feature_set(directory, tuned)
    frames = RaggedFrames.from_arrays([list(map(create_extractor(feature_set, "cpu"), signals))])
    inputs = create_model_inputs(frames, device, features=[feature_set])
    torch.manual_seed(0)
    model = FineTune(ModelSpec(2, 16, {"tuned_layers": tuned, "lora_rank": 2}, [feature_set])).to(device).eval()
    with torch.no_grad():
        model.calibrate([inputs.get_batch(np.arange(len(signals)))])
        for name, tensor in model.named_parameters():
            if "lora_B" in name:
                tensor.copy_(torch.randn(tensor.shape) / 100)
    return model, inputs


def compute_gradients(model, inputs):
    torch.manual_seed(1)
    model.zero_grad()
    forward_in_chunks(model, inputs, np.arange(len(inputs.lengths))).square().sum().backward()
    return {name: tensor.grad.cpu() for name, tensor in model.named_parameters() if tensor.requires_grad}


@pytest.mark.parametrize(("kind", "tuned"), [*product(ARCHITECTURES, [2, "all"]), ("whisper", 9), ("wavlm", 3)])
@torch.no_grad()
def test_untrained_adapters_reproduce_the_frozen_encoder(tmp_path, kind, tuned):
    save_encoder(tmp_path, kind)
    signals = [
        make_noise(0.7),
        make_noise(MIN_CLIP_SECONDS, 1),
        np.concatenate([make_noise(16, 2), make_noise(15, 3) / 9]),
    ]
    if kind == "whisper":
        signals.append(make_noise(60, 4))  # two windows that take all its positions
    feature_set = make_feature_set(tmp_path, tuned)
    frames = [torch.from_numpy(array).squeeze(1) for array in map(create_extractor(feature_set, "cpu"), signals)]
    model = FineTune(ModelSpec(1, 16, {"lora_rank": 2}, [feature_set])).eval()
    padded = torch.nn.utils.rnn.pad_sequence(frames, batch_first=True)
    statistics = model.encode_clips(padded, torch.tensor(list(map(len, frames))))[0]
    vectors = list(map(create_extractor(FeatureSet(encoder=str(tmp_path)), "cpu"), signals))
    np.testing.assert_allclose(statistics, vectors, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("kind", ["whisper", "wav2vec2", "hubert", "wavlm"])
@pytest.mark.parametrize("tuned", [2, "all"])
def test_every_adapter_trains_and_memory_limits_change_no_gradient(tmp_path, kind, tuned):
    save_encoder(tmp_path, kind)
    model, inputs = build_calibrated_model(tmp_path, [make_noise(0.5 + seed / 10, seed) for seed in range(4)], tuned)
    batched_scores = predict_outputs(model, inputs)
    train_gradients = compute_gradients(model.train(), inputs)
    layers, frontend_adapters = 2, 0
    if tuned == "all":
        layers = 3
        frontend_adapters = 2 if kind == "whisper" else 8
    assert sum("lora_" in name for name in train_gradients) == 2 * (
        layers * (2 if kind == "wavlm" else 6) + frontend_adapters
    )
    assert all(tensor.any() for tensor in train_gradients.values())
    assert all("lora_" in name for name in model.get_trainable_state() if name.startswith("tuned."))

    expected = compute_gradients(model.eval(), inputs)
    model.max_retained_frames = 1  # one clip per chunk, with gradient checkpointing of both chunks and layers
    np.testing.assert_allclose(predict_outputs(model, inputs), batched_scores, atol=1e-3)
    for name, tensor in compute_gradients(model, inputs).items():
        assert (tensor - expected[name]).norm() <= 0.01 * expected[name].norm() + 1e-5, name


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    """A training function, a tiny Whisper's frames of tones, and ratings that follow their pitch."""
    directory = tmp_path_factory.mktemp("whisper")
    save_encoder(directory)
    feature_set = FeatureSet(encoder=str(directory), frames=True, tuned=2)
    extractor = create_extractor(feature_set, "cpu")
    rng = np.random.default_rng(0)
    levels = rng.integers(1, 7, len(PARTS))
    times = [np.arange(rng.integers(1600, 3200)) / SAMPLE_RATE for _ in PARTS]
    tones = [
        np.sin(3000 * level * time) + rng.normal(0, 0.1, len(time)) for level, time in zip(levels, times, strict=True)
    ]
    clips = [extractor(tone.astype(np.float32) / 4) for tone in tones]
    ratings = levels[:, None].repeat(3, 1)

    def train(method, *progress, clips=clips, ratings=ratings, **options):
        method = {"model": "fine-tune", "features": {"encoder": str(directory)}, "tuned_layers": 2} | method
        return train_on_frames(
            RaggedFrames.from_arrays([clips]), ratings, method, *progress, features=[feature_set], **options
        )

    return train, clips, ratings


@parametrize_devices
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_fine_tuning_learns_and_scores_in_float32(task, precision, device, tmp_path):
    method = {"precision": precision, "device": device, "epochs": 4, "learning_rate": 0.01}
    result = task[0](method, checkpoint_directory=tmp_path)
    test_scores = result.scores.filter(part="test")
    assert kendalltau(*test_scores.select("score", "truth")).statistic > 0.7
    assert test_scores["score"].n_unique() == test_scores.height
    assert all(tensor.any() for name, tensor in result.models[0].tensors.items() if "lora_B" in name)


@pytest.mark.parametrize("settings", [{"labels": "soft"}, {"loss": "ccc"}, {"sampling": "pairs", "pairs": 64}], ids=str)
def test_test_clips_do_not_affect_training(task, settings):
    train, clips, ratings = task
    other_clips, other_ratings = clips[: TEST.start] + [-9 * clip[:-1] for clip in clips[TEST]], ratings.copy()
    other_ratings[TEST] = 7 - ratings[TEST]
    method = {"epochs": 2} | settings
    first, second = train(method), train(method, clips=other_clips, ratings=other_ratings)
    assert (flatten_weights(first) == flatten_weights(second)).all() and first.models[0].mean == second.models[0].mean


@parametrize_devices
def test_a_killed_job_resumes_from_its_last_epoch_with_the_same_result(task, device, tmp_path):
    def interrupt_in_epoch_3(state):
        if state.startswith("epoch 3, step 2"):
            raise KeyboardInterrupt

    train, method, notes = task[0], {"epochs": 4, "device": device}, []
    with pytest.raises(KeyboardInterrupt):
        train(method, interrupt_in_epoch_3, checkpoint_directory=tmp_path)
    resumed, expected = train(method, log_note=notes.append, checkpoint_directory=tmp_path), train(method)
    assert notes[0] == "resuming after epoch 2"
    assert (flatten_weights(resumed) == flatten_weights(expected)).all()
    assert resumed.curves.equals(expected.curves) and resumed.scores.equals(expected.scores)


@needs_gpu
@pytest.mark.parametrize("kind", ["whisper", "wav2vec2", "wavlm"])
@pytest.mark.parametrize("tuned", [2, "all"])
def test_gpu_scores_and_gradients_match_the_cpu(tmp_path, kind, tuned):
    save_encoder(tmp_path, kind)
    signals = [make_noise(0.5 + seed / 10, seed) for seed in range(4)]
    cpu_setup, gpu_setup = (
        build_calibrated_model(tmp_path, signals, tuned),
        build_calibrated_model(tmp_path, signals, tuned, torch.device("cuda")),
    )
    np.testing.assert_allclose(predict_outputs(*gpu_setup), predict_outputs(*cpu_setup), atol=1e-2)
    expected = compute_gradients(*cpu_setup)
    for name, tensor in compute_gradients(*gpu_setup).items():
        assert (tensor - expected[name]).norm() <= 0.05 * expected[name].norm() + 1e-4, name


@pytest.mark.parametrize("features", ["egemaps", [{"encoder": "a/b"}, "is13"], {"table": "a.csv"}], ids=str)
def test_fine_tuning_requires_exactly_one_encoder(features):
    method = {"loss": "ranknet", "model": "fine-tune", "features": features}
    with pytest.raises(QaprefError, match="trains one encoder"):
        parse_study(TINY_STUDY | {"methods": [method]}, Path("study.yaml"))


@pytest.mark.parametrize("layers", [2, "all"])
@pytest.mark.slow
def test_a_study_exports_a_report_and_a_ranker_that_reproduces_its_scores(tmp_path, layers):
    save_encoder(tmp_path / "tiny")
    tuned = {"name": "tuned", "loss": "ranknet", "model": "fine-tune", "tuned_layers": layers, "lora_rank": 4}
    run_study(tmp_path, TINY_STUDY | {"features": {"encoder": "tiny"}, "methods": [tuned]})
    study = tmp_path / "results/studies/study"
    assert "LoRA of rank 4" in (study / "report.html").read_text()
    (model_path,) = study.glob("ranker/models/*")
    encoder_tensor_names = [name for name in load_file(model_path) if "tuned." in name]
    assert encoder_tensor_names and all("lora_" in name for name in encoder_tensor_names)

    command = [sys.executable, "-m", "qapref", "rank", study / "ranker", "results/corpora/toy/audio", "--out", "search"]
    environment = os.environ | {"QAPREF_CACHE": str(tmp_path / "cache")}
    process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    name = pl.col("file").str.extract(r"([^/]+)$")
    ranking = pl.read_csv(tmp_path / "search/ranking.csv").with_columns(name)
    audit = pl.read_parquet(tmp_path / "results/corpora/toy/audit.parquet").select("clip", file="audio")
    scores = pl.read_parquet(study / "scores.parquet").join(audit.with_columns(name), "clip")
    for (attribute,), attribute_scores in scores.group_by("attribute"):
        joined = attribute_scores.join(ranking, "file")
        assert joined.height == attribute_scores.height
        np.testing.assert_allclose(joined[f"{attribute}_score"], joined["score"], atol=2e-3)
