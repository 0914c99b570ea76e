"""The Training section: learning curves, and the epochs and regularisation strengths selected on dev."""

from collections.abc import Iterator
from itertools import product

import polars as pl
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator

from qapref.report.elements import Number, Plot, ReportElement, Table, Text
from qapref.report.plot_helpers import assign_method_styles, get_line_properties, set_axis_labels_and_grid
from qapref.report.study_results import StudyResults
from qapref.report.text_templates import render_text

_MAX_CURVES = 40  # in a panel; beyond that only the first seed is drawn


def build_section(results: StudyResults) -> Iterator[ReportElement]:
    """Yield the learning curves and the model selection table, or nothing if no model was trained."""
    if results.curves.is_empty():
        return
    epoch_rows = results.curves.drop_nulls("epoch")
    if len(epoch_rows):
        yield _build_learning_curve_plot(results, epoch_rows)
    if results.unconverged_methods:
        yield Text(render_text("learning_curves.epoch_limit_note", results), "Still improving.")
    yield _build_model_selection_table(results)


def _build_learning_curve_plot(results: StudyResults, epoch_rows: pl.DataFrame) -> Plot:
    """Return a plot of dev τ against the epoch in `epoch_rows`, for the first fold, with one panel per attribute."""
    styles = [style for style in assign_method_styles(results) if style.label in epoch_rows["method"]]
    seed_count = max(1, min(results.study.seeds, _MAX_CURVES // max(1, len(styles))))
    plotted_rows = epoch_rows.filter(pl.col("seed") < seed_count, fold=0).sort("seed", "epoch")

    def draw_panel(axes: Axes, index: int) -> None:
        set_axis_labels_and_grid(axes, "epoch", "τ on dev")
        attribute_rows = plotted_rows.filter(attribute=results.attributes[index])
        for style in styles:
            rows = attribute_rows.filter(method=style.label)
            lines = [seed_rows.select("epoch", "dev_tau").to_numpy() for seed_rows in rows.partition_by("seed")]
            axes.add_collection(LineCollection(lines, linewidth=0.9, alpha=0.8, **get_line_properties(style)))
            selected_epochs = rows.filter("chosen")
            axes.plot(
                selected_epochs["epoch"],
                selected_epochs["dev_tau"],
                "o",
                color=style.colour,
                mec="white",
                mew=0.5,
                ms=4.5,
                zorder=3,
            )
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))

    caption = render_text("learning_curves.curve_caption", results, seed_count=seed_count)
    return Plot("learning-curves", caption, results.attributes, draw_panel, legend=styles)


def _build_model_selection_table(results: StudyResults) -> Table:
    summary = (
        results.curves.filter("chosen")
        .group_by("attribute", "method")
        .agg(
            pl.col("epoch").median(),
            pl.col("epoch").min().alias("low"),
            pl.col("epoch").max().alias("high"),
            pl.col("strength").quantile(0.5, "lower"),
            pl.col("dev_tau").mean(),
        )
        .rows_by_key(["attribute", "method"], unique=True)
    )
    rows = []
    for key in product(results.attributes, results.method_names):
        if key in summary:
            epoch, low, high, strength, tau = summary[key]
            rows.append((*key, Number(epoch, 0, low=low, high=high), Number(strength, None), Number(tau)))
    caption = render_text("learning_curves.selection_caption", results)
    return Table("chosen", caption, ["Attribute", "Method", "Epoch", "Strength", "τ on dev"], rows)
