"""Writes consensus.csv and hotspots.csv, one block of rows at a time."""

import io
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

from qapref.agreement.trace_consensus import label_hotspots
from qapref.errors import QaprefError
from qapref.labels.trace_votes import BinComparison, TrendLabel
from qapref.progress import ProgressReporter
from qapref.tables.csv_writer import write_spreadsheet_safe_csv
from qapref.traces.binning import TracePanel

MAX_PAIRS = 200_000_000
CONSENSUS_CSV = "consensus.csv"
HOTSPOTS_CSV = "hotspots.csv"

_LABEL_NAMES = pl.Series([label.name.lower() for label in sorted(TrendLabel)])


def check_consensus_csv_size(panels: Sequence[TracePanel], output_directory: Path) -> None:
    """Raise `QaprefError` if consensus.csv for `panels` would exceed `MAX_PAIRS` rows or the free disk space."""
    if (pair_count := sum(panel.pair_count for panel in panels)) > MAX_PAIRS:
        width = panels[0].binning.width * (pair_count / MAX_PAIRS) ** 0.5
        raise QaprefError(
            f"{CONSENSUS_CSV} would have {pair_count:,} rows, over the limit of {MAX_PAIRS:,}. "
            f"Set --bin above {width:.3g}, or pass fewer files."
        )
    size_bytes = sum(
        panel.pair_count * (len(_format_row_prefix(panel)) + 2 * len(str(panel.bin_count)) + 9) for panel in panels
    )
    existing_directory = next(path for path in (output_directory, *output_directory.parents) if path.exists())
    free_bytes = shutil.disk_usage(existing_directory).free
    if size_bytes > free_bytes:
        raise QaprefError(
            f"{CONSENSUS_CSV} needs about {size_bytes / 1e9:.2g} GB, and {output_directory} has "
            f"{free_bytes / 1e9:.2g} GB free. Increase --bin, or set --out to another disk."
        )


def write_consensus_and_hotspot_csvs(
    panels: Sequence[TracePanel], threshold: float, consensus: float, output_directory: Path
) -> pl.DataFrame:
    """Write consensus.csv and hotspots.csv to `output_directory`, and return a row of label counts per panel."""
    summary = []
    progress = ProgressReporter(f"Writing {CONSENSUS_CSV}")
    with (
        (output_directory / CONSENSUS_CSV).open("wb") as pair_file,
        (output_directory / HOTSPOTS_CSV).open("wb") as bin_file,
    ):
        pair_file.write(b"recording,attribute,bin_i,bin_j,mark\n")
        for panel_index, panel in enumerate(panels):
            means = panel.compute_bin_means()
            counts = _write_consensus_rows(pair_file, _format_row_prefix(panel), means, threshold, consensus, progress)
            index = np.arange(panel.bin_count)
            labels = label_hotspots(means, threshold, consensus)
            keys = {"recording": panel.recording, "attribute": panel.attribute}
            times = {
                "bin": index,
                "start": panel.binning.get_bin_start_seconds(index),
                "end": panel.binning.get_bin_start_seconds(index + 1),
            }
            votes = {"mark": _get_trend_label_names(labels), "raters": (~np.isnan(means)).sum(axis=0)}
            write_spreadsheet_safe_csv(pl.DataFrame(keys | times | votes), bin_file, header=panel_index == 0)
            sizes = {"raters": len(means), "bins": panel.bin_count, "pairs": panel.pair_count}
            hotspot_counts = {
                "hotspots_above": (labels == TrendLabel.ABOVE).sum(),
                "hotspots_below": (labels == TrendLabel.BELOW).sum(),
            }
            summary.append(keys | sizes | counts | {name: int(count) for name, count in hotspot_counts.items()})
    return pl.DataFrame(summary)


def _write_consensus_rows(
    file: IO[bytes], row_prefix: str, means: np.ndarray, threshold: float, consensus: float, progress: ProgressReporter
) -> dict[str, int]:
    """Write a CSV row to `file` for each pair of bins i < j in `means` [raters, bins]. Return the count per label."""
    counts = dict.fromkeys((TrendLabel.ABOVE, TrendLabel.BELOW, TrendLabel.EQUAL, TrendLabel.NONE), 0)
    bin_count = means.shape[1]
    index = np.arange(bin_count, dtype=np.int32)
    for rows, votes in BinComparison(means, threshold).iter_pair_votes():
        labels = votes.compute_consensus_labels(consensus)
        first = np.repeat(index[rows], bin_count - 1 - index[rows])
        second = np.concatenate([index[i + 1 :] for i in rows])
        block = pl.DataFrame({"start": row_prefix, "i": first, "j": second, "mark": _get_trend_label_names(labels)})
        block.write_csv(file, include_header=False, quote_style="never")
        counts = {label: count + int(np.count_nonzero(labels == int(label))) for label, count in counts.items()}
        progress(f"{row_prefix}, bin {rows.stop:,} of {bin_count:,}")
    return {label.name.lower(): count for label, count in counts.items()}


def _format_row_prefix(panel: TracePanel) -> str:
    """Return the recording and attribute of `panel` as CSV cells, quoted once instead of on millions of rows."""
    cells = io.BytesIO()
    write_spreadsheet_safe_csv(
        pl.DataFrame({"recording": [panel.recording], "attribute": [panel.attribute]}), cells, header=False
    )
    return cells.getvalue().decode().removesuffix("\n")


def _get_trend_label_names(labels: np.ndarray) -> pl.Series:
    return _LABEL_NAMES.gather((labels - TrendLabel.BELOW).astype(np.uint32))
