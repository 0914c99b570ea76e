"""Individual matrices, the consensus matrix and hotspots: Parthasarathy and Busso (2018), section 2.2.

`values` is always [raters, bins], with NaN where a rater has no value and so no vote.
"""

import numpy as np
import polars as pl

from qapref.corpora.corpus import Corpus
from qapref.labels.defaults import DEFAULT_TRACE_CONSENSUS
from qapref.labels.exact_arithmetic import count_values_lower_by_threshold
from qapref.labels.trace_votes import (
    MAX_BLOCK_CELLS,
    BinComparison,
    TrendVotes,
    check_threshold_is_positive,
    get_count_dtype,
)


def compute_single_rater_trend_matrix(trace: np.ndarray, threshold: float) -> np.ndarray:
    """Return the matrix of `TrendLabel`s of bin i against bin j in one rater's `trace`; `NONE` where a bin is NaN.

    >>> compute_single_rater_trend_matrix(np.array([0.3, 0.1, 0.25]), threshold=0.2).tolist()
    [[0, 1, 0], [-1, 0, 0], [0, 0, 0]]
    """
    return (
        BinComparison(trace[None], threshold)
        .count_trend_votes(slice(None), slice(None))
        .compute_consensus_labels(1, min_raters=1)
    )


def compute_consensus_matrix(
    values: np.ndarray, threshold: float, consensus: float = DEFAULT_TRACE_CONSENSUS
) -> np.ndarray:
    """Return the matrix of the raters' consensus `TrendLabel`s of bin i against bin j in `values`.

    `BinComparison.iter_pair_votes` gives the same comparisons in bounded memory.
    """
    comparison = BinComparison(values, threshold)
    matrix = np.empty((comparison.bin_count, comparison.bin_count), np.int8)
    block_size = max(1, MAX_BLOCK_CELLS // max(comparison.bin_count, 1))
    for start in range(0, comparison.bin_count, block_size):
        rows = slice(start, start + block_size)
        matrix[rows] = comparison.count_trend_votes(rows, slice(None)).compute_consensus_labels(consensus)
    return matrix


def label_hotspots(values: np.ndarray, threshold: float, consensus: float = DEFAULT_TRACE_CONSENSUS) -> np.ndarray:
    """Return each bin's consensus `TrendLabel`, comparing each rater's `values` with that rater's median.

    >>> label_hotspots(np.array([[0.0, 0.1, 0.9], [5.0, 4.0, 7.0]]), threshold=0.5).tolist()
    [0, 2, 1]
    """
    check_threshold_is_positive(threshold)
    above, below, voters = np.zeros((3, values.shape[1]), get_count_dtype(len(values)))
    for trace in values:
        if (has_value := ~np.isnan(trace)).any():
            median = np.median(trace[has_value], keepdims=True)
            above[has_value] += count_values_lower_by_threshold(median, trace[has_value], threshold) > 0
            below[has_value] += count_values_lower_by_threshold(-median, -trace[has_value], threshold) > 0
            voters += has_value
    return TrendVotes(above, below, voters).compute_consensus_labels(consensus)


def label_clip_hotspots(
    corpus: Corpus, attribute: str, threshold: float, consensus: float = DEFAULT_TRACE_CONSENSUS
) -> pl.DataFrame:
    """Return `clip`, `recording` and `mark`, the hotspot `TrendLabel`, for each bin that is rated for `attribute`."""
    ratings = corpus.ratings.drop_nulls(attribute).join(corpus.clips.select("clip", "recording"), on="clip")
    tables = []
    for (recording,), recording_ratings in ratings.sort("recording").partition_by("recording", as_dict=True).items():
        rater, clip = (recording_ratings[name].rank("dense").to_numpy() - 1 for name in ("rater", "clip"))
        values = np.full((rater.max() + 1, clip.max() + 1), np.nan)
        values[rater, clip] = recording_ratings[attribute].to_numpy()
        labels = label_hotspots(values, threshold, consensus)
        tables.append(
            pl.DataFrame({"clip": recording_ratings["clip"].unique().sort(), "recording": recording, "mark": labels})
        )
    return pl.concat(tables)
