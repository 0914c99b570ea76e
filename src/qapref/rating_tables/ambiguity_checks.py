"""Find where a rating table has several interpretations, and the settings that select each."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import polars as pl

from qapref.config.yaml_writer import format_value
from qapref.rating_tables.column_aliases import VALUE, VOTES, match_attribute_alias, split_words
from qapref.rating_tables.column_mapping import varies_within_groups
from qapref.rating_tables.header_vocabulary import OCCASION_WORDS, is_bookkeeping_name
from qapref.rating_tables.unused_columns import Usage
from qapref.rating_tables.wide_to_long import LongTable
from qapref.tables.reader import TOTAL_ROW_PATTERN
from qapref.tables.table import normalize_header

Options = dict[str, dict[str, Any]]  # the meaning of each interpretation → the settings that select it


class Ambiguity(NamedTuple):
    """A `problem` with its `options`. `qapref init` declares the `default` option, if any, without asking."""

    problem: str
    options: Options
    column: str | None = None
    default: str | None = None


def reject_ambiguous_table(long_table: LongTable, usage_by_column: dict[str, Usage]) -> None:
    """Raise `QaprefError` for the first of `find_ambiguities`, with the study-file lines of each option."""
    for ambiguity in find_ambiguities(long_table, usage_by_column):
        lines = (
            "` and `".join(f"{key}: {format_value(value)}" for key, value in settings.items())
            for settings in ambiguity.options.values()
        )
        long_table.rows.raise_error_with_suggested_settings(f"{ambiguity.problem}.", *lines)


def find_ambiguities(
    long_table: LongTable, usage_by_column: dict[str, Usage], *, is_draft: bool = False
) -> Iterator[Ambiguity]:
    """Yield the ambiguities of the times, the unused columns in `usage_by_column`, the raters and the repeats.

    With `is_draft`, the `columns` setting is `qapref init`'s own and does not decide what a class column means.
    """
    settings = long_table.settings
    raters = long_table.rows.cells["rater"]
    if long_table.sources.keys() & {"start", "end"} - set(settings.columns):
        yield from _find_trial_timestamps(long_table)
    if is_draft or VOTES not in settings.columns:
        yield from _find_ambiguous_classes(long_table)
    for name, usage in usage_by_column.items():
        if not usage.is_harmless:
            yield Ambiguity(f"the column {name!r} {usage.value}", _list_column_options(long_table, name, usage), name)
    if "rater" not in {*settings.columns, *settings.where} and (names := find_summary_statistic_rater_names(raters)):
        yield Ambiguity(f"{names[0]!r} is among the raters", {"a statistic": {"where": {"rater": {"not": names}}}})
    if raters.count() and not settings.repeats:
        yield from _find_ambiguous_repeats(long_table)


def find_summary_statistic_rater_names(raters: pl.Series) -> list[str]:
    """Return the names in `raters` that denote a summary statistic, such as `mean`.

    Return none unless a mean or a total is among them, since `SD` alone may be a rater's initials.
    """
    names = raters.unique().drop_nulls().sort()
    has_mean_or_total = names.str.contains(r"(?i)^(mean|average|median|total)\W*$").any()
    return names.filter(names.str.contains(TOTAL_ROW_PATTERN)).to_list() if has_mean_or_total else []


def _get_attribute_settings(long_table: LongTable, column: str, attribute: str) -> dict[str, Any]:
    """Return the settings by which `column` names the attribute of each rating that is now of `attribute`."""
    entry = long_table.settings.columns.get(attribute)
    replaced_entry = {attribute: None} if entry else {}
    value_entry = (
        entry or long_table.get_column_name_for_role(attribute) or list(long_table.sources[attribute].values())
    )
    return {"columns": replaced_entry | {"attribute": column, VALUE: value_entry}}


def _list_column_options(long_table: LongTable, name: str, usage: Usage) -> Options:
    """Return the interpretations of the unused column `name`, with that of `usage` first."""
    rows, (cells,) = long_table.rows.cells, long_table.get_input_columns_in_long_format(name)
    options: dict[Usage, Options] = {Usage.QUESTION: {}, Usage.LISTENER: {}, Usage.SYSTEM: {}}
    if len(long_table.attribute_names) == 1 and "attribute" not in long_table.sources:
        settings = _get_attribute_settings(long_table, name, *long_table.attribute_names)
        options[Usage.QUESTION] = {"it names the question": settings}
    if not rows["rater"].count():
        options[Usage.LISTENER] = {"it names the listener": {"columns": {"rater": name}}}
    if usage == Usage.SEGMENT:
        role = "end" if {"end", "stop"} & set(split_words(name)) else "start"
        options[usage] = {f"it is the {role} of a segment": {"columns": {role: name}}}
    if file := long_table.get_column_name_for_role("file"):
        template = f"{{{name}}}/" + (file if "{" in file else f"{{{file}}}")
        options[Usage.SYSTEM] = {"it is part of the clip's name": {"columns": {"file": template}}}
    ignore_settings: dict[str, Any] = {"columns": {name: None}}
    if rows["rater"].count() and varies_within_groups(cells, rows.select("clip", "rater").hash_rows()):
        ignore_settings["repeats"] = "average"
    return (
        options.pop(usage)
        | {meaning: settings for group in options.values() for meaning, settings in group.items()}
        | {"keep the rows with one value": {"where": {name: cells.drop_nulls()[0]}}, "ignore it": ignore_settings}
    )


def _find_ambiguous_classes(long_table: LongTable) -> Iterator[Ambiguity]:
    """Yield an ambiguity if a class column beside one rating of no standard attribute may name what was rated."""
    attributes = [name for name in long_table.attribute_names if name != VOTES]
    column = long_table.get_column_name_for_role(VOTES)
    if column and len(attributes) == 1 and not match_attribute_alias(attributes[0]) and VALUE not in long_table.sources:
        settings = _get_attribute_settings(long_table, column, attributes[0])
        settings["columns"][VOTES] = None
        options = {"it names the question": settings, "it is the listener's own answer": {"columns": {VOTES: column}}}
        yield Ambiguity(f"the column {column!r} may say what each {attributes[0]} is of", options, column)


def _find_trial_timestamps(long_table: LongTable) -> Iterator[Ambiguity]:
    """Yield an ambiguity if undeclared `start` and `end` columns may be trial timestamps, not segment bounds.

    Trial timestamps differ between raters, so they would cut each file into segments with one rating each.
    """
    rows = long_table.rows.cells
    start, end = long_table.get_column_name_for_role("start"), long_table.get_column_name_for_role("end")
    options: Options = {
        "times of trials": {"columns": {"start": None, "end": None}},
        "times within the file": {"columns": {"start": start, "end": end}},
    }
    rating_count = pl.col("rater").n_unique() if rows["rater"].count() else pl.len()
    clips = rows.group_by("file", "start", "end").agg(ratings=rating_count)
    is_mostly_rated_once = 2 * (clips["ratings"] == 1).sum() > clips.height
    if not (start and end):
        problem = "only one of a segment's start and end is given, so it may not be a time within the file"
        yield Ambiguity(problem, options, start or end, "times of trials" if is_mostly_rated_once else None)
        return
    overlap_count = clips.sort("start").select((pl.col("start") < pl.col("end").shift()).over("file")).to_series().sum()
    file_count = clips["file"].n_unique()
    has_shared_audio = (
        varies_within_groups(rows["rater"], rows["file"]) or 2 * overlap_count > clips.height - file_count
    )
    if clips.height > file_count and has_shared_audio and is_mostly_rated_once:
        problem = f"{start} and {end} cut {file_count:,} files into {clips.height:,} segments, most rated once"
        yield Ambiguity(problem, options, start, "times of trials")


def _find_ambiguous_repeats(long_table: LongTable) -> Iterator[Ambiguity]:
    """Yield an ambiguity if one rater's repeated ratings of a clip may not be true repeats.

    An unused column may separate them into attributes or conditions, or the rater column may identify speakers. They
    are repeats by default if they are from different blocks or sessions, or if most ratings have none and only
    bookkeeping columns differ between them.
    """
    rows = long_table.rows.cells
    rater_column = long_table.get_column_name_for_role("rater") or "rater"
    clip_rater_hashes = rows.select("clip", "rater").hash_rows()
    if clip_rater_hashes.n_unique() == len(clip_rater_hashes):
        return
    for attribute in long_table.attribute_names:
        groups = clip_rater_hashes.set(rows[attribute].is_null() | rows["rater"].is_null(), None)
        for index in (groups.is_not_null() & ~groups.is_first_distinct()).arg_true()[:1]:
            problem = f"a rater rates a clip again in {long_table.rows.format_row_location(index)}"
            if "rater" not in long_table.settings.columns and not normalize_header(rater_column).startswith("rater"):
                options: Options = {role: {"columns": {role: rater_column}} for role in ("rater", "speaker")}
                yield Ambiguity(f"if {rater_column!r} is the listener and not the speaker, {problem}", options)
            unused_columns = long_table.get_input_columns_in_long_format(*long_table.unused_columns)
            varying_columns = [cells for cells in unused_columns if varies_within_groups(cells, groups)]
            if varying_columns and varies_within_groups(rows[attribute], groups):
                name = min(varying_columns, key=pl.Series.n_unique).name
                options = _list_column_options(long_table, name, Usage.QUESTION)
                del options["ignore it"]
                repeats: Options = {"they are repeats": {"repeats": "average"}}
                options = repeats | options if is_bookkeeping_name(name) else options | repeats
                is_repeated = groups.drop_nulls().unique_counts() > 1
                is_retest = 2 * is_repeated.sum() < len(is_repeated) and all(
                    is_bookkeeping_name(cells.name) for cells in varying_columns
                )
                is_retest |= not OCCASION_WORDS.isdisjoint(split_words(name))
                problem = f"{problem}, and the column {name!r} tells such ratings apart"
                yield Ambiguity(problem, options, name, "they are repeats" if is_retest else None)
