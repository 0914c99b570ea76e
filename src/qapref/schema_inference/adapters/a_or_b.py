"""An A-or-B test: each row names two clips or systems, and has an outcome that they share."""

from contextlib import suppress

import polars as pl

from qapref.errors import QaprefError
from qapref.rating_tables.column_aliases import ROLES, find_role_for_header, split_words
from qapref.rating_tables.judgement_schema import RATER_WORDS, SENTENCE_WORDS, SYSTEM_WORDS, is_id_header
from qapref.rating_tables.pairwise_choices import (
    is_number,
    parse_choices_as_signed_outcomes,
    replace_missing_answers_with_null,
)
from qapref.rating_tables.pairwise_columns import PAIRWISE_ROLES, PairwiseSchema, find_side_a_b_column_pairs
from qapref.schema_inference.choice_codes import MAX_CHOICE_CODES, propose_choice_codes
from qapref.schema_inference.column_types import (
    ANSWER_WORDS,
    derive_attribute_name,
    find_attribute_name,
    is_audio_name,
    is_bookkeeping_name,
    is_numeric,
)
from qapref.schema_inference.judgement_columns import propose_judgement_columns
from qapref.schema_inference.proposal import Candidate, UnsupportedDesignError, describe_values
from qapref.schema_inference.table_draft import TableDraft
from qapref.tables.table import normalize_header

_CHOICE_WORDS = {"choice", "preference", "selected", "selection", "judgement", "judgment", "winner", "chosen"}
_CHOICE_WORDS |= {"preferred", "pref", "better", "cmos", "ccr", "which"}
_SIMILARITY_WORDS = {"similarity", "dissimilarity", "distance", "same", "different"}


def matches_signature(draft: TableDraft) -> bool:
    return _has_documented_columns(draft) or _find_sides_and_answers(draft) is not None


def propose_settings(draft: TableDraft) -> None:
    if is_audio_name(pl.Series(draft.table.cells.columns)).sum() > 1:
        raise UnsupportedDesignError(f"{draft.table.path} has no header. Add a first row such as file_a,file_b,choice.")
    if not _has_documented_columns(draft) and (columns := _find_sides_and_answers(draft)):
        sides, answers = columns
        draft.add_columns(dict(zip(("file_a", "file_b"), sides, strict=True)))
        _propose_answer_columns(draft, sides, answers)
    schema = propose_judgement_columns(draft, PairwiseSchema)
    if schema.has_positions:
        propose_choice_codes(draft, schema)


def _has_documented_columns(draft: TableDraft) -> bool:
    """Return whether the reader recognizes the columns, and no other column names the audio."""
    with suppress(QaprefError):
        schema = PairwiseSchema(draft.table, draft.proposal.build_settings())
        file_columns = {*draft.find_audio_columns(), draft.table.find_column("file")}
        return schema.has_audio_names or file_columns.isdisjoint(schema.unused_columns)
    return False


def _find_sides(draft: TableDraft) -> tuple[tuple[str, str], bool] | None:
    """Return the columns of the two clips or systems, and whether their headers and cells leave no other design."""
    audio_columns = draft.find_audio_columns()
    if len(audio_columns) in (2, 3):  # a third may be the choice
        if paired_columns := find_side_a_b_column_pairs(audio_columns):
            return paired_columns[0], True
        first, second, *_ = sorted(audio_columns, key=lambda name: not _CHOICE_WORDS.isdisjoint(split_words(name)))
        return (first, second), False
    paired_columns = find_side_a_b_column_pairs([name for name, cells in draft.cells.items() if not is_numeric(cells)])
    system_columns = [sides for sides in paired_columns if set(split_words(sides[0])) & set(SYSTEM_WORDS)]
    if len(system_columns) == 1 and len(audio_columns) <= 1:
        return system_columns[0], True
    if len(paired_columns) == 1 and not audio_columns and not draft.table.find_column("file"):
        return paired_columns[0], normalize_header(paired_columns[0][0]) in PAIRWISE_ROLES["file_a"]
    return None


def _find_sides_and_answers(draft: TableDraft) -> tuple[tuple[str, str], list[str]] | None:
    """Return the columns of the sides and those that may hold the outcome, or None if the table lacks either."""
    if not (sides_and_certainty := _find_sides(draft)):
        return None
    sides, is_pairwise = sides_and_certainty
    paired_columns = find_side_a_b_column_pairs([name for name in draft.cells if name not in sides])
    side_columns = {*sides, *(name for columns in paired_columns for name in columns)}
    columns = {name: cells for name, cells in draft.cells.items() if name not in side_columns}
    few_valued = [name for name, cells in columns.items() if 1 < cells.drop_nulls().n_unique() <= MAX_CHOICE_CODES]
    answers = [
        name
        for name in columns
        if _names_sides(draft, name, sides) or (name in few_valued and _CHOICE_WORDS & set(split_words(name)))
    ]
    if not answers and is_pairwise and not any(_is_rating(draft.cells[first]) for first, _ in paired_columns):
        id_words = RATER_WORDS | SENTENCE_WORDS
        few_valued = [
            name for name in few_valued if not find_role_for_header(name, ROLES) and not is_id_header(name, id_words)
        ]
        answers = [name for name in few_valued if not is_bookkeeping_name(name)] or few_valued
    return (sides, answers) if answers else None


def _names_sides(draft: TableDraft, name: str, sides: tuple[str, str]) -> bool:
    """Return whether most cells of the column `name` name one of `sides`, other than by number, and both occur."""
    settings = draft.proposal.build_settings()
    cells = replace_missing_answers_with_null(draft.table, draft.cells[name], settings)
    if any(map(is_number, cells.drop_nulls().unique().head(MAX_CHOICE_CODES))):
        return False
    leads = parse_choices_as_signed_outcomes(
        draft.table, cells, [draft.cells[side] for side in sides], settings
    ).drop_nulls()
    return 2 * len(leads) > cells.count() and {1, -1} <= set(leads)


def _is_rating(cells: pl.Series) -> bool:
    """Return whether `cells`, a column of one side, may rate that side's clip alone."""
    words = split_words(cells.name)
    is_metadata = is_bookkeeping_name(cells.name) or any(find_role_for_header(word, ROLES) for word in words)
    return not is_metadata and bool(is_numeric(cells) or ANSWER_WORDS & set(words))


def _propose_answer_columns(draft: TableDraft, sides: tuple[str, str], answers: list[str]) -> None:
    """Propose `answers` as the choice or as attributes. Ask if several could be the choice."""
    if all(_SIMILARITY_WORDS & set(split_words(name)) and not _names_sides(draft, name, sides) for name in answers):
        raise UnsupportedDesignError(
            f"{draft.table.path}: {answers[0]!r} looks like the similarity of two clips, which does not rank them. "
            f"If it says which was chosen, add to the corpus's entry `columns: {{choice: {answers[0]}}}`."
        )
    choice_words = _CHOICE_WORDS | {"answer", "response", "vote"}
    if not any(map(find_attribute_name, answers)):
        answers = [name for name in answers if choice_words & set(split_words(name))] or answers
    attributes = {derive_attribute_name(name): name for name in answers}
    is_answer = [find_attribute_name(name) or _names_sides(draft, name, sides) for name in answers]
    if len(answers) == 1 and not find_attribute_name(answers[0]):
        draft.add_columns({"choice": answers[0]})
    elif all(is_answer) and len(attributes) == len(answers):
        draft.add_columns(attributes)
    else:
        candidates = [Candidate({"columns": {"choice": name}}, describe_values(draft.cells[name])) for name in answers]
        if len(attributes) == len(answers):
            candidates.append(Candidate({"columns": attributes}, "each is an attribute"))
        draft.proposal.ask("Which column holds the choice?", candidates)
