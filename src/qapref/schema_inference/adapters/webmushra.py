"""webMUSHRA's `mushra.csv`, `lss.csv`, `lms.csv` and `bs1116.csv`. A stimulus's key is unique only in its trial."""

from qapref.rating_tables.column_mapping import varies_within_groups
from qapref.rating_tables.header_vocabulary import list_perceptual_words
from qapref.rating_tables.unused_columns import contains_question_names
from qapref.schema_inference.proposal import Candidate
from qapref.schema_inference.row_filters import INVALID_ROWS_COMMENT
from qapref.schema_inference.table_draft import TableDraft

_SCORE_BY_STIMULUS = {
    "rating_stimulus": "rating_score",
    "rating_non_reference": "rating_non_reference_score",
    "stimuli": "stimuli_rating",
}


def matches_signature(draft: TableDraft) -> bool:
    return draft.has_columns("trial_id") and _find_stimulus_column(draft) is not None


def propose_settings(draft: TableDraft) -> None:
    stimulus = str(_find_stimulus_column(draft))
    draft.tool_columns = {"rating_time", "rating_comment", "rating_reference", "rating_reference_score"}
    if "gender" in draft.cells:  # from the listener's questionnaire
        draft.add_columns({"gender": None})
    trials = draft.cells["trial_id"].unique(maintain_order=True)
    if 0 < len(training := trials.filter(trials.str.contains(r"(?i)^(training|practice)([\W_\d]|$)"))) < len(trials):
        draft.add_condition("trial_id", {"not": training.to_list()}, INVALID_ROWS_COMMENT)
    trials = draft.cells["trial_id"].unique(maintain_order=True)
    has_questions = contains_question_names(trials)
    if has_questions and not trials.str.contains(r"\d").any():  # each page asks another question of the same stimuli
        draft.add_columns({"file": stimulus})
        return
    is_key_shared = stimulus != "stimuli" or varies_within_groups(draft.cells["trial_id"], draft.cells[stimulus])
    draft.add_columns({"file": f"{{trial_id}}/{{{stimulus}}}" if is_key_shared else stimulus})
    if has_questions and "trial_id" not in draft.proposal.settings.get("where", {}):
        candidates = [
            Candidate({"where": {"trial_id": [name for name in trials if list_perceptual_words(name) == words]}})
            for words in dict.fromkeys(map(list_perceptual_words, trials))
        ]
        draft.proposal.ask("The trials ask different questions. Which trials does this corpus hold?", candidates)


def _find_stimulus_column(draft: TableDraft) -> str | None:
    for stimulus, score in _SCORE_BY_STIMULUS.items():
        if stimulus in draft.cells and any(name.startswith(score) for name in draft.cells):
            return stimulus
    return None
