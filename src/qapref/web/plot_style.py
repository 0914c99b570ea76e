"""The matplotlib style of every figure. Build and save figures inside `with use_plot_style():`."""

import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.figure import Figure
from matplotlib.image import BboxImage
from matplotlib.lines import Line2D
from matplotlib.transforms import Bbox, BboxTransform

from qapref.storage.atomic_write import write_atomically

# Okabe and Ito's palette for colour-blind readers, with its yellow darkened and its black lightened.
PALETTE = ("#0072b2", "#56b4e9", "#d55e00", "#e69f00", "#009e73", "#cc79a7", "#555555", "#cdbf1e")
BLUE, VERMILION = PALETTE[0], PALETTE[2]
TEXT_COLOUR, MUTED_COLOUR, GRID_COLOUR = "#1c2430", "#5b6573", "#e3e7ec"

_RC_PARAMS: dict[Any, Any] = {
    "axes.edgecolor": MUTED_COLOUR,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.labelcolor": TEXT_COLOUR,
    "axes.linewidth": 0.6,
    "axes.prop_cycle": f"cycler(color={list(PALETTE)})",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,  # not bold: a second font doubles the time to write a PDF
    "font.size": 8,
    "grid.color": GRID_COLOUR,
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "savefig.dpi": 150,
    "svg.fonttype": "none",  # text stays text, in any script that the reader's fonts cover
    "svg.hashsalt": "qapref",
    "text.color": TEXT_COLOUR,
    "text.parse_math": False,  # a $ in a user's name is a dollar sign
    "xtick.color": TEXT_COLOUR,
    "ytick.color": TEXT_COLOUR,
}
_METADATA_WITHOUT_DATE: dict[str, dict[str, None]] = {
    "pdf": {"CreationDate": None},
    "svg": {"Date": None, "Creator": None},
}


@contextmanager
def use_plot_style() -> Iterator[None]:
    """Apply `_RC_PARAMS` within the context, ignoring the user's matplotlibrc."""
    logging.getLogger("fontTools").setLevel(logging.ERROR)
    with matplotlib.rc_context(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_RC_PARAMS)
        yield


def save_figure(figure: Figure, path: Path) -> None:
    """Write `figure` as PDF, SVG or PNG, according to the suffix of `path`. The output is byte-reproducible."""
    file_format = path.suffix.removeprefix(".")
    for axes in figure.axes:
        for artist in [line for line in axes.lines if line.get_rasterized()]:
            _replace_rasterized_line_with_image(artist, axes)
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, format=file_format, metadata=_METADATA_WITHOUT_DATE.get(file_format))


def _replace_rasterized_line_with_image(artist: Line2D, axes: Axes) -> None:
    """Replace the rasterized `artist` with an image the size of `axes`.

    matplotlib keeps a full-figure canvas per rasterized line, so memory would be quadratic in the panel count.
    """
    dpi = _RC_PARAMS["savefig.dpi"]
    width, height = (math.ceil(side / axes.figure.dpi * dpi) for side in axes.bbox.size)
    axes.autoscale_view()
    artist.set(transform=artist.get_transform() + BboxTransform(axes.bbox, Bbox.from_bounds(0, 0, width, height)))
    artist.set(clip_on=False, rasterized=False)
    canvas = RendererAgg(width, height, dpi)
    artist.draw(canvas)
    artist.remove()
    image = BboxImage(axes.bbox, zorder=artist.get_zorder() - 0.01, interpolation="nearest")
    image.set_data(np.array(canvas.buffer_rgba()))
    axes.add_artist(image)
