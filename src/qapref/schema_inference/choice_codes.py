"""Propose `choices` for the answers of an A-or-B test that the reader does not recognize."""

import re
from collections.abc import Sequence

import polars as pl

from qapref.rating_tables.column_aliases import split_words
from qapref.rating_tables.column_mapping import resolve_column_reference_to_cells
from qapref.rating_tables.pairwise_choices import (
    is_number,
    parse_choices_as_signed_outcomes,
    replace_missing_answers_with_null,
)
from qapref.rating_tables.pairwise_columns import SIDE_MARKERS, PairwiseSchema
from qapref.schema_inference.proposal import Candidate, UnsupportedDesignError
from qapref.schema_inference.table_draft import TableDraft

MAX_CHOICE_CODES = 11  # as on a scale from −5 to 5
_OUTCOME_BY_MARKER = dict.fromkeys(SIDE_MARKERS["a"], "first") | dict.fromkeys(SIDE_MARKERS["b"], "second")
_DRAW_PATTERN = r"(?i)\b(same|equal(ly)?|alike|similar|neutral|neither|both|no (preference|difference))\b"
_NEGATION_WORDS = {"worse", "less", "not", "poorer"}

Choices = dict[str, list[str | float]]


def propose_choice_codes(draft: TableDraft, schema: PairwiseSchema) -> None:
    """Propose `choices` if the unrecognized answers in `schema` are sentences that name a side. Otherwise ask."""
    settings = draft.proposal.build_settings()
    if settings.choices or not schema.answer_columns:
        return
    columns = [
        replace_missing_answers_with_null(draft.table, resolve_column_reference_to_cells(draft.table, name), settings)
        for name in schema.answer_columns.values()
    ]
    unrecognized = pl.concat(
        cells.filter(
            parse_choices_as_signed_outcomes(
                draft.table, cells, schema.get_compared_item_name_columns(), settings
            ).is_null()
        )
        for cells in columns
    )
    codes = unrecognized.drop_nulls().unique().sort().to_list()
    if not 0 < len(codes) <= MAX_CHOICE_CODES:
        return
    if all(code.lower() in ("different", "diff") for code in codes):
        raise UnsupportedDesignError(
            f"{draft.table.path}: it looks like a same-or-different test, whose answers rank no clips."
        )
    outcomes = [_parse_verbal_answer(code) for code in codes]
    if all(outcomes) and ("first" in outcomes) == ("second" in outcomes):
        draft.proposal.set_value("choices", _group_codes(codes, outcomes))
        return
    if all(map(is_number, codes)):
        numbers = sorted({float(code.replace(",", ".").replace("−", "-")) for code in codes})
        candidates = [Candidate({"choices": choices}) for choices in _list_numeric_readings(numbers)]
    elif len(codes) == pl.concat(columns).drop_nulls().n_unique():
        candidates = [Candidate({"choices": choices}) for choices in _list_verbal_readings(codes, outcomes)]
    else:
        candidates = [Candidate({"choices": {"tie": codes}}, "they are draws")]
        for tie in codes if len(codes) > 1 else ():
            missing = [*settings.missing, *(code for code in codes if code != tie)]
            candidates.append(Candidate({"choices": {"tie": [tie]}, "missing": missing}, f"only {tie} is a draw"))
        candidates.append(Candidate({"missing": [*settings.missing, *codes]}, "they are no answers"))
    draft.proposal.ask(f"Which values of {columns[0].name} choose the first clip, and which the second?", candidates)


def _parse_verbal_answer(answer: str) -> str | None:
    """Return the key of `choices` for a phrase, or None if it may mean either clip.

    >>> [_parse_verbal_answer(text) for text in ("B is better than A", "About the same", "A is worse", "2")]
    ['second', 'tie', None, None]
    """
    words = split_words(answer)
    if is_number(answer) or _NEGATION_WORDS & set(words):
        return None
    if re.search(_DRAW_PATTERN, answer):
        return "tie"
    subject_words = words[: words.index("than")] if "than" in words else words
    outcomes = {_OUTCOME_BY_MARKER[word] for word in subject_words if word in _OUTCOME_BY_MARKER}
    return outcomes.pop() if len(outcomes) == 1 else None


def _list_numeric_readings(numbers: list[float]) -> list[Choices]:
    """Return the ways in which the sorted `numbers` may code the sides: about the middle of the scale, either way."""
    middle = 0 if numbers[0] < 0 < numbers[-1] else (numbers[0] + numbers[-1]) / 2
    outcomes = ["first" if number < middle else "second" if number > middle else "tie" for number in numbers]
    readings = [_group_codes(numbers, outcomes), _group_codes(numbers, _swap_sides(outcomes))]
    if numbers in ([0, 1, 2], [-1, 0, 1], [-1, 1, 2]):
        readings.append(_group_codes(numbers, ["tie", "first", "second"]))
    if numbers in ([0, 1, 2], [1, 2, 3]):
        readings.append(_group_codes(numbers, ["first", "second", "tie"]))
    return readings


def _list_verbal_readings(codes: list[str], outcomes: list[str | None]) -> list[Choices]:
    """Return two opposite readings of `codes`, which divide those whose element of `outcomes` is None in halves."""
    unknown_codes = [code for code, outcome in zip(codes, outcomes, strict=True) if not outcome]
    negated_codes = [code for code in unknown_codes if _NEGATION_WORDS & set(split_words(code))]
    second_codes = negated_codes or unknown_codes[len(unknown_codes) // 2 :]
    completed_outcomes = [
        outcome or ("second" if code in second_codes else "first")
        for code, outcome in zip(codes, outcomes, strict=True)
    ]
    return [_group_codes(codes, completed_outcomes), _group_codes(codes, _swap_sides(completed_outcomes))]


def _swap_sides(outcomes: list[str]) -> list[str]:
    return [{"first": "second", "second": "first"}.get(outcome, outcome) for outcome in outcomes]


def _group_codes(codes: Sequence[str | float], outcomes: Sequence[str | None]) -> Choices:
    """Return the value of `choices` in which each of `codes` has its element of `outcomes`."""
    choices = {
        key: [code for code, outcome in zip(codes, outcomes, strict=True) if outcome == key]
        for key in ("first", "second", "tie")
    }
    return {key: values for key, values in choices.items() if values}
