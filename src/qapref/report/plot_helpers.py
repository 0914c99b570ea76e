"""Series styles, axis labels and bar charts that the report's plots share."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from qapref.report.elements import Number, Plot, SeriesStyle
from qapref.report.study_results import EvaluationCase, StudyResults
from qapref.report.text_templates import render_text
from qapref.web.plot_style import MUTED_COLOUR, PALETTE, TEXT_COLOUR

_DASHES = ("-", "--", ":")

_MARKERS = ((6, 2, 0), "o", "^")  # the first is an asterisk
_MAX_SERIES = len(PALETTE) * len(_DASHES)


def assign_series_styles(labels: Sequence[str]) -> list[SeriesStyle]:
    """Return one style per label, cycling through the colours first and then through the variants."""
    colour_count = len(PALETTE)
    return [
        SeriesStyle(label, PALETTE[index % colour_count], index // colour_count % len(_DASHES))
        for index, label in enumerate(labels)
    ]


def assign_method_styles(results: StudyResults) -> list[SeriesStyle]:
    """Return a style for each of the `_MAX_SERIES` highest-ranked methods, in study order with sweep members last."""
    visible_methods = list(dict.fromkeys([*results.overall_ranking, *results.method_names]))[:_MAX_SERIES]
    return assign_series_styles(
        [
            method.name
            for method in results.sort_sweep_members_last(results.method_names)
            if method.name in visible_methods
        ]
    )


def get_line_properties(style: SeriesStyle) -> dict[str, Any]:
    return {"color": style.colour, "linestyle": _DASHES[style.variant]}


def get_marker_properties(style: SeriesStyle) -> dict[str, Any]:
    size, edge_width = (3.2, 0.5) if style.variant else (5.5, 1.1)
    return {"color": style.colour, "linestyle": "", "marker": _MARKERS[style.variant], "ms": size, "mew": edge_width}


def truncate_label(name: str, max_length: int = 36) -> str:
    """Return `name` on one line, with its middle replaced by an ellipsis if it exceeds `max_length` characters.

    >>> truncate_label("ranknet-margin=2", 11)
    'rankn…gin=2'
    """
    name = "".join(character if character.isprintable() else " " for character in name)
    half = (max_length - 1) // 2
    return name if len(name) <= max_length else f"{name[:half]}…{name[-half:]}"


def estimate_label_width(labels: Sequence[str]) -> float:
    """Return the approximate width of the widest of `labels`, in inches."""
    widths = (
        sum(0.062 if character.isascii() and not character.isupper() else 0.085 for character in label)
        for label in labels
    )
    return max(widths, default=0)


def get_means_and_deviations(numbers: Sequence[Number]) -> tuple[np.ndarray, np.ndarray]:
    """Return the values and standard deviations of `numbers` as arrays, with NaN where undefined."""
    return np.array([number.value for number in numbers], float), np.array([number.sd for number in numbers], float)


def set_axis_labels_and_grid(axes: Axes, x_label: str, y_label: str) -> None:
    """Set the axis labels and tick locators of `axes`, and add a horizontal grid."""
    axes.set_xlabel(x_label)
    axes.set_ylabel(y_label)
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], min_n_ticks=3))
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.grid(axis="y")


def annotate_missing_values(axes: Axes, numbers: Sequence[Number]) -> None:
    """For each undefined `numbers[i]`, write its `missing_text` at x = i."""
    text_properties: dict[str, Any] = {
        "transform": axes.get_xaxis_transform(),
        "rotation": 90,
        "rotation_mode": "anchor",
        "va": "center",
    }
    for position, number in enumerate(numbers):
        if number.value is None:
            axes.text(
                position,
                0.06,
                "undefined" if number.missing_text == "–" else number.missing_text,
                color=MUTED_COLOUR,
                **text_properties,
            )


def get_confidence_interval_bounds(numbers: Sequence[Number]) -> tuple[np.ndarray, np.ndarray]:
    """Return the `low` and `high` bounds of `numbers` as arrays, with NaN where undefined."""
    return np.array([number.low for number in numbers], float), np.array([number.high for number in numbers], float)


def draw_bars(axes: Axes, styles: Sequence[SeriesStyle], numbers: Sequence[Number]) -> None:
    """Draw `numbers` as bars, with a thin whisker for the confidence interval and a thick one for the deviation."""
    means, deviations = get_means_and_deviations(numbers)
    positions = np.arange(len(styles))
    axes.bar(positions, np.nan_to_num(means), 0.78, color=[style.colour for style in styles], linewidth=0)
    if len(styles) > len(PALETTE):  # colours repeat, so each bar also shows its marker
        for variant in range(len(_MARKERS)):
            variant_positions = [position for position, style in enumerate(styles) if style.variant == variant]
            axes.plot(
                variant_positions,
                means[variant_positions] / 2,
                **get_marker_properties(SeriesStyle("", "white", variant)),
            )
    axes.vlines(positions, *get_confidence_interval_bounds(numbers), TEXT_COLOUR, linewidth=0.7)
    axes.vlines(positions, means - deviations, means + deviations, TEXT_COLOUR, linewidth=2.6)
    annotate_missing_values(axes, numbers)


def draw_listener_and_ceiling_lines(
    axes: Axes, results: StudyResults, case: EvaluationCase, styles: Sequence[SeriesStyle]
) -> None:
    """Draw the noise ceiling and single-listener τ of `case` as lines, and each method's comparable τ as a marker."""
    listener_tau, ceiling = results.get_listener_tau_and_ceiling(case)
    labels_overlap = listener_tau is not None and ceiling is not None and abs(ceiling - listener_tau) < 0.12
    for level, name, dash, alignment in (
        (ceiling, "ceiling", "--", "bottom"),
        (listener_tau, "one\nlistener", ":", "top"),
    ):
        if level is not None:
            axes.axhline(level, color=TEXT_COLOUR, linestyle=dash, linewidth=0.9)
            transform = axes.get_yaxis_transform()
            axes.text(
                1.02, level, name, transform=transform, va=alignment if labels_overlap else "center", linespacing=0.95
            )
    if listener_tau is not None:
        taus = np.array([results.get_tau_against_other_raters(style.label, case) for style in styles], float)
        axes.plot(np.arange(len(styles)) + 0.24, taus, "D", color="white", mec=TEXT_COLOUR, mew=0.6, ms=3.2, zorder=4)


def format_bar_chart_caption(results: StudyResults, cases: Sequence[EvaluationCase]) -> str:
    """Return caption sentences, with a leading space, on the bars and reference lines of `cases`."""
    has_listener = any(results.get_listener_tau_and_ceiling(case)[0] is not None for case in cases)
    return render_text("common.bar_chart_caption", results, prefix=" ", has_listener=has_listener)


def build_plot_with_method_axis(
    name: str,
    caption: str,
    titles: Sequence[str],
    styles: Sequence[SeriesStyle],
    y_label: str,
    draw_panel: Callable[[Axes, int], None],
    *,
    height: float = 1.45,
    **plot_options: Any,
) -> Plot:
    """Return a `Plot` with the methods of `styles` as rotated x tick labels. `draw_panel` draws method i at x = i."""
    labels = [truncate_label(style.label) for style in styles]
    inches_per_method = max(0.19, 1.8 / len(styles))
    rotation = 40 if len(styles) <= len(PALETTE) else 55

    def draw_labelled_panel(axes: Axes, index: int) -> None:
        set_axis_labels_and_grid(axes, "", y_label)
        draw_panel(axes, index)
        axes.set_xticks(range(len(labels)), labels, rotation=rotation, ha="right", va="top", rotation_mode="anchor")
        axes.tick_params(axis="x", length=0)
        axes.set_xlim(-0.6, len(labels) - 0.4)

    return Plot(name, caption, titles, draw_labelled_panel, (inches_per_method * len(styles), height), **plot_options)
