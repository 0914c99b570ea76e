"""Propose the columns that hold the ratings, in a table with one clip in each row."""

import re
from collections import defaultdict
from contextlib import suppress
from typing import Any

import polars as pl

from qapref.errors import QaprefError
from qapref.rating_tables.column_aliases import (
    ROLES,
    SUMMARY_NAMES,
    UNNAMED_ATTRIBUTE,
    VALUE,
    VOTES,
    find_role_for_header,
    is_generic_rating_header,
    is_rater_name,
    match_attribute_alias,
    split_words,
)
from qapref.rating_tables.header_vocabulary import (
    ANSWER_WORDS,
    SYSTEM_WORDS,
    get_head_word,
    is_bookkeeping_name,
    list_perceptual_words,
)
from qapref.rating_tables.rater_columns import contains_class_labels, parse_rating_headers
from qapref.rating_tables.table_schema import SOURCE_FILE_COLUMN, TableSchema
from qapref.rating_tables.unused_columns import is_trial_counter
from qapref.rating_tables.wide_to_long import assign_rating_columns
from qapref.schema_inference.column_types import (
    derive_attribute_name,
    find_attribute_name,
    is_determined_by,
    is_numeric,
    parse_numbers,
)
from qapref.schema_inference.key_columns import ITEM_WORDS, find_question_column
from qapref.schema_inference.scales import find_scale_bounds, find_word_levels
from qapref.schema_inference.table_draft import TableDraft
from qapref.tables.table import escape_column_name

Entries = dict[str, Any]  # entries of the `columns` setting

_RATER_NUMBER = r"(?i)^[a-z]*[\W_]*\d+[\W_]+|([\W_]+(r|rater|a|ann|annotator|listener|judge))?[\W_]*\d+\W*$"
_SYSTEM_HEADER_WORDS = SYSTEM_WORDS | {"ref", "reference", "anchor", "baseline", "proposed", "ours"}
_DERIVED_WORD = r"normali[sz]ed|norm|standardi[sz]ed|z|zscore|(re)?scaled|cent(er|r)ed|adjusted"
_RATER_STEM = r"(?i)|[a-pr-z]|vp|vote|rater|annotator|listener|worker|judge|participant|subject|subj?|user"


def propose_ratings(draft: TableDraft, clips: pl.Series) -> None:
    """Propose the rating columns, or ask if there are several readings. `clips` identifies each row's clip."""
    class_columns = [name for name in draft.unused_cells if match_attribute_alias(name) == VOTES]
    for name in class_columns if len(class_columns) > 1 else ():  # the reader stops at two, even if they are metadata
        if any(is_determined_by(draft.cells[name], groups) for groups in (clips, draft.raters)):
            draft.add_columns({name: None})
    question_column = None if "attribute" in draft.columns else find_question_column(draft, clips)
    cells = {name: cells for name, cells in draft.unused_cells.items() if not find_role_for_header(name, ROLES)}
    cells = {name: cells[name] for name in cells if name not in (SOURCE_FILE_COLUMN, question_column)}
    scales = [name for name in cells if _may_hold_ratings(cells[name], clips, draft.raters)]
    has_header = draft.proposal.settings.get("header") != 0
    names = [name for name in scales if not has_header or not is_bookkeeping_name(name)]
    names = [name for name in names if not _is_derived(name)] or names

    documented = _find_documented_entries(draft, question_column)
    options = [documented]
    if not any(match_attribute_alias(key) not in (None, VOTES) for key in documented):
        has_class_panel = isinstance(documented.get(VOTES), dict)
        options = _list_panel_options(draft, names) if draft.raters is None else []
        if not options and documented.keys() & {VOTES} and not any(_is_answer(draft, name) for name in names):
            options = [{}]
        is_wide = draft.raters is None and 2 * clips.n_unique() > len(clips)
        options = options or _list_attribute_options(draft, names, is_wide and not has_class_panel)
        options = options or [entries for entries in [documented or _find_class_column(draft, cells)] if entries]
        options = [{key: documented[key] for key in documented.keys() & {VOTES}} | entries for entries in options]
    if question_column:
        options = [_pivot_on_question(entries, question_column) for entries in options]
    if options and _may_be_identification(draft, options[0]):
        draft.ask_for_columns("Answers are marked as correct, as in an identification test. Are they ratings?", options)
    elif options:
        draft.choose_columns("Which columns hold the ratings?", options)
        if len(options) == 1 and not question_column:
            _propose_other_attributes(draft, options[0], names)
    elif scales:
        draft.ask_for_columns("Which column holds the ratings?", [{UNNAMED_ATTRIBUTE: name} for name in scales])


def find_named_panels(headers: list[str]) -> list[Entries]:
    """Return the readings of `headers` such as `Anna Valence` as one column per attribute and rater."""
    panels: dict[str, dict[str, str]] = defaultdict(dict)
    for attribute, rater, header in parse_rating_headers(headers, ()):
        if rater and attribute != VOTES and not is_bookkeeping_name(rater):
            panels[attribute][rater] = header
    panels = {attribute: panel for attribute, panel in panels.items() if len(panel) > 1}
    if not panels:
        return []
    # A true panel has the same raters for each attribute, all on the same side of the attribute's name.
    shared_raters = set.intersection(*map(set, panels.values()))
    options = [panels]
    for is_prefix in (True, False):
        option = {
            attribute: {
                name: panel[name]
                for name in panel
                if name in shared_raters and panel[name].startswith(name) == is_prefix
            }
            for attribute, panel in panels.items()
        }
        if option not in options and all(len(panel) > 1 for panel in option.values()):
            options.insert(0, option)
    return options


def has_common_scale(columns: list[pl.Series]) -> bool:
    return len({str(find_scale_bounds(parse_numbers(cells).drop_nulls())) for cells in columns}) == 1


def _is_derived(header: str) -> bool:
    """Return whether `header` names a statistic or a transform of ratings, such as `mean` or `normalised_rating`."""
    words = split_words(header)
    return not is_rater_name(header) or (len(words) > 1 and any(re.fullmatch(_DERIVED_WORD, word) for word in words))


def _propose_other_attributes(draft: TableDraft, entries: Entries, names: list[str]) -> None:
    """Add the unused `names` that are on the scale of `entries` and have a perceptual word. Ask if only one holds."""
    rated = [draft.cells[name] for name in entries.values() if isinstance(name, str) and is_numeric(draft.cells[name])]
    if not rated or not (bounds := find_scale_bounds(parse_numbers(pl.concat(rated)).drop_nulls())):
        return
    low, high = bounds
    uncertain: Entries = {}
    for name, cells in draft.unused_cells.items():
        if name not in names or is_bookkeeping_name(name) or _is_derived(name) or any(map(cells.equals, rated)):
            continue
        values = parse_numbers(cells).drop_nulls()
        is_on_scale = draft.raters is not None and values.n_unique() > 2 and values.is_between(low, high).all()
        entry = {escape_column_name(name): name}
        if is_on_scale and list_perceptual_words(name):
            draft.add_columns(entry)
        elif is_on_scale or list_perceptual_words(name):
            uncertain |= entry
    if uncertain:
        draft.ask_for_columns(f"Are these ratings too: {', '.join(uncertain)}?", [uncertain, dict.fromkeys(uncertain)])


def _may_hold_ratings(cells: pl.Series, clips: pl.Series, raters: pl.Series | None) -> bool:
    """Return whether `cells` are numbers or scale labels that neither count trials nor describe clips or raters."""
    if cells.drop_nulls().n_unique() < 2 or cells.str.contains(r'^0\d+$|^\[?\{"').any():
        return False
    if not (is_numeric(cells) or find_word_levels(cells)):
        return False
    is_counter = is_trial_counter(cells, raters) and not ANSWER_WORDS & set(split_words(cells.name))
    return not (is_counter or is_determined_by(cells, clips) or is_determined_by(cells, raters))


def _may_be_identification(draft: TableDraft, entries: Entries) -> bool:
    """Return whether `entries` read only a generic response, which another column marks as right or wrong."""
    marks = (cells for name, cells in draft.unused_cells.items() if "correct" in split_words(name))
    is_response = re.fullmatch(r"(?i)response|answer|choice", str(entries.get(UNNAMED_ATTRIBUTE)))
    return bool(is_response) and any(2 * cells.count() > len(cells) for cells in marks)


def _find_attribute(draft: TableDraft, name: str) -> str | None:
    return find_attribute_name(f"{name} {draft.question_texts.get(name, '')}")


def _is_answer(draft: TableDraft, name: str) -> bool:
    return bool(_find_attribute(draft, name) or ANSWER_WORDS & set(split_words(name)))


def _find_documented_entries(draft: TableDraft, question_column: str | None) -> Entries:
    """Return the rating columns that the reader recognizes by itself, or nothing if it would stop."""
    disabled = ["start", "end", "attribute", question_column or "attribute", *draft.tool_columns]
    if any(match_attribute_alias(name) not in (None, VOTES) for name in draft.cells):
        disabled += filter(is_generic_rating_header, draft.cells)
    entries: Entries = {}
    with suppress(QaprefError):
        columns = draft.proposal.build_settings(columns=dict.fromkeys(disabled) | draft.columns).columns
        schema = assign_rating_columns(TableSchema(draft.table, columns), set())
        for key in schema.rating_keys:  # each rater is listed, so that a later column cannot join them
            name = schema.get_column_name_for_role(key)
            json_keys = (path for path in draft.cells if path.startswith(f"{name}.") and path not in draft.table.cells)
            entries[key] = next((path for path in json_keys if is_numeric(draft.cells[path])), name) or {
                dict(slot)["rater"]: header for slot, header in schema.sources[key].items()
            }
    return entries


def _list_panel_options(draft: TableDraft, names: list[str]) -> list[Entries]:
    """Return the readings of `names` as one column per rater: named, or numbered as in `vote_1` and `warmth_r1`."""
    headers = [name for name in draft.unused_cells if name in draft.table.cells and is_rater_name(name)]
    if options := find_named_panels(headers):
        return options
    columns_by_stem = defaultdict(list)
    for name in headers:
        if (stem := re.sub(_RATER_NUMBER, "", name)) != name and is_numeric(draft.cells[name]):
            columns_by_stem[stem].append(name)
    has_plain_answer = any(_is_answer(draft, name) and not re.search(_RATER_NUMBER, name) for name in names)
    panels = {}
    for stem, columns in columns_by_stem.items():
        is_rater_stem = re.fullmatch(_RATER_STEM, stem)
        is_question_stem = re.fullmatch(r"(?i)q|question|(.*\.)?q", stem) or is_bookkeeping_name(stem)
        is_attribute_stem = _is_answer(draft, stem) or list_perceptual_words(stem) or not has_plain_answer
        is_system_stem = get_head_word(stem) in SYSTEM_WORDS
        if len(columns) > 1 and (is_rater_stem or (is_attribute_stem and not (is_question_stem or is_system_stem))):
            attribute = UNNAMED_ATTRIBUTE if is_rater_stem else derive_attribute_name(stem)
            raters = (name if is_rater_stem else name.replace(stem, "", 1).strip(" _.-") for name in columns)
            panels[stem if attribute in panels else attribute] = dict(zip(raters, columns, strict=True))
    return [panels] if panels else []


def _list_attribute_options(draft: TableDraft, names: list[str], is_wide: bool) -> list[Entries]:
    """Return the readings of the columns `names` as attributes or, in an `is_wide` table, as raters."""
    named_cells = [draft.cells[name] for name in names if _find_attribute(draft, name)]
    copies = [
        name for name in names if not _find_attribute(draft, name) and any(map(draft.cells[name].equals, named_cells))
    ]
    answers = [name for name in names if _is_answer(draft, name) and name not in copies]
    names = [name for name in answers if SUMMARY_NAMES.isdisjoint(split_words(name))] or answers or names
    attributes = [_find_attribute(draft, name) or derive_attribute_name(name) for name in names]
    entries = {}
    for attribute, name in zip(attributes, names, strict=True):
        is_unusable = attributes.count(attribute) > 1 or attribute in (*ROLES, "clip")
        entries[escape_column_name(name if is_unusable or is_generic_rating_header(name) else attribute)] = name
    is_named = [bool(_find_attribute(draft, name) or list_perceptual_words(name)) for name in names]
    if len(names) < 2 or all(is_named):
        return [entries] if names else []
    single_options = [{attribute: name} for attribute, name in entries.items()]
    file_attribute = find_attribute_name(draft.table.path.stem)
    is_one_scale = has_common_scale([draft.cells[name] for name in names])
    file = draft.columns["file"]
    may_be_systems = get_head_word(file) in ITEM_WORDS or any(
        _SYSTEM_HEADER_WORDS & set(split_words(name)) for name in names
    )
    if may_be_systems and "{" not in file and not any(is_named):  # as in a MUSHRA test with a row for each page
        systems = {"file": [f"{{{file}}}/{name}" for name in names], UNNAMED_ATTRIBUTE: names}
        rater_columns = {UNNAMED_ATTRIBUTE: dict(zip(names, names, strict=True))}
        return [systems, entries, rater_columns] if is_wide else [systems, entries]
    if is_wide and not any(is_named):
        panel = {file_attribute or UNNAMED_ATTRIBUTE: dict(zip(names, names, strict=True))}
        return [panel] if file_attribute and not answers else [panel, entries, *single_options]
    return [entries] if answers or is_one_scale else [entries, *single_options]


def _find_class_column(draft: TableDraft, columns: dict[str, pl.Series]) -> Entries:
    """Return as `VOTES` the first of `columns` that is named like an answer and holds class labels."""
    for name, cells in columns.items():
        is_named = (ANSWER_WORDS | {"emotion", "label"}) & set(split_words(name))
        is_structured = cells.str.contains(r"(?i)^(true|false)$|^[\[{]|^(a|b|x|left|right|first|second)$").all()
        if is_named and not is_structured and contains_class_labels(draft.table.replace_all_columns(cells), name):
            return {VOTES: name}
    return {}


def _pivot_on_question(entries: Entries, question_column: str) -> Entries:
    """Return `entries` with `question_column` as the attribute, if they are one rating of no standard attribute."""
    attributes = [key for key in entries if key != VOTES]
    if len(attributes) != 1 or match_attribute_alias(attributes[0]):
        return entries
    return {VALUE: entries[attributes[0]], "attribute": question_column}
