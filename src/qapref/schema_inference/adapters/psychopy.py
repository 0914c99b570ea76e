"""PsychoPy: a row for each pass of a loop, with columns named `component.property`."""

import re

from qapref.schema_inference.row_filters import INVALID_ROWS_COMMENT
from qapref.schema_inference.table_draft import TableDraft

_TOOL_COLUMN = r".*\.(this\w+|ran|order|started|stopped|rt|corr|duration|history)|expName|psychopyVersion|frameRate"


def matches_signature(draft: TableDraft) -> bool:
    return any(name.endswith(".thisN") or name == "psychopyVersion" for name in draft.cells)


def propose_settings(draft: TableDraft) -> None:
    draft.tool_columns = {name for name in draft.cells if re.fullmatch(_TOOL_COLUMN, name)}
    for name in list(draft.cells):
        is_practice_loop = re.fullmatch(r"(?i)(practice|training)\w*\.thisN", name)
        if is_practice_loop and 0 < draft.cells[name].count() < len(draft.cells[name]) / 2:
            draft.add_condition(name, None, INVALID_ROWS_COMMENT)
