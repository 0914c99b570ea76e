"""Parse pairwise choices into the `lead` of the first clip: 1 if it wins, −1 if it loses, 0 for a draw."""

import re
from collections.abc import Sequence

import polars as pl

from qapref.config.corpus import ComparisonSettings, JudgementSettings
from qapref.corpora.id_normalization import map_unique_values, normalize_id
from qapref.rating_tables.column_aliases import strip_bracketed_suffix
from qapref.rating_tables.pairwise_columns import (
    PAIRWISE_ROLES,
    SIDE_MARKERS,
    find_side_a_b_column_pairs,
    parse_winning_side_sign_from_header,
)
from qapref.tables.table import Table, normalize_header

_DRAW_WORDS = (
    "tie tied draw equal same nopreference nodifference both neither undecided unsure notsure cannottell canttell"
)
LEAD_BY_WORD = dict.fromkeys(_DRAW_WORDS.split(), 0) | {
    word: lead
    for side, lead in (("a", 1), ("b", -1))
    for word in (
        *PAIRWISE_ROLES[f"file_{side}"],
        *(f"option{marker}" for marker in SIDE_MARKERS[side]),
        SIDE_MARKERS[side][-1][0],
    )
}
_LEAD_BY_NUMBER = {"1": 1, "2": -1}  # applies only if the column has no other number
_BOOLEAN_WORDS = dict.fromkeys(("true", "yes", "1"), True) | dict.fromkeys(("false", "no", "0", "win"), False)
_LEAD_BY_FLAG = {"true": 1, "yes": 1, "1": 1, "false": -1, "no": -1, "0": -1, "0.5": 0, "0,5": 0, "tie": 0}
CHOICES_EXAMPLE = "`choices: {first: [A], second: [B], tie: [same]}`, with your own values"


def replace_missing_answers_with_null(table: Table, cells: pl.Series, settings: JudgementSettings) -> pl.Series:
    """Return `cells` with null for each missing-value code. `none` is retained, since it may mean no preference."""
    missing = settings.missing
    codes = (
        [code for attribute_codes in missing.values() for code in attribute_codes]
        if isinstance(missing, dict)
        else missing
    )
    keys = map_unique_values(cells, _normalize_answer)
    is_answer = table.replace_all_columns(cells).get_column_as_text_with_na_as_null(cells.name).is_not_null()
    declared_answers = _get_outcome_by_declared_answer(settings) if isinstance(settings, ComparisonSettings) else {}
    is_answer |= keys.is_in([*declared_answers, "none"])
    is_code = keys.is_in([_normalize_answer(code) for code in codes])
    return cells.set(~is_answer.fill_null(False) | is_code.fill_null(False), None)


def parse_choices_as_signed_outcomes(
    table: Table,
    cells: pl.Series,
    files: Sequence[pl.Series],
    settings: ComparisonSettings,
    *,
    has_segments: bool = False,
) -> pl.Series:
    """Return the lead (1, −1 or 0) for each answer in `cells`, or null if it is not recognized.

    `files` are the two columns of clip names. The answers may instead all refer to another pair of columns of `table`,
    such as `system_a` and `system_b`. If the table `has_segments`, equal `files` may be different clips.
    """
    if not settings.choices and (flagged_lead := parse_winning_side_sign_from_header(cells.name)):
        flags = map_unique_values(cells, _normalize_answer)
        return flagged_lead * flags.replace_strict(_LEAD_BY_FLAG, default=None, return_dtype=pl.Float64) + 0.0
    leads = _parse_answers_as_signed_outcomes(cells, files, settings)
    if not has_segments:  # a clip's own name cannot choose between two copies of it
        leads = leads.set(files[0].eq_missing(files[1]) & cells.is_not_null(), 0)
    if leads.null_count() > cells.null_count() and not any(map(is_number, cells.drop_nulls().unique())):
        text_columns = table.get_columns_as_text()
        for column_pair in find_side_a_b_column_pairs(text_columns):
            alternative_leads = _parse_answers_as_signed_outcomes(
                cells, [text_columns[name] for name in column_pair], settings
            )
            if alternative_leads.null_count() == cells.null_count():
                return alternative_leads
    return leads


def _parse_answers_as_signed_outcomes(
    cells: pl.Series, files: Sequence[pl.Series], settings: ComparisonSettings
) -> pl.Series:
    """Return the lead for each answer in `cells`, which is a name in one of `files`, a declared choice or a keyword."""
    name_leads = _compute_outcomes_from_chosen_names(cells, files)
    if name_leads.null_count() > cells.null_count():
        name_leads = name_leads.fill_null(
            _compute_outcomes_from_chosen_names(
                get_lowercase_stems(cells), [get_lowercase_stems(names) for names in files]
            )
        )
    answers = cells.drop_nulls().unique()
    unmatched_answers = cells.filter(name_leads.is_null()).drop_nulls().unique()
    has_only_side_numbers = all(_normalize_answer(answer) in _LEAD_BY_NUMBER for answer in answers if is_number(answer))
    lead_by_word = LEAD_BY_WORD | {
        normalize_header(names.name): lead for names, lead in zip(files, (1, -1), strict=True)
    }
    declared_leads = _get_outcome_by_declared_answer(settings)

    def parse_keyword(answer: str) -> int | None:
        if _normalize_answer(answer) in declared_leads:
            return declared_leads[_normalize_answer(answer)]
        if is_number(answer):
            return _LEAD_BY_NUMBER[_normalize_answer(answer)] if has_only_side_numbers and not declared_leads else None
        if answer == "=":
            return 0
        return lead_by_word.get(
            normalize_header(answer), 0 if is_draw_keyword(strip_bracketed_suffix(answer)) else None
        )

    # Clips may be named 1 and 2, or A and B. Answers are therefore read as names first only if all but draws are names.
    answers_are_names = all(parse_keyword(answer) == 0 for answer in unmatched_answers)
    lead_by_answer = {answer: parse_keyword(answer) for answer in (unmatched_answers if answers_are_names else answers)}
    keyword_leads = cells.replace_strict(lead_by_answer, default=None, return_dtype=pl.Float64)
    if answers_are_names:
        return name_leads.fill_null(keyword_leads)
    return keyword_leads.fill_null(name_leads.set(cells.cast(pl.Float64, strict=False).is_not_null(), None))


def parse_flags(table: Table, cells: pl.Series) -> pl.Series:
    """Return the Boolean column `cells`, in which a word for a draw is true and an empty cell is false."""
    values = table.replace_all_columns(cells).get_column_as_text_with_na_as_null(cells.name)
    flag_by_key = _BOOLEAN_WORDS | {
        _normalize_answer(cell): True for cell in values.drop_nulls().unique() if is_draw_keyword(cell)
    }
    flags = map_unique_values(values, _normalize_answer).replace_strict(
        flag_by_key, default=None, return_dtype=pl.Boolean
    )
    table.raise_if_any_row_invalid(
        flags.is_null() & values.is_not_null(), f"{cells.name} is {{}}. Write true or false, or 1 or 0.", cells
    )
    return flags.fill_null(False)


def is_draw_keyword(cell: str) -> bool:
    return LEAD_BY_WORD.get(normalize_header(cell)) == 0


def _compute_outcomes_from_chosen_names(cells: pl.Series, files: Sequence[pl.Series]) -> pl.Series:
    """Return 1 where `cells` equals only `files[0]`, −1 where it equals only `files[1]`, and null elsewhere."""
    is_first, is_second = (cells == names for names in files)
    return pl.select(pl.when(is_first & ~is_second).then(1.0).when(is_second & ~is_first).then(-1.0)).to_series()


def get_lowercase_stems(names: pl.Series) -> pl.Series:
    return names.str.replace(r"^.*[/\\]", "").str.replace(r"\.[A-Za-z]\w{1,3}$", "").str.to_lowercase()


def _get_outcome_by_declared_answer(settings: ComparisonSettings) -> dict[str, int]:
    """Return the lead of each normalized answer in `settings.choices`."""
    lead_by_outcome = {"first": 1, "second": -1, "tie": 0}
    return {
        _normalize_answer(value): lead_by_outcome[outcome]
        for outcome, values in settings.choices.items()
        for value in values
    }


def _normalize_answer(cell: str) -> str:
    """Return `cell` normalized as an id, without a number's plus sign or zero decimals."""
    return re.sub(r"(?<=\d)[.,]0+$|^\+(?=\d)", "", normalize_id(cell).replace("−", "-"))


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"-?\d+([.,]\d+)?", _normalize_answer(cell)))
