"""webMUSHRA's paired_comparison.csv. Its page asks which clip is the reference, but is also used to ask for a
preference. The answer `correct` means that the reference was chosen.
"""

from qapref.rating_tables.pairwise_columns import PairwiseSchema
from qapref.schema_inference.judgement_columns import propose_judgement_columns
from qapref.schema_inference.proposal import Candidate
from qapref.schema_inference.table_draft import TableDraft

_COLUMNS = {
    "file_a": "choice_reference",
    "file_b": "choice_non_reference",
    "sentence": "trial_id",
    "choice": "choice_answer",
}
_CHOICES = {"first": ["correct"], "second": ["incorrect"], "tie": ["undecided"]}


def matches_signature(draft: TableDraft) -> bool:
    return draft.has_columns(*_COLUMNS.values())


def propose_settings(draft: TableDraft) -> None:
    draft.add_columns(_COLUMNS)
    if "choices" not in draft.proposal.settings:
        draft.proposal.ask(
            "This looks like a test of which clip is the reference, which ranks no clips. Did it ask for a preference?",
            [Candidate({"choices": _CHOICES}, "yes: `correct` means that the reference was preferred")],
        )
    propose_judgement_columns(draft, PairwiseSchema)
