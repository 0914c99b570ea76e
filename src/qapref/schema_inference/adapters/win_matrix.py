"""A win matrix: a row and a column for each clip, with an empty diagonal. Only its corner cell can say who won."""

from qapref.rating_tables.win_matrix import (
    ORIENTATIONS,
    describe_largest_win_count,
    reject_triangular_or_symmetric_matrix,
    try_parse_win_matrix,
)
from qapref.schema_inference.proposal import Candidate
from qapref.schema_inference.table_draft import TableDraft


def matches_signature(draft: TableDraft) -> bool:
    return "matrix" in draft.proposal.settings or try_parse_win_matrix(draft.table) is not None


def propose_settings(draft: TableDraft) -> None:
    matrix = try_parse_win_matrix(draft.table)
    if matrix is None or "matrix" in draft.proposal.settings:
        return
    reject_triangular_or_symmetric_matrix(matrix)
    if matrix.orientation:
        draft.proposal.set_value("matrix", matrix.orientation, describe_largest_win_count(matrix, matrix.orientation))
        return
    draft.proposal.ask(
        "Does a cell of this win matrix count the wins of its row's clip, or of its column's?",
        [Candidate({"matrix": name}, describe_largest_win_count(matrix, name)) for name in ORIENTATIONS],
    )
