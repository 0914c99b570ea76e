"""An audformat database: db.yaml, a db.<table>.csv or .parquet for each table, and the audio that they name.

Columns of human raters are ratings. Where an attribute has none, its gold standard is used as a single rating, and a
table of vote counts as anonymous votes. Scales come from the schemes, and partitions from the tables' splits.

The audformat library parses the header, and must open no file: `Database.load` runs Python tags in db.yaml, and
`Table.load` unpickles a .pkl file wherever there is one, and replaces undeclared labels with nulls.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl
import yaml

from qapref.audio.path_resolution import resolve_audio_paths
from qapref.config.corpus import CorpusSettings
from qapref.corpora.corpus import DIMENSIONS, AttributeInfo, Corpus
from qapref.errors import QaprefError
from qapref.rating_tables.column_aliases import (
    EMOTION_BY_ALIAS,
    ROLES,
    SUMMARY_NAMES,
    VOTES,
    match_attribute_alias,
    normalize_attribute_name,
    split_words,
)
from qapref.rating_tables.rating_parsing import (
    VOTE_SCALE,
    encode_class_votes_as_indicators,
    expand_vote_counts_to_rating_rows,
    infer_scale,
    parse_numbers_within_scale,
)
from qapref.rating_tables.segment_times import build_clip_name_expression, parse_segment_times
from qapref.tables.encoding import read_text_with_detected_encoding
from qapref.tables.reader import read_table
from qapref.tables.table import Table, normalize_header

if TYPE_CHECKING:
    from audformat import Database, Scheme

_HEADER_SECTIONS = ("media", "misc_tables", "raters", "schemes", "splits", "tables")
_VOTE_COUNTS = "vote counts"
_NON_RATING_WORDS = {"confidence", "agreement", "age", "duration", "sd", "std"}
_METADATA_ROLES = ("speaker", "gender", "session")


@dataclass(frozen=True)
class _Column:
    table: str
    name: str
    content: str  # an attribute, VOTES, _VOTE_COUNTS, or one of _METADATA_ROLES
    rater: str | None  # None unless the rater is human
    scheme: Scheme


def find_label_file(path: Path) -> Path | None:
    """Return the db.yaml that `path` is or contains, or None."""
    return next(
        (candidate for candidate in (path / "db.yaml", path) if candidate.name == "db.yaml" and candidate.is_file()),
        None,
    )


def read_corpus(settings: CorpusSettings) -> Corpus:
    """Read the audformat database at `settings.location`."""
    header_path = find_label_file(settings.location)
    if header_path is None:
        raise QaprefError(f"{settings.path} has no db.yaml. Give the directory of an audformat database.")
    columns, parts = _read_header_columns_and_partitions(header_path)
    rating_columns, notes = _select_rating_columns(
        [column for column in columns if column.content not in _METADATA_ROLES]
    )
    if not rating_columns:
        raise QaprefError(
            f"{header_path} has no column of ratings. Give the raters' columns a `rater_id` of type human."
        )
    metadata_columns = [column for column in columns if column.content in _METADATA_ROLES]
    tables = {
        name: _read_database_table(header_path, name)
        for name in dict.fromkeys([*(column.table for column in rating_columns + metadata_columns), *parts])
    }
    indices = {name: _parse_clip_names_and_times(table) for name, table in tables.items()}
    ratings, attributes = _build_ratings(rating_columns, tables, indices)
    clips = pl.concat(indices[name] for name in {column.table for column in rating_columns}).unique("clip")
    for column in metadata_columns:
        clips = _fill_null_clip_metadata(
            clips, indices[column.table], tables[column.table].get_column_as_text(column.name).alias(column.content)
        )
        if column.content == "speaker" and (genders := _read_speaker_genders(header_path, column.scheme.labels)):
            clip_genders = clips["speaker"].replace_strict(genders, default=None, return_dtype=pl.String)
            clips = _fill_null_clip_metadata(clips, clips, clip_genders.alias("gender"))
    # A database may have a partition for each of several tasks. That of the rated tables comes first.
    parts = {name: part for name, part in parts.items() if name in {column.table for column in rating_columns}} or parts
    if parts:
        part_rows = pl.concat(indices[name].with_columns(part=pl.lit(part)) for name, part in parts.items())
        if part_rows.n_unique(["clip", "part"]) > part_rows.n_unique("clip"):
            notes.append("The database's splits put some clips in two parts, so they were not used.")
        else:
            clips = _fill_null_clip_metadata(clips, part_rows, part_rows["part"])
    audio = resolve_audio_paths(clips["file"], [settings.audio or header_path.parent])
    sources = [str(header_path), *(str(table.path) for table in tables.values()), *audio.source_directories]
    return Corpus(clips.with_columns(audio=audio.paths), ratings, attributes, notes + audio.notes, sources)


def _read_header_columns_and_partitions(header_path: Path) -> tuple[list[_Column], dict[str, str]]:
    """Return the columns that qapref uses, and the part (train, dev or test) of each table that belongs to a split."""
    from audformat import Database  # imports pandas, which recognising a format does not need

    try:
        header = yaml.load(read_text_with_detected_encoding(header_path), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        # The library copies any other key into the database's attributes, including the private directory of its files.
        sections = {key: header.get(key) for key in _HEADER_SECTIONS}
        database = Database.load_header_from_yaml(sections | {"name": "db", "source": "", "usage": "other"})
        split_types = {str(name): table.split.type for name, table in database.tables.items() if table.split}
        parts = {name: part for name, part in split_types.items() if part in ("train", "dev", "test")}
        return list(_iter_rating_and_metadata_columns(database)), parts
    except (yaml.YAMLError, AssertionError, AttributeError, KeyError, TypeError, ValueError) as error:
        reason = str(error) or "a field has the wrong type"  # the library asserts types without a message
        raise QaprefError(f"{header_path} is not an audformat header ({reason}). Save the database again.") from None


def _iter_rating_and_metadata_columns(database: Database) -> Iterator[_Column]:
    """Yield the columns of `database` that hold clip metadata, or ratings that are not a machine's."""
    from audformat import Scheme

    for table_id, table in database.tables.items():
        scheme_ids = [column.scheme_id for column in table.columns.values()]
        for column_id, column in table.columns.items():
            name, scheme = str(column_id), column.scheme or Scheme("float")
            rater_type = column.rater.type if column.rater else None
            content = _classify_column(
                str(table_id), name, str(column.scheme_id or ""), scheme, is_human=rater_type == "human"
            )
            if not content or (rater_type == "machine" and content not in _METADATA_ROLES):
                continue
            rater = str(column.rater_id) if rater_type == "human" else None
            shares_scheme = scheme_ids.count(column.scheme_id) > 1 and normalize_attribute_name(name) != content
            if rater_type is None and shares_scheme and SUMMARY_NAMES.isdisjoint(split_words(name)):
                rater = name  # one column for each undeclared rater
            yield _Column(str(table_id), name, content, None if content == _VOTE_COUNTS else rater, scheme)


def _classify_column(table_id: str, column_id: str, scheme_id: str, scheme: Scheme, *, is_human: bool) -> str | None:
    """Return what a column holds: a metadata role, `VOTES`, `_VOTE_COUNTS`, an attribute, or None if it is unused.

    The evidence is `column_id`, its scheme, `table_id`, and whether its rater `is_human`.
    """
    for role in _METADATA_ROLES:
        if normalize_header(column_id) in ROLES[role] or normalize_header(scheme_id) in ROLES[role]:
            return role
    if not is_human and not _NON_RATING_WORDS.isdisjoint(split_words(f"{column_id} {scheme_id}")):
        return None
    is_bounded = scheme.minimum is not None and scheme.maximum is not None
    if scheme.dtype == "str" and scheme.labels:
        return VOTES if is_human or VOTES in map(match_attribute_alias, split_words(scheme_id)) else None
    if not (scheme.is_numeric or (is_bounded and scheme.dtype == "str")):  # str is the default for an omitted dtype
        return None
    if column_id.lower() in EMOTION_BY_ALIAS and "vote" in scheme_id.lower() and not is_human:
        return _VOTE_COUNTS
    names = [match_attribute_alias(name, allow_initials=False) for name in (column_id, scheme_id, *table_id.split("."))]
    standard_name = next((name for name in names if name in DIMENSIONS or name in EMOTION_BY_ALIAS), None)
    if standard_name:
        return standard_name
    return (scheme_id or table_id) if is_human or is_bounded else None


def _select_rating_columns(columns: list[_Column]) -> tuple[list[_Column], list[str]]:
    """Return the most detailed of `columns` for each attribute, and notes.

    Human raters take precedence over vote counts, and both over a gold standard. Of several modalities, only the voice
    is used.
    """
    human_rated = {column.content for column in columns if column.rater}
    if VOTES in human_rated or _VOTE_COUNTS in {column.content for column in columns}:
        columns = [column for column in columns if column.content != (_VOTE_COUNTS if VOTES in human_rated else VOTES)]
    columns = [column for column in columns if column.rater or column.content not in human_rated]
    voice_rated = {column.content for column in columns if "voice" in column.table}
    columns = [column for column in columns if column.content not in voice_rated or "voice" in column.table]
    gold_only = sorted({column.content for column in columns} - human_rated - {_VOTE_COUNTS})
    note = f"No human rater's column gives {', '.join(gold_only)}, so the gold standard counts as one rating."
    return columns, [note] if gold_only else []


def _read_database_table(header_path: Path, name: str) -> Table:
    for suffix in ("parquet", "csv"):
        if (path := header_path.with_name(f"db.{name.replace('/', '_')}.{suffix}")).is_file():
            return read_table(path, expected_columns=["file"], separator=",")
    raise QaprefError(
        f"{header_path.parent} lacks db.{name}.parquet or .csv. Save it in either format; pickles are not read."
    )


def _parse_clip_names_and_times(table: Table) -> pl.DataFrame:
    """Return `start`, `end`, `file` and `clip` for each row of `table`."""
    files = table.get_column_as_text(table.require_column("file"))
    table.raise_if_any_row_invalid(files.is_null(), "file is empty. Name the audio file in every row.")
    return (
        parse_segment_times(table, table.find_column("start"), table.find_column("end"))
        .with_columns(file=files)
        .with_columns(build_clip_name_expression("file"))
    )


def _build_ratings(
    rating_columns: list[_Column], tables: dict[str, Table], indices: dict[str, pl.DataFrame]
) -> tuple[pl.DataFrame, dict[str, AttributeInfo]]:
    """Return the ratings in `rating_columns` and their attributes. `tables` and `indices` are keyed by table name."""
    frames, scales = [], {}
    by_rater: dict[tuple[str, str | None], dict[str, pl.Series]] = {}
    for column in rating_columns:
        table = tables[column.table]
        name = table.require_column(column.name)
        bounds = (column.scheme.minimum, column.scheme.maximum)
        if column.content == _VOTE_COUNTS:
            continue
        if column.content != VOTES and None not in bounds:
            scales[column.content] = AttributeInfo(*bounds)
        values = (
            table.get_column_as_text(name)
            if column.content == VOTES
            else parse_numbers_within_scale(table, name, scales.get(column.content))
        )
        by_rater.setdefault((column.table, column.rater), {}).setdefault(column.content, values)
    for (name, rater), columns in by_rater.items():
        frames.append(indices[name].select("clip", rater=pl.lit(rater, pl.String), **columns))
    for name in dict.fromkeys(column.table for column in rating_columns if column.content == _VOTE_COUNTS):
        classes = {
            EMOTION_BY_ALIAS[column.name.lower()]: column.name
            for column in rating_columns
            if (column.table, column.content) == (name, _VOTE_COUNTS)
        }
        frames.append(expand_vote_counts_to_rating_rows(tables[name], indices[name]["clip"], classes))
        scales |= dict.fromkeys(classes, VOTE_SCALE)
    ratings = pl.concat(frames, how="diagonal_relaxed")
    names = [name for name in ratings.columns if name not in ("clip", "rater", VOTES)]
    attributes = {name: scales.get(name) or infer_scale(ratings[name]) for name in names}
    if VOTES in ratings:
        class_by_word = {
            word: EMOTION_BY_ALIAS.get(word, word)
            for word in encode_class_votes_as_indicators(ratings[VOTES].unique()).columns
        }
        vote_columns = [
            column
            for column in encode_class_votes_as_indicators(ratings[VOTES], class_by_word)
            if column.name not in ratings
        ]
        ratings = ratings.with_columns(vote_columns)
        attributes |= {column.name: VOTE_SCALE for column in vote_columns}
    return ratings, attributes


def _fill_null_clip_metadata(clips: pl.DataFrame, index: pl.DataFrame, values: pl.Series) -> pl.DataFrame:
    """Fill the nulls in the column `values.name` of `clips` from `values`, whose rows `index` describes.

    A clip takes the value for its own segment, or else that for its unsegmented file.
    """
    value_by_clip = pl.DataFrame({"clip": index["clip"], "value": values}).drop_nulls().unique("clip", keep="first")
    candidates = [
        clips[key]
        .replace_strict(value_by_clip["clip"], value_by_clip["value"], default=None, return_dtype=pl.String)
        .alias(key)
        for key in ("clip", "file")
    ]
    existing_column = [values.name] if values.name in clips else []
    return clips.with_columns(pl.coalesce(*existing_column, *candidates).alias(values.name))


def _read_speaker_genders(header_path: Path, speaker_labels: Any) -> dict[str, str]:
    """Return each speaker's gender from `speaker_labels`, which is a mapping or the name of a table."""
    if isinstance(speaker_labels, str):
        table = _read_database_table(header_path, speaker_labels)
        column = table.find_column(*ROLES["gender"])
        return (
            dict(zip(table.get_column_as_text(table.cells.columns[0]), table.get_column_as_text(column), strict=True))
            if column
            else {}
        )
    fields_by_speaker = (
        {str(name): fields for name, fields in speaker_labels.items()} if isinstance(speaker_labels, dict) else {}
    )
    return {
        name: str(gender)
        for name, fields in fields_by_speaker.items()
        if isinstance(fields, dict) and (gender := fields.get("gender", fields.get("sex")))
    }
