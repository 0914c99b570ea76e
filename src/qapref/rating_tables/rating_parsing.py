"""Parsing steps that the importers share: class votes, rating scales and a corpus's own partition."""

import re
import unicodedata
from collections.abc import Sequence

import polars as pl

from qapref.corpora.corpus import AttributeInfo
from qapref.tables.table import Table, escape_column_name

VOTE_SCALE = AttributeInfo(0, 1, "vote")
MAX_RATING = 1_000_000

_VOTE_COUNT_SCALE = AttributeInfo(0, 1000)

_PART_BY_ALIAS = {
    word: words[0]
    for words in (
        ("train", "training"),
        ("dev", "devel", "development", "val", "valid", "validation"),
        ("test", "testing", "eval", "evaluation"),
    )
    for word in words
}


def split_class_labels(cell: str) -> list[str]:
    """Split a `cell` that lists class labels at commas, semicolons and bars."""
    return re.split("[,;|]", cell)


def encode_class_votes_as_indicators(
    labels: pl.Series, class_by_word: dict[str, str] | None = None, *, multi_label: bool = True
) -> pl.DataFrame:
    """Return a column per class: 1 where a cell of `labels` names it, 0 where it names others, null where it is empty.

    With `multi_label`, a cell may list several classes. If `class_by_word` (lower-case word → class) is given, other
    words get no column.

    >>> encode_class_votes_as_indicators(pl.Series(["Sad", "happy; sad", None])).to_dict(as_series=False)
    {'happy': [0, 1, None], 'sad': [1, 1, None]}
    """
    cells = labels.cast(pl.Categorical)  # few distinct cells, each parsed once
    cells_by_class: dict[str, list[str]] = {}
    for cell in cells.drop_nulls().unique():
        normalized_cell = unicodedata.normalize("NFKC", cell).lower().rstrip(".")
        for word in split_class_labels(normalized_cell) if multi_label else [normalized_cell]:
            name = word.strip() if class_by_word is None else class_by_word.get(word.strip())
            if name:
                cells_by_class.setdefault(escape_column_name(name), []).append(cell)
    return pl.DataFrame({name: cells.is_in(cells_by_class[name]).cast(pl.Int8) for name in sorted(cells_by_class)})


def expand_vote_counts_to_rating_rows(table: Table, clips: pl.Series, column_by_class: dict[str, str]) -> pl.DataFrame:
    """Return one anonymous one-hot rating per vote, from the columns of `table` that count each class's votes.

    `clips` has the clip of each row of `table`.
    """
    counts = pl.DataFrame(
        {name: parse_numbers_within_scale(table, column, _VOTE_COUNT_SCALE) for name, column in column_by_class.items()}
    )
    positive_counts = counts.with_columns(clip=clips).unpivot(index="clip").filter(pl.col("value") >= 1)
    vote_rows = positive_counts.select(pl.col("clip", "variable").repeat_by(pl.col("value").cast(pl.UInt32)).explode())
    return vote_rows.select(
        "clip", *((pl.col("variable") == name).cast(pl.Int8).alias(name) for name in column_by_class)
    )


def parse_partition_column(table: Table, column: str) -> pl.DataFrame:
    """Return `part` and `test_set` from a `column` of `table` with names such as Train, Validation and Test2.

    `test_set` is null unless there are several. Raise `QaprefError` for an unrecognized name.
    """
    cells = table.get_column_as_text_with_na_as_null(column)
    names = cells.drop_nulls().unique().to_list()
    parts = {name: _PART_BY_ALIAS.get(name.lower().rstrip("0123456789 _-")) for name in names}
    part = cells.replace_strict(parts, default=None, return_dtype=pl.String)
    remedy = "Write train, dev or test, or choose by another column: `split: {train: {NAME: [a, b]}, test: {NAME: c}}`."
    table.raise_if_any_row_invalid(part.is_null() & cells.is_not_null(), f"{column} is {{}}. {remedy}", cells)
    test_sets = {name: "Test" + re.sub(r"\D", "", name) for name in names if parts[name] == "test"}
    has_several_test_sets = len(set(test_sets.values())) > 1
    test_set = cells.replace_strict(test_sets if has_several_test_sets else {}, default=None, return_dtype=pl.String)
    return pl.DataFrame({"part": part, "test_set": test_set})


def parse_numbers_within_scale(
    table: Table, column: str, scale: AttributeInfo | None, suggestion: str = "Correct the rating."
) -> pl.Series:
    """Return `column` of `table` as numbers. Raise `QaprefError`, with `suggestion`, for a value outside `scale`.

    Without a scale, the bounds are ±`MAX_RATING`.
    """
    low, high = (scale.low, scale.high) if scale else (-MAX_RATING, MAX_RATING)
    values = table.parse_numbers(column, suggestion)
    table.raise_if_any_row_invalid(
        ~values.is_between(low, high), f"{column} is {{}}, outside {low:.10g}..{high:.10g}. {suggestion}", values
    )
    return values


def parse_scores_nulling_out_of_range(
    table: Table, columns: Sequence[str], scale: AttributeInfo
) -> tuple[list[pl.Series], list[str]]:
    """Return `columns` of a published corpus's `table` as numbers, and notes.

    A value outside `scale` becomes null and is counted in a note, since users cannot correct the corpus.
    """
    scores, notes = [], []
    for column in columns:
        values = table.parse_numbers(column)
        is_off_scale = ~values.is_between(scale.low, scale.high).fill_null(True)
        if is_off_scale.any():
            location = f"{table.path.name}, first in row {table.row_numbers[is_off_scale.arg_true()[0]]}"
            notes.append(
                f"Ratings of {column} outside {scale.low}..{scale.high}, left out: {is_off_scale.sum():,} ({location})."
            )
            values = values.set(is_off_scale, None)
        scores.append(values)
    return scores, notes


def infer_scale(values: pl.Series) -> AttributeInfo:
    """Return the scale that `values` span. Values of only 0 and 1 are votes, and positive integers start at 1."""
    unique_values = values.drop_nulls().unique().sort()
    if set(unique_values.head(3)) <= {0, 1}:
        return VOTE_SCALE
    is_positive_integer = unique_values[0] >= 1 and (unique_values == unique_values.round()).all()
    return AttributeInfo(1 if is_positive_integer else unique_values[0], unique_values[-1], declared=False)
