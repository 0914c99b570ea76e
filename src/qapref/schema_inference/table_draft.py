"""A table together with the proposal for it: the input of every adapter."""

from collections.abc import Iterable, Mapping
from typing import Any

import polars as pl

from qapref.corpora.filters import evaluate_condition
from qapref.rating_tables.column_aliases import ROLES, find_role_for_header
from qapref.rating_tables.concatenation import read_concatenated_table
from qapref.schema_inference.column_types import expand_columns, is_audio_column
from qapref.schema_inference.proposal import Candidate, Proposal, describe_values
from qapref.tables.table import Table


class TableDraft:
    """The rows of `table` that satisfy the proposed `where`. `cells` has its columns as text, by `expand_columns`."""

    def __init__(self, proposal: Proposal, table: Table) -> None:
        self.proposal = proposal
        self.table = table
        self.cells = expand_columns(table)
        self.question_texts: dict[str, str] = {}  # by column, where a survey tool exports them
        self.tool_columns: set[str] = set()  # the tool's own bookkeeping, which no step may propose

    @property
    def columns(self) -> dict[str, Any]:
        """The `columns` setting, with the first candidate of each open question."""
        return self.proposal.provisional_settings.get("columns", {})

    @property
    def unused_cells(self) -> dict[str, pl.Series]:
        """The `cells` that are not `tool_columns`, and that no entry of `columns` reads or disables."""
        columns = self.columns
        used_names = {*self.tool_columns, *(str(entry or key) for key, entry in columns.items())}
        template = str(columns.get("file"))
        return {
            name: self.cells[name] for name in self.cells if name not in used_names and f"{{{name}}}" not in template
        }

    @property
    def raters(self) -> pl.Series | None:
        return self.cells.get(self.columns.get("rater") or "")

    def has_columns(self, *names: str) -> bool:
        return all(name in self.cells for name in names)

    def find_role_columns(self, role: str) -> list[str]:
        """Return the unused columns whose name is an alias of `role`."""
        return [name for name in self.unused_cells if find_role_for_header(name, ROLES) == role]

    def find_audio_columns(self, names: Iterable[str] | None = None) -> list[str]:
        """Return those of `names`, by default all columns, that are columns of `table` and hold audio names."""
        names = self.cells if names is None else names
        return [name for name in names if name in self.table.cells and is_audio_column(self.table, name)]

    def add_columns(self, entries: Mapping[str, Any]) -> None:
        """Add to the `columns` setting those `entries` whose key it lacks."""
        columns = self.proposal.settings.get("columns", {})
        self.proposal.set_value("columns", {**columns, **entries, **columns})

    def choose_columns(self, question: str, options: list[dict[str, Any]]) -> None:
        """Add the only one of `options`, each a set of entries of `columns`, or ask `question` if there are several."""
        if len(options) == 1:
            self.add_columns(options[0])
        else:
            self.ask_for_columns(question, options)

    def ask_for_columns(self, question: str, options: list[dict[str, Any]]) -> None:
        """Ask `question`, and show each of `options` with a few values of its first column."""
        candidates = []
        for entries in options:
            cells = self.cells.get(str(next(iter(entries.values()))))
            candidates.append(Candidate({"columns": entries}, "" if cells is None else describe_values(cells)))
        self.proposal.ask(question, candidates)

    def reload_table(self) -> None:
        """Read the table again after a change to its layout settings, and apply `where`."""
        settings = self.proposal.build_settings()
        self.table = read_concatenated_table(settings)[0]
        self.cells = expand_columns(self.table)
        for name in settings.where.keys() & self.cells.keys():
            self.filter_rows(evaluate_condition(self.cells[name], settings.where[name]))

    def filter_rows(self, mask: pl.Series) -> None:
        """Disregard the rows outside `mask` from here on, without proposing a condition."""
        if not mask.all():
            self.table = self.table.filter(mask)
            self.cells = {name: cells.filter(mask) for name, cells in self.cells.items()}

    def add_condition(self, column: str, condition: Any, reason: str) -> None:
        """Propose `where: {column: condition}` with the comment `reason`, unless `column` has one, and apply it."""
        where = self.proposal.settings.get("where", {})
        if column not in where:
            comment = self.proposal.comments.get("where", reason)
            comment = comment if reason in comment else f"{comment}; {reason}"
            self.proposal.set_value("where", where | {column: condition}, comment)
        self.filter_rows(evaluate_condition(self.cells[column], self.proposal.build_settings().where[column]))
