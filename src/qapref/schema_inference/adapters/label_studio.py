"""Label Studio's CSV export: a row for each annotation, with ratings as numbers or as JSON."""

from qapref.schema_inference.table_draft import TableDraft


def matches_signature(draft: TableDraft) -> bool:
    return draft.has_columns("annotation_id", "annotator")


def propose_settings(draft: TableDraft) -> None:
    draft.add_columns({"rater": "annotator"})
    draft.tool_columns = {"annotation_id", "id", "created_at", "updated_at", "lead_time"}
