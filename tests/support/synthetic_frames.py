"""A synthetic task whose ratings depend only on the order of a clip's frames."""

from pathlib import Path

import numpy as np
import polars as pl

from qapref.config.loading import parse_study
from qapref.labels.dispatch import build_pairs
from qapref.labels.ground_truth import add_ground_truth
from qapref.training.train_method import train_method
from support.corpus_factories import make_corpus

PARTS = ["train"] * 192 + ["dev"] * 48 + ["test"] * 160
TEST = slice(240, None)


def make_ordered_clips(seed=0):
    """Return clips of six noisy one-hot segments of random lengths, and ratings that give segment 0's position."""
    rng = np.random.default_rng(seed)
    orders = [rng.permutation(6) for _ in PARTS]
    sound_sequences = [np.repeat(order, rng.integers(2, 5, 6)) for order in orders]
    clips = [
        (np.eye(6)[sequence] + rng.normal(0, 0.1, (len(sequence), 6))).astype(np.float32)
        for sequence in sound_sequences
    ]
    return clips, np.array([[1 + order.argmin()] * 3 for order in orders])


def train_on_frames(inputs, ratings, method, progress=lambda _: None, **options):
    """Train the study-file entry `method` on `inputs` split by `PARTS`. `options` are passed to `train_method`."""
    settings = {"corpora": [{"name": "a", "path": "a.csv"}], "methods": [{"loss": "ranknet", "device": "cpu"} | method]}
    (method,) = parse_study(settings, Path("study.yaml")).methods
    corpus = make_corpus(ratings)
    split = corpus.clips.with_columns(part=pl.Series(PARTS), fold=0, source=pl.lit("a"), corpus=pl.lit("a"))
    clips = add_ground_truth(split, {"a": corpus}, ["arousal"])
    pairs = method.labels and {"arousal": build_pairs(corpus, "arousal", method.labels, clips["clip"][:192])}
    training = method.training.model_dump()
    return train_method(method.loss, training, 0, inputs, clips, pairs, progress, model=method.model, **options)


def flatten_weights(result):
    return np.concatenate([model.tensors[name].ravel() for model in result.models for name in sorted(model.tensors)])
