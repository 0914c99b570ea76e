"""Stratified assignment of speaker groups to partitions of given sizes."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from qapref.errors import QaprefError
from qapref.splits.split_unit import get_split_unit_name, pluralize_split_unit

_SIZE_TOLERANCE = 0.02  # of all clips
_MAX_ATTEMPTS = 30


def assign_partitions(
    clips: pl.DataFrame, fractions: Sequence[float], seed: int, mask: pl.Series | None = None
) -> pl.Series:
    """Assign speaker groups to partitions, stratified by gender, so that clip counts approximate `fractions`.

    `clips` has the columns `speaker_group`, `gender`, `may_train`, `may_test` and `people` (the speaker namespace); the
    last three stratify as well, and every namespace has the same weight.
    Return each clip's partition index, or null if its speaker is unknown or `mask` is false.
    Raise `QaprefError` if there are fewer speaker groups than partitions.
    """
    is_assigned = clips["speaker_group"].is_not_null()
    if mask is not None:
        is_assigned &= mask
    assigned_clips = clips.filter(is_assigned)
    group = assigned_clips["speaker_group"].rank("dense").cast(pl.Int64).to_numpy() - 1
    stratum_key = pl.concat_str(pl.col("gender").fill_null(""), "may_train", "may_test", "people", separator="\0")
    stratum = assigned_clips.select(stratum_key).to_series().rank("dense").to_numpy() - 1
    sizes = np.zeros((group.max(initial=-1) + 1, stratum.max(initial=0) + 1))
    weights = assigned_clips.select(pl.len() / pl.len().over("people")).to_series().to_numpy()
    np.add.at(sizes, (group, stratum), weights)
    if len(sizes) < len(fractions):
        speaker_count = assigned_clips["person"].n_unique()
        unit = get_split_unit_name(assigned_clips)
        grouping = suggestion = ""
        if speaker_count > len(sizes):
            grouping = f", whom shared sessions or recordings join into {len(sizes)} group(s)"
            suggestion = " Keep `session` only for dialogues."
        raise QaprefError(
            f"Corpus {clips['source'][0]} has {speaker_count} {unit}(s){grouping}, and the split needs "
            f"{len(fractions)}. Add {pluralize_split_unit(unit)}, use fewer folds, or give the corpus `use: test`."
            f"{suggestion}"
        )
    partitions = _assign_groups_greedily(sizes, fractions, seed)[group]
    return pl.repeat(None, clips.height, dtype=pl.Int64, eager=True).scatter(is_assigned.arg_true(), partitions)


def _assign_groups_greedily(sizes: np.ndarray, fractions: Sequence[float], seed: int) -> np.ndarray:
    """Return a partition index per group, from the best of several greedy passes in random order.

    `sizes` [groups, strata] holds weighted clip counts. Each partition gets one group, and each further group goes to
    the partition that is furthest below its part of `fractions` in that group's strata.
    """
    target_sizes = np.outer(fractions, sizes.sum(axis=0)) / sum(fractions)
    rng = np.random.default_rng(seed)
    attempts = []
    for _ in range(_MAX_ATTEMPTS):
        deficits = target_sizes.copy()
        partitions = np.empty(len(sizes), np.int64)
        for step, group in enumerate(rng.permutation(len(sizes))):
            partitions[group] = step if step < len(fractions) else (deficits @ sizes[group]).argmax()
            deficits[partitions[group]] -= sizes[group]
        error = np.abs(deficits).sum(axis=1).max() / sizes.sum()
        attempts.append((error, partitions))
        if error <= _SIZE_TOLERANCE:
            break
    return min(attempts, key=lambda attempt: attempt[0])[1]


def compute_speaker_group_ids(clips: pl.DataFrame) -> pl.Series:
    """Return each clip's speaker group id, or null if its speaker is unknown.

    A group is a connected component of the speakers in `clips`, linked by an equal `person`, or by a shared `session`
    or `recording` within a namespace (`people`).
    """
    groups = clips.select(
        "person",
        *(pl.concat_str("people", column, separator="\0").alias(column) for column in ("session", "recording")),
        speaker_group=pl.when(pl.col("person").is_not_null()).then(pl.col("speaker").rank("dense")),
    )
    while True:
        previous = groups["speaker_group"]
        for column in ("session", "recording", "person"):
            is_unlinked = pl.col(column).is_null() | pl.col("speaker_group").is_null()
            groups = groups.with_columns(
                speaker_group=pl.when(is_unlinked)
                .then("speaker_group")
                .otherwise(pl.col("speaker_group").min().over(column))
            )
        if groups["speaker_group"].equals(previous):
            return previous
