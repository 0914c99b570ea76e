"""Amazon Mechanical Turk's batch results, and those of the P.808 toolkit: a row for each assignment."""

import re

import polars as pl

from qapref.rating_tables.stimulus_names import extract_file_names
from qapref.schema_inference.column_types import is_audio_name
from qapref.schema_inference.proposal import UnsupportedDesignError
from qapref.schema_inference.table_draft import TableDraft


def matches_signature(draft: TableDraft) -> bool:
    return draft.has_columns("WorkerId") and any(name.startswith("Answer.") for name in draft.cells)


def propose_settings(draft: TableDraft) -> None:
    if draft.has_columns("Answer.q1_order"):
        raise UnsupportedDesignError(
            f"{draft.table.path} looks like a P.808 comparison test (CCR), whose signs depend on `Answer.q1_order`. "
            "Give the votes for each clip that the toolkit's result parser writes."
        )
    draft.add_columns({"rater": "WorkerId"})
    draft.tool_columns = {name for name in draft.cells if not name.startswith(("Input.", "Answer."))}
    # P.808 shuffles trapping and gold clips among the others, and their answers are dictated.
    checks = [draft.cells[name] for name in ("Input.TP", "Input.gold_clips") if name in draft.cells]
    shown = [cells for name, cells in draft.cells.items() if re.fullmatch(r"(?i)Answer\.q\d+_url", name)]
    if checks and shown and "file" not in (where := draft.proposal.settings.get("where", {})):
        urls = pl.concat(shown).unique().sort()
        urls = urls.filter(urls.is_in(pl.concat(checks).implode()) & is_audio_name(urls))
        if len(urls):
            condition = {"file": {"not": extract_file_names(urls).to_list()}}
            draft.proposal.set_value("where", where | condition, "no trapping or gold clips")
