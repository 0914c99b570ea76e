"""Best-worst scaling: numbered columns of items, with columns named `best` and `worst`."""

from qapref.errors import QaprefError
from qapref.importers.best_worst import BestWorstSchema
from qapref.schema_inference.judgement_columns import propose_judgement_columns
from qapref.schema_inference.table_draft import TableDraft


def matches_signature(draft: TableDraft) -> bool:
    try:
        BestWorstSchema(draft.table, draft.proposal.build_settings())
    except QaprefError:
        return False
    return True


def propose_settings(draft: TableDraft) -> None:
    propose_judgement_columns(draft, BestWorstSchema)
