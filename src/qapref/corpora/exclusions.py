"""The table of excluded clips. Each step that drops a clip adds a row, and every count is derived from the rows."""

from collections.abc import Mapping

import polars as pl

EXCLUSION_SCHEMA = pl.Schema({"clip": pl.String, "reason": pl.String})


def add_exclusions(exclusions: pl.DataFrame, clips: pl.Series, reason: str) -> pl.DataFrame:
    """Return `exclusions` with a row for each of `clips`. A clip that is already listed keeps its first reason."""
    added = clips.cast(pl.String).sort().to_frame("clip").with_columns(reason=pl.lit(reason))
    return pl.concat([exclusions, added]).unique("clip", keep="first", maintain_order=True)


def format_where_exclusion_reason(column: str) -> str:
    """Return the exclusion reason for a clip that fails the `where` condition on `column`."""
    return f"its {column} does not meet `where`"


def concatenate_corpus_and_split_exclusions(
    by_corpus: Mapping[str, pl.DataFrame], from_split: pl.DataFrame
) -> pl.DataFrame:
    """Return a study's table (source, clip, reason) from the `exclusions` of each corpus and of the split."""
    tables = (table.select(pl.lit(name).alias("source"), pl.all()) for name, table in by_corpus.items())
    return pl.concat([*tables, from_split]).sort(pl.all())


def describe_exclusions(exclusions: pl.DataFrame) -> list[str]:
    """Return a sentence with the clip count for each reason."""
    return [
        f"{count:,} {'clip was' if count == 1 else 'clips were'} left out: {reason}."
        for reason, count in exclusions.group_by("reason").len().sort("reason").rows()
    ]
