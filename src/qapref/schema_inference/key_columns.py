"""Propose the columns that identify a rating: its clip, its listener and its question."""

import re

import polars as pl

from qapref.rating_tables.column_aliases import METADATA_ROLES, ROLES, find_role_for_header, split_words
from qapref.rating_tables.column_mapping import (
    count_distinct_rows,
    resolve_column_reference_to_cells,
    varies_within_groups,
)
from qapref.rating_tables.header_vocabulary import (
    QUESTION_WORDS,
    SYSTEM_WORDS,
    WEAKEST_LISTENER_RANK,
    get_head_word,
    get_listener_rank,
    is_bookkeeping_name,
)
from qapref.rating_tables.table_schema import SOURCE_FILE_COLUMN
from qapref.rating_tables.unused_columns import contains_question_names
from qapref.rating_tables.wide_to_long import TIMESTAMP_PATTERN
from qapref.schema_inference.column_types import is_answer_name, is_audio_name, is_determined_by, is_numeric
from qapref.schema_inference.table_draft import TableDraft

_FILE_WORDS = {"file", "filename", "audio", "wav", "sound", "sounds", "stimulus", "stimuli", "stim", "clip"}
ITEM_WORDS = {"item", "sentence", "utterance", "utt", "sample", "excerpt", "song", "track"}
_PAGE_WORDS = ITEM_WORDS | {"trial", "page"}
_REFERENCE_WORDS = {"ref", "reference", "clean", "original"}
_LISTENER_ID = r"(?i)^(p|r|l|u|w|vp|sub|subj|user|rater|listener)?[ _-]?\d+$"


def find_file_columns(draft: TableDraft) -> list[str]:
    """Return the columns that may name the rated audio: by their cells, else by an alias, else by a word."""
    cells = {name: cells for name, cells in draft.unused_cells.items() if name != SOURCE_FILE_COLUMN}
    names = draft.find_audio_columns(cells)
    names = [name for name in names if _REFERENCE_WORDS.isdisjoint(split_words(name))] or names
    names = names or draft.find_role_columns("file")
    names = names or [name for name in cells if get_head_word(name) in _FILE_WORDS and not is_numeric(cells[name])]
    names = names or [name for name in cells if get_head_word(name) in ITEM_WORDS]
    names.sort(key=lambda name: (-cells[name].count(), -cells[name].n_unique(), not find_role_for_header(name, ROLES)))
    # A column that the first determines, such as its URL or its source, cannot tell other clips apart.
    return names[:1] + [name for name in names[1:] if varies_within_groups(cells[name], cells[names[0]])]


def propose_file_by_cells(draft: TableDraft) -> bool:
    """Ask for `file` among the columns, and pairs of columns, that may identify clips. Return whether there are any.

    A page or item column and a system column that identify the clips only together are proposed without a question.
    """
    columns = [cells for cells in draft.unused_cells.values() if _may_identify_clips(cells, draft.raters)]
    if not columns:
        return False
    # A column that is unique in each row is more likely the id of an answer, so it comes last.
    columns.sort(key=lambda cells: (draft.raters is not None and cells.is_unique().all(), -cells.n_unique()))
    first, *others = columns
    parts = [cells for cells in others if draft.raters is not None and _separates_repeats(draft, cells, first)]
    parts = [cells for cells in parts if not (cells.is_unique().all() or contains_question_names(cells))]
    pairs = [sorted((cells.name, first.name), key=lambda name: get_head_word(name) in SYSTEM_WORDS) for cells in parts]
    options = [{"file": f"{{{page}}}/{{{system}}}"} for page, system in pairs]
    if len(pairs) == 1 and get_head_word(pairs[0][0]) in _PAGE_WORDS and get_head_word(pairs[0][1]) in SYSTEM_WORDS:
        draft.add_columns(options[0])
    else:
        question = "Which column names the rated audio? Each row is then read as ratings of one clip, not of a pair."
        draft.ask_for_columns(question, [*options, *({"file": cells.name} for cells in columns)])
    return True


def propose_listener(draft: TableDraft, clips: pl.Series | None) -> None:
    """Propose the column with a listener's name under which the fewest `clips` (None if per column) repeat."""
    if "rater" in draft.columns:
        return
    cells = {name: cells for name, cells in draft.unused_cells.items() if 2 * cells.null_count() < len(cells)}
    ranks = {name: rank for name in cells if (rank := get_listener_rank(name)) is not None}
    if SOURCE_FILE_COLUMN in cells and not contains_question_names(cells[SOURCE_FILE_COLUMN]):
        ranks[SOURCE_FILE_COLUMN] = WEAKEST_LISTENER_RANK
    names = sorted(ranks, key=ranks.__getitem__)
    if clips is not None:
        varying = [name for name in names if varies_within_groups(cells[name], clips)]
        varying = [name for name in varying if cells[name].n_unique() < len(clips)]
        names = varying or [name for name in names if ranks[name] < 2] or _find_crossed_ids(cells, clips)
    if names:
        counts = {name: count_distinct_rows(cells[name], clips) for name in names}
        # A column of names may merge a few listeners whom a session's id would split.
        draft.add_columns({"rater": next(name for name in names if counts[name] >= 0.9 * max(counts.values()))})


def propose_clip_name(draft: TableDraft) -> pl.Series:
    """Join the file name with the system or item that it recurs under, and return each row's clip."""
    file = draft.columns["file"]
    clips = resolve_column_reference_to_cells(draft.table, file)
    if "{" not in file and not draft.proposal.questions:
        part_words = set() if is_audio_name(clips).any() else _PAGE_WORDS | SYSTEM_WORDS
        for name, cells in draft.unused_cells.items():
            word = get_head_word(name)
            is_part = word in part_words and _separates_repeats(draft, cells, clips)
            is_counter = count_distinct_rows(cells, draft.raters) == len(cells)
            is_system = word in SYSTEM_WORDS - {"condition", "cond"} and varies_within_groups(cells, clips)
            is_system = is_system and not is_determined_by(cells, draft.raters)  # or it is the listener's own
            if (is_system or (is_part and not is_counter)) and not contains_question_names(cells):
                draft.proposal.settings["columns"]["file"] = f"{{{name}}}/{{{file}}}"
                return resolve_column_reference_to_cells(draft.table, draft.columns["file"])
    times = [draft.cells[name] for role in ("start", "end") for name in draft.find_role_columns(role)[:1]]
    return pl.DataFrame([clips, *times]).hash_rows() if len(times) == 2 else clips


def find_question_column(draft: TableDraft, clips: pl.Series) -> str | None:
    """Return the column that certainly names each rating's question: by an alias, by its values, or by its repeats."""
    for name, cells in draft.unused_cells.items():
        is_repeat_key = get_head_word(name) in QUESTION_WORDS and _separates_repeats(draft, cells, clips)
        has_names = contains_question_names(cells) and varies_within_groups(cells, clips)
        if find_role_for_header(name, ROLES) == "attribute" or (is_repeat_key and cells.n_unique() <= 50) or has_names:
            return name
    return None


def propose_metadata(draft: TableDraft, clips: pl.Series | None) -> None:
    """Propose the speaker and split. Disable a gender or session that is the listener's, and all without `clips`."""
    for role in METADATA_ROLES if clips is not None else (*METADATA_ROLES, "start", "end"):
        if role in draft.columns or not (names := draft.find_role_columns(role)):
            continue
        if clips is None:
            names = []
        elif role in ("gender", "session"):
            cells = {name: draft.cells[name].str.to_lowercase() for name in names}
            names = [name for name in names if not varies_within_groups(cells[name], clips)]
            names = [name for name in names if not is_determined_by(cells[name], draft.raters)]
        if len(names) > 1 and count_distinct_rows(*map(draft.cells.get, names)) == draft.cells[names[0]].n_unique():
            names = names[:1]
        draft.choose_columns(f"Which column holds the {role}?", [{role: name} for name in names] or [{role: None}])


def _may_identify_clips(cells: pl.Series, raters: pl.Series | None) -> bool:
    """Return whether `cells` are text or integer ids, and neither timestamps nor a property of the `raters`."""
    if cells.n_unique() < 2 or cells.str.contains(TIMESTAMP_PATTERN).all() or is_determined_by(cells, raters):
        return False
    if not is_numeric(cells):
        return True
    has_other_role = is_answer_name(cells.name) or is_bookkeeping_name(get_head_word(cells.name))
    is_id = cells.str.contains(r"^\d+$").all() and not (has_other_role or cells.is_unique().all())
    return raters is not None and is_id and count_distinct_rows(cells, raters) > 0.9 * len(cells) > raters.n_unique()


def _separates_repeats(draft: TableDraft, cells: pl.Series, clips: pl.Series) -> bool:
    """Return whether a listener rates `clips` several times, and `cells` tell nearly all these ratings apart."""
    pair_count = count_distinct_rows(clips, draft.raters)
    return count_distinct_rows(clips, draft.raters, cells) >= 1.5 * pair_count and not cells.null_count()


def _find_crossed_ids(columns: dict[str, pl.Series], clips: pl.Series) -> list[str]:
    """Return the only column of unknown name in which each of three or more ids has every clip once, if any."""
    names = [
        name
        for name, cells in columns.items()
        if 3 <= cells.n_unique() == len(clips) / clips.n_unique() < clips.n_unique()
        and count_distinct_rows(cells, clips) == len(clips)
        and cells.str.contains(_LISTENER_ID).all()
        and get_head_word(name) not in QUESTION_WORDS | SYSTEM_WORDS | ITEM_WORDS
        and (re.fullmatch(r"column \d+", name) or not is_bookkeeping_name(name))
    ]
    return names if len(names) == 1 else []
