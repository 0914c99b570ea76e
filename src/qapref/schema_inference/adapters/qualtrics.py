"""Qualtrics: under the header come a row of question texts and, except in legacy exports, a row of `ImportId`s."""

import re

from qapref.schema_inference.key_columns import find_file_columns
from qapref.schema_inference.multi_clip_layouts import AUDIO_IN_TEXT
from qapref.schema_inference.row_filters import INVALID_ROWS_COMMENT
from qapref.schema_inference.table_draft import TableDraft
from qapref.tables.table import normalize_header

_INVALID_STATUS_CODES = ("1", "2", "8", "9", "12", "17")  # previews, tests and spam
_TOOL_COLUMN = r"(start|end|recorded)date|progress|durationinseconds|finished|location\w+|ipaddress|status|responsetype"


def matches_signature(draft: TableDraft) -> bool:
    if draft.table.cells.height < 2 or draft.proposal.settings.keys() & {"header", "first_row"}:
        return False
    texts = {normalize_header(cells[0] or "") for cells in draft.cells.values()}
    return _has_import_ids(draft) or {"startdate", "enddate"} <= texts or "responseid" in texts


def propose_settings(draft: TableDraft) -> None:
    draft.question_texts = {name: cells[0] or "" for name, cells in draft.cells.items()}
    text_row, id_row = draft.table.row_numbers[:2]
    last_header_row = id_row if _has_import_ids(draft) else text_row
    draft.proposal.set_value("first_row", last_header_row + 1, "the rows above it are headers")
    draft.reload_table()
    clip_texts = [text for text in draft.question_texts.values() if " - " in text or re.search(AUDIO_IN_TEXT, text)]
    if not find_file_columns(draft) and len(set(clip_texts)) == len(clip_texts) > 2:  # as in loop and merge
        draft.proposal.set_value("header", text_row, "this row names the clips")
        draft.reload_table()
    draft.tool_columns = {name for name in draft.cells if re.fullmatch(_TOOL_COLUMN, normalize_header(name))}
    for name in draft.cells.keys() & {"Status", "Response Type"}:
        if "0" in draft.cells[name] and (
            codes := [code for code in _INVALID_STATUS_CODES if code in draft.cells[name]]
        ):
            draft.add_condition(name, {"not": codes}, INVALID_ROWS_COMMENT)


def _has_import_ids(draft: TableDraft) -> bool:
    return any('"ImportId"' in (cells[1] or "") for cells in draft.cells.values())
