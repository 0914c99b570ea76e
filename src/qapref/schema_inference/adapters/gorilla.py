"""Gorilla: a row for each event, so `Response` also logs the start and end of each sound."""

from qapref.schema_inference.column_types import parse_numbers
from qapref.schema_inference.row_filters import select_rows_by_type
from qapref.schema_inference.table_draft import TableDraft


def matches_signature(draft: TableDraft) -> bool:
    return draft.has_columns("Zone Type", "Response")


def propose_settings(draft: TableDraft) -> None:
    is_number = parse_numbers(draft.cells["Response"]).is_not_null()
    if is_number.any() and not is_number.all():
        select_rows_by_type(draft, is_number, "only the rows with an answer")
