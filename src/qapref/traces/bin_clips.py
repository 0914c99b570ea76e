"""Converts binned traces to a corpus: bins become clips, and each rater's bin means become their ratings."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from qapref.config.corpus import BinSettings
from qapref.corpora.corpus import AttributeInfo
from qapref.errors import QaprefError
from qapref.rating_tables.segment_times import build_clip_name_expression
from qapref.traces.binning import Binning, TracePanel


def create_binning_from_settings(settings: BinSettings) -> Binning:
    """Return the binning that `settings` specify. Raise `QaprefError` if they have no `bin`."""
    if settings.bin is None:
        raise QaprefError(f"Corpus {settings.name} has no `bin` (or --bin). Give a bin's length in seconds, such as 3.")
    return Binning(settings.bin, settings.lag)


def build_clips_and_ratings_from_bins(
    panels: Sequence[TracePanel], recordings: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return a clip table with a row per rated bin of `panels`, and a rating table with a row per bin and rater.

    `recordings` has the columns `recording` and `offset` (its start in the audio file, in seconds). Its other columns
    are copied to the clips.
    """
    by_attribute: dict[str, list[pl.DataFrame]] = {}
    for panel in panels:
        means = panel.compute_bin_means()
        rater, index = np.nonzero(~np.isnan(means))
        columns = {"recording": panel.recording, "bin": index, "rater": pl.Series(list(panel.traces)).gather(rater)}
        by_attribute.setdefault(panel.attribute, []).append(pl.DataFrame(columns | {"value": means[rater, index]}))
    if reserved_names := {"clip", "recording", "bin", "rater"} & set(by_attribute):
        raise QaprefError(f"An attribute cannot be called {reserved_names.pop()!r}. Rename it, or its column.")
    attribute_tables = [pl.concat(tables).rename({"value": name}) for name, tables in by_attribute.items()]
    ratings = pl.concat(attribute_tables, how="align_full")

    clips = ratings.select("recording", "bin").unique().join(recordings, on="recording").sort("recording", "bin")
    index = clips["bin"].to_numpy()
    offset = clips["offset"].to_numpy()
    get_bin_start_seconds = panels[0].binning.get_bin_start_seconds
    clips = clips.with_columns(
        start=(get_bin_start_seconds(index) + offset).round(9), end=(get_bin_start_seconds(index + 1) + offset).round(9)
    )
    clips = clips.with_columns(build_clip_name_expression("recording"))
    ratings = ratings.join(clips.select("recording", "bin", "clip"), on=["recording", "bin"])
    return clips, ratings.select("clip", "rater", *by_attribute)


def compute_observed_rating_ranges(panels: Sequence[TracePanel]) -> dict[str, AttributeInfo]:
    """Return an undeclared trace scale per attribute, from the lowest to the highest value in `panels`."""
    extremes: dict[str, list[float]] = {}
    for panel in panels:
        extremes.setdefault(panel.attribute, []).extend(
            value for trace in panel.traces.values() for value in (trace.low, trace.high)
        )
    return {
        name: AttributeInfo(float(min(values)), float(max(values)), "trace", declared=False)
        for name, values in extremes.items()
    }
