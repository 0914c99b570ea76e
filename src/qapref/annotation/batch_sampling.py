"""Samples a batch's segments: the user's picks, then the random control, then the best of each query in turn."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np
import polars as pl

from qapref.errors import QaprefError
from qapref.retrieval.queries import Query

PICKS, CONTROL = "picks", "control"  # in place of a query, which always ends in high or low


@dataclass(frozen=True)
class SamplingSettings:
    """The number of clips in a batch, the fraction of them that is random, and the limit for each file."""

    size: int | None  # None for only the picks
    control_fraction: float = 0.2
    max_per_file: int | None = None


def compute_sampling_orders(
    candidates: pl.DataFrame, queries: Sequence[Query], *, within_recordings: bool, seed: int
) -> dict[str, np.ndarray]:
    """Map `CONTROL` and each of `queries` to the row indices of `candidates`, in the order in which it takes them.

    `seed` determines the control's order. With `within_recordings`, queries use percentiles within each recording.
    """
    global_percentiles = candidates["percentiles"].to_numpy()
    percentiles = (
        _compute_within_recording_percentiles(candidates, global_percentiles)
        if within_recordings
        else global_percentiles
    )
    random_keys = [hashlib.sha256(f"{seed} {name}".encode()).hexdigest() for name in candidates["name"]]
    orders = {
        str(query): np.lexsort(
            (-query.compute_match_scores(global_percentiles), -query.compute_match_scores(percentiles))
        )
        for query in queries
    }
    return {CONTROL: pl.Series(random_keys, dtype=pl.String).arg_sort().to_numpy()} | orders


def sample_annotation_batch_rows(
    candidates: pl.DataFrame, orders: dict[str, np.ndarray], picks: Sequence[int], settings: SamplingSettings
) -> dict[int, str]:
    """Map each sampled row index of `candidates` to its source: `PICKS`, `CONTROL` or a query of `orders`.

    If too few rows are available, all sources shrink in proportion. The control is sampled before the queries, or it
    would be a sample of their remainder.
    """
    file_ids = candidates["file"].rank("dense").to_numpy()
    is_available = candidates["exclusion_reason"].is_null().to_numpy().copy()
    sampled = {row: PICKS for row in picks if is_available[row]}
    is_available[list(sampled)] = False
    file_counts = Counter(file_ids[list(sampled)])
    max_per_file = settings.max_per_file or len(candidates)
    capacity = sum(
        min(count, max(0, max_per_file - file_counts[file])) for file, count in Counter(file_ids[is_available]).items()
    )
    remaining_count = min(capacity, settings.size - len(sampled)) if settings.size else 0
    control_count = min(remaining_count, round(settings.control_fraction * (remaining_count + len(sampled))))

    def iter_available_rows(order: np.ndarray) -> Iterator[int]:
        return (int(row) for row in order if is_available[row] and file_counts[file_ids[row]] < max_per_file)

    queues = {name: iter_available_rows(order) for name, order in orders.items()}
    query_turns = cycle(name for name in orders if name != CONTROL)
    for name in [*[CONTROL] * control_count, *islice(query_turns, remaining_count - control_count)]:
        row = next(queues[name])
        sampled[row] = name
        is_available[row] = False
        file_counts[file_ids[row]] += 1
    return sampled


def _compute_within_recording_percentiles(candidates: pl.DataFrame, percentiles: np.ndarray) -> np.ndarray:
    """Rank `percentiles` within each recording of `candidates`: the k-th of n segments gets 100 (k - 0.5) / n."""
    if not candidates.select("file", "track").is_duplicated().any():
        raise QaprefError("No recording has more than one segment to rank within it. Omit --within-recordings.")
    columns = pl.DataFrame(percentiles, orient="row")
    rank_percentiles = ((pl.col(columns.columns).rank() - 0.5) / pl.len() * 100).over("file", "track")
    return columns.hstack(candidates.select("file", "track")).select(rank_percentiles).to_numpy()
