"""Adapters: one module for each known design or tool's export.

To add one, write a module here with the two functions of `Adapter`, and list it in `ADAPTERS` under the `format` that
it proposes. Test it on a synthetic export, and on a similar table that it must not match.

- The signature is exact: the columns that the tool always writes, or a structure that only this design has. It never
  depends on how the ratings are distributed.
- The adapter proposes only what has one reading, with `draft.proposal.set_value` and `draft.add_condition`. For
  anything else it calls `draft.proposal.ask`, with `describe_values` in each candidate's description.
- For a design that no settings can read, it raises `UnsupportedDesignError` and names the design.
"""

from importlib import import_module
from typing import Protocol, cast

from qapref.schema_inference.table_draft import TableDraft

# By format, in order of precedence.
ADAPTERS: dict[str, tuple[str, ...]] = {
    "best-worst": ("best_worst",),
    "comparisons": ("abx", "win_matrix", "webmushra_paired", "a_or_b"),
    # Ratings of single clips.
    "table": ("qualtrics", "webmushra", "mturk", "label_studio", "psychopy", "gorilla", "jspsych", "rating_lists"),
}


class Adapter(Protocol):
    def matches_signature(self, draft: TableDraft) -> bool:
        """Return whether `draft` has this design, without changing it."""

    def propose_settings(self, draft: TableDraft) -> None:
        """Add settings and questions to `draft.proposal`. Settings that it already has are the user's, and stay."""


def find_adapter(draft: TableDraft, corpus_format: str) -> Adapter | None:
    """Return the first adapter of `corpus_format` whose signature `draft` matches."""
    adapters = (cast("Adapter", import_module(f"{__name__}.{name}")) for name in ADAPTERS[corpus_format])
    return next((adapter for adapter in adapters if adapter.matches_signature(draft)), None)
