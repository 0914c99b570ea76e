"""A plot as PDF and SVG files, and as panels that reflow on a narrow page."""

import math
import re
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D

from qapref.report.elements import Plot
from qapref.report.plot_helpers import estimate_label_width, get_line_properties, get_marker_properties, truncate_label
from qapref.web.plot_style import GRID_COLOUR, MUTED_COLOUR, TEXT_COLOUR, save_figure

_PANEL_PADDING_INCHES = 0.06
_PAGE_WIDTH_INCHES = 7.0
_LEGEND_ROW_INCHES = 0.2
_POINTS_PER_INCH = 72
_CSS_VARIABLE_BY_COLOUR = {
    TEXT_COLOUR: "var(--ink)",
    MUTED_COLOUR: "var(--muted)",
    GRID_COLOUR: "var(--faint)",
    "#ffffff": "var(--paper)",
}


class FigurePanels(NamedTuple):
    """Each panel as an inline <svg>, and the width of one with its labels."""

    svg_elements: list[Markup]
    width_inches: float


def write_figure(plot: Plot, output_directory: Path, data_label: str) -> FigurePanels:
    """Write `plot` as PDF and SVG into `output_directory`, and return its panels for inlining in HTML.

    The figure grows with its labels, so the axes keep `plot.size`. A non-empty `data_label` is printed below them.
    """
    row_count = math.ceil(len(plot.titles) / max(2, int(_PAGE_WIDTH_INCHES / plot.size[0])))
    column_count = math.ceil(len(plot.titles) / row_count)
    figure = Figure(np.multiply(plot.size, (column_count, row_count)).tolist())
    grid = figure.add_gridspec(row_count, column_count, left=0, right=1, bottom=0, top=1, wspace=0, hspace=0)
    for index, title in enumerate(plot.titles):
        axes = figure.add_subplot(grid[index], gid=f"panel{index}")
        axes.set_title(truncate_label(title, int(plot.size[0] * 16)), y=1, pad=6)
        plot.draw_panel(axes, index)
    if plot.share_y_range:
        lows, highs = zip(*(axes.get_ylim() for axes in figure.axes), strict=True)
        for axes in figure.axes:
            axes.set_ylim(min(lows), max(highs))
    left, bottom, right, top = (
        np.max([_measure_label_overhang_inches(axes) for axes in figure.axes], axis=0) + _PANEL_PADDING_INCHES
    )
    width = column_count * (left + plot.size[0] + right)
    height = row_count * (bottom + plot.size[1] + top) + _LEGEND_ROW_INCHES * (
        _add_legend(figure, plot, width) + bool(data_label)
    )
    if data_label:
        figure.supxlabel(data_label, x=0.99, ha="right", color=MUTED_COLOUR, size="medium")
    figure.set_size_inches(width, height)
    grid.update(left=None, right=None, bottom=None, top=None)
    ConstrainedLayoutEngine(w_pad=_PANEL_PADDING_INCHES, h_pad=_PANEL_PADDING_INCHES, wspace=0, hspace=0).execute(
        figure
    )

    panel_boxes = [
        (x - left, height - y - axes_height - top, left + axes_width + right, bottom + axes_height + top)
        for x, y, axes_width, axes_height in (np.divide(axes.bbox.bounds, figure.dpi) for axes in figure.axes)
    ]
    save_figure(figure, output_directory / f"{plot.name}.pdf")
    save_figure(figure, output_directory / f"{plot.name}.svg")
    return FigurePanels(
        _split_svg_into_panels(output_directory / f"{plot.name}.svg", plot, panel_boxes), round(panel_boxes[0][2], 2)
    )


def _measure_label_overhang_inches(axes: Axes) -> np.ndarray:
    """Return how far the labels extend beyond `axes` on the left, bottom, right and top, in inches."""
    return np.abs(np.subtract((axes.get_tightbbox() or axes.bbox).extents, axes.bbox.extents)) / axes.figure.dpi


def _add_legend(figure: Figure, plot: Plot, width_inches: float) -> int:
    """Add the legend of `plot` above the panels, wrapped to `width_inches`, and return its row count."""
    if not (labels := [truncate_label(style.label) for style in plot.legend]):
        return 0
    row_count = math.ceil(len(labels) / max(1, int(width_inches / (estimate_label_width(labels) + 0.55))))
    get_properties = get_line_properties if plot.legend_handle == "line" else get_marker_properties
    handles = [Line2D([], [], **get_properties(style)) for style in plot.legend]
    legend_options = {
        "ncols": math.ceil(len(labels) / row_count),
        "columnspacing": 1.2,
        "handletextpad": 0.5,
        "borderpad": 0,
    }
    figure.legend(handles, labels, loc="outside upper center", **legend_options)
    return row_count


def _split_svg_into_panels(path: Path, plot: Plot, boxes: list[tuple[float, float, float, float]]) -> list[Markup]:
    """Return one inline <svg> per panel of the file `path`. `boxes` holds each (x, y, width, height) in inches."""
    root = ElementTree.parse(path).getroot()
    groups = {element.get("id"): element for element in root.iterfind(".//{*}g[@id]")}
    _prepare_svg_for_inlining(root, prefix=re.sub(r"[^a-zA-Z0-9]", lambda match: f"_{ord(match[0]):x}", plot.name))
    shared_definitions = [definitions for definitions in root.findall("defs") if definitions.find("style") is None]
    panels = []
    for index, box in enumerate(boxes):
        view_box = [f"{inches * _POINTS_PER_INCH:.2f}" for inches in box]
        panel = ElementTree.Element(
            "svg", {"viewBox": " ".join(view_box), "role": "img", "aria-label": plot.titles[index]}
        )
        # A browser that darkens pages by itself does not recolour SVG, so its text needs an explicit background.
        background = dict(zip(("x", "y", "width", "height"), view_box, strict=True))
        ElementTree.SubElement(panel, "rect", background, style="fill:var(--paper)")
        panel.extend([groups[f"panel{index}"], *(shared_definitions if index == 0 else [])])
        panels.append(Markup(ElementTree.tostring(panel, encoding="unicode")))
    return panels


def _prepare_svg_for_inlining(root: ElementTree.Element, prefix: str) -> None:
    """Strip namespaces, indentation, fonts and excess decimals from `root`, in place.

    Ids get `prefix`, to be unique within the page, and theme colours become CSS variables.
    """
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        element.tail = None
        if element.tag != "text":
            element.text = None
        attributes = {}
        for qualified_name, value in element.attrib.items():
            name = qualified_name.rpartition("}")[2]
            if name in ("d", "x", "y"):
                value = " ".join(re.sub(r"(\.\d\d)\d+", r"\1", value).split())
            elif name == "id":
                value = prefix + value
            elif name == "href":
                value = re.sub("^#", f"#{prefix}", value)
            else:
                value = re.sub("font-family:[^;]*;? ?", "", value.replace("url(#", f"url(#{prefix}"))
            if name == "style":
                value = re.sub("#[0-9a-f]{6}", lambda match: _CSS_VARIABLE_BY_COLOUR.get(match[0], match[0]), value)
            if (name, element.tag) != ("id", "g"):
                attributes[name] = value
        element.attrib = attributes
