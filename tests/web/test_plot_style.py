import numpy as np
from matplotlib.figure import Figure
from matplotlib.image import imread
from support.peak_memory import measure_peak_growth_mb

from qapref.web.plot_style import save_figure, use_plot_style


def make_scatter_figure(panel_count, rasterized):
    figure = Figure((8, 2 * panel_count))
    for axes in figure.subplots(panel_count, squeeze=False)[:, 0]:
        axes.plot([0, 1, 5], [3, 9, 4], "o", ms=12, alpha=0.5, rasterized=rasterized)
        axes.set(xlim=(-1, 8), xticks=[], yticks=[])
    return figure


def test_memory_does_not_grow_with_the_square_of_the_panels(tmp_path):
    with use_plot_style():
        figure = make_scatter_figure(20, rasterized=True)
        growth_mb = measure_peak_growth_mb(lambda: save_figure(figure, tmp_path / "many.pdf"))
    assert growth_mb < 200  # one canvas per panel would take 550 MB


def test_rasterized_markers_match_vector_markers(tmp_path):
    with use_plot_style():
        for name in ("raster", "vector"):
            save_figure(make_scatter_figure(2, rasterized=name == "raster"), tmp_path / f"{name}.png")
    raster, vector = (imread(tmp_path / f"{name}.png")[..., 0] < 0.8 for name in ("raster", "vector"))
    assert np.count_nonzero(raster != vector) < 0.1 * 6 * np.pi * 13**2
