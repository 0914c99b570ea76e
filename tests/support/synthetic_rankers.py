"""Helpers for ranker and search tests: a study with synthetic models, the stored ranker, and synthetic audio."""

from pathlib import Path

import numpy as np
import polars as pl

from qapref.audio.loading import SAMPLE_RATE
from qapref.audio.validation import hash_and_validate_clips
from qapref.config.features import get_features_key
from qapref.config.loading import parse_study
from qapref.config.retrieval import SearchSettings
from qapref.features.extraction import extract_missing_shard_features
from qapref.features.matrix import read_feature_matrix
from qapref.features.standardization import Standardizer
from qapref.importers import synthetic
from qapref.models.fitted_model import FittedModel, save_models
from qapref.models.numpy_mlp import run_mlp
from qapref.ranker.inference import Ranker
from qapref.result_paths import ResultPaths
from qapref.retrieval.chunking import probe_audio_tracks
from qapref.retrieval.result_export import write_search_results
from qapref.retrieval.search import merge_shard_search_results, segment_and_score_recordings
from qapref.synthetic.synthesizer import Voice, synthesize_phrase

STORED_RANKER = Path(__file__).parents[1] / "stored_formats" / "ranker_1"  # eGeMAPS, arousal and valence, synthetic
ATTRIBUTES = ("arousal", "valence")


def write_study(directory, methods, *, clips=18, **settings):
    """Write the files that the ranker export reads. Return the study, its `ResultPaths` and its audited clips."""
    corpus = {"name": "made-up", "format": "synthetic", "audio": "audio", "synthetic": {"clips": clips, "speakers": 6}}
    study_settings = {"corpora": [corpus], "features": "egemaps", "seeds": 2, "methods": methods} | settings
    study = parse_study(study_settings, directory / "made-up.yaml")
    result_paths = ResultPaths(study.study, directory / "results")
    corpus_tables = synthetic.read_corpus(study.corpora[0])
    table = hash_and_validate_clips(corpus_tables.clips, directory / "audit-cache", threads=1).with_columns(
        source=pl.lit("made-up")
    )
    result_paths.get_corpus_directory("made-up").mkdir(parents=True, exist_ok=True)
    table.drop("source").write_parquet(result_paths.get_corpus_directory("made-up") / "audit.parquet")
    for feature_set in study.feature_sets:
        if feature_set.table:
            vectors = pl.DataFrame({"clip": table["clip"], "x": np.arange(clips), "y": np.cos(range(clips))})
            vectors.write_csv(feature_set.table)
        else:
            extract_missing_shard_features(table, feature_set, result_paths.feature_store)
    targets = corpus_tables.ratings.group_by("clip").agg(pl.col(ATTRIBUTES).mean()).sort("clip")

    splits, scores = [], []
    for fold in study.folds:
        parts = np.array(["train", "dev", "test"])[(np.arange(clips) * 3 // clips + fold) % 3]
        splits.append(
            table.select(
                "source",
                "clip",
                "key",
                corpus="source",
                recording=pl.lit(None, pl.String),
                session=pl.lit(None, pl.String),
                fold=fold,
                part=pl.Series(parts),
            )
        )
        for method in study.trained_methods:
            for seed, attribute, attribute_scores in _fit_and_score(
                study, result_paths, method, fold, table, targets, parts
            ):
                job_columns = {"method": pl.lit(method.name), "attribute": pl.lit(attribute), "seed": seed}
                scores.append(splits[-1].with_columns(**job_columns, score=attribute_scores, truth=targets[attribute]))
    scores = pl.concat(scores)
    for method in (method for method in study.methods if method.average_of):
        means = scores.filter(pl.col("method").is_in(method.average_of))
        shared_columns = [*splits[0].columns, "attribute", "truth"]
        for keys in ([*shared_columns, "method"], shared_columns):
            means = means.group_by(keys, maintain_order=True).agg(pl.col("score").mean())
        scores = pl.concat([scores, means.with_columns(method=pl.lit(method.name), seed=0).select(scores.columns)])
    pl.concat(splits).with_columns(speaker="part").write_parquet(result_paths.study_directory / "split.parquet")
    scores.drop("recording").filter(part="dev").write_parquet(result_paths.work_directory / "dev_scores.parquet")
    scores.drop("recording").filter(part="test").write_parquet(result_paths.study_directory / "scores.parquet")
    return study, result_paths, table


def _fit_and_score(study, result_paths, method, fold, table, targets, parts):
    """Fit and save a model for each seed and attribute, and yield the seed, the attribute and all clips' scores.

    The output layer is fitted by ridge regression, after a random hidden layer unless `method` is ridge itself.
    """
    raw = read_feature_matrix(method.features, table, result_paths.feature_store)
    standardizer = Standardizer.fit(raw[parts == "train"])
    standardizer.save(result_paths.get_standardizer_path(get_features_key(method.features), fold))
    standardized = standardizer.transform(raw)
    activation = method.training.activation
    for seed in study.get_seeds(method):
        rng = np.random.default_rng(seed)
        weights, biases = [], []
        train_inputs = standardized[parts == "train"]
        if method.loss != "ridge":
            weights = [rng.standard_normal((8, raw.shape[1]), np.float32) / 9]
            biases = [rng.random(8, np.float32)]
            train_inputs = train_inputs @ weights[0].T + biases[0]
            train_inputs = np.maximum(train_inputs, 0) if activation == "relu" else 1 / (1 + np.exp(-train_inputs))
        networks = []
        for attribute in ATTRIBUTES:
            target = targets[attribute].to_numpy()[parts == "train"]
            output_weights = np.linalg.solve(
                train_inputs.T @ train_inputs + 30 * np.eye(train_inputs.shape[1]),
                train_inputs.T @ (target - target.mean()),
            )
            layers = {
                "weight": [*weights, np.float32(output_weights[None])],
                "bias": [*biases, np.zeros(1, np.float32)],
            }
            tensors = {f"{name}{index}": tensor for name in layers for index, tensor in enumerate(layers[name])}
            network = FittedModel("mlp", {"activation": activation}, [attribute], tensors)
            networks.append(network.copy_with_output_statistics(run_mlp(network, standardized[parts == "dev"])))
            yield seed, attribute, networks[-1].convert_outputs_to_scores(run_mlp(network, standardized))[attribute]
        result_paths.get_model_path(method.name, seed, fold).parent.mkdir(parents=True, exist_ok=True)
        save_models(result_paths.get_model_path(method.name, seed, fold), networks)


def make_phrase(arousal=0.0, seconds=2.5, seed=0):
    """Return a synthetic spoken phrase at 16 kHz, as float32."""
    rng = np.random.default_rng(seed)
    voice = Voice("female", 205.0, 1.15, Voice.sample("female", rng).cue_offsets * 0)
    return synthesize_phrase(voice, np.array([arousal, 0, 0]), seconds, rng).astype(np.float32)


def make_recording(seconds, phrases):
    """Return `seconds` of faint noise at 16 kHz, mixed with `phrases`, which maps start times to waveforms."""
    signal = np.random.default_rng(0).normal(0, 1e-3, round(seconds * SAMPLE_RATE)).astype(np.float32)
    for start, samples in phrases.items():
        signal[round(start * SAMPLE_RATE) :][: len(samples)] += samples
    return signal


def run_search(files, output_directory, cache_directory, ranker=None, **search_settings):
    """Do what `qapref rank` does, by default with the stored ranker, and return ranking.csv."""
    ranker = ranker or Ranker.load(STORED_RANKER)
    recordings = probe_audio_tracks(files, cache_directory)
    result = merge_shard_search_results(recordings, [segment_and_score_recordings(ranker, recordings, cache_directory)])
    return write_search_results(ranker, result, SearchSettings(**search_settings), output_directory, cache_directory)
