"""An ABX test: beside A and B there is a column for X. It measures discrimination, so no settings can read it."""

from qapref.rating_tables.pairwise_ambiguity_checks import describe_abx_test_error_if_detected
from qapref.schema_inference.proposal import UnsupportedDesignError
from qapref.schema_inference.table_draft import TableDraft


def matches_signature(draft: TableDraft) -> bool:
    return _describe_design(draft) is not None


def propose_settings(draft: TableDraft) -> None:
    raise UnsupportedDesignError(f"{draft.table.path}: {_describe_design(draft)}")


def _describe_design(draft: TableDraft) -> str | None:
    entries = draft.proposal.settings.get("columns", {})
    undeclared_columns = [name for name in draft.table.cells.columns if name not in (*entries, *entries.values())]
    return describe_abx_test_error_if_detected(draft.table, undeclared_columns)
