"""Account for each column of a rating table that is not read: it is harmless, or it may have a role."""

import re
from collections import defaultdict
from enum import Enum

import polars as pl

from qapref.rating_tables.column_aliases import (
    ROLES,
    VOTES,
    contains_emotion_dimension_names,
    find_role_for_header,
    is_generic_rating_header,
    split_words,
)
from qapref.rating_tables.column_mapping import count_distinct_rows, format_name_list, varies_within_groups
from qapref.rating_tables.header_vocabulary import (
    ANSWER_WORDS,
    LISTENER_TRAIT_WORDS,
    QUESTION_WORDS,
    SYSTEM_WORDS,
    WEAKEST_LISTENER_RANK,
    get_head_word,
    get_listener_rank,
    is_bookkeeping_name,
    list_perceptual_words,
)
from qapref.rating_tables.wide_to_long import TIMESTAMP_PATTERN, LongTable
from qapref.tables.table import normalize_header

_MAX_QUESTIONS = 50
_SEGMENT_HEADER = r"(seg|segment|chunk|excerpt|clip|t)?(start|begin|end|stop)(s|sec|ms|time)?|(segment|chunk)(id|nr)?"


class Usage(Enum):
    """What an unused column holds. The value completes a sentence about it."""

    CONSTANT = "one value"
    CLIP_PROPERTY = "one value for each clip"
    LISTENER_PROPERTY = "one value for each listener"
    TRIAL_PROPERTY = "details of single ratings"
    DISABLED = "as declared"
    QUESTION = "may say what each rating is of"
    LISTENER = "may name the listener"
    SYSTEM = "may name a system, which makes one file name several clips"
    SEGMENT = "may name a segment of the file"

    @property
    def is_harmless(self) -> bool:
        return self not in (Usage.QUESTION, Usage.LISTENER, Usage.SYSTEM, Usage.SEGMENT)


def classify_unused_columns(long_table: LongTable, *, is_draft: bool = False) -> dict[str, Usage]:
    """Return the `Usage` of each non-empty unused column of `long_table`, whose rows must have their `clip`.

    A user who declares the rating's column vouches for the columns that only their cells make suspect. With `is_draft`
    the declaration is `qapref init`'s, and vouches for nothing.
    """
    is_rated = long_table.rated_rows
    rows = long_table.rows.cells.filter(is_rated)
    columns = (
        cells.filter(is_rated) for cells in long_table.get_input_columns_in_long_format(*long_table.unused_columns)
    )
    return {cells.name: _classify_column(long_table, rows, cells, is_draft) for cells in columns if cells.count()}


def describe_unused_columns(usage_by_column: dict[str, Usage]) -> list[str]:
    """Return a note that lists the columns of `usage_by_column` with the reason why each is harmless, if any."""
    columns_by_usage = defaultdict(list)
    for name, usage in usage_by_column.items():
        columns_by_usage[usage].append(name)
    groups = "; ".join(f"{format_name_list(names, 20)} ({usage.value})" for usage, names in columns_by_usage.items())
    return [f"Not used: {groups}. To use a column, name it under `columns`."] if groups else []


def contains_question_names(cells: pl.Series) -> bool:
    """Return whether `cells` name a dimension among other values, or each name something perceptual, not all alike."""
    values = cells.drop_nulls().unique()
    if len(values) > _MAX_QUESTIONS:
        return False
    mentions = set(map(list_perceptual_words, values))
    return contains_emotion_dimension_names(values) or (len(mentions) > 1 and all(mentions))


def is_trial_counter(cells: pl.Series, raters: pl.Series | None) -> bool:
    """Return whether `cells` are integers that never repeat within a rater, and are too many to be a scale's steps."""
    numbers = cells.cast(pl.Int64, strict=False)
    if numbers.null_count() or count_distinct_rows(cells, raters) < len(cells):
        return False
    return numbers.n_unique() > 11 and bool(numbers.unique().sort().diff().drop_nulls().median() == 1)


def _describes_submission(long_table: LongTable, name: str) -> bool:
    """Return whether the column `name`, in a table with a row for each listener, is a timestamp or a form's field.

    A field has no header, and its values do not divide the rows into equal groups, as questions would.
    """
    cells = long_table.table.get_column_as_text(name)
    has_equal_groups = cells.unique_counts().n_unique() == 1 and cells.n_unique() < len(cells)
    is_field = bool(re.fullmatch(r"column \d+", name)) and not has_equal_groups
    return is_field or cells.str.contains(TIMESTAMP_PATTERN).all()


def _classify_column(long_table: LongTable, rows: pl.DataFrame, cells: pl.Series, is_draft: bool) -> Usage:
    """Return the `Usage` of the unused column `cells`, which is aligned with the rated `rows` of `long_table`."""
    name, settings = cells.name, long_table.settings
    raters = rows["rater"] if rows["rater"].count() else None
    if cells.drop_nulls().n_unique() == 1:
        return Usage.CONSTANT
    if settings.columns.get(name, name) is None or find_role_for_header(name, ROLES) in settings.columns.keys() - {
        "rater"
    }:
        return Usage.DISABLED
    attribute, *other_attributes = long_table.attribute_names
    is_unnamed = not other_attributes and attribute != VOTES and set(split_words(attribute)) <= ANSWER_WORDS
    is_declared = attribute in settings.columns and not is_draft
    is_pooling_declared = (
        is_declared and is_generic_rating_header(attribute) and settings.columns[attribute] == attribute
    )
    head_word = get_head_word(name)
    has_question_names = is_unnamed and not is_pooling_declared and contains_question_names(cells)

    if not varies_within_groups(cells, rows["clip"]):  # each clip may still have been rated on another question
        is_question = head_word in QUESTION_WORDS - {"task", "test", "emotion"} and not cells.str.contains(r"\d").any()
        is_question = is_question and is_unnamed and not is_pooling_declared and 2 * cells.n_unique() <= len(cells)
        is_question |= has_question_names and head_word not in SYSTEM_WORDS
        return Usage.QUESTION if is_question else Usage.CLIP_PROPERTY
    is_listener_property = raters is not None and not varies_within_groups(cells, raters)
    harmless_usage = Usage.LISTENER_PROPERTY if is_listener_property else Usage.TRIAL_PROPERTY
    if settings.repeats and varies_within_groups(cells, rows.select("clip", "rater").hash_rows()):
        return Usage.DISABLED
    if has_question_names:
        return Usage.QUESTION
    lacks_raters = raters is None and "rater" not in settings.columns
    if lacks_raters and get_listener_rank(name) in range(WEAKEST_LISTENER_RANK):
        return Usage.LISTENER
    is_trait = not LISTENER_TRAIT_WORDS.isdisjoint(split_words(name)) and (is_listener_property or raters is None)
    if is_trait or find_role_for_header(name, ROLES) or is_trial_counter(cells, raters):
        return harmless_usage
    if head_word in QUESTION_WORDS and not is_pooling_declared and cells.n_unique() <= _MAX_QUESTIONS:
        return Usage.QUESTION
    if head_word in SYSTEM_WORDS:
        return Usage.SYSTEM
    is_shared = 2 * cells.n_unique() <= len(cells)  # unlike the time or the id of a single trial
    if is_shared and re.fullmatch(_SEGMENT_HEADER, normalize_header(name)):
        return Usage.SEGMENT

    # The header is unknown, so only the cells can tell.
    is_bookkeeping = head_word not in ("", "column") and is_bookkeeping_name(head_word)
    if cells.null_count() or is_bookkeeping or cells.str.contains(r"(?i)^(true|false|yes|no)$").all():
        return harmless_usage
    if raters is None and "file" in long_table.placeholders and _describes_submission(long_table, name):
        return Usage.LISTENER_PROPERTY
    is_text = not cells.cast(pl.Float64, strict=False).count()
    may_be_id = is_shared and (is_text or is_draft)
    if lacks_raters and may_be_id and count_distinct_rows(rows["clip"], cells) > 0.9 * len(cells):
        return Usage.LISTENER
    if is_unnamed and not is_declared and cells.n_unique() <= _MAX_QUESTIONS:
        if is_listener_property:
            is_question = 2 * cells.n_unique() <= rows["rater"].n_unique() or (is_text and not is_draft)
            is_question |= any(map(list_perceptual_words, cells.unique()))
        else:  # numbers are other answers, and a label for each value of the rating repeats it
            is_rating_label = is_shared and not varies_within_groups(cells, rows[attribute])
            fits_clips = cells.n_unique() <= rows["clip"].unique_counts().to_numpy().max()
            is_question = fits_clips and not is_rating_label and (is_text or lacks_raters)
        if is_question:
            return Usage.QUESTION
    return harmless_usage
