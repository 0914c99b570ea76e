"""Synthetic features and ratings at the size of the 2018 study, for timing. They do not model speech."""

from collections.abc import Callable

import numpy as np
import polars as pl

from benchmarks.synthetic_ratings import make_rated_corpus
from qapref.config.label_rules import LabelSettings
from qapref.config.methods import Training
from qapref.corpora.corpus import Corpus
from qapref.labels.dispatch import build_pairs
from qapref.labels.ground_truth import add_ground_truth
from qapref.training.train_method import TrainingResult, train_method

PARTITION_SIZES_2018 = {"train": 12_835, "dev": 2_614, "test": 7_181}
WIDTH = 6373
_FACTOR_COUNT = 64


class TrainingProblem:
    """The inputs of a training job: the feature `matrix`, `clips` with their ground truth, and the `corpus`."""

    def __init__(self, matrix: np.ndarray, clips: pl.DataFrame, corpus: Corpus) -> None:
        self.matrix, self.clips, self.corpus = matrix, clips, corpus

    def build_train_pairs(self, labels: LabelSettings) -> dict:
        """Return the pairs of the train clips under `labels`, by attribute."""
        train = self.clips.filter(part="train")["clip"]
        return {name: build_pairs(self.corpus, name, labels, train) for name in self.clips["truth"].struct.fields}

    def train(
        self, seed: int = 0, rule: str = "qa", progress: Callable = lambda _: None, **training: object
    ) -> TrainingResult:
        """Run one RankNet job for all attributes, with the label `rule` and the `training` keys."""
        settings = Training(**training).model_dump()
        pairs = self.build_train_pairs(LabelSettings(rule=rule))
        return train_method("ranknet", settings, seed, self.matrix, self.clips, pairs, progress)


def make_synthetic_problem(scale: float = 1.0, attribute_count: int = 3, width: int = WIDTH) -> TrainingProblem:
    """Return a problem with `scale` times the 2018 study's clips, and `width` correlated features.

    The features are driven by 64 factors, of which the attributes are noisy, partly non-linear functions.
    """
    rng = np.random.default_rng(0)
    partitions = [part for part, count in PARTITION_SIZES_2018.items() for _ in range(round(count * scale))]
    factors = rng.standard_normal((len(partitions), _FACTOR_COUNT), np.float32)
    matrix = rng.standard_normal((len(partitions), width), np.float32)
    loadings = rng.standard_normal((_FACTOR_COUNT, width), np.float32) / _FACTOR_COUNT**0.5
    for start in range(0, len(partitions), 2048):
        rows = slice(start, start + 2048)
        matrix[rows] = ((matrix[rows] + factors[rows] @ loadings) / 2**0.5).clip(-3, 3)
    units = factors @ rng.normal(size=(_FACTOR_COUNT, 8)) / _FACTOR_COUNT**0.5
    latent = np.maximum(units, 0) @ rng.normal(size=(8, attribute_count))
    latent = (latent - latent.mean(0)) / latent.std(0) * 0.8 + rng.normal(size=latent.shape) * 0.6
    corpus = make_rated_corpus(latent, rng)
    split = corpus.clips.with_columns(
        part=pl.Series(partitions), fold=0, source=pl.lit("synthetic"), corpus=pl.lit("synthetic")
    )
    return TrainingProblem(matrix, add_ground_truth(split, {"synthetic": corpus}, list(corpus.attributes)), corpus)
