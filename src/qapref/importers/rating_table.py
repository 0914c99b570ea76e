"""Import a user-supplied rating table, with a row per rating, per clip, per rater or per group of clips."""

import polars as pl

from qapref.config.corpus import TableSettings
from qapref.corpora.corpus import DIMENSIONS, AttributeInfo, Corpus
from qapref.corpora.id_normalization import map_unique_values, normalize_id
from qapref.importers.rating_table_clips import build_clip_table_from_ratings
from qapref.rating_tables.ambiguity_checks import reject_ambiguous_table
from qapref.rating_tables.column_aliases import VOTES, normalize_attribute_name
from qapref.rating_tables.concatenation import list_rating_table_paths
from qapref.rating_tables.consecutive_ratings import build_consecutive_comparisons
from qapref.rating_tables.rating_parsing import (
    VOTE_SCALE,
    encode_class_votes_as_indicators,
    infer_scale,
    split_class_labels,
)
from qapref.rating_tables.table_schema import MAX_ATTRIBUTES, format_count_notes
from qapref.rating_tables.unused_columns import classify_unused_columns, describe_unused_columns
from qapref.rating_tables.wide_to_long import LongTable


def read_corpus(settings: TableSettings) -> Corpus:
    """Read the rating table, or directory of tables, at `settings.location`."""
    long_table = LongTable(settings)
    clips, exclusions, audio_sources = build_clip_table_from_ratings(long_table)
    usage_by_column = classify_unused_columns(long_table)
    reject_ambiguous_table(long_table, usage_by_column)
    ratings, attributes = _build_ratings(long_table)
    comparisons, order_notes = build_consecutive_comparisons(long_table.rows, ratings, attributes)
    notes = long_table.notes + format_count_notes(long_table.counts + long_table.scales.counts) + order_notes
    raters = long_table.rows.cells["rater"].filter(long_table.rated_rows)
    if raters.count() and raters.null_count():
        suggestion = "If an empty cell stands for the name above, list the column under `fill_down`."
        notes.append(f"{raters.null_count():,} of {len(raters):,} rated rows name no rater. {suggestion}")
    requested_columns = set(map(long_table.table.find_column, [*settings.where, *settings.wanted_columns]))
    notes += describe_unused_columns(
        {name: usage for name, usage in usage_by_column.items() if name not in requested_columns}
    )
    table_paths = list_rating_table_paths(settings)
    directories = {path.parent for path in table_paths if path != settings.location}
    table_sources = sorted(
        str(path)
        for path in {*table_paths, *directories, settings.location, settings.speakers, settings.batch_key}
        if path
    )
    sources = table_sources + audio_sources
    provenance = [long_table.describe_columns(), *_format_example_ratings_with_cells(long_table, ratings)]
    return Corpus(clips, ratings, attributes, notes, sources, long_table.applied, comparisons, exclusions, provenance)


def read_clips_from_rating_table(settings: TableSettings) -> pl.DataFrame:
    """Return only the clips of the table in `settings`. Ratings are not parsed, so an invalid one raises no error."""
    return build_clip_table_from_ratings(LongTable(settings, as_text=True))[0]


def _format_example_ratings_with_cells(long_table: LongTable, ratings: pl.DataFrame) -> list[str]:
    """Return a line for the first, middle and last rated row: one of its `ratings`, and the cell that it came from."""
    rated_indices, lines = long_table.rated_rows.arg_true(), []
    positions = sorted({0, len(rated_indices) // 2, len(rated_indices) - 1}) if len(rated_indices) else []
    for number, index in enumerate(rated_indices.gather(positions)):
        row = long_table.rows.cells.row(index, named=True)
        attributes = [name for name in long_table.attribute_names if row[name] is not None]
        attribute = attributes[number % len(attributes)]
        rating = f"the vote {row[VOTES]}" if attribute == VOTES else f"{attribute} {ratings[attribute][index]:g}"
        lines.append(
            f"{row['rater'] or 'A listener'} gave {row['clip']} {rating}: {long_table.locate_cell(index, attribute)}"
        )
    return lines


def _build_ratings(long_table: LongTable) -> tuple[pl.DataFrame, dict[str, AttributeInfo]]:
    """Return the ratings in `long_table` and their attributes, with reversals applied and votes one-hot encoded."""
    rows, scales = long_table.rows, long_table.scales
    attributes = {}
    names = sorted(
        (name for name in long_table.attribute_names if name != VOTES), key=lambda name: (*DIMENSIONS, name).index(name)
    )
    ratings = rows.cells.select("clip", "rater", *names)
    scales.check_configured_attributes_exist(names, rows.path)
    for name in names:
        scales.reject_off_scale_values(rows, ratings[name], name)
        attributes[name] = scale = scales.get_declared_scale(name) or infer_scale(ratings[name])
        if normalize_attribute_name(name) in scales.reversed_attributes:
            ratings = ratings.with_columns((scale.low + scale.high - ratings[name]).round(9))
            long_table.notes.append(f"{name} was reversed, as the study file says.")
    for column in _encode_vote_column(long_table) if VOTES in long_table.attribute_names else ():
        name = f"{column.name} vote" if column.name in ratings else column.name
        ratings = ratings.with_columns(column.alias(name))
        attributes[name] = VOTE_SCALE
    return ratings, attributes


def _encode_vote_column(long_table: LongTable) -> pl.DataFrame:
    """Return a 0/1 column for each class in the votes of `long_table`, renamed by the `classes` setting."""
    rows, classes = long_table.rows, long_table.settings.classes
    cells = rows.cells[VOTES]
    new_names = {normalize_id(old): new for old, new in classes.items()}
    cells = cells.zip_with(
        cells.str.to_lowercase() == "none", rows.get_column_as_text_with_na_as_null(VOTES)
    )  # `none` is a class

    def rename_classes(cell: str) -> str | None:
        parts = [cell] if normalize_id(cell) in new_names else split_class_labels(cell)
        return ";".join(filter(None, (new_names.get(normalize_id(part), part) for part in parts))) or None

    if (count := cells.str.to_lowercase().n_unique()) > 5 * MAX_ATTRIBUTES:
        rows.raise_error_with_suggested_settings(
            f"the votes have {count:,} different answers. Votes need a few classes."
        )
    observed_classes = {
        normalize_id(part) for cell in cells.drop_nulls().unique() for part in (cell, *split_class_labels(cell))
    }
    long_table.notes += [
        f"No vote is {name!r}, which `classes` names." for name in classes if normalize_id(name) not in observed_classes
    ]
    return encode_class_votes_as_indicators(map_unique_values(cells, rename_classes))
