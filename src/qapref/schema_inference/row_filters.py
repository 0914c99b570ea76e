"""Propose `where` and `fill_down`: which rows of an export are ratings, and of which clip."""

import polars as pl

from qapref.rating_tables.column_aliases import ROLES, find_role_for_header, match_attribute_alias, split_words
from qapref.schema_inference.column_types import is_answer_name, is_audio_name, parse_numbers
from qapref.schema_inference.table_draft import TableDraft

INVALID_ROWS_COMMENT = "no rejected, preview or practice rows"
_INVALID_STATUS = (
    r"(?i)^(rejected|returned|timed.out|survey preview|survey test|preview|spam|practice|warm.?up|attention.?check"
    r"|catch)$"
)


def exclude_invalid_rows(draft: TableDraft) -> None:
    """Exclude the rows that a flag or a status marks as practice, a check or rejected work."""
    for name in list(draft.cells):
        cells, words = draft.cells[name], split_words(name)
        if cells.n_unique() > 20 or find_role_for_header(name, ROLES) or any(map(match_attribute_alias, words)):
            continue
        is_flag = bool({"practice", "catch"} & set(words)) and cells.drop_nulls().n_unique() <= 2
        invalid_cells = cells.filter(cells.str.contains(r"(?i)^(true|yes|1)$" if is_flag else _INVALID_STATUS))
        if 0 < len(invalid_cells) < (len(cells) / 2 if is_flag else len(cells)):
            draft.add_condition(name, {"not": invalid_cells.unique().sort().to_list()}, INVALID_ROWS_COMMENT)


def exclude_screens(draft: TableDraft, file_column: str) -> None:
    """Keep the rows that play audio, if `file_column` also holds the text of instruction screens."""
    files, comment = draft.cells[file_column], "only the rows that play audio"
    is_audio = is_audio_name(files)
    has_screens = is_audio.any() and files.filter(~is_audio).str.contains(r"[\s<]").any()
    if has_screens and not select_rows_by_type(draft, is_audio, comment):
        draft.add_condition(file_column, {"not": files.filter(~is_audio).unique().sort().to_list()}, comment)


def select_rows_by_type(draft: TableDraft, mask: pl.Series, comment: str) -> bool:
    """Add a condition on a column whose few values select exactly the rows in `mask`. Return whether there is one."""
    columns = (cells for name, cells in draft.cells.items() if not is_answer_name(name))
    for cells in sorted(columns, key=lambda cells: ("type" not in split_words(cells.name), cells.n_unique())):
        values = cells.filter(mask).unique().sort()
        if len(values) <= 5 and not values.null_count() and not cells.filter(~mask).is_in(values.implode()).any():
            draft.add_condition(cells.name, values.to_list(), comment)
            return True
    return False


def propose_fill_down(draft: TableDraft) -> None:
    """Forward-fill the audio column if most of its names are followed by an answer without one, as in merged cells."""
    column = next(iter(draft.find_audio_columns()), None)
    if not column or "fill_down" in draft.proposal.settings:
        return
    is_empty = draft.cells[column].is_null()
    followed_count = (~is_empty & is_empty.shift(-1)).sum()
    answers = (parse_numbers(cells.filter(is_empty)) for name, cells in draft.cells.items() if is_answer_name(name))
    if followed_count > max(0.8 * draft.cells[column].count(), 2) and any(
        cells.count() >= followed_count for cells in answers
    ):
        draft.proposal.set_value("fill_down", [column], "its empty cells stand for the clip above")
        draft.reload_table()
