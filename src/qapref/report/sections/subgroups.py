"""τ for each test speaker, each gender, and each value of the columns in `report.by`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from qapref.report.elements import Collapsible, Number, Plot, ReportElement, Table, Text
from qapref.report.plot_helpers import (
    annotate_missing_values,
    assign_method_styles,
    build_plot_with_method_axis,
    estimate_label_width,
    get_marker_properties,
    set_axis_labels_and_grid,
    truncate_label,
)
from qapref.report.study_results import StudyResults, flag_highest_numbers
from qapref.report.text_templates import render_text
from qapref.result_paths import make_safe_file_name
from qapref.tables.table import normalize_header
from qapref.web.plot_style import TEXT_COLOUR

_MAX_PLOTTED_GROUPS = 12


def build_speaker_section(results: StudyResults) -> Iterator[ReportElement]:
    """Yield the distribution of τ over test speakers, and tables of τ by gender and by speaker."""
    yield _build_speaker_box_plot(results)
    if len(results.group_metrics.filter(by="gender")) and "gender" not in _list_subset_column_names(results):
        yield _build_tau_by_subgroup_table(results, "gender")
    yield Collapsible(f"Every {results.split_unit}", [_build_tau_by_subgroup_table(results, "speaker")])


def build_subset_section(results: StudyResults) -> Iterator[ReportElement]:
    """Yield a plot and a table of τ by value for each column in `report.by`."""
    for column in _list_subset_column_names(results):
        if results.group_metrics.filter(by=column).is_empty():
            yield Text(f"No test clip has a value of {column}.", style="note")
            continue
        table = _build_tau_by_subgroup_table(results, column)
        yield _build_tau_by_subset_plot(results, column)
        yield Collapsible(f"τ by {column}, as a table", [table], is_open=len(table.rows) <= _MAX_PLOTTED_GROUPS)


def _list_subset_column_names(results: StudyResults) -> list[str]:
    """Return the distinct columns in `report.by`, except `speaker`, which has its own section."""
    names = {normalize_header(name): name for name in (*results.study.report.by, "speaker", "gender")}
    return [names[key] for key in dict.fromkeys(map(normalize_header, results.study.report.by)) if key != "speaker"]


def _build_tau_by_subset_plot(results: StudyResults, column: str) -> Plot:
    """Return a plot of each method's τ for the `_MAX_PLOTTED_GROUPS` most frequent values of `column`."""
    styles = assign_method_styles(results)
    rows = results.group_metrics.filter(by=column)
    group_sizes = rows.group_by("group").agg(pl.col("clips").max()).sort(-pl.col("clips"), "group")
    plotted_groups = _sort_rows_by_group_value(group_sizes.head(_MAX_PLOTTED_GROUPS))["group"].to_list()
    labels = [truncate_label(value, 20) for value in plotted_groups]
    inches_per_group = max(0.3, 0.07 * len(styles) + 0.12, 1.8 / len(plotted_groups))

    def draw_panel(axes: Axes, index: int) -> None:
        set_axis_labels_and_grid(axes, truncate_label(column, 28), "Kendall's τ")
        for method_index, style in enumerate(styles):
            method_rows = rows.filter(
                results.cases[index].row_filter, pl.col("group").is_in(plotted_groups), method=style.label
            )
            x_positions = np.array([plotted_groups.index(value) for value in method_rows["group"]], dtype=float)
            x_positions = x_positions + 0.7 * (method_index - (len(styles) - 1) / 2) / len(styles)
            axes.vlines(
                x_positions, method_rows["low"].to_numpy(), method_rows["high"].to_numpy(), style.colour, linewidth=1
            )
            axes.plot(x_positions, method_rows["tau"].to_numpy(), **get_marker_properties(style))
        rotation_properties: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
        axes.set_xticks(
            range(len(plotted_groups)),
            labels,
            **(rotation_properties if estimate_label_width(labels) > inches_per_group else {}),
        )
        axes.set_xlim(-0.6, len(plotted_groups) - 0.4)

    caption = render_text(
        "subgroups.subset_plot_caption",
        results,
        column=column,
        plotted_count=len(plotted_groups),
        group_count=len(group_sizes),
        has_intervals=rows["low"].count() > 0,
    )
    titles = [case.label for case in results.cases]
    size = (inches_per_group * len(plotted_groups), 1.45)
    return Plot(
        make_safe_file_name(f"tau-by-{column}"), caption, titles, draw_panel, size, styles, "marker", share_y_range=True
    )


def _sort_rows_by_group_value(groups: pl.DataFrame) -> pl.DataFrame:
    """Sort `groups` by the column `group`: numbers such as ages numerically, then text alphabetically."""
    return groups.sort(pl.col("group").cast(pl.Float64, strict=False), "group", nulls_last=True)


def _build_speaker_box_plot(results: StudyResults) -> Plot:
    styles = assign_method_styles(results)
    speakers = results.group_metrics.filter(by="speaker").drop_nulls("tau")

    def draw_panel(axes: Axes, index: int) -> None:
        case_rows = speakers.filter(results.cases[index].row_filter)
        taus = [case_rows.filter(method=style.label)["tau"].to_numpy() for style in styles]
        quartiles = [
            np.percentile(method_taus, [0, 25, 50, 75, 100]) if len(method_taus) else [np.nan] * 5
            for method_taus in taus
        ]
        minimum, lower_quartile, median, upper_quartile, maximum = np.array(quartiles).T
        positions = np.arange(len(styles))
        colours = [style.colour for style in styles]
        axes.vlines(positions, minimum, maximum, colours, linewidth=1)
        axes.vlines(positions, lower_quartile, upper_quartile, colours, linewidth=8)
        axes.plot(positions, median, "o", color="white", markeredgecolor=TEXT_COLOUR, markeredgewidth=0.5, ms=3.5)
        annotate_missing_values(axes, [results.get_metric(style.label, results.cases[index]) for style in styles])

    unit = results.split_unit
    caption = render_text("subgroups.speaker_plot_caption", results)
    titles = [case.label for case in results.cases]
    return build_plot_with_method_axis(
        "speakers", caption, titles, styles, f"τ of a {unit}", draw_panel, share_y_range=True
    )


def _build_tau_by_subgroup_table(results: StudyResults, column: str) -> Table:
    """Return each method's τ for every case and every value of `column`."""
    rows = []
    for case in results.cases:
        groups = (
            results.group_metrics.filter(case.row_filter, by=column)
            .group_by("group", "clips")
            .agg("method", "tau", "low", "high")
        )
        for group, clip_count, *metric_columns in _sort_rows_by_group_value(groups).iter_rows():
            numbers = {
                method: Number(tau, low=low, high=high) for method, tau, low, high in zip(*metric_columns, strict=True)
            }
            rows.append((case.label, group, clip_count, *map(flag_highest_numbers(numbers).get, results.method_names)))
    has_intervals = results.group_metrics.filter(by=column)["low"].count() > 0
    caption = render_text("subgroups.table_caption", results, column=column, has_intervals=has_intervals)
    label = results.split_unit if column == "speaker" else column
    return Table(
        make_safe_file_name(f"tau-by-{column}"),
        caption,
        ["Attribute", label.capitalize(), "Clips", *results.method_names],
        rows,
    )
