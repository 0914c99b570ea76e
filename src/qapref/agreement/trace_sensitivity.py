"""Sensitivity of the fraction of agreed pairs to the bin width, the threshold and the consensus level."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import polars as pl

from qapref.labels.trace_votes import MIN_TRACE_RATERS, BinComparison, TrendLabel
from qapref.progress import ProgressReporter
from qapref.traces.binning import TracePanel

SLICES_PER_BIN = 2  # the panels must keep each bin in this many parts, for the shortest of the bin scales
_BIN_SCALES = (0.5, 1, 2, 4, 8)
_THRESHOLD_SCALES = (0.25, 0.5, 1, 2, 4)
_CONSENSUS_LEVELS = (0.51, 0.6, 0.66, 0.75, 0.8, 0.9, 1.0)


def compute_agreement_sensitivity(panels: Sequence[TracePanel], threshold: float, consensus: float) -> pl.DataFrame:
    """Return pair counts summed over `panels`, varying one of bin width, `threshold` and `consensus` at a time.

    `compared` counts the pairs that two raters or more have, `ordered` those agreed to be above or below, and `equal`
    those agreed to be equal.
    """
    levels_by_scales = {(scale, 1.0): [consensus] for scale in _BIN_SCALES}
    levels_by_scales |= {(1, scale): [consensus] for scale in _THRESHOLD_SCALES}
    levels_by_scales[1, 1] = sorted({*_CONSENSUS_LEVELS, consensus})
    counts: dict[tuple[str, float, float, float], np.ndarray] = defaultdict(lambda: np.zeros(3, np.int64))
    progress = ProgressReporter("Trying other settings")
    for panel in panels:
        for (bin_scale, threshold_scale), levels in levels_by_scales.items():
            width = float(panel.binning.width * bin_scale)
            scaled_threshold = float(threshold * threshold_scale)
            totals = [counts[panel.attribute, width, scaled_threshold, level] for level in levels]
            for _, votes in BinComparison(panel.compute_bin_means(bin_scale), scaled_threshold).iter_pair_votes():
                progress(f"{panel.attribute} in {panel.recording}, bin {width:g}, threshold {scaled_threshold:g}")
                compared_count = np.count_nonzero(votes.voter_count >= MIN_TRACE_RATERS)
                for level, total in zip(levels, totals, strict=True):
                    labels = votes.compute_consensus_labels(level)
                    equal_count = np.count_nonzero(labels == int(TrendLabel.EQUAL))
                    total += compared_count, np.count_nonzero(labels != int(TrendLabel.NONE)) - equal_count, equal_count
    columns = ["attribute", "bin", "threshold", "consensus", "compared", "ordered", "equal"]
    table = pl.DataFrame([(*key, *total.tolist()) for key, total in counts.items()], schema=columns, orient="row")
    compared_pairs = pl.when(pl.col("compared") > 0).then("compared")
    return table.sort(columns[:4]).with_columns(
        share_ordered=(pl.col("ordered") / compared_pairs).round(6),
        share_agreed=((pl.col("ordered") + pl.col("equal")) / compared_pairs).round(6),
    )
