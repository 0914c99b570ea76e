"""Derive pairwise comparisons from the ratings that one rater gave in consecutive trials."""

from collections.abc import Iterable

import polars as pl

from qapref.corpora.corpus import COMPARISON_COLUMNS
from qapref.errors import QaprefError
from qapref.tables.table import Table

ORDER_UNUSED_NOTE = "The order of the ratings is not used."


def build_consecutive_comparisons(
    rows: Table, ratings: pl.DataFrame, attributes: Iterable[str]
) -> tuple[pl.DataFrame, list[str]]:
    """Return the comparisons (`COMPARISON_COLUMNS`) between each rater's consecutive `ratings`, and notes.

    `rows` is aligned with `ratings`, and has each rating's `order` and optionally its `session`. An invalid order gives
    a note, not an error, since only the label rule `consecutive` needs it.
    """
    no_comparisons = pl.DataFrame(schema=COMPARISON_COLUMNS)
    if "order" not in rows.cells or not ratings["rater"].count():
        return no_comparisons, []
    try:
        order = rows.parse_numbers("order", "Give each rating's position among its rater's trials.")
        session = rows.cells.get_column("session", default=pl.lit(""))
        trials = ratings.select("clip", "rater").with_columns(order=order, session=session).with_row_index()
        comparisons = pl.concat(
            [
                no_comparisons,
                *(
                    _compare_adjacent_trials(rows, trials.with_columns(value=ratings[attribute]), attribute)
                    for attribute in attributes
                ),
            ]
        )
    except QaprefError as error:
        return no_comparisons, [f"{ORDER_UNUSED_NOTE} {error}"]
    if comparisons.is_empty():
        return no_comparisons, [
            f"{ORDER_UNUSED_NOTE} No rater has two ratings whose `order` differs by 1. Number their trials 1, 2, 3."
        ]
    incomplete_count = trials.select((pl.col("order").is_null() | pl.col("rater").is_null()).sum()).item()
    notes = (
        [f"{incomplete_count:,} rows have no `order` or no rater, and so no consecutive comparison."]
        if incomplete_count
        else []
    )
    return comparisons.sort(pl.all()), notes


def _compare_adjacent_trials(rows: Table, trials: pl.DataFrame, attribute: str) -> pl.DataFrame:
    """Return a comparison of `attribute` for each two `trials` of one rater and session whose `order` differs by 1.

    Raise `QaprefError`, naming the row in `rows`, if two different trials have the same order.
    """
    trials = trials.with_columns(pl.col("session").fill_null(""), pl.col("value").cast(pl.Float64)).drop_nulls()
    trials = trials.sort("rater", "session", "order", "index")
    is_same_session = (pl.col("rater") == pl.col("rater").shift()) & (pl.col("session") == pl.col("session").shift())
    trials = trials.with_columns(
        step=pl.when(is_same_session).then(pl.col("order").diff()),
        first=pl.col("clip").shift(),
        lead=-pl.col("value").diff(),
    )
    conflicts = trials.filter(pl.col("step") == 0, (pl.col("first") != pl.col("clip")) | (pl.col("lead") != 0))
    for index, rater, order in conflicts.select("index", "rater", "order").head(1).rows():
        rows.raise_row_error(
            index, f"{rater!r} has the order {order:g} again. Correct it, or distinguish the trials by `session`."
        )
    adjacent_trials = trials.filter(pl.col("step") == 1, pl.col("first") != pl.col("clip"))
    comparison_columns = {
        "attribute": pl.lit(attribute),
        "second": pl.col("clip"),
        "weight": pl.lit(1.0),
        "positioned": pl.lit(True),
    }
    return adjacent_trials.with_columns(**comparison_columns).select(*COMPARISON_COLUMNS)
