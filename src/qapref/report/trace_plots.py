"""Plots of a recording's traces and QA matrices (Figure 1 of the 2018 paper), and of agreement against settings."""

import math
import textwrap
from pathlib import Path

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter

from qapref.agreement.trace_consensus import compute_consensus_matrix, compute_single_rater_trend_matrix, label_hotspots
from qapref.labels.trace_votes import TrendLabel
from qapref.traces.binning import TracePanel
from qapref.web.plot_style import BLUE, MUTED_COLOUR, TEXT_COLOUR, VERMILION, save_figure, use_plot_style

_COLOUR_BY_TREND = {
    TrendLabel.BELOW: BLUE,
    TrendLabel.EQUAL: "#d9d4c3",
    TrendLabel.ABOVE: VERMILION,
    TrendLabel.NONE: "white",
}
_MAX_TRACES, _MAX_MATRICES, _MAX_ATTRIBUTES = 12, 6, 8
_MAX_BINS = 500  # a matrix has about this many pixels a side
_AXIS_LABEL_BY_SETTING = {"bin": "Bin (s)", "threshold": "Threshold", "consensus": "Consensus"}


def write_trace_figure(panel: TracePanel, threshold: float, consensus: float, path: Path) -> None:
    """Save a figure of the traces of `panel`, with its individual and consensus matrices, to `path`."""
    bin_means = panel.compute_bin_means()
    raters = list(panel.traces)
    bin_seconds = panel.binning.width
    stride = math.ceil(panel.bin_count / _MAX_BINS)
    subsampled_means = bin_means[:, ::stride]
    seconds = math.ceil(panel.bin_count / stride) * stride * bin_seconds
    with use_plot_style():
        traces_height = 1.1 + 0.36 * min(len(raters), _MAX_TRACES)
        figure = Figure(figsize=(11, 5.2 + traces_height), layout="constrained")
        settings = f"{len(raters)} raters, bins of {bin_seconds:g} s, threshold {threshold:g}, consensus {consensus:g}"
        figure.suptitle(
            f"{_truncate_name(panel.recording, 60)}: {_truncate_name(panel.attribute, 30)}  ({settings})", fontsize=11
        )
        top, bottom = figure.subfigures(2, 1, height_ratios=[traces_height, 5.0], squeeze=False).ravel()
        _draw_traces(
            top.subplots(), bin_means, raters, bin_seconds, threshold, label_hotspots(bin_means, threshold, consensus)
        )

        individual_figure, consensus_figure = bottom.subfigures(1, 2, width_ratios=[1.35, 1])
        matrix_count = min(len(raters), _MAX_MATRICES)
        grid_shape = (1, matrix_count) if matrix_count < 3 else (2, math.ceil(matrix_count / 2))
        grid = individual_figure.subplots(*grid_shape, squeeze=False).ravel()
        for axes, rater, trace in zip(grid, raters, subsampled_means, strict=False):
            _draw_trend_matrix(axes, compute_single_rater_trend_matrix(trace, threshold), seconds)
            axes.set_title(_truncate_name(rater, 24), fontweight="normal", fontsize=8)
            axes.set(xticks=[], yticks=[])
        for axes in grid[matrix_count:]:
            axes.set_axis_off()
        individual_figure.suptitle(
            f"Individual matrices{_format_rater_limit_note(matrix_count, len(raters))}", fontweight="bold"
        )
        axes = consensus_figure.subplots()
        _draw_trend_matrix(axes, compute_consensus_matrix(subsampled_means, threshold, consensus), seconds)
        axes.set(xlabel="Bin j (s)", ylabel="Bin i (s)")
        consensus_figure.suptitle(
            f"Consensus matrix (one bin in {stride})" if stride > 1 else "Consensus matrix", fontweight="bold"
        )

        legend_labels = {TrendLabel.ABOVE: "i above j", TrendLabel.BELOW: "i below j", TrendLabel.EQUAL: "equal"}
        legend_labels[TrendLabel.NONE] = "no agreement, or no value"
        patches = [
            Patch(facecolor=_COLOUR_BY_TREND[trend_label], edgecolor=MUTED_COLOUR, label=text)
            for trend_label, text in legend_labels.items()
        ]
        figure.legend(handles=patches, loc="outside lower center", ncols=len(patches))
        save_figure(figure, path)


def write_agreement_sensitivity_figure(table: pl.DataFrame, selected_settings: dict[str, float], path: Path) -> None:
    """Save plots of the fraction of agreed pairs in `table` against each setting, per attribute, to `path`.

    `selected_settings` holds the `bin`, `threshold` and `consensus` at which the other two settings are fixed.
    """
    attributes = table["attribute"].unique(maintain_order=True).head(_MAX_ATTRIBUTES)
    with use_plot_style():
        figure = Figure(figsize=(9, 0.9 + 2.1 * len(attributes)), layout="constrained")
        grid = figure.subplots(len(attributes), len(_AXIS_LABEL_BY_SETTING), sharey=True, squeeze=False)
        for attribute, row in zip(attributes, grid, strict=True):
            for (swept_setting, label), axes in zip(_AXIS_LABEL_BY_SETTING.items(), row, strict=True):
                sweep_rows = table.filter(
                    attribute=attribute,
                    **{key: selected_settings[key] for key in selected_settings if key != swept_setting},
                )
                x_values = (
                    sweep_rows[swept_setting].to_numpy()
                    if swept_setting == "consensus"
                    else np.log(sweep_rows[swept_setting].to_numpy())
                )
                axes.plot(
                    x_values,
                    sweep_rows["share_agreed"],
                    "o-",
                    color=MUTED_COLOUR,
                    label="agreed: above, below or equal",
                )
                axes.plot(x_values, sweep_rows["share_ordered"], "s-", color=BLUE, label="agreed: above or below")
                selected_x = x_values[sweep_rows[swept_setting].to_numpy() == selected_settings[swept_setting]][0]
                axes.axvline(selected_x, color=TEXT_COLOUR, linestyle=":", linewidth=0.9, label="the setting given")
                if swept_setting != "consensus":
                    axes.set_xticks(x_values, [f"{value:.4g}" for value in sweep_rows[swept_setting]])
                axes.set(xlabel=label, ylim=(-0.03, 1.03))
                axes.grid(axis="y")
            row[0].set_ylabel(textwrap.fill(_truncate_name(attribute, 56), 28), fontweight="bold")
            row[0].yaxis.set_major_formatter(PercentFormatter(1))
        figure.suptitle("Agreed pairs, as a share of those that two raters or more have", fontweight="bold")
        figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
        save_figure(figure, path)


def _draw_traces(
    axes: Axes, bin_means: np.ndarray, raters: list[str], bin_seconds: float, threshold: float, trend_labels: np.ndarray
) -> None:
    """Draw each rater's trace in its own row, centred on its median and at a common scale, and shade the hotspots."""
    centred = bin_means[:_MAX_TRACES] - np.nanmedian(bin_means[:_MAX_TRACES], axis=1, keepdims=True)
    row_height = 2.1 * max(np.nanmax(np.abs(centred)), threshold)
    edges, offsets = np.arange(len(trend_labels) + 1) * bin_seconds, -row_height * np.arange(len(centred))
    low, high = offsets[-1] - row_height / 2, row_height / 2
    for trend_label in (TrendLabel.ABOVE, TrendLabel.BELOW):
        starts, ends = (
            np.flatnonzero(np.diff(trend_labels == trend_label, prepend=False, append=False)).reshape(-1, 2).T
            * bin_seconds
        )
        intervals = list(zip(starts, ends - starts, strict=True))
        axes.broken_barh(intervals, (low, high - low), color=_COLOUR_BY_TREND[trend_label], alpha=0.35, linewidth=0)
    for offset, trace in zip(offsets, centred, strict=True):
        band = axes.axhspan(offset - threshold, offset + threshold, color=MUTED_COLOUR, alpha=0.14, linewidth=0)
        axes.plot(np.repeat(edges, 2)[1:-1], np.repeat(offset + trace, 2), color=TEXT_COLOUR, linewidth=0.7)
    axes.set_yticks(offsets, [_truncate_name(rater, 16) for rater in raters[:_MAX_TRACES]])
    axes.set(xlim=(0, edges[-1]), ylim=(low, high), xlabel="Time (s)")
    axes.set_title(
        f"Traces and hotspots{_format_rater_limit_note(len(centred), len(raters))}", loc="left", fontweight="bold"
    )
    legend_handles = [
        Patch(color=_COLOUR_BY_TREND[trend_label], alpha=0.35, linewidth=0)
        for trend_label in (TrendLabel.ABOVE, TrendLabel.BELOW)
    ]
    labels = ["hotspot above", "hotspot below", "the rater's median ± threshold"]
    axes.legend([*legend_handles, band], labels, loc="lower right", bbox_to_anchor=(1, 1), ncols=3, borderaxespad=0.1)


def _draw_trend_matrix(axes: Axes, trend_labels: np.ndarray, seconds: float) -> None:
    colours = ListedColormap([_COLOUR_BY_TREND[trend_label] for trend_label in sorted(TrendLabel)])
    axes.imshow(
        trend_labels,
        cmap=colours,
        vmin=min(TrendLabel) - 0.5,
        vmax=max(TrendLabel) + 0.5,
        extent=(0, seconds, seconds, 0),
        interpolation_stage="rgba",
    )
    axes.spines[:].set_visible(True)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6))


def _format_rater_limit_note(visible_count: int, rater_count: int) -> str:
    return f" (the first {visible_count} of {rater_count} raters)" if visible_count < rater_count else ""


def _truncate_name(name: str, max_length: int) -> str:
    name = " ".join(name.split())
    return name if len(name) <= max_length else f"{name[: max_length // 2 - 1]}…{name[-max_length // 2 :]}"
