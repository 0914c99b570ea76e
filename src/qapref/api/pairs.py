"""Preference pairs from ratings that are already in memory."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, overload

import polars as pl

from qapref.arrays import to_list
from qapref.config.label_rules import LabelSettings
from qapref.config.loading import validate_settings
from qapref.corpora.corpus import Corpus, resolve_study_attributes
from qapref.errors import QaprefError, format_name_suggestion
from qapref.importers.ingest import clean_and_sort_corpus_tables
from qapref.labels.dispatch import build_pairs
from qapref.labels.pairs import Pairs
from qapref.labels.thresholds import check_attribute_names_in_settings
from qapref.rating_tables.consecutive_ratings import build_consecutive_comparisons
from qapref.rating_tables.rating_parsing import infer_scale
from qapref.tables.table import Table


@overload
def make_pairs(ratings: Any, attribute: str, **keys: Any) -> Pairs: ...
@overload
def make_pairs(ratings: Any, attribute: list[str] | tuple[str, ...], **keys: Any) -> dict[str, Pairs]: ...
def make_pairs(
    ratings: Any, attribute: str | Sequence[str], *, clip: str = "file", rater: str = "rater", **labels: Any
) -> Pairs | dict[str, Pairs]:
    """Return the preference pairs of `attribute`. For a list of attributes, return a dictionary over the same clips.

    `ratings` is what `read_corpus` returns, or a polars or pandas table or a dictionary of columns with a row for each
    rating. `clip` and `rater` name its columns; the second may be absent. `labels` are the keys of a study file's
    `labels`. Rows of the result refer to `Pairs.clips`: a corpus's clips, or a table's in the order they first occur.
    """
    attributes = [attribute] if isinstance(attribute, str) else list(attribute)
    if not attributes:
        raise QaprefError("`attribute` is empty. Give an attribute name, or a list of names.")
    rule = validate_settings(LabelSettings, labels, source="make_pairs")
    if isinstance(getattr(ratings, "corpus", None), Corpus):
        corpus, settings, clips = ratings.corpus, ratings.settings, ratings.clips["clip"]
        # Arguments take precedence over the corpus's own `threshold` and `margin`.
        settings = settings.model_copy(update=dict.fromkeys({"threshold", "margin"} & set(labels)))
    else:
        corpus, clips = _build_corpus_from_ratings_table(_to_dataframe(ratings), attributes, clip, rater)
        settings = None
    resolve_study_attributes({"given": corpus}, attributes)
    check_attribute_names_in_settings(rule, [corpus])
    clip_ids = clips.to_list()
    pairs_by_attribute = {
        name: Pairs(clip_ids, build_pairs(corpus, name, rule, clips.cast(pl.String), settings).groups)
        for name in attributes
    }
    return pairs_by_attribute[attribute] if isinstance(attribute, str) else pairs_by_attribute


def _to_dataframe(ratings: Any) -> pl.DataFrame:
    if isinstance(ratings, Mapping):
        return pl.DataFrame({name: to_list(column) for name, column in ratings.items()}, strict=False)
    return ratings if isinstance(ratings, pl.DataFrame) else pl.from_pandas(ratings)


def _build_corpus_from_ratings_table(
    table: pl.DataFrame, attributes: list[str], clip_column: str, rater_column: str
) -> tuple[Corpus, pl.Series]:
    """Return a corpus from `table`, which has one row per rating, and its clip IDs in order of first occurrence."""
    for column in (clip_column, *attributes):
        if column not in table:
            raise QaprefError(f"The ratings have no column {column!r}. {format_name_suggestion(column, table.columns)}")
    clips = table[clip_column]
    values_by_attribute = {name: table[name].cast(pl.Float64, strict=False) for name in attributes}
    for name, values in values_by_attribute.items():
        is_invalid = (table[name].is_not_null() & values.is_null()) | values.is_infinite() | clips.is_null()
        for row in is_invalid.arg_true():
            cells = f"{clip_column} is {clips[row]!r} and {name} is {table[name][row]!r}"
            raise QaprefError(f"Row {row} of the ratings: {cells}. Give a clip and a number, or null for no rating.")
    id_columns = {"clip": clips.cast(pl.String), "rater": table.get_column(rater_column, default=None)}
    ratings = pl.DataFrame(id_columns | values_by_attribute).fill_nan(None)
    order_columns = table.select(pl.col(name).cast(pl.String) for name in ("order", "session") if name in table)
    order_table = Table(Path("The table"), order_columns, pl.int_range(table.height, eager=True))
    comparisons, notes = build_consecutive_comparisons(
        order_table, ratings.with_columns(pl.col("rater").cast(pl.String)), attributes
    )
    scales = {name: infer_scale(ratings[name]) for name in attributes}
    corpus = Corpus(ratings.select("clip").unique(), ratings, scales, notes, comparisons=comparisons)
    return clean_and_sort_corpus_tables(corpus, "The table"), clips.unique(maintain_order=True)
