"""Training settings whose default depends on the sampler or the data. The report states them without torch."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

PAIRS_PER_EPOCH = 200_000
RANKSVM_PAIRS = 10_000
MIN_RETAINED_FEATURES = 2_000  # under `input_dropout: auto`
MAX_INPUT_DROPOUT = 0.8

# The size of the transfer set for ensemble distillation.
DISTILLATION_CLIPS = 8_000
DISTILLATION_VECTORS = 16_000  # of those clips, with all their augmented copies
DISTILLATION_MIXUPS = 3_000

# The recipe of Parthasarathy and Busso (2018), and its feature count.
_BATCH_SIZE = 128
_LEARNING_RATE = 1e-4
_EPOCHS = 100
_PATIENCE = 10
_REFERENCE_WIDTH = 6_373

_MIN_STEPS_PER_EPOCH = 16


class Schedule(NamedTuple):
    """The resolved optimisation settings. The field names are study-file keys, and columns of the learning curves."""

    batch: int
    learning_rate: float
    epochs: int
    patience: int


def resolve_training_schedule(training: Mapping[str, Any], clip_count: int, width: float) -> Schedule:
    """Return the schedule of `training`, with defaults for `clip_count` train clips of `width` features.

    Adam moves each weight by about the learning rate, and weights start at 1/√width, so fewer features need a larger
    one. A small corpus has fewer steps per epoch, so it gets proportionally more epochs.

    >>> resolve_training_schedule({"sampling": "blocks"}, 12_835, 6_373)
    Schedule(batch=512, learning_rate=0.0003, epochs=100, patience=10)
    >>> resolve_training_schedule({"sampling": "blocks"}, 320, 88)
    Schedule(batch=64, learning_rate=0.000851, epochs=320, patience=32)
    >>> resolve_training_schedule({"sampling": "pairs", "patience": 5}, 320, 88)
    Schedule(batch=128, learning_rate=0.0001, epochs=100, patience=5)
    """
    uses_blocks = training["sampling"] == "blocks"
    feasible_sizes = [size for size in (128, 256, 512) if clip_count >= size * _MIN_STEPS_PER_EPOCH]
    block_size = max(feasible_sizes, default=64)
    batch = training.get("batch") or (block_size if uses_blocks else _BATCH_SIZE)
    learning_rate_factor = min(max(batch / _BATCH_SIZE, 1) ** 0.8, 3)
    epoch_factor = 1.0
    if uses_blocks:
        learning_rate_factor *= min(max(_REFERENCE_WIDTH / width, 1) ** 0.5, 10)
        epoch_factor = max(_MIN_STEPS_PER_EPOCH / math.ceil(clip_count / batch), 1)
    return Schedule(
        batch,
        training.get("learning_rate") or round(_LEARNING_RATE * learning_rate_factor, 6),
        training.get("epochs") or round(_EPOCHS * epoch_factor),
        training.get("patience") or round(_PATIENCE * epoch_factor),
    )


def resolve_input_dropout(setting: float | str, width: int) -> float:
    """Return the dropout rate `setting`, or for `auto` a rate that grows with `width`, as redundancy does.

    >>> [resolve_input_dropout("auto", width) for width in (88, 4_000, 19_968)]
    [0.0, 0.5, 0.8]
    """
    if isinstance(setting, str):
        return min(max(1 - MIN_RETAINED_FEATURES / width, 0.0), MAX_INPUT_DROPOUT)
    return setting
