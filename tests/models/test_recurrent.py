from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from scipy.stats import kendalltau
from support.gpu import needs_gpu
from support.study_runner import TINY_STUDY, run_study
from support.synthetic_frames import TEST, flatten_weights, make_ordered_clips, train_on_frames
from support.tiny_encoders import save_encoder
from torch.nn.utils.rnn import pad_sequence

from qapref import QaprefError, Ranker
from qapref.features.ragged_frames import RaggedFrames
from qapref.models.base import ModelSpec
from qapref.models.recurrent import Recurrent
from qapref.retrieval.chunking import probe_audio_tracks
from qapref.retrieval.search import segment_and_score_recordings

CLIPS, RATINGS = make_ordered_clips()
SMALL_METHOD = {"model": "recurrent", "hidden": 16, "stride": 2, "learning_rate": 0.02, "epochs": 10, "dropout": 0.1}


def compute_test_tau(result):
    return kendalltau(*result.scores.filter(part="test").select("score", "truth")).statistic


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_a_recurrent_model_learns_the_order_of_frames(cell):
    assert (
        compute_test_tau(train_on_frames(RaggedFrames.from_arrays([CLIPS]), RATINGS, SMALL_METHOD | {"cell": cell}))
        > 0.8
    )


def test_a_pooled_model_cannot_learn_the_order_of_frames():
    pooled = np.float32([np.hstack([clip.mean(0), clip.std(0), clip.min(0), clip.max(0)]) for clip in CLIPS])
    standardized = (pooled - pooled.mean(0)) / pooled.std(0)
    assert abs(compute_test_tau(train_on_frames(standardized, RATINGS, {"hidden": 32, "epochs": 60}))) < 0.15


@pytest.mark.parametrize("settings", [{}, {"loss": "ccc"}, {"sampling": "pairs", "pairs": 64}], ids=str)
def test_test_clips_do_not_affect_training(settings):
    method = SMALL_METHOD | {"epochs": 2} | settings
    clips, ratings = CLIPS[: TEST.start] + [-9 * clip[::2] for clip in CLIPS[TEST]], RATINGS.copy()
    ratings[TEST] = 7 - ratings[TEST]
    first, second = (
        train_on_frames(RaggedFrames.from_arrays([CLIPS]), RATINGS, method),
        train_on_frames(RaggedFrames.from_arrays([clips]), ratings, method),
    )
    assert (flatten_weights(first) == flatten_weights(second)).all() and first.models[0].mean == second.models[0].mean


@pytest.mark.parametrize("cell", ["lstm", "gru"])
@torch.no_grad()
def test_padded_scores_match_torchs_bidirectional_module_on_single_clips(cell):
    model = Recurrent(ModelSpec(2, 6, {"cell": cell, "stride": 3, "layers": 2, "hidden": 5, "dropout": 0.5})).eval()
    reference = getattr(torch.nn, cell.upper())(10, 5, num_layers=2, bidirectional=True)
    for suffix, layers in (("", model.onward), ("_reverse", model.backward)):
        for layer_index, layer in enumerate(layers):
            for name, parameter in layer.named_parameters():
                reference.get_parameter(f"{name[:-1]}{layer_index}{suffix}").copy_(parameter)

    def score_unpadded(clip):
        states = reference(model.steps(torch.cat([clip, torch.zeros(-len(clip) % 3, 6)]).reshape(-1, 18)))[0]
        return (model.attention(states).softmax(0) * model.values(states)).sum(0)

    clips = [torch.from_numpy(CLIPS[length][:length]) for length in (1, 3, 4, 12, 8)]
    batched_scores = model(pad_sequence(clips, batch_first=True), torch.tensor(list(map(len, clips))))
    torch.testing.assert_close(batched_scores, torch.stack(list(map(score_unpadded, clips)), 1))


@needs_gpu
@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_a_recurrent_model_learns_on_a_gpu(cell, tmp_path):
    method = SMALL_METHOD | {"cell": cell, "device": "cuda"}
    assert (
        compute_test_tau(
            train_on_frames(RaggedFrames.from_arrays([CLIPS]), RATINGS, method, checkpoint_directory=tmp_path)
        )
        > 0.8
    )


@pytest.mark.slow
def test_a_study_exports_a_report_and_a_ranker_that_reproduces_its_scores(tmp_path):
    save_encoder(tmp_path / "tiny")
    recurrent = {"name": "frames", "loss": "ranknet", "model": "recurrent", "hidden": 8}
    recurrent["features"] = ["egemaps", {"encoder": "tiny", "layers": 2}]
    run_study(
        tmp_path, TINY_STUDY | {"methods": [recurrent, "ridge", {"name": "both", "average_of": ["frames", "ridge"]}]}
    )
    study = tmp_path / "results/studies/study"
    assert "bidirectional LSTM" in (study / "report.html").read_text()
    assert not list(study.glob("work/checkpoints/*/*"))

    audit = pl.read_parquet(tmp_path / "results/corpora/toy/audit.parquet")
    ranker = Ranker.load(study / "ranker")
    assert "recurrent" in {entry.kind for entry in ranker.manifest.models}
    study_scores = (
        pl.read_parquet(study / "scores.parquet").join(audit.select("clip", "audio"), on="clip").sort("audio")
    )
    files = study_scores["audio"].unique(maintain_order=True).to_list()
    ranker_scores = ranker.score(files)
    for attribute, entry in ranker.manifest.attributes.items():
        expected = study_scores.filter(attribute=attribute, method=entry.method)["score"]
        np.testing.assert_allclose(ranker_scores[f"{attribute}_score"], expected, atol=1e-4)

    cache = tmp_path / "cache"
    first, second = (
        segment_and_score_recordings(ranker, probe_audio_tracks(list(map(Path, files)), cache), cache) for _ in range(2)
    )
    expected = ranker_scores.select(f"{attribute}_score" for attribute in ranker.attributes)
    np.testing.assert_allclose(first.segments.sort("file")["scores"].to_numpy(), expected, atol=1e-4)
    assert (first.extracted_count, second.extracted_count) == (len(files), 0)
    assert not list(cache.glob("features/*frames*"))
    with pytest.raises(QaprefError, match="reads frames"):
        ranker.score_vectors(np.zeros((1, 88)))
