"""Conditions on rows or clips, as in a corpus's `where` and the split's `train` and `test`."""

from dataclasses import replace

import polars as pl

from qapref.config.corpus import Condition, CorpusSettings
from qapref.corpora.corpus import CLIP_COLUMNS, Corpus, get_metadata_column_name
from qapref.corpora.exclusions import format_where_exclusion_reason
from qapref.corpora.id_normalization import map_unique_values, normalize_id
from qapref.errors import QaprefError, format_name_suggestion
from qapref.tables.table import normalize_header


def evaluate_condition(cells: pl.Series, condition: Condition) -> pl.Series:
    """Return a mask of the `cells` that satisfy `condition`. A null value in the condition matches an empty cell."""
    is_listed = (
        map_unique_values(cells, _normalize_condition_value)
        .fill_null("")
        .is_in([_normalize_condition_value(value) for value in condition.values])
    )
    return ~is_listed if condition.excluded else is_listed


def check_condition_value_occurs(cells: pl.Series, name: str, condition: Condition, source: object) -> None:
    """Raise `QaprefError` if no value of `condition` occurs in `cells`, the column `name` of `source`."""
    if not evaluate_condition(cells, condition.model_copy(update={"excluded": False})).any():
        value = condition.values[0] or ""
        suggestion = format_name_suggestion(value, cells.drop_nulls().unique().sort().head(30))
        raise QaprefError(f"{source}: {name} is never {value!r}. Correct or remove that condition. {suggestion}")


def compute_where_mask_and_note(
    cells: pl.Series, name: str, condition: Condition, unit: str, source: object
) -> tuple[pl.Series, str]:
    """Return a mask of the `cells` that satisfy `condition`, and a note that counts the rest.

    `cells` is the column `name` of `source`, and `unit`, such as "rows", is for the note. Raise `QaprefError` if no
    value of `condition` occurs.
    """
    check_condition_value_occurs(cells, name, condition, source)
    keep = evaluate_condition(cells, condition)
    return keep, f"{len(keep) - keep.sum():,} of {len(keep):,} {unit} were left out by `where`, for their {name}."


def get_clip_column_for_condition(clips: pl.DataFrame, name: str, source: object) -> pl.Series:
    """Return the text column of `clips` for a condition on `name`, or raise `QaprefError` naming `source`."""
    key = normalize_header(name)
    for column in (get_metadata_column_name(name), {"split": "part", "file": "clip"}.get(key, key)):
        if column in clips and clips[column].dtype == pl.String:
            return clips[column]
    metadata_fields = [
        column.removeprefix(get_metadata_column_name("")) for column in clips.columns if column not in CLIP_COLUMNS
    ]
    raise QaprefError(
        f"{source} has no column {name!r} for a condition. Use one of its table, a group of `fields`, "
        f"or one of {', '.join([*metadata_fields, 'file', 'speaker', 'gender', 'session', 'split'])}."
    )


def filter_corpus_by_where_conditions(corpus: Corpus, settings: CorpusSettings) -> Corpus:
    """Return `corpus` filtered by the conditions of `settings.where` that its importer has not applied.

    These are the conditions on raters and on clips.
    """
    source = settings.path or settings.name
    for name, condition in settings.where.items():
        if name in corpus.applied:
            continue
        if normalize_header(name) == "rater":
            raters = corpus.ratings.get_column("rater", default=pl.Series([None])).cast(pl.String)
            keep, note = compute_where_mask_and_note(raters, name, condition, "ratings", source)
            comparisons = corpus.comparisons.filter(evaluate_condition(corpus.comparisons["rater"], condition))
            ratings = corpus.ratings.filter(keep)
            corpus = replace(corpus, ratings=ratings, comparisons=comparisons, notes=[*corpus.notes, note])
        else:
            keep, _ = compute_where_mask_and_note(
                get_clip_column_for_condition(corpus.clips, name, source), name, condition, "clips", source
            )
            corpus = corpus.filter_clips(keep, format_where_exclusion_reason(name))
    return corpus


def _normalize_condition_value(value: str | None) -> str:
    return normalize_id(value or "").removesuffix(".0")
