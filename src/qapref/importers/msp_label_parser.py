"""Parse the MSP corpora's rating lines, such as `WORKER01; Happy; Happy,Excited; A:5.0; V:6.0; D:4.0;`."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from qapref.corpora.corpus import AttributeInfo
from qapref.rating_tables.column_aliases import EMOTION_BY_ALIAS
from qapref.rating_tables.rating_parsing import (
    VOTE_SCALE,
    encode_class_votes_as_indicators,
    parse_scores_nulling_out_of_range,
)
from qapref.tables.reader import read_lines_as_table
from qapref.tables.table import Table

_SCORE_PATTERN = r"\s*([^;]*?)\s*"
_ENDING_PATTERN = rf"A:{_SCORE_PATTERN};\s*V:{_SCORE_PATTERN};\s*D:{_SCORE_PATTERN}(?:;\s*N:{_SCORE_PATTERN})?;?$"
_SCORE_NAMES = ("arousal", "valence", "dominance", "naturalness")
_STANDARD_ENDING_LENGTH = len("A:5.000000; V:6.000000; D:4.000000;")


def split_rating_lines_into_fields(lines: pl.LazyFrame) -> pl.LazyFrame:
    """Replace the column `line` of `lines` with `rater`, `class` and `ending`, which contains the scores.

    The free text in the middle may contain anything, so a line is parsed from its two ends.
    """
    line = pl.col("line")
    standard_ending = line.str.tail(_STANDARD_ENDING_LENGTH)
    head = line.str.split_exact(";", 1).struct.rename_fields(["rater", "class"])
    # Regular expressions are slow, and a million lines end in a few hundred ways.
    ending = pl.when(standard_ending.str.starts_with("A:")).then(standard_ending).otherwise(line).cast(pl.Categorical)
    return lines.with_columns(line=head, ending=ending).unnest("line").cast({"class": pl.Categorical})


def read_msp_label_text_file(path: Path) -> Table:
    """Return the ratings in `path`, with `clip` and its `consensus` class. Each block starts with a clip's name."""
    table = read_lines_as_table(path)
    cells = split_rating_lines_into_fields(table.cells.lazy()).collect()
    name, letter = (cells[column].cast(pl.String).str.strip_chars() for column in ("rater", "class"))
    is_header = name.str.tail(4).is_in([".wav", ".avi"])
    clips, consensus = (column.set(~is_header, None).forward_fill() for column in (name, letter.fill_null("")))
    table.raise_if_any_row_invalid(
        clips.is_null(), "a rating comes before any clip's name. Use the corpus's own label file."
    )
    return add_score_columns(
        replace(table, cells=cells.with_columns(clip=clips, consensus=consensus)).filter(~is_header)
    )


def add_score_columns(table: Table) -> Table:
    """Return `table` with a column for each score in its column `ending`. Raise `QaprefError` for a truncated line."""
    endings = table.cells["ending"]
    unique_endings = endings.unique().drop_nulls()
    parsed = (
        unique_endings.cast(pl.String)
        .str.extract_groups(_ENDING_PATTERN)
        .struct.rename_fields(_SCORE_NAMES)
        .struct.unnest()
    )
    truncated_endings = unique_endings.filter(
        parsed["arousal"].is_null() & unique_endings.cast(pl.String).str.contains(r";\s*[AVD]:")
    )
    problem = "{} does not end in `A:...; V:...; D:...;`. Is the file cut short? Use the corpus's own label file."
    table.raise_if_any_row_invalid(endings.is_in(truncated_endings.implode()), problem, endings)
    ending_indices = endings.to_physical().replace_strict(
        unique_endings.to_physical(), range(len(unique_endings)), default=None
    )
    scores = [
        _cast_to_float_if_numeric(column.replace("", None)).gather(ending_indices)
        for column in parsed
        if column.count()
    ]
    return replace(table, cells=table.cells.with_columns(*scores))


def _cast_to_float_if_numeric(cells: pl.Series) -> pl.Series:
    numbers = cells.cast(pl.Float64, strict=False)
    return numbers if numbers.count() == cells.count() else cells


def parse_msp_ratings_and_attributes(
    table: Table, scale: AttributeInfo
) -> tuple[pl.DataFrame, dict[str, AttributeInfo], list[str]]:
    """Return the ratings, attributes and notes from the `clip`, `rater`, `class` and score columns of `table`."""
    names = [name for name in _SCORE_NAMES if name in table.cells and table.cells[name].count()]
    scores, notes = parse_scores_nulling_out_of_range(table, names, scale)
    classes = encode_class_votes_as_indicators(
        table.cells["class"], EMOTION_BY_ALIAS, multi_label=False
    )  # one class may read `Other-proud, sad`
    ratings = pl.DataFrame([table.get_column_as_text("clip"), table.get_column_as_text("rater"), *scores, *classes])
    return ratings, dict.fromkeys(names, scale) | dict.fromkeys(classes.columns, VOTE_SCALE), notes
