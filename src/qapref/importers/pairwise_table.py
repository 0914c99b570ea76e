"""Import A-or-B judgements: `winner,loser`, `file_a,file_b,choice`, vote counts for each pair, or a win matrix."""

from collections.abc import Iterator

import polars as pl

from qapref.config.corpus import ComparisonSettings
from qapref.corpora.corpus import Corpus
from qapref.importers.pairwise_corpus import (
    add_bradley_terry_scores,
    build_judgement_corpus_without_scores,
    build_judgements,
)
from qapref.rating_tables import pairwise_choices
from qapref.rating_tables.column_mapping import resolve_column_reference_to_cells
from qapref.rating_tables.concatenation import read_concatenated_table
from qapref.rating_tables.judgement_schema import HEADER_NAMES
from qapref.rating_tables.pairwise_columns import PAIRWISE_ROLES, PairwiseSchema
from qapref.rating_tables.pairwise_counts import parse_judgement_counts, parse_judgement_weights
from qapref.rating_tables.win_matrix import try_parse_win_matrix, unpivot_win_matrix
from qapref.tables.table import Table


def read_corpus(settings: ComparisonSettings) -> Corpus:
    """Read the judgements at `settings.location`, and give each clip its Bradley–Terry score as a rating."""
    # In two steps, to free the table's memory for the solver.
    return add_bradley_terry_scores(_read_unscored_corpus(settings))


def read_pairwise_table(settings: ComparisonSettings) -> tuple[Table, list[str]]:
    """Return the table of `settings` and notes. The header row is located by aliases that cannot also be choices."""
    aliases = [name for names in PAIRWISE_ROLES.values() for name in names if name not in pairwise_choices.LEAD_BY_WORD]
    return read_concatenated_table(settings, [*aliases, *HEADER_NAMES])


def _read_unscored_corpus(settings: ComparisonSettings) -> Corpus:
    table, notes = read_pairwise_table(settings)
    if settings.matrix or try_parse_win_matrix(table):
        table = unpivot_win_matrix(table, settings.matrix, notes)
    schema = PairwiseSchema(table, settings)
    return build_judgement_corpus_without_scores(
        schema, settings, notes, lambda: _parse_judgements(schema, settings, notes)
    )


def _parse_judgements(schema: PairwiseSchema, settings: ComparisonSettings, notes: list[str]) -> Iterator[pl.DataFrame]:
    """Yield the judgements in each column of answers or vote counts in `schema`."""
    table = schema.table
    files = schema.get_compared_item_name_columns()
    has_segments = bool(schema.find_segment_columns())
    if schema.has_vote_counts:
        lead_by_role = {"wins_a": 1.0, "wins_b": -1.0, "draws": 0.0}
        yield from (
            build_judgements(schema, None, lead, parse_judgement_counts(table, schema.get_cells_for_role(role), notes))
            for role, lead in lead_by_role.items()
            if role in schema.roles
        )
        return
    weight = parse_judgement_weights(schema, notes)
    for name, column in schema.answer_columns.items():
        if schema.has_positions:
            cells = pairwise_choices.replace_missing_answers_with_null(
                table, resolve_column_reference_to_cells(table, column), settings
            )
            lead = pairwise_choices.parse_choices_as_signed_outcomes(
                table, cells, files, settings, has_segments=has_segments
            )
            is_unrecognized = lead.is_null() & cells.is_not_null()
            problem = "which names neither clip nor a draw"
            if not settings.choices and any(map(pairwise_choices.is_number, cells.filter(is_unrecognized).head(1))):
                problem = "and numbers other than 1 and 2 alone could mean either clip"
            suggestion = f"Correct it, or add to the corpus's entry {pairwise_choices.CHOICES_EXAMPLE}, or `missing`."
            table.raise_if_any_row_invalid(is_unrecognized, f"{column} is {{}}, {problem}. {suggestion}", cells)
        else:
            lead = pl.select(pl.when(files[0].is_not_null() | files[1].is_not_null()).then(1.0)).to_series()
        if "swapped" in schema.roles:
            lead = lead.zip_with(~pairwise_choices.parse_flags(table, schema.get_cells_for_role("swapped")), 0 - lead)
        if "tie" in schema.roles:
            lead = lead.set(pairwise_choices.parse_flags(table, schema.get_cells_for_role("tie")), 0)
        yield build_judgements(schema, name, lead, weight)
