"""Detect unused columns that would change the meaning of comparative judgements.

A *trial* is a row's set of clips, in any order. A column that has one value for each clip, or whose name is that of a
log entry such as `rt`, is harmless.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import polars as pl

from qapref.config.corpus import JudgementSettings
from qapref.rating_tables.column_aliases import (
    ROLES,
    contains_emotion_dimension_names,
    find_role_for_header,
    match_attribute_alias,
    split_words,
)
from qapref.rating_tables.column_mapping import resolve_column_reference_to_cells, varies_within_groups
from qapref.rating_tables.judgement_schema import (
    CONTENT_WORDS,
    FILE_ALIASES,
    METADATA_ALIASES,
    RATER_WORDS,
    SENTENCE_WORDS,
    SYSTEM_WORDS,
    JudgementSchema,
    combine_aliases_with_side_markers,
    hash_rows_ignoring_column_order,
    is_id_header,
)
from qapref.rating_tables.pairwise_columns import find_side_a_b_column_pairs
from qapref.tables.table import Table, normalize_header

_QUESTION_WORDS = {"question", "criterion", "trait", "aspect", "scale", "attribute", "dimension"}
_POSSIBLE_QUESTION_WORDS = {
    *("emotion", "task", "prompt", "instruction", "instructions", "metric", "measure", "property", "criteria"),
    *("descriptor", "adjective", "axis", "facet", "q", "qid"),
}
_COMMON_QUESTIONS = {"naturalness", "similarity", "quality", "intelligibility", "expressiveness", "prosody", "fluency"}
_POSSIBLE_RATER_WORDS = RATER_WORDS | {
    *("name", "nickname", "initials", "person", "who", "email", "mail", "login", "ip", "address"),
    *("uuid", "uid", "pid", "prolific", "session"),
}
_SEGMENT_WORDS = {"segment", "seg", "chunk", "window", "channel", "turn"}
_SWAP_WORDS = {"swap", "swapped", "flip", "flipped", "reversed", "switched"}
_LOG_WORDS = {
    *("trial", "block", "rep", "repeat", "repetition", "round", "pass", "run", "order", "position", "swapped", "index"),
    *("time", "timestamp", "date", "day", "rt", "duration", "elapsed", "started", "stopped", "plays", "replays", "n"),
    *("confidence", "certainty", "strength", "comment", "comments", "note", "notes", "reason", "status", "correct"),
    *("age", "gender", "sex", "session", "hit", "assignment", "column", "unnamed", "split"),
}
_MAX_QUESTIONS = 20
_MAX_SEGMENT_END = 1e8  # a larger number is a timestamp, even in milliseconds

ColumnEntries = dict[str, str | None]


class Ambiguity(NamedTuple):
    """An unused `column` that may hold a role, with the entries of the `columns` setting for each reading.

    `is_evident` is true if the column's name or values leave no doubt that the first reading is right.
    """

    column: str
    problem: str
    readings: list[ColumnEntries]
    is_evident: bool = False


def reject_ambiguous_columns(schema: JudgementSchema, settings: JudgementSettings) -> None:
    """Raise `QaprefError` if `schema.table` is an ABX test, or has an unused column that may hold a role."""
    if description := describe_abx_test_error_if_detected(schema.table, schema.unused_columns):
        schema.table.raise_error_with_suggested_settings(description)
    for ambiguity in find_ambiguous_columns(schema, settings):
        schema.table.raise_error_with_suggested_settings(
            ambiguity.problem, *map(_format_columns_setting, ambiguity.readings)
        )


def describe_abx_test_error_if_detected(table: Table, unused_columns: list[str]) -> str | None:
    """Return an error message if one of `unused_columns` is the X of an ABX test: named as A's, with `x` for `a`."""
    for first, _ in find_side_a_b_column_pairs(table.cells.columns):
        x_words = ["x" if word in ("a", "1") else word for word in split_words(first)]
        x_names = {"".join(x_words)}
        if normalize_header(first) in combine_aliases_with_side_markers((*FILE_ALIASES, *SYSTEM_WORDS), ("a",)):
            aliases = (alias for alias in FILE_ALIASES if not table.find_column(alias + "y"))
            x_names |= {"xis", "xwas", *(alias + "x" for alias in aliases)}
        for name in unused_columns:
            if normalize_header(name) in x_names - {normalize_header(first)} and not _is_row_index(table, name):
                return (
                    f"it looks like an ABX test, with X in {name!r}. Its answers say which clip matches X, not which "
                    f"has more of an attribute, so they rank no clips. If they are preferences, add to the corpus's "
                    f"entry `columns: {{{name}: null}}`."
                )
    return None


def find_ambiguous_columns(schema: JudgementSchema, settings: JudgementSettings) -> Iterator[Ambiguity]:
    """Yield each unused column that may mark draws, or name the attribute, the rater or a part of a clip's identity."""
    trials = _Trials(schema)
    yield from _find_ambiguous_time_columns(schema, trials)
    yield from _find_ambiguous_side_column_pairs(schema, trials)
    fields = (*METADATA_ALIASES.keys() - {"session"}, *settings.wanted_columns)
    described_columns = {
        *(column for name in fields for column in schema.find_metadata_columns(name)),
        *(name for column_pair in find_side_a_b_column_pairs(schema.table.cells.columns) for name in column_pair),
    }
    names = [name for name in schema.unused_columns if name not in described_columns]
    for name, cells in schema.table.get_columns_as_text(columns=names).items():
        if ambiguity := _find_unused_column_ambiguity(schema, trials, cells.alias(name)):
            yield ambiguity


class _Trials:
    """Hashes that identify the clips, the trial and the rater of each row of `schema.table`, computed on demand."""

    def __init__(self, schema: JudgementSchema) -> None:
        self._schema = schema

    @cached_property
    def clips(self) -> list[pl.Series]:
        files = self._schema.get_file_names()
        time_columns: list[tuple[str, ...]] = [*self._schema.find_segment_columns()] or [()] * len(files)
        return [
            _hash_rows(names, *(resolve_column_reference_to_cells(self._schema.table, column) for column in columns))
            for names, columns in zip(files, time_columns, strict=True)
        ]

    @cached_property
    def keys(self) -> pl.Series:
        return hash_rows_ignoring_column_order(self.clips)

    @cached_property
    def raters(self) -> list[pl.Series]:
        """The column of raters in a list, which is empty if there is none."""
        return [self._schema.get_cells_for_role("rater")] if "rater" in self._schema.roles else []

    @cached_property
    def has_audio_names(self) -> bool:
        return self._schema.has_audio_names

    def varies_within_clip(self, *side_cells: pl.Series) -> bool:
        """Return whether a clip has several values in `side_cells`: a column for each side, or one for all."""
        cells = side_cells * (len(self.clips) // len(side_cells))
        return varies_within_groups(pl.concat(cells), pl.concat(self.clips))

    def identifies_one_trial_per_rater(self, cells: pl.Series) -> bool:
        """Return whether no rater has a value of `cells` in two different trials, as with `Q1` to `Q40`."""
        return not varies_within_groups(self.keys, _hash_rows(cells, *self.raters))

    def distinguishes_repeated_trials(self, cells: pl.Series, *, completely: bool) -> bool:
        """Return whether most rows repeat a rater's trial, and `cells` tell some or (`completely`) nearly all apart."""
        attributes = [self._schema.get_cells_for_role("attribute")] if "attribute" in self._schema.roles else []
        keys = _hash_rows(self.keys, *self.raters, *attributes)
        repeat_count = keys.is_duplicated().sum()
        if 2 * repeat_count <= len(keys) or not varies_within_groups(cells, _hash_rows(*self.clips)):
            return False
        if completely:
            return 10 * _hash_rows(keys, cells).is_duplicated().sum() <= repeat_count
        return varies_within_groups(cells, keys)


def _find_unused_column_ambiguity(schema: JudgementSchema, trials: _Trials, cells: pl.Series) -> Ambiguity | None:
    """Return the roles that the unused column `cells` may hold, or None if it is harmless."""
    name, values = cells.name, cells.drop_nulls().unique()
    open_roles = set(schema.role_aliases) - {*schema.roles, *schema.declared_columns}
    may_mark_draws = "tie" in open_roles and not schema.has_positions and len(values) <= _MAX_QUESTIONS
    if may_mark_draws and values.str.contains("(?i)^(tied?|draw)$").any():
        problem = f"the column {name!r} may say which rows are draws."
        return Ambiguity(name, problem, [{"tie": name}, {"tie": None}], is_evident=True)
    if len(values) < 2:
        return None
    words = set(split_words(name))
    if "swapped" in open_roles and words & _SWAP_WORDS and _may_swap_choices(schema, trials):
        problem = f"the column {name!r} may say in which rows the choice refers to the opposite side."
        return Ambiguity(name, problem, [{name: None}, {"swapped": name}])
    is_numbered = _is_numbered(values)
    is_log_entry = bool(words & _LOG_WORDS) or 2 * len(values) > len(cells) > 2 * _MAX_QUESTIONS
    is_log_entry |= (
        "question" in words and is_numbered and len(values) > _MAX_QUESTIONS and not schema.has_system_headers
    )
    is_pooled = schema.declared_columns.get("attribute", name) is None
    is_hidden_factor = not (is_log_entry or is_pooled) and trials.distinguishes_repeated_trials(cells, completely=True)
    readings: dict[str, ColumnEntries] = {}

    is_evident = False
    if "attribute" in open_roles and set(schema.answer_columns) <= {None} and not find_role_for_header(name, ROLES):
        is_question = _is_question_column(trials, cells)
        if is_numbered:  # these may instead count the pages of a test
            is_evident = is_question and bool(trials.raters) and is_hidden_factor
        else:
            is_evident = len(values) <= _MAX_QUESTIONS and (is_question or contains_emotion_dimension_names(cells))
        if is_evident or is_question or _may_name_attribute(trials, cells, is_log_entry, is_hidden_factor):
            readings["say what each judgement is of"] = {"attribute": name}

    if "rater" in open_roles and not is_evident:
        if _is_named_as_rater(trials, cells):
            return Ambiguity(name, f"the column {name!r} may name the rater.", [{"rater": name}, {"rater": None}])
        if is_hidden_factor:
            readings["name the rater"] = {"rater": name}

    if _may_distinguish_equally_named_clips(schema, trials, cells, is_log_entry, is_hidden_factor):
        is_evident = is_evident and not is_numbered
        identity_reading = {
            "tell different clips apart": _build_settings_adding_column_to_clip_names(schema, trials, name)
        }
        if is_evident or words & _POSSIBLE_QUESTION_WORDS:
            readings |= identity_reading
        else:
            readings = identity_reading | ({} if is_id_header(name, SENTENCE_WORDS) else readings)
    if not readings:
        return None
    unused_entry: ColumnEntries = {"attribute": None} if is_evident else {name: None}
    problem = f"the column {name!r} may {', or '.join(readings)}."
    return Ambiguity(name, problem, [*readings.values(), unused_entry], is_evident)


def _is_named_as_rater(trials: _Trials, cells: pl.Series) -> bool:
    """Return whether `cells` vary within a clip, under a header such as `email`.

    A `session` may also be one of a rater's sittings, so it must tell repeated trials apart.
    """
    if is_id_header(cells.name, {"session"}):
        return trials.distinguishes_repeated_trials(cells, completely=True)
    return is_id_header(cells.name, _POSSIBLE_RATER_WORDS) and trials.varies_within_clip(cells)


def _is_numbered(values: pl.Series) -> bool:
    return values.str.contains(r"^\S*\d\S*$").all()


def _is_question_column(trials: _Trials, cells: pl.Series) -> bool:
    """Return whether the header of `cells` has one of `_QUESTION_WORDS`, and they do not merely number the trials."""
    words, values = set(split_words(cells.name)), cells.drop_nulls().unique()
    has_many_values = len(values) > _MAX_QUESTIONS
    if words.isdisjoint(_QUESTION_WORDS) or (_is_numbered(values) and (has_many_values or words & _LOG_WORDS)):
        return False
    return not ((_is_numbered(values) or has_many_values) and trials.identifies_one_trial_per_rater(cells))


def _may_swap_choices(schema: JudgementSchema, trials: _Trials) -> bool:
    """Return whether the answers name positions, while no pair is recorded in both orders as if presented so."""
    if not schema.has_positions or _hash_rows(*trials.clips).n_unique() > trials.keys.n_unique():
        return False
    names = pl.concat(schema.get_compared_item_name_columns()).implode()
    return any(
        not resolve_column_reference_to_cells(schema.table, name).is_in(names).any()
        for name in schema.answer_columns.values()
    )


def _may_name_attribute(trials: _Trials, cells: pl.Series, is_log_entry: bool, is_hidden_factor: bool) -> bool:
    """Return whether `cells` vary within a clip, and their header, values or repeats suggest questions."""
    values = cells.drop_nulls().unique()
    if len(values) > _MAX_QUESTIONS or is_log_entry or not trials.varies_within_clip(cells):
        return False
    is_numbered = _is_numbered(values)
    if is_numbered and trials.identifies_one_trial_per_rater(cells):
        return False
    return (
        is_hidden_factor
        or not _POSSIBLE_QUESTION_WORDS.isdisjoint(split_words(cells.name))
        or any(match_attribute_alias(value, allow_initials=False) for value in values)
        or any(_COMMON_QUESTIONS.intersection(split_words(value)) for value in values)
        or (not is_numbered and bool(trials.raters) and trials.distinguishes_repeated_trials(cells, completely=False))
    )


def _may_distinguish_equally_named_clips(
    schema: JudgementSchema, trials: _Trials, cells: pl.Series, is_log_entry: bool, is_hidden_factor: bool
) -> bool:
    """Return whether rows with equal clip names and different `cells` may be about different audio."""
    if "sentence" in schema.declared_columns and not schema.declared_columns["sentence"]:
        return False
    if is_id_header(cells.name, {*SENTENCE_WORDS, *_SEGMENT_WORDS, "system", "model"}):
        return varies_within_groups(cells, trials.keys)
    if trials.has_audio_names:
        return False
    if "sentence" in schema.roles:
        return is_hidden_factor
    if schema.has_system_headers:
        is_rater_trait = any(not varies_within_groups(cells, raters) for raters in trials.raters)
        is_page = is_id_header(cells.name, {"trial", "page"}) and cells.n_unique() < len(cells)
        return (is_page or not is_log_entry) and not is_rater_trait and trials.varies_within_clip(cells)
    if is_id_header(cells.name, CONTENT_WORDS):
        return trials.distinguishes_repeated_trials(cells, completely=False)
    return is_hidden_factor and not trials.identifies_one_trial_per_rater(cells)


def _build_settings_adding_column_to_clip_names(schema: JudgementSchema, trials: _Trials, name: str) -> ColumnEntries:
    """Return the entries of `columns` that make the column `name` a part of every clip's name."""
    if "sentence" in schema.roles:
        return {"sentence": f"{_format_column_as_template(schema.roles['sentence'])}_{{{name}}}"}
    if trials.has_audio_names or is_id_header(name, SYSTEM_WORDS):
        return {role: f"{{{name}}}/{_format_column_as_template(schema.roles[role])}" for role in schema.clip_roles}
    return {"sentence": name}


def _find_ambiguous_side_column_pairs(schema: JudgementSchema, trials: _Trials) -> Iterator[Ambiguity]:
    """Yield each pair of columns, such as `system_a` and `system_b`, that tells equally named clips apart."""
    identity_words = {*SYSTEM_WORDS, *SENTENCE_WORDS, *_SEGMENT_WORDS}
    if not trials.has_audio_names:
        identity_words |= CONTENT_WORDS
    for columns in find_side_a_b_column_pairs(schema.unused_columns) if len(schema.clip_roles) == 2 else ():
        words = set(split_words(columns[0])) & set(split_words(columns[1]))
        is_system = is_id_header(" ".join(words), SYSTEM_WORDS)
        if not is_id_header(" ".join(words), identity_words) or (is_system and "system" in schema.declared_columns):
            continue
        if trials.varies_within_clip(*(schema.table.get_column_as_text(name) for name in columns)):
            entries: ColumnEntries = {}
            for role, name in zip(schema.clip_roles, columns, strict=True):
                parts = [f"{{{name}}}", _format_column_as_template(schema.roles[role])]
                entries[role] = "/".join(parts if is_system or trials.has_audio_names else reversed(parts))
            problem = f"the columns {columns[0]!r} and {columns[1]!r} may tell different clips of one name apart."
            yield Ambiguity(columns[0], problem, [entries, {"system": None} if is_system else {columns[0]: None}])


def _find_ambiguous_time_columns(schema: JudgementSchema, trials: _Trials) -> Iterator[Ambiguity]:
    """Yield undeclared columns of times that may be either a segment's or those of the trial."""
    table = schema.table
    if any(key.startswith(("start", "end")) for key in schema.declared_columns):
        return
    unused_entries: ColumnEntries = {"start": None, "end": None}
    if time_columns := schema.find_segment_columns():
        # If every row has other segments although their files recur, these may be the times of playback.
        segments = pl.concat(trials.clips)
        if (
            segments.is_unique().all()
            and hash_rows_ignoring_column_order(schema.get_file_names()).is_duplicated().any()
        ):
            entries: ColumnEntries = {
                f"{field}_{side}": name
                for side, columns in zip(schema.side_markers, time_columns, strict=True)
                for field, name in zip(("start", "end"), columns, strict=True)
            }
            problem = f"{' and '.join(map(repr, time_columns[0]))} may be the times of segments, or of playback."
            yield Ambiguity(time_columns[0][0], problem, [unused_entries, entries])
        return
    starts = schema.find_side_columns("start")
    if starts and trials.varies_within_clip(*map(table.get_column_as_text, starts)):
        problem = f"{starts[0]!r} may be the start of a segment. If so, add a column with each side's end."
        yield Ambiguity(starts[0], problem, [unused_entries])
    start, end = (table.find_column(*ROLES[role]) for role in ("start", "end"))
    if start in schema.unused_columns and end in schema.unused_columns:
        is_short_time = table.get_column_as_text(end).str.contains(r"^(\d+:)?\d+:[\d.,]+$")
        if (is_short_time | (table.parse_numbers_or_null(end) < _MAX_SEGMENT_END)).any():
            problem = f"{start!r} and {end!r} may be the times of a segment of every clip, or of the trial."
            yield Ambiguity(start, problem, [unused_entries, {"start": start, "end": end}])


def _is_row_index(table: Table, name: str) -> bool:
    """Return whether the column `name` has a different number in every row, as the `X` that R adds."""
    numbers = table.parse_numbers_or_null(name)
    return not numbers.null_count() and numbers.is_unique().all()


def _hash_rows(*columns: pl.Series) -> pl.Series:
    return pl.DataFrame({str(index): cells for index, cells in enumerate(columns)}).hash_rows()


def _format_column_as_template(column: str) -> str:
    return column if "{" in column else f"{{{column}}}"


def _format_columns_setting(entries: ColumnEntries) -> str:
    values = ("null" if name is None else f'"{name}"' if "{" in name else name for name in entries.values())
    return "columns: {" + ", ".join(f"{key}: {value}" for key, value in zip(entries, values, strict=True)) + "}"
