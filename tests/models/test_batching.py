import dataclasses

import numpy as np
import polars as pl
import soundfile
import torch
from support.corpus_factories import make_study

from qapref.audio.loading import SAMPLE_RATE, hash_waveform
from qapref.config.registry import MODELS
from qapref.features.extraction import extract_missing_shard_features
from qapref.features.fold_inputs import read_stored_frames
from qapref.features.matrix import build_fold_inputs_and_standardizer
from qapref.models.batching import create_model_inputs


def test_a_model_that_reads_waveforms_gets_each_clips_samples_unscaled(tmp_path, monkeypatch):
    monkeypatch.setitem(MODELS, "recurrent", dataclasses.replace(MODELS["recurrent"], input_type="waveforms"))
    features = make_study(methods=[{"name": "m", "loss": "ranknet", "model": "recurrent"}]).methods[0].features
    rng = np.random.default_rng(0)
    signals = [rng.normal(0, level, count).astype(np.float32) for level, count in [(0.1, 3201), (1e-4, 8000)]]
    files = [str(tmp_path / f"{index}.wav") for index in range(2)]
    for file, signal in zip(files, signals, strict=True):
        soundfile.write(file, signal, SAMPLE_RATE, "FLOAT")
    keys = [hash_waveform(signal, SAMPLE_RATE) for signal in signals]
    clips = pl.DataFrame({"key": keys, "audio": files, "start": None, "end": None, "part": "train"})

    extract_missing_shard_features(clips, features[0], tmp_path)
    stored_keys, standardizer = build_fold_inputs_and_standardizer(features, clips, tmp_path)
    inputs = create_model_inputs(
        read_stored_frames(features, stored_keys, tmp_path).copy_with_standardizer(standardizer),
        torch.device("cpu"),
        features=features,
    )
    samples, sample_counts = inputs.get_batch(np.array([1, 0]))
    assert sample_counts.tolist() == [8000, 3201] and inputs.lengths.tolist() == [11, 25]
    np.testing.assert_allclose(samples, [signals[1], np.pad(signals[0], (0, 4799))], rtol=2**-11, atol=1e-9)
