"""Finds the segments that a table of `file,start,end` names, such as the page's picks or a batch's key."""

import polars as pl

from qapref.audio.name_matching import match_audio_file_names
from qapref.tables.table import Table

REQUIRED_COLUMNS = ("file", "start", "end")

_MIN_OVERLAP_SECONDS = 0.05
_PATH_REMEDY = "Give the path that ranking.csv has."


def find_picked_segment_ids(table: Table, segments: pl.DataFrame) -> pl.Series:
    """Return the `id` of each of `segments` whose overlap with a row of `table` exceeds half the shorter of the two.

    Raise `QaprefError` if a row is incomplete or matches no segment.
    """
    for column in map(table.require_column, REQUIRED_COLUMNS):
        table.raise_if_any_row_invalid(
            table.get_column_as_text_with_na_as_null(column).is_null(),
            f"{column} is empty. Enter a value, or remove the row.",
        )
    rows = _parse_intervals(table, segments)
    table.raise_if_any_row_invalid(
        rows["file"].is_null(),
        f"{{}} was not ranked. {_PATH_REMEDY}",
        table.get_column_as_text(table.require_column("file")),
    )
    shorter_duration = pl.min_horizontal(pl.col("end") - pl.col("start"), pl.col("to") - pl.col("from"))
    matches = _join_rows_to_overlapping_segments(
        rows.with_columns(pl.col("listed_track").fill_null(1)), segments, shorter_duration / 2
    )
    problem = "no segment lies between its start and end. Give the seconds that ranking.csv has."
    table.raise_if_any_row_invalid(~rows["row"].is_in(matches["row"].implode()), problem)
    return matches["id"].unique().sort()


def find_row_segment_overlaps(table: Table, segments: pl.DataFrame) -> pl.DataFrame:
    """Return each `row` index with the `id` of each segment that it overlaps. A row without times is a whole file."""
    return _join_rows_to_overlapping_segments(_parse_intervals(table, segments), segments, pl.lit(_MIN_OVERLAP_SECONDS))


def _parse_intervals(table: Table, segments: pl.DataFrame) -> pl.DataFrame:
    """Return `row`, `file`, `from`, `to` and `listed_track` of each row of `table`.

    `file` is the matching path in `segments`, or null. Missing times default to the start and the end of the file.
    """
    names = table.get_column_as_text(table.require_column("file"))
    name_matches = match_audio_file_names(names.drop_nulls().unique(), segments["file"].unique())
    table.raise_if_any_row_invalid(
        names.is_in(list(name_matches.ambiguous)), f"{{}} could be confused with another file. {_PATH_REMEDY}", names
    )
    start, end, track = (
        table.parse_numbers(column, "Give the number that ranking.csv has.")
        if (column := table.find_column(name))
        else pl.lit(None, pl.Float64)
        for name in ("start", "end", "track")
    )
    rows = pl.DataFrame({"file": names.replace_strict(name_matches.matched, default=None, return_dtype=pl.String)})
    rows = rows.with_columns(start.fill_null(0).alias("from"), to=end.fill_null(float("inf")), listed_track=track)
    table.raise_if_any_row_invalid(rows["to"] <= rows["from"], "its end is not after its start. Give both in seconds.")
    return rows.with_row_index("row")


def _join_rows_to_overlapping_segments(
    rows: pl.DataFrame, segments: pl.DataFrame, min_overlap: pl.Expr
) -> pl.DataFrame:
    """Return `row` and `id` of each pair of `rows` and `segments` that overlap by more than `min_overlap` seconds."""
    overlap = pl.min_horizontal("end", "to") - pl.max_horizontal("start", "from")
    pairs = rows.lazy().join(segments.lazy().select("id", "file", "track", "start", "end"), on="file")
    is_on_track = (pl.col("listed_track") == pl.col("track")).fill_null(True)
    return pairs.filter(is_on_track, overlap > min_overlap).select("row", "id").collect(engine="streaming")
