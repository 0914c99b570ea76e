"""Detect the format of a table of comparative judgements, and propose its settings through the adapters."""

import re
from contextlib import suppress
from pathlib import Path

import polars as pl

from qapref.errors import QaprefError
from qapref.importers.pairwise_table import read_pairwise_table
from qapref.schema_inference.adapters import a_or_b, best_worst, find_adapter
from qapref.schema_inference.proposal import Proposal
from qapref.schema_inference.table_draft import TableDraft
from qapref.tables.encoding import read_first_line
from qapref.tables.table import normalize_header

JUDGEMENT_FORMATS = ("best-worst", "comparisons")
_SIGNATURE_ROWS = 5000


def detect_judgement_format(path: Path) -> str | None:
    """Return the one of `JUDGEMENT_FORMATS` that has an adapter for the table at `path`, or None."""
    with suppress(QaprefError):
        # A plain header spares reading a large table.
        header = set(map(normalize_header, re.split(r"[,;\t|]", read_first_line(path) if path.is_file() else "")))
        if "file" in header and not any(name.endswith(("b", "2", "loser")) for name in header):
            return None
        if {"winner", "loser"} <= header or {"filea", "fileb", "choice"} <= header:
            return "comparisons"
        proposal = Proposal({"name": "ratings", "format": "comparisons", "path": path})
        table = read_pairwise_table(proposal.build_settings())[0]
        first_rows = pl.int_range(min(len(table.row_numbers), _SIGNATURE_ROWS), eager=True)
        draft = TableDraft(proposal, table.take(first_rows))
        return next((name for name in JUDGEMENT_FORMATS if find_adapter(draft, name)), None)
    return None


def propose_comparisons(proposal: Proposal) -> None:
    """Add to `proposal`, whose format is one of `JUDGEMENT_FORMATS`, the settings and questions of its adapter."""
    corpus_format = proposal.settings["format"]
    draft = TableDraft(proposal, read_pairwise_table(proposal.build_settings())[0])
    default_adapter = best_worst if corpus_format == "best-worst" else a_or_b
    (find_adapter(draft, corpus_format) or default_adapter).propose_settings(draft)
