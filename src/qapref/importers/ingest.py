"""Read a corpus in any format into the same validated, sorted tables."""

from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from types import ModuleType

import polars as pl

from qapref.config.corpus import FORMATS, USER_TABLE_FORMATS, CorpusSettings
from qapref.corpora.class_to_dimension import add_dimension_ratings_from_class_votes
from qapref.corpora.corpus import (
    CLIP_COLUMNS,
    Corpus,
    build_mean_rating_expression,
    get_metadata_column_name,
    resolve_study_attributes,
)
from qapref.corpora.exclusions import describe_exclusions
from qapref.corpora.filters import filter_corpus_by_where_conditions
from qapref.corpora.id_normalization import unify_id_spellings
from qapref.errors import QaprefError
from qapref.rating_tables.clip_metadata import add_clip_metadata

_SORT_KEY = "\0order"  # no attribute has this name
_UNKNOWN_SPEAKER_PATTERN = r"(?i)^unknown$"
_GENDER_BY_ALIAS = {"f": "female", "w": "female", "woman": "female", "m": "male", "man": "male", "unknown": None}


def ingest_corpus(settings: CorpusSettings, *, requested_attributes: Sequence[str] | None = None) -> Corpus:
    """Read, filter and validate the corpus that `settings` describes. Audio and speakers may be missing.

    Raise `QaprefError` if it has no ratings of a requested attribute.
    """
    if settings.path and not settings.path.exists():
        raise QaprefError(f"{settings.path} does not exist. Correct the path of corpus {settings.name}.")
    corpus = import_corpus_format_module(settings.format).read_corpus(
        settings.with_requested_columns(requested_attributes or ())
    )
    clips = corpus.clips
    if settings.format not in USER_TABLE_FORMATS:
        clips = add_clip_metadata(clips, clips["file" if "file" in clips else "clip"], settings)
    clips = normalize_clip_table_columns(clips)
    speakers, spelling_notes = unify_id_spellings(clips["speaker"], "speaker")
    corpus = replace(corpus, clips=clips.with_columns(speakers), notes=corpus.notes + spelling_notes)
    corpus = filter_corpus_by_where_conditions(corpus, settings)
    corpus = clean_and_sort_corpus_tables(corpus, str(settings.path or settings.name))
    corpus = add_dimension_ratings_from_class_votes(corpus, settings.place, settings.name)
    resolve_study_attributes({settings.name: corpus}, requested_attributes)
    return replace(corpus, notes=corpus.notes + describe_exclusions(corpus.exclusions))


def import_corpus_format_module(name: str) -> ModuleType:
    """Import the module of the format `name`. Importers are loaded on demand, since some import slow libraries."""
    return import_module(f"qapref.importers.{FORMATS[name].module}")


def clean_and_sort_corpus_tables(corpus: Corpus, source: str) -> Corpus:
    """Return `corpus` with missing columns added, unrated clips excluded, repeats averaged and rows sorted.

    An importer may omit `rater`, and any column of `clips` but `clip`. `source` names the corpus in errors.
    """
    attributes = {name: info for name, info in corpus.attributes.items() if corpus.ratings[name].count()}
    if not attributes:
        raise QaprefError(f"{source} holds no ratings. Give a file with at least one rated clip.")
    unrated_attributes = [name for name in corpus.attributes if name not in attributes]
    notes = list(corpus.notes)
    if unrated_attributes:
        notes.append(f"There are no ratings of {', '.join(unrated_attributes)}.")
    ratings = corpus.ratings.select("clip", _get_column_or_null(corpus.ratings, "rater", pl.String), *attributes)
    has_rating = ratings.select(pl.any_horizontal(ratings[name].is_not_null() for name in attributes)).to_series()
    ratings = ratings if has_rating.all() else ratings.filter(has_rating)
    clips = normalize_clip_table_columns(corpus.clips)
    clips = clips if clips["clip"].is_sorted() else clips.sort("clip")

    # Millions of names are slow to sort and compare, so each gets its rank once.
    clip_indices = _find_clip_indices(ratings["clip"], clips["clip"], source)
    raters = ratings["rater"].cast(pl.Categorical)
    rater_names = raters.unique().drop_nulls().to_frame().sort(pl.col("rater").cast(pl.String))["rater"]
    rater_ranks = raters.to_physical().replace_strict(
        rater_names.to_physical(), range(1, len(rater_names) + 1), default=0
    )
    ratings = ratings.with_columns(
        (clip_indices.cast(pl.Int64) * (len(rater_names) + 1) + rater_ranks).alias(_SORT_KEY)
    )
    ratings = ratings.sort(_SORT_KEY, *(attributes if raters.null_count() else ()))
    ratings, repeat_count = _average_repeated_ratings(ratings, list(attributes))

    if repeat_count:
        notes.append(f"{repeat_count:,} repeated ratings of a clip by one rater were averaged, to count once.")
    corpus = replace(corpus, clips=clips, ratings=ratings.drop(_SORT_KEY), attributes=attributes, notes=notes)
    is_rated = pl.repeat(False, clips.height, eager=True).scatter(clip_indices.unique(), True)
    return corpus.filter_clips(is_rated, "it has no rating")


def _find_clip_indices(names: pl.Series, sorted_clips: pl.Series, source: str) -> pl.Series:
    """Return the index of each of `names` in `sorted_clips`. A run of equal names is looked up once."""
    is_run_start = names.ne_missing(names.shift())
    runs = names.filter(is_run_start).to_frame("clip")
    if runs["clip"].equals(sorted_clips):
        run_indices = pl.int_range(len(sorted_clips), dtype=pl.UInt32, eager=True)
    else:
        run_indices = runs.join(sorted_clips.to_frame("clip").with_row_index(), "clip", "left", maintain_order="left")[
            "index"
        ]
    if run_indices.null_count() or (sorted_clips == sorted_clips.shift()).any():
        raise QaprefError(f"{source}: the clips and the ratings do not match one to one. Check for repeated names.")
    return run_indices.gather(is_run_start.cum_sum() - 1)


def _average_repeated_ratings(ratings: pl.DataFrame, attributes: list[str]) -> tuple[pl.DataFrame, int]:
    """Return the sorted `ratings` with one row, the mean, per clip and named rater, and the number of repeats."""
    is_repeat = ((ratings[_SORT_KEY].diff() == 0) & ratings["rater"].is_not_null()).fill_null(False)
    if not is_repeat.any():
        return ratings, 0
    is_in_repeat_group = is_repeat | is_repeat.shift(-1, fill_value=False)
    repeated_rows = ratings.filter(is_in_repeat_group)
    mean_rows = repeated_rows.group_by(_SORT_KEY, maintain_order=True).agg(
        build_mean_rating_expression(name) for name in attributes
    )
    unique_rows = ratings.filter(~is_repeat)
    row_indices = is_in_repeat_group.filter(~is_repeat).arg_true()
    merged = unique_rows.with_columns(
        unique_rows[name].cast(pl.Float64).scatter(row_indices, mean_rows[name]) for name in attributes
    )
    return merged, max(repeated_rows[name].count() - mean_rows[name].count() for name in attributes)


def normalize_clip_table_columns(clips: pl.DataFrame) -> pl.DataFrame:
    """Return the clips with all of `CLIP_COLUMNS`, null for unknown speakers, and one spelling of each gender."""
    columns = (_get_column_or_null(clips, name, dtype) for name, dtype in CLIP_COLUMNS.items())
    return clips.select(*columns, pl.selectors.starts_with(get_metadata_column_name(""))).with_columns(
        speaker=pl.when(~pl.col("speaker").str.contains(_UNKNOWN_SPEAKER_PATTERN)).then("speaker"),
        gender=pl.col("gender").str.to_lowercase().replace(_GENDER_BY_ALIAS),
    )


def _get_column_or_null(frame: pl.DataFrame, name: str, dtype: type[pl.DataType]) -> pl.Expr:
    return (pl.col(name) if name in frame else pl.lit(None)).cast(dtype).alias(name)
