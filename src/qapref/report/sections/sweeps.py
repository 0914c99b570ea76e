"""The Sweeps section: each swept method's results against the swept settings."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from qapref.config.methods import Sweep
from qapref.report.elements import Cell, Collapsible, Heading, Number, Plot, ReportElement, Table
from qapref.report.plot_helpers import (
    annotate_missing_values,
    assign_series_styles,
    estimate_label_width,
    get_line_properties,
    get_means_and_deviations,
    set_axis_labels_and_grid,
    truncate_label,
)
from qapref.report.sections.method_comparison import PRECISION_METRICS
from qapref.report.study_results import StudyResults
from qapref.report.text_formatting import format_list, format_setting
from qapref.report.text_templates import render_text
from qapref.result_paths import make_safe_file_name
from qapref.web.plot_style import GRID_COLOUR

SweepSeries = dict[str, tuple[str, dict[str, str]]]  # by series label: its metric, and the method at each x value


def build_section(results: StudyResults) -> Iterator[ReportElement]:
    """Yield a heading, plots and a table for each sweep in the study."""
    sweeps: dict[tuple[str, ...], dict[str, Sweep]] = {}
    for method in results.study.methods:
        if method.sweep:
            sweeps.setdefault((method.sweep.method, *method.sweep.values), {})[method.name] = method.sweep
    for (name, *keys), members in sweeps.items():
        settings = {method: sweep.values for method, sweep in members.items()}
        yield Heading(f"{name} against {format_list(keys)}")
        yield from _build_sweep_elements(results, name, keys, settings)


def _build_sweep_elements(
    results: StudyResults, name: str, keys: list[str], settings: dict[str, dict[str, Any]]
) -> Iterator[ReportElement]:
    """Yield the plots and table of method `name` swept over `keys`. `settings` has each member's values by key.

    The key with the most distinct values is the x axis, and each combination of the others is a series.
    """
    file_stem = make_safe_file_name("-".join(["sweep", name, *keys]))
    x_key = max(
        keys, key=lambda candidate: len({format_setting(sweep_values[candidate]) for sweep_values in settings.values()})
    )
    methods = list(settings)
    if all(isinstance(sweep_values[x_key], int | float) for sweep_values in settings.values()):
        methods.sort(key=lambda method: settings[method][x_key])
    series_by_label: SweepSeries = {}
    for method in methods:
        label = ", ".join(
            f"{other_key} {format_setting(settings[method][other_key])}" for other_key in keys if other_key != x_key
        )
        _, method_by_value = series_by_label.setdefault(label, ("tau", {}))
        method_by_value[format_setting(settings[method][x_key])] = method

    has_deviations = any(results.get_metric(name, case).sd is not None for name in methods for case in results.cases)
    caption = render_text("sweeps.tau_caption", results, method=name, key=x_key, has_deviations=has_deviations)
    yield _build_sweep_plot(results, file_stem, caption, x_key, "Kendall's τ", series_by_label)
    if keys == ["margin"]:
        method_by_value = series_by_label[""][1]
        precision_series = {label: (metric, method_by_value) for label, metric in PRECISION_METRICS.items()}
        caption = render_text("sweeps.precision_caption", results, method=name)
        yield _build_sweep_plot(results, f"{file_stem}-precision", caption, x_key, "precision (%)", precision_series)
    rows: list[list[Cell]] = [
        [
            case.label,
            *(_convert_setting_to_cell(settings[method][key]) for key in keys),
            *(results.get_metric(method, case, metric) for metric in ("tau", *PRECISION_METRICS.values())),
        ]
        for case in results.cases
        for method in methods
    ]
    caption = render_text("sweeps.table_caption", results, method=name, keys=keys)
    yield Collapsible(
        "The same as a table", [Table(file_stem, caption, ["Attribute", *keys, "τ", *PRECISION_METRICS], rows)]
    )


def _convert_setting_to_cell(value: Any) -> Cell:
    if isinstance(value, float):
        return Number(value, None)
    return value if type(value) is int else format_setting(value)


def _build_sweep_plot(
    results: StudyResults, name: str, caption: str, x_label: str, y_label: str, series_by_label: SweepSeries
) -> Plot:
    ticks = list(next(iter(series_by_label.values()))[1])
    labels = [truncate_label(tick, 16) for tick in ticks]
    styles = assign_series_styles(list(series_by_label))

    def draw_panel(axes: Axes, index: int) -> None:
        set_axis_labels_and_grid(axes, x_label, y_label)
        case = results.cases[index]
        series = [
            [results.get_metric(method_by_value[tick], case, metric) for tick in ticks]
            for metric, method_by_value in series_by_label.values()
        ]
        for style, numbers in zip(styles, series, strict=True):
            means, deviations = get_means_and_deviations(numbers)
            axes.plot(means, marker="os^Dv"[styles.index(style) % 5], ms=3.5, **get_line_properties(style))
            axes.vlines(np.arange(len(ticks)), means - deviations, means + deviations, style.colour, linewidth=0.9)
        # At each x value, an undefined number if any series has one.
        representatives = [
            next((number for number in column if number.value is None), column[0])
            for column in zip(*series, strict=True)
        ]
        for position, number in enumerate(representatives):
            if number.value is None:
                axes.axvspan(position - 0.3, position + 0.3, color=GRID_COLOUR, alpha=0.6, linewidth=0)
        annotate_missing_values(axes, representatives)
        axes.set_xticks(range(len(ticks)), labels)
        axes.set_xlim(-0.5, len(ticks) - 0.5)

    width = max(1.8, len(ticks) * (estimate_label_width(labels) + 0.12))
    titles = [case.label for case in results.cases]
    return Plot(name, caption, titles, draw_panel, (width, 1.45), legend=styles if len(styles) > 1 else ())
