"""The sections that compare methods on the whole ranking and on its extremes, as in both papers."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from qapref.evaluation.fold_metrics import CORRELATIONS
from qapref.report.baselines import find_mean_label_baselines, find_rank_svm_baselines, find_regression_baselines
from qapref.report.elements import Cell, Collapsible, Number, Plot, ReportElement, SeriesStyle, SideBySide, Table, Text
from qapref.report.plot_helpers import (
    annotate_missing_values,
    assign_method_styles,
    build_plot_with_method_axis,
    draw_bars,
    draw_listener_and_ceiling_lines,
    format_bar_chart_caption,
    get_confidence_interval_bounds,
    get_line_properties,
    get_marker_properties,
    get_means_and_deviations,
    set_axis_labels_and_grid,
)
from qapref.report.study_results import EvaluationCase, StudyResults, flag_highest_numbers
from qapref.report.text_formatting import format_list
from qapref.report.text_templates import render_text
from qapref.web.plot_style import MUTED_COLOUR, TEXT_COLOUR

LOCAL_TAU_METRICS = {"Hi-10": "tau_hi_10", "Hi-20": "tau_hi_20", "Lo-10": "tau_lo_10", "Lo-20": "tau_lo_20"}
PRECISION_METRICS = {"P@10": "p_at_10", "P@20": "p_at_20", "P@30": "p_at_30"}
_MIN_RELIABLE_CLIP_COUNT = 30  # among which a random order has a τ of ±0.13
_MAX_MARKERS_PER_COLUMN = 7
_MARKER_INCHES = 0.085


def build_whole_ranking_section(results: StudyResults) -> Iterator[ReportElement]:
    """Yield each method's τ, its difference from the leader, correlations, the human baseline and undefined values."""
    styles = assign_method_styles(results)
    if len(styles) < len(results.method_names):
        note = render_text("method_comparison.series_limit_note", results, series_count=len(styles))
        yield Text(note, style="note")
    yield _build_tau_plot(results, styles)
    yield _build_tau_table(results)
    if any(len(results.rank_methods(case)) > 1 for case in results.cases):
        yield Collapsible(
            "How far each method lies behind the highest", [_build_difference_from_leader_plot(results, styles)]
        )
    yield Collapsible(
        "Spearman, Pearson and CCC", [_build_correlation_table(results)], is_open=not results.study.trained_methods
    )
    if len(results.human_baseline):
        yield Collapsible("One listener against each method", [_build_human_baseline_table(results)])
    yield Collapsible("τ with the Fisher test of the 2017 paper", [_build_fisher_test_table(results)])
    yield from _build_undefined_metric_elements(results)


def build_top_and_bottom_section(results: StudyResults) -> Iterator[ReportElement]:
    """Yield precision at k and the local τ among the top and bottom clips, with the papers' significance markers."""
    yield _build_precision_plot(results)
    baselines_2017 = _find_2017_paper_baselines(results)
    legend = _describe_significance_markers(results, baselines_2017, "z-test on the proportions")
    caption = render_text("method_comparison.precision_caption", results, legend=legend)
    precision_table = _build_table_with_metric_columns(
        results, "precision", caption, PRECISION_METRICS, "z", baselines_2017
    )

    methods = results.study.methods
    baselines_2018 = {"*": find_mean_label_baselines(methods), "†": find_regression_baselines(methods)}
    test_set_sizes = results.scored_test_clips.group_by("corpus", "fold").len()["len"].to_list()
    decile_size = round(min(test_set_sizes, default=0) / 10)

    legend_2018 = ""
    if results.varies_with_seed:
        legend_2018 = _describe_significance_markers(results, baselines_2018, "t-test over the seeds")

    def build_local_tau_table(name: str, metrics: dict[str, str], *, is_by_score: bool) -> Table:
        caption = render_text(
            "method_comparison.local_tau_caption",
            results,
            is_by_score=is_by_score,
            legend=legend_2018,
            decile_size=decile_size,
            is_noisy=decile_size < _MIN_RELIABLE_CLIP_COUNT,
            test_set_count=len(test_set_sizes),
        )
        return _build_table_with_metric_columns(results, name, caption, metrics, "t", baselines_2018)

    yield SideBySide([build_local_tau_table("local-tau", LOCAL_TAU_METRICS, is_by_score=False), precision_table])
    if results.paper_table_methods != results.method_names:
        yield Text("The values of a sweep around one of these methods are under Sweeps.", style="note")
    retrieved_metrics = {name: f"{metric}_retrieved" for name, metric in LOCAL_TAU_METRICS.items()}
    yield Collapsible(
        "Hi and Lo τ within the clips that each model retrieves (the paper can be read either way)",
        [build_local_tau_table("local-tau-retrieved", retrieved_metrics, is_by_score=True)],
    )


def _build_tau_plot(results: StudyResults, styles: list[SeriesStyle]) -> Plot:
    """Return the bar chart of τ. Above each bar is the marker of each method that it beats in the t-test over seeds."""

    def find_styles_of_beaten_methods(style: SeriesStyle, case: EvaluationCase) -> list[SeriesStyle]:
        return [
            baseline for baseline in styles if results.is_significant("t", "tau", style.label, baseline.label, case)
        ]

    beaten_styles = [[find_styles_of_beaten_methods(style, case) for style in styles] for case in results.cases]
    max_marker_count = max(len(baselines) for case_baselines in beaten_styles for baselines in case_baselines)
    marker_columns = 1 if max_marker_count <= _MAX_MARKERS_PER_COLUMN else 2
    marker_rows = math.ceil(max_marker_count / marker_columns) + 1
    height = max(1.8, 1.25 + marker_rows * _MARKER_INCHES)
    marker_fraction = _MARKER_INCHES / height  # of the axis
    bar_fraction = 1 - marker_fraction * marker_rows

    numbers = [[results.get_metric(style.label, case) for style in styles] for case in results.cases]
    means, deviations = np.nan_to_num([*map(get_means_and_deviations, numbers)]).swapaxes(0, 1)
    lows, highs = np.nan_to_num([*map(get_confidence_interval_bounds, numbers)]).swapaxes(0, 1)
    cases_with_references = [case for case in results.cases if case.metric != "tau_within"]
    reference_levels = [
        level or 0 for case in cases_with_references for level in results.get_listener_tau_and_ceiling(case)
    ]
    bar_tops = np.maximum(means + deviations, highs).clip(0)
    y_min = min(0, 1.1 * min([(means - deviations).min(), lows.min(), *reference_levels]))
    y_range = max((bar_tops.max() - y_min) / bar_fraction, 1.06 * (max(reference_levels, default=0) - y_min), 0.01)

    def draw_panel(axes: Axes, index: int) -> None:
        draw_bars(axes, styles, numbers[index])
        if results.cases[index] in cases_with_references:
            draw_listener_and_ceiling_lines(axes, results, results.cases[index], styles)
        axes.set_ylim(y_min, y_min + y_range)
        marker_points: dict[SeriesStyle, list[tuple[float, float]]] = {}
        for position, baselines in enumerate(beaten_styles[index]):
            for marker_index, baseline in enumerate(baselines):
                row, column = divmod(marker_index, marker_columns)
                x = position + 0.42 * (column - (min(marker_columns, len(baselines)) - 1) / 2)
                y = bar_tops[index, position] + y_range * marker_fraction * (row + 0.9)
                marker_points.setdefault(baseline, []).append((x, y))
        for baseline, points in marker_points.items():
            axes.plot(*zip(*points, strict=True), **get_marker_properties(baseline))

    caption = render_text(
        "method_comparison.tau_plot_caption",
        results,
        bar_caption=format_bar_chart_caption(results, cases_with_references),
        has_markers=max_marker_count > 0,
    )
    legend_options: dict[str, Any] = {"legend": styles if max_marker_count else (), "legend_handle": "marker"}
    return build_plot_with_method_axis(
        "tau", caption, _list_case_labels(results), styles, "Kendall's τ", draw_panel, height=height, **legend_options
    )


def _list_case_labels(results: StudyResults) -> list[str]:
    return [case.label for case in results.cases]


def _build_tau_table(results: StudyResults) -> Table:
    columns = [(case.label, results.get_metric_by_method(results.method_names, case)) for case in results.cases]
    if len(columns) > 1:
        means = {name: results.compute_mean_with_interval(name, metric="tau") for name in results.method_names}
        columns.append(("Mean", flag_highest_numbers(means)))
    caption = render_text("method_comparison.tau_table_caption", results)
    return _build_table_with_method_rows(results, "tau", caption, columns)


def _build_correlation_table(results: StudyResults) -> Table:
    caption = render_text("method_comparison.correlation_caption", results)
    rows: list[list[Cell]] = []
    for case in results.cases:
        columns = [results.get_metric_by_method(results.method_names, case, metric) for metric in CORRELATIONS]
        rows += [[case.label, method, *(column[method] for column in columns)] for method in results.method_names]
    return Table("correlations", caption, ["Attribute", "Method", "Spearman", "Pearson", "CCC"], rows)


def _build_human_baseline_table(results: StudyResults) -> Table:
    table = pl.concat(results.human_baseline.filter(case.row_filter) for case in results.cases)
    caption = render_text("method_comparison.human_baseline_caption", results)
    header = ["Attribute", "Corpus", "Method", "Listener's τ", "Method's τ", "Ceiling"]
    rows: list[list[Cell]] = [[*row[:3], *map(Number, row[3:])] for row in table.rows()]
    return Table("listeners", caption, header, rows, csv_header=table.columns)


def _build_fisher_test_table(results: StudyResults) -> Table:
    baselines = _find_2017_paper_baselines(results)
    columns = [
        (case.label, results.get_metric_with_significance_markers("fisher", "tau", case, baselines))
        for case in results.cases
    ]
    legend = _describe_significance_markers(results, baselines, "z-test on Fisher-transformed τ")
    caption = render_text("method_comparison.fisher_caption", results, legend=legend)
    return _build_table_with_method_rows(results, "tau-fisher", caption, columns)


def _build_table_with_method_rows(
    results: StudyResults, name: str, caption: str, columns: list[tuple[str, dict[str, Number]]]
) -> Table:
    """Return a table with one row per method. Each of `columns` is a title and its numbers by method."""
    methods = columns[0][1] if columns else results.method_names
    rows: list[list[Cell]] = [[method, *(column[method] for _, column in columns)] for method in methods]
    return Table(name, caption, ["Method", *(title for title, _ in columns)], rows)


def _build_table_with_metric_columns(
    results: StudyResults,
    name: str,
    caption: str,
    metrics: dict[str, str],
    test: str,
    baselines: dict[str, dict[str, str]],
) -> Table:
    """Return a table with one row per case and method, and one column per item of `metrics` (title to metric name).

    `test` and `baselines` determine the markers, as in `StudyResults.get_metric_with_significance_markers`.
    """
    rows: list[list[Cell]] = []
    for case in results.cases:
        columns = [
            results.get_metric_with_significance_markers(test, metric, case, baselines) for metric in metrics.values()
        ]
        rows += [
            [case.label, method, *(column[method] for column in columns)] for method in results.paper_table_methods
        ]
    undefined_rows = results.metrics.filter(pl.col("value").is_null(), pl.col("metric").is_in(list(metrics.values())))
    if reasons := undefined_rows["reason"].drop_nulls().unique().sort().to_list():
        caption += f" Why values are missing: {'; '.join(reasons)}."
    return Table(name, caption, ["Attribute", "Method", *metrics], rows)


def _find_2017_paper_baselines(results: StudyResults) -> dict[str, dict[str, str]]:
    """Return the baseline of each method for each significance marker of the 2017 paper."""
    return {"‡": find_rank_svm_baselines(results.study.methods), "†": find_regression_baselines(results.study.methods)}


def _describe_significance_markers(results: StudyResults, baselines: dict[str, dict[str, str]], test: str) -> str:
    """Return the caption sentence that explains each marker in `baselines` and names `test`, or "" if none applies."""
    names_by_marker = {marker: list(dict.fromkeys(pairs.values())) for marker, pairs in baselines.items() if pairs}
    return render_text("method_comparison.marker_legend", results, test=test, names_by_marker=names_by_marker)


def _build_difference_from_leader_plot(results: StudyResults, styles: list[SeriesStyle]) -> Plot:
    """Return a plot of each method's difference from the leader of each case, with its confidence interval."""

    def draw_panel(axes: Axes, index: int) -> None:
        case = results.ranked_cases[index]
        leader = results.rank_methods(case)[0]
        axes.axhline(0, color=MUTED_COLOUR, linewidth=0.8)
        rows = {
            x: results.get_verdict(leader, style.label, case) for x, style in enumerate(styles) if style.label != leader
        }
        differences, lows, highs = (
            -np.array([row[key] for row in rows.values()], float) for key in ("difference", "low", "high")
        )
        colours = [styles[x].colour for x in rows]
        face_colours = [styles[x].colour if row["verdict"] == "better" else "white" for x, row in rows.items()]
        axes.vlines(list(rows), lows, highs, colours, linewidth=1.5)
        axes.scatter(list(rows), differences, 20, face_colours, edgecolors=colours, linewidths=1.2, zorder=3)
        axes.plot(
            [x for x in range(len(styles)) if x not in rows],
            [0] * (len(styles) - len(rows)),
            "D",
            color=TEXT_COLOUR,
            ms=4,
        )
        annotate_missing_values(axes, [results.get_metric(style.label, case, case.metric) for style in styles])

    caption = render_text("method_comparison.difference_caption", results)
    y_label = "difference in τ" if results.describe_verdict_metric().startswith("τ") else "difference"
    titles = [case.label for case in results.ranked_cases]
    return build_plot_with_method_axis("leads", caption, titles, styles, y_label, draw_panel, share_y_range=True)


def _build_precision_plot(results: StudyResults) -> Plot:
    """Return a plot of precision at k for k from 1 to 50%. Sweep members are omitted if several other methods exist."""
    styles = assign_method_styles(results)
    swept_methods = {method.name for method in results.study.methods if method.sweep}
    unswept_styles = [style for style in styles if style.label not in swept_methods]
    styles = unswept_styles if len(unswept_styles) > 1 else styles
    percents = range(1, 51)

    def get_precision_curve(method: str, case: EvaluationCase) -> np.ndarray:
        return get_means_and_deviations([results.get_metric(method, case, f"p_at_{k}") for k in percents])[0]

    def draw_panel(axes: Axes, index: int) -> None:
        set_axis_labels_and_grid(axes, "k (%)", "precision at k (%)")
        for style in styles:
            axes.plot(percents, get_precision_curve(style.label, results.cases[index]), **get_line_properties(style))
        axes.set_xlim(0, 50)

    caption = render_text("method_comparison.precision_curve_caption", results)
    return Plot("precision", caption, _list_case_labels(results), draw_panel, legend=styles)


def _build_undefined_metric_elements(results: StudyResults) -> Iterator[ReportElement]:
    """Yield a collapsed table of the reasons for undefined or incomplete metrics, if there are any."""
    rows_with_reason = results.metrics.drop_nulls("reason")
    labels = {(case.attribute, case.corpus): case.label for case in results.cases}
    rows = [
        (
            labels[attribute, corpus],
            *(format_list(group[key].unique(maintain_order=True), 4) for key in ("method", "metric")),
            reason,
        )
        for (attribute, corpus, reason), group in rows_with_reason.group_by(
            "attribute", "corpus", "reason", maintain_order=True
        )
    ]
    if rows:
        caption = "Metrics that are undefined (a dash in the tables), have no interval, or rest on only some folds."
        table = Table("undefined", caption, ["Attribute", "Methods", "Metrics", "Reason"], rows)
        yield Collapsible("Why some values are undefined or incomplete", [table])
