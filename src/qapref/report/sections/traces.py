"""The section on time-continuous traces: τ within recordings, and hotspot detection."""

from collections.abc import Iterator
from dataclasses import replace

from matplotlib.axes import Axes

from qapref.report.elements import Cell, ReportElement, Table, Text
from qapref.report.plot_helpers import (
    assign_method_styles,
    build_plot_with_method_axis,
    draw_bars,
    draw_listener_and_ceiling_lines,
    format_bar_chart_caption,
)
from qapref.report.study_results import StudyResults
from qapref.report.text_templates import render_text

_METRIC_BY_COLUMN = {
    "τ within": "tau_within",
    "High: AUC": "hotspot_auc_hi",
    "High: precision": "hotspot_precision_hi",
    "High: chance": "hotspot_chance_hi",
    "Low: AUC": "hotspot_auc_lo",
    "Low: precision": "hotspot_precision_lo",
    "Low: chance": "hotspot_chance_lo",
}


def build_section(results: StudyResults) -> Iterator[ReportElement]:
    """Yield a plot of τ within recordings and a table of hotspot metrics, or nothing if no attribute is a trace."""
    cases = [case for case in results.cases if case.metric == "tau_within"]
    if not cases:
        return
    yield Text(render_text("traces.introduction", results))
    styles = assign_method_styles(results)

    def draw_panel(axes: Axes, index: int) -> None:
        draw_bars(axes, styles, [results.get_metric(style.label, cases[index], "tau_within") for style in styles])
        draw_listener_and_ceiling_lines(axes, results, cases[index], styles)

    caption = f"Kendall's τ within recordings.{format_bar_chart_caption(results, cases)}"
    yield build_plot_with_method_axis(
        "tau-within",
        caption,
        [case.label for case in cases],
        styles,
        "τ within recordings",
        draw_panel,
        share_y_range=True,
    )
    rows: list[list[Cell]] = []
    for case in cases:
        columns = [
            {name: results.get_metric(name, case, metric) for name in results.method_names}
            if "chance" in metric
            else results.get_metric_by_method(results.method_names, case, metric)
            for metric in _METRIC_BY_COLUMN.values()
        ]
        rows += [
            [case.label, name, *(replace(column[name], sd=None) for column in columns)] for name in results.method_names
        ]
    yield Table(
        "traces", render_text("traces.hotspot_caption", results), ["Attribute", "Method", *_METRIC_BY_COLUMN], rows
    )
