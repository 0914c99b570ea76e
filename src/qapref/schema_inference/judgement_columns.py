"""Propose the `columns` of a table of judgements, and ask about each unused column that may hold a role."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import polars as pl

from qapref.rating_tables.column_aliases import normalize_attribute_name
from qapref.rating_tables.column_mapping import resolve_column_reference_to_cells, varies_within_groups
from qapref.rating_tables.judgement_schema import JudgementSchema
from qapref.rating_tables.pairwise_ambiguity_checks import Ambiguity, find_ambiguous_columns
from qapref.schema_inference.column_types import find_attribute_name
from qapref.schema_inference.proposal import Candidate, describe_values
from qapref.schema_inference.row_filters import exclude_invalid_rows
from qapref.schema_inference.table_draft import TableDraft
from qapref.tables.table import Table


def propose_judgement_columns[Schema: JudgementSchema](
    draft: TableDraft, build_schema: Callable[[Table, Any], Schema]
) -> Schema:
    """Propose `where` and `columns` for `draft`, and return the result of `build_schema` under those settings."""
    exclude_invalid_rows(draft)
    resolved_problems: set[str] = set()
    while True:
        settings = draft.proposal.build_settings()
        schema = build_schema(draft.table, settings)
        ambiguities = find_ambiguous_columns(schema, settings)
        ambiguity = next((item for item in ambiguities if item.problem not in resolved_problems), None)
        if ambiguity is None:
            break
        resolved_problems.add(ambiguity.problem)
        _resolve_ambiguity(draft, ambiguity)

    entries: dict[str, str | None] = {role: schema.roles[role] for role in schema.clip_roles}
    for side, (start, end) in zip(schema.side_markers, schema.find_segment_columns(), strict=False):
        entries |= {} if "start" in schema.declared_columns else {f"start_{side}": start, f"end_{side}": end}
    entries |= schema.roles | {name: column for name, column in schema.answer_columns.items() if name}
    if split_columns := schema.find_metadata_columns("split"):
        parts = pl.concat(resolve_column_reference_to_cells(draft.table, name) for name in split_columns)
        if varies_within_groups(parts, pl.concat(schema.get_file_names())):
            entries["split"] = None  # it partitions the judgements, so its parts would share clips and speakers
    undecided_keys = {
        key
        for question in draft.proposal.questions
        for candidate in question.candidates
        for key in candidate.settings.get("columns", {})
    }
    draft.add_columns({key: name for key, name in entries.items() if key not in undecided_keys})
    return schema


def _resolve_ambiguity(draft: TableDraft, ambiguity: Ambiguity) -> None:
    """Propose the evident reading of `ambiguity`, or else ask."""
    cells = draft.table.get_column_as_text(ambiguity.column)
    readings = [
        entries | _name_questions(cells) if entries.get("attribute") else entries for entries in ambiguity.readings
    ]
    if ambiguity.is_evident:
        draft.add_columns(readings[0])
        return
    candidates = [
        Candidate({"columns": entries}, describe_values(cells) if any(entries.values()) else "do not use it")
        for entries in readings
    ]
    draft.proposal.ask(f"{ambiguity.problem[0].upper()}{ambiguity.problem[1:]} Which is it?", candidates)


def _name_questions(questions: pl.Series) -> dict[str, str | None]:
    """Return entries of `columns` that name each of `questions` after the attribute that it alone mentions."""
    attributes = {text: find_attribute_name(text) for text in questions.drop_nulls().unique().sort()}
    mention_counts = Counter(attributes.values())
    return {
        name: text
        for text, name in attributes.items()
        if name and mention_counts[name] == 1 and name != normalize_attribute_name(text)
    }
