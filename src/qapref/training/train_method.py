"""One training job: a method and seed on one fold, from the prepared inputs to models, scores and curves."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl
import torch

from qapref.config.registry import DEFAULT_MODEL, LOSSES
from qapref.features.subspace import TrainingSubspace
from qapref.labels.pairs import Pairs
from qapref.models.batching import ClipFeatures
from qapref.models.chunked_forward import use_deterministic_kernels
from qapref.models.fitted_model import FittedModel
from qapref.models.inference import Scorer
from qapref.models.numpy_mlp import run_mlp
from qapref.training.defaults import PAIRS_PER_EPOCH, Schedule
from qapref.training.early_stopping import EarlyStopping, format_best_taus
from qapref.training.hyperparameters import Hyperparameters, create_loss_function
from qapref.training.loop import Trainer
from qapref.training.partition import Partition
from qapref.training.samplers import BlockSampler, PairSampler, Sampler, TruthSampler

if TYPE_CHECKING:
    from qapref.config.features import FeatureSet

_SCORE_SCHEMA = dict.fromkeys(("attribute", "part", "corpus", "clip"), pl.String) | {
    "score": pl.Float32,
    "truth": pl.Float64,
}
_CURVE_SCHEMA = {"attribute": pl.String, "epoch": pl.Int64, "chosen": pl.Boolean, "warm": pl.Boolean}
_CURVE_SCHEMA |= dict.fromkeys(("loss", "dev_tau", "strength"), pl.Float64)
_CURVE_SCHEMA |= dict.fromkeys(Schedule._fields, pl.Int64) | {"learning_rate": pl.Float64}


class TrainingResult(NamedTuple):
    models: list[FittedModel]  # standardised on dev
    scores: pl.DataFrame  # of the rated dev and test clips
    curves: pl.DataFrame
    summary: str


class _ScoredModel(NamedTuple):
    stopper: EarlyStopping  # holds the best model and its dev outputs
    test_scores: dict[str, np.ndarray]  # by attribute


@contextmanager
def use_reproducible_arithmetic() -> Iterator[None]:
    """Run torch on one thread with deterministic kernels and flushed denormals, then restore its CPU random state."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)  # sums keep their order, so a seed fixes the result whatever the number of cores
    torch.set_flush_denormal(True)  # Adam's moments of dead units would otherwise slow every step
    try:
        with torch.random.fork_rng([]), use_deterministic_kernels():
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(thread_count)


@use_reproducible_arithmetic()
def train_method(
    loss: str,
    training: dict[str, Any],
    seed: int,
    inputs: ClipFeatures | None,
    clips: pl.DataFrame,
    pairs: dict[str, Pairs] | None,
    progress: Callable[[str], None],
    *,
    model: str = DEFAULT_MODEL,
    features: Sequence[FeatureSet] = (),
    subspace: TrainingSubspace | None = None,
    augmented_features: Sequence[np.ndarray] = (),
    warm_start_models: Sequence[FittedModel] = (),
    or_scratch: bool = False,
    log_note: Callable[[str], None] = lambda _: None,
    checkpoint_directory: Path | None = None,
) -> TrainingResult:
    """Train `model` with `loss` and the `training` settings on one fold, and score its dev and test clips.

    `clips` holds the fold's rows of the split (train, then dev, then test) with their `truth`, in the order of
    `inputs`. `pairs` holds each attribute's train pairs, or is None for regression. An MLP is trained in `subspace`,
    without `inputs`, unless it `needs_full_features` or is warm-started.

    `augmented_features` are the inputs of augmented copies of the train clips. `warm_start_models` initialise the
    weights; with `or_scratch`, a model is also trained from scratch, and dev τ selects between the two.
    `progress` is called at every step, and `log_note` with one-off messages. `checkpoint_directory` is this job's own.
    """
    train_end = clips.filter(part="train").height
    dev_end = train_end + clips.filter(part="dev").height
    objective = create_loss_function(loss, training)
    scorer = Scorer(features, training.get("device", "cpu"))
    schedule: dict[str, float] = {}  # as resolved, for the learning curves; empty for a linear model

    def train_networks(train: Partition, dev: Partition, initial_models: Sequence[FittedModel]) -> list[EarlyStopping]:
        input_width = train.features.shape[-1]
        full_width = subspace.width if subspace else input_width
        hyperparameters = Hyperparameters.resolve(training, train_end, full_width, model, features)
        model_spec = hyperparameters.model_spec._replace(width=input_width, full_width=full_width)
        hyperparameters = replace(hyperparameters, model_spec=model_spec, warm_start_models=initial_models)
        schedule.update({key: getattr(hyperparameters, key) for key in Schedule._fields})
        checkpoint_suffix = "-warm.safetensors" if initial_models else ".safetensors"
        stoppers = []
        for index, (attributes, sampler) in enumerate(_iter_attribute_samplers(train, pairs, hyperparameters, seed)):
            checkpoint_path = checkpoint_directory / f"{index}{checkpoint_suffix}" if checkpoint_directory else None
            stoppers += Trainer(attributes, sampler, objective, train, dev, hyperparameters, seed).fit(
                progress, log_note, checkpoint_path
            )
        if model == DEFAULT_MODEL:  # an MLP is stored as float16, so its scores must come from the rounded weights
            for stopper in stoppers:
                rounded_model = stopper.best_model.round_weights_to_float16()
                stopper.set_best_model(rounded_model, run_mlp(rounded_model, np.asarray(dev.features)))
        return stoppers

    def train_and_score(initial_models: Sequence[FittedModel]) -> list[_ScoredModel]:
        """Train from `initial_models`, or from scratch if there are none, and score the test clips."""
        fold_inputs: Any = inputs
        if subspace and not initial_models and not needs_full_features(loss, model, training):
            fold_inputs = subspace.coordinates
        train = _create_partition(fold_inputs[:train_end], clips[:train_end])
        dev = _create_partition(fold_inputs[train_end:dev_end], clips[train_end:dev_end])
        if LOSSES[loss].is_linear_solver:
            stoppers = objective(train, dev, pairs, seed)
        else:
            stoppers = train_networks(replace(train, augmented_features=augmented_features), dev, initial_models)
        return [_ScoredModel(stopper, scorer([stopper.best_model], fold_inputs[dev_end:])) for stopper in stoppers]

    results = train_and_score(warm_start_models)
    if warm_start_models and or_scratch:
        results = [
            max(candidates, key=lambda candidate: candidate.stopper.best_tau)
            for candidates in zip(results, train_and_score(()), strict=True)
        ]
    best_stoppers = [result.stopper for result in results]
    return TrainingResult(
        [stopper.best_model for stopper in best_stoppers],
        _build_score_table(results, clips[train_end:]),
        _build_learning_curve_table(best_stoppers, schedule),
        format_best_taus(best_stoppers) if best_stoppers else "no pair to train on",
    )


def _build_score_table(results: Sequence[_ScoredModel], clips: pl.DataFrame) -> pl.DataFrame:
    """Return the score and truth of each attribute of `results`, for the rated ones of `clips` (dev, then test)."""
    tables = [
        clips.select(
            pl.lit(attribute).alias("attribute"),
            "part",
            "corpus",
            "clip",
            score=np.concatenate([dev_scores, test_scores[attribute]]),
            truth=pl.col("truth").struct.field(attribute),
        )
        for stopper, test_scores in results
        for attribute, dev_scores in stopper.best_model.convert_outputs_to_scores(stopper.best_outputs).items()
    ]
    return pl.concat([pl.DataFrame(schema=_SCORE_SCHEMA), *tables]).drop_nulls("truth")


def _build_learning_curve_table(stoppers: Sequence[EarlyStopping], schedule: dict[str, float]) -> pl.DataFrame:
    """Return the learning curves: a row for each attribute and candidate of `stoppers`, with the `schedule` used."""
    rows = [
        {
            "attribute": attribute,
            "chosen": candidate_index == stopper.best_index,
            "warm": stopper.is_warm_start,
            **points[attribute_index],
            **schedule,
        }
        for stopper in stoppers
        for attribute_index, attribute in enumerate(stopper.attributes)
        for candidate_index, points in enumerate(stopper.curve)
    ]
    return pl.DataFrame(rows, schema=_CURVE_SCHEMA).fill_nan(None)


def needs_full_features(loss: str, model: str, training: dict[str, Any]) -> bool:
    """Return whether a method needs the full feature matrix, and cannot be trained in a `TrainingSubspace`.

    Only an MLP with hidden layers can. `sampling: pairs` follows the papers exactly, and augmented copies lie outside.
    """
    if LOSSES[loss].is_linear_solver or model != DEFAULT_MODEL:
        return True
    return bool(training["sampling"] == "pairs" or training["altered_copies"] or not training["layers"])


def _iter_attribute_samplers(
    train: Partition, pairs: dict[str, Pairs] | None, hyperparameters: Hyperparameters, seed: int
) -> Iterator[tuple[list[str], Sampler]]:
    """Yield the attributes of each model to train, with their sampler: those with `pairs`, or for regression all."""
    samples_pairs = hyperparameters.training["sampling"] == "pairs"
    fixed = hyperparameters.training["fixed_pairs"]
    pair_count = hyperparameters.training["pairs"] or PAIRS_PER_EPOCH
    groups = _oversample_small_corpora(train) if hyperparameters.training["balance"] else train.groups
    if pairs is None:
        # The 2017 recipe ends before its models converge, so the baseline must get as many steps as the rankers.
        pass_count = max(1, round(pair_count / len(train.features))) if samples_pairs and fixed else 1
        truth = np.stack([train.compute_standardized_targets(attribute) for attribute in train.truth])
        yield list(train.truth), TruthSampler(truth, groups, hyperparameters.batch, seed, pass_count)
    elif samples_pairs:
        for attribute, attribute_pairs in pairs.items():  # each samples different clips, so they share no batch
            yield [attribute], PairSampler(attribute_pairs, hyperparameters.batch, seed, size=pair_count, fixed=fixed)
    elif pairs:
        yield (
            list(pairs),
            BlockSampler(
                list(pairs.values()), hyperparameters.batch, seed, groups=groups, device=hyperparameters.device
            ),
        )


def _oversample_small_corpora(train: Partition) -> list[np.ndarray]:
    """Return `train.groups`, each repeated √(size of the largest corpus / size of its corpus) times, rounded."""
    repeat_counts = np.empty(len(train.features), int)
    for rows in train.corpora:
        repeat_counts[rows] = round((max(map(len, train.corpora)) / len(rows)) ** 0.5)
    return [rows for rows in train.groups for _ in range(repeat_counts[rows[0]])]


def _create_partition(features: ClipFeatures, clips: pl.DataFrame) -> Partition:
    """Return the partition of `clips` (source, recording, truth), whose rows match those of `features`."""

    def list_row_indices_by_group(*keys: str) -> list[np.ndarray]:
        indexed_clips = clips.select(*keys, row=pl.int_range(pl.len()))
        return [group["row"].to_numpy() for group in indexed_clips.partition_by(*keys)]

    truth = {column.name: column.to_numpy() for column in clips["truth"].struct.unnest()}
    return Partition(
        features, truth, list_row_indices_by_group("source"), list_row_indices_by_group("source", "recording")
    )
