"""jsPsych: a row for each screen, with the plugin's parameters beside the response."""

import polars as pl

from qapref.schema_inference.column_types import is_audio_name
from qapref.schema_inference.proposal import UnsupportedDesignError
from qapref.schema_inference.row_filters import select_rows_by_type
from qapref.schema_inference.table_draft import TableDraft

_TOOL_COLUMNS = {"rt", "trial_index", "time_elapsed", "internal_node_id", "slider_start", "question_order", "success"}
_ANSWER_COLUMNS = ("response", "responses", "button_pressed", "key_press")  # the last three before version 6.3
_NO_ANSWER = r"^(null|\d+(,\d+)+)$"  # a list of key codes is a log of key presses


def matches_signature(draft: TableDraft) -> bool:
    return draft.has_columns("trial_type") and not draft.cells.keys().isdisjoint(
        {"response", "responses", "trial_index"}
    )


def propose_settings(draft: TableDraft) -> None:
    draft.tool_columns = _TOOL_COLUMNS | {"plugin_version", "view_history", "failed_audio"}
    audio_columns = draft.find_audio_columns()
    if "file" in draft.columns or "stimulus" not in audio_columns or not _has_separate_question(draft):
        return
    audio_columns.remove("stimulus")
    if not audio_columns:
        raise UnsupportedDesignError(
            f"{draft.table.path} looks like a jsPsych export in which each rating follows its clip, in a row whose "
            "`stimulus` is the question. Add a column with the clip's name in the rows of the ratings only, and run "
            "`qapref init` again."
        )
    draft.choose_columns("Which column names the rated audio?", [{"file": name} for name in audio_columns])
    has_clip = draft.cells[audio_columns[0]].is_not_null()
    if not has_clip.all():
        select_rows_by_type(draft, has_clip, "only the rows that name a clip")


def _has_separate_question(draft: TableDraft) -> bool:
    """Return whether most answers are not in the rows that play audio, but in the next, with their own `stimulus`."""
    answers = [~draft.cells[name].str.contains(_NO_ANSWER) for name in _ANSWER_COLUMNS if name in draft.cells]
    has_answer = pl.select(pl.any_horizontal(False, *answers)).to_series()
    is_audio = is_audio_name(draft.cells["stimulus"])
    is_question = is_audio.shift(1) & ~is_audio & draft.cells["stimulus"].is_not_null()
    return (is_question & has_answer).sum() > 2 * max((is_audio & has_answer).sum(), 1)
