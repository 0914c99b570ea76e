"""Propose templates for rows with several clips: numbered audio columns, or a column for each clip."""

import re
from statistics import mode
from typing import Any

import polars as pl

from qapref.audio.name_matching import AUDIO_SUFFIXES
from qapref.rating_tables.column_aliases import UNNAMED_ATTRIBUTE, is_rater_name, match_attribute_alias, split_words
from qapref.rating_tables.header_vocabulary import ANSWER_WORDS, is_bookkeeping_name, list_perceptual_words
from qapref.schema_inference.audio_and_speakers import has_audio_files
from qapref.schema_inference.column_types import derive_attribute_name, find_attribute_name, group_headers, is_numeric
from qapref.schema_inference.scales import find_word_levels
from qapref.schema_inference.table_draft import TableDraft

Groups = dict[str, list[str]]  # template → the headers that it matches

AUDIO_IN_TEXT = rf"(?i)[^\s\[\]()\"':]+(?:{'|'.join(map(re.escape, AUDIO_SUFFIXES))})(?![^\W_])"
# Where a header may name its clip: around a dash, in or before brackets, or else around an underscore.
_CLIP_PATTERNS = (r"^.+?(?= - )", r"(?<= - ).+$", r"(?<=\[).+(?=\]$)", r"^.+(?= \[)")
_UNDERSCORE_PATTERNS = (r"^.+(?=_)", r"(?<=_).+$")
_LAST_NUMBER = r"\d+(?=\D*$)"


def propose_numbered_clips(draft: TableDraft) -> bool:
    """Propose templates with `{n}` if numbered audio columns have numbered answers. Return whether they do."""
    file_groups = group_headers(draft.find_audio_columns(draft.unused_cells), _LAST_NUMBER, "{n}")
    answer_groups = _group_rating_headers(draft, _LAST_NUMBER, "{n}") if file_groups else {}
    options = []
    for template, files in file_groups.items():
        groups = {key: names for key, names in answer_groups.items() if _list_numbers(names) >= _list_numbers(files)}
        if groups := {key: names for key, names in groups.items() if len(names) == len(files)}:
            options.append({"file": template} | _name_attributes(draft, groups))
    # Where the clips were shuffled, the order of presentation is saved among the answers.
    options = [entries for entries in options if ANSWER_WORDS & set(split_words(entries["file"]))] or options
    if options:
        draft.choose_columns("Which columns name the rated clips?", options)
    return bool(options)


def propose_audio_headers(draft: TableDraft) -> bool:
    """Propose templates with `{file}` if headers hold audio names. Return whether they do."""
    if groups := _group_rating_headers(draft, AUDIO_IN_TEXT, "{file}"):
        draft.add_columns(_name_attributes(draft, groups))
    return bool(groups)


def propose_clip_headers(draft: TableDraft) -> bool:
    """Propose or ask how headers without audio names name the clips. Return whether they may."""
    readings: list[Groups] = []
    for patterns in (_CLIP_PATTERNS, _UNDERSCORE_PATTERNS):
        readings = readings or [groups for text in patterns if (groups := _group_rating_headers(draft, text, "{file}"))]
    question_readings = [groups for groups in readings if all(_is_question(*group) for group in groups.items())]
    options = [_name_attributes(draft, groups) for groups in question_readings or readings]
    options = [entries for index, entries in enumerate(options) if entries not in options[:index]]
    if question_readings:
        draft.choose_columns("Which part of each header names the clip?", options)
        return True
    cells = draft.unused_cells
    clips = [name for name in cells if is_numeric(cells[name]) and is_rater_name(name)]
    clips = [name for name in clips if re.search(r"\d", name) or not is_bookkeeping_name(name)]
    if len(clips) < 3:
        return False
    whole_headers = {UNNAMED_ATTRIBUTE: "{file}"} | dict.fromkeys(name for name in cells if name not in clips)
    is_numbered = all(re.fullmatch(r"(?i)(clip|stim(ulus)?|audio|sample|file|sound)[\W_]*\d+", name) for name in clips)
    if is_numbered or has_audio_files(pl.Series(clips), draft.table.path):
        draft.add_columns(whole_headers)
    else:
        candidates: list[dict[str, Any]] = [*_list_numbered_question_options(list(cells)), whole_headers, *options]
        draft.ask_for_columns("No column names the audio. Does each header name a clip?", candidates)
    return True


def _list_numbered_question_options(headers: list[str]) -> list[dict[str, Any]]:
    """Return the reading of `headers` such as PsyToolkit's `clip:3` as numbered questions about each clip, if any.

    The clips are the items with the question count that covers the most `headers`. All other columns are disabled.
    """
    items = group_headers(headers, r"(?<=:)\d+$", "").values()
    question_counts = [len(names) for names in items for _ in names]
    clips = [names for names in items if len(names) == mode(question_counts)]
    if len(clips) < 3:
        return []
    numbers = [name.rpartition(":")[2] for name in clips[0]]
    unused_headers = (name for name in headers if not any(name in names for names in clips))
    return [{**{f"q{number}": f"{{file}}:{number}" for number in numbers}, **dict.fromkeys(unused_headers)}]


def _list_numbers(headers: list[str]) -> set[str]:
    return {re.findall(_LAST_NUMBER, header)[0] for header in headers}


def _group_rating_headers(draft: TableDraft, pattern: str, placeholder: str) -> Groups:
    """Return the groups of unused headers that differ only in `pattern` and hold numbers or scale labels."""
    groups = {}
    for template, names in group_headers(list(draft.unused_cells), pattern, placeholder, count=1).items():
        fixed_text = template.replace(placeholder, " x ")
        if not is_bookkeeping_name(fixed_text) and not re.search(r"(?i)timing|click|page submit", fixed_text):
            cells = pl.concat(draft.cells[name] for name in names)
            if is_numeric(cells) or find_word_levels(cells):
                groups[template] = names
    return groups


def _is_question(template: str, headers: list[str]) -> bool:
    """Return whether the fixed part of `template` is a question, not a part of the clip's name."""
    text = template.replace("{file}", " ")
    is_named = match_attribute_alias(text, allow_initials=False) or find_attribute_name(text)
    is_worded = list_perceptual_words(text) or ANSWER_WORDS & set(split_words(text)) or re.search(r"\?|^ _Q\d+$", text)
    return bool(is_named or is_worded) and len(headers) > 2


def _name_attributes(draft: TableDraft, groups: Groups) -> dict[str, str]:
    """Return an entry of `columns` for each template of `groups`. Equal attribute names are numbered."""
    names = [
        find_attribute_name(draft.question_texts.get(headers[0], "")) or derive_attribute_name(template)
        for template, headers in groups.items()
    ]
    return {
        f"{name}{names[:index].count(name) + 1}" if names.count(name) > 1 else name: template
        for index, (name, template) in enumerate(zip(names, groups, strict=True))
    }
