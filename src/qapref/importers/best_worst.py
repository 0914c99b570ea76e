"""Import best-worst scaling as its implied pairs: a row has several items, the best of them and the worst.

The best item beats all others, and every other item beats the worst: 2n − 3 pairs for n items.
"""

import re
from collections.abc import Iterator
from string import ascii_lowercase

import polars as pl

from qapref.config.corpus import JudgementSettings
from qapref.corpora.corpus import Corpus
from qapref.importers.pairwise_corpus import (
    add_bradley_terry_scores,
    build_judgement_corpus_without_scores,
    build_judgements,
)
from qapref.rating_tables.column_aliases import split_words
from qapref.rating_tables.concatenation import read_concatenated_table
from qapref.rating_tables.judgement_schema import (
    FILE_ALIASES,
    SHARED_ROLES,
    SYSTEM_ALIASES,
    JudgementSchema,
    combine_aliases_with_side_markers,
)
from qapref.rating_tables.pairwise_choices import get_lowercase_stems, replace_missing_answers_with_null
from qapref.rating_tables.pairwise_counts import parse_judgement_weights
from qapref.tables.table import Table, normalize_header

MAX_ITEMS = 9
_ITEM_ALIASES = (*FILE_ALIASES, "option", "choice", "alternative")
_ANSWER_ALIASES = (*_ITEM_ALIASES, *SYSTEM_ALIASES, "answer", "response", "index", "position")
_MARKERS = {str(index + 1): (str(index + 1), ascii_lowercase[index]) for index in range(MAX_ITEMS)}
BEST_WORST_ROLES = {
    **{
        f"file_{number}": combine_aliases_with_side_markers(_ITEM_ALIASES, markers)
        for number, markers in _MARKERS.items()
    },
    "best": combine_aliases_with_side_markers(_ANSWER_ALIASES, ("best", "most")),
    "worst": combine_aliases_with_side_markers(_ANSWER_ALIASES, ("worst", "least")),
    **SHARED_ROLES,
}


class BestWorstSchema(JudgementSchema):
    """The column assignment of a table whose sides are `file_1`, `file_2` and so on, with `best` and `worst`."""

    def __init__(self, table: Table, settings: JudgementSettings) -> None:
        super().__init__(table, settings, BEST_WORST_ROLES)
        self.used_columns -= {table.find_column(name) for name in self.declared_attributes.values()}
        self._assign_roles_by_alias("best", "worst", "rater", "attribute")
        item_roles = [f"file_{number}" for number in _MARKERS]
        self._assign_roles_by_alias(*item_roles)
        if self.roles.keys().isdisjoint(item_roles):
            for role, markers in zip(item_roles, _MARKERS.values(), strict=True):
                self._assign_roles_by_alias(role, aliases=combine_aliases_with_side_markers(SYSTEM_ALIASES, markers))
        self.clip_roles = tuple(role for role in item_roles if role in self.roles)
        if len(self.clip_roles) < 2 or list(self.clip_roles) != item_roles[: len(self.clip_roles)]:
            self._raise_missing_columns("no numbered columns of items", "`columns: {file_1: NAME, file_2: NAME, …}`")
        if not {"best", "worst"} <= set(self.roles):
            self._raise_missing_columns("no `best` and `worst`", "`columns: {best: NAME, worst: NAME}`")
        self.side_markers = dict(list(_MARKERS.items())[: len(self.clip_roles)])
        self.answer_columns = {None: self.roles["best"]}
        self._reject_unassigned_item_columns()
        self._assign_weight_rater_and_sentence_roles()

    def _reject_unassigned_item_columns(self) -> None:
        """Raise `QaprefError` if an unused column differs from the first item's only in its number, as `item0`."""
        first_item = re.sub(r"\d+", "#", self.roles["file_1"])
        for name in self.unused_columns:
            if re.sub(r"\d+", "#", name) == first_item:
                self.table.raise_error_with_suggested_settings(
                    f"{name!r} looks like another item. List at most {MAX_ITEMS} items from 1 on.",
                    f"columns: {{file_1: {name}, file_2: …}}",
                )


def read_corpus(settings: JudgementSettings) -> Corpus:
    """Read the answers at `settings.location`, and give each clip its Bradley–Terry score as a rating."""
    expected_columns = [name for names in BEST_WORST_ROLES.values() for name in names if len(name) > 1]
    table, notes = read_concatenated_table(settings, expected_columns)
    schema = BestWorstSchema(table, settings)
    corpus = build_judgement_corpus_without_scores(
        schema, settings, notes, lambda: _iter_implied_pairwise_judgements(schema, settings, notes)
    )
    return add_bradley_terry_scores(corpus)


def _iter_implied_pairwise_judgements(
    schema: BestWorstSchema, settings: JudgementSettings, notes: list[str]
) -> Iterator[pl.DataFrame]:
    """Yield, for each item, its losses to the best item and its wins over the worst. An empty item is skipped."""
    best, worst = _parse_best_and_worst_item_indices(schema, settings)
    is_contradictory = (best == worst).fill_null(False)
    if is_contradictory.any():
        first_row = schema.table.format_row_location(is_contradictory.arg_true()[0])
        notes.append(f"{is_contradictory.sum():,} rows, from {first_row} on, have one item as both best and worst.")
    if incomplete_count := (best.is_null() != worst.is_null()).sum():
        notes.append(f"{incomplete_count:,} rows have only a best or only a worst item, and imply fewer pairs.")
    weight = parse_judgement_weights(schema, notes)
    for index, items in enumerate(schema.get_compared_item_name_columns()):
        is_other_item = items.is_not_null() & ~is_contradictory & best.ne_missing(index)
        loses_to_best = is_other_item & best.is_not_null()
        beats_worst = is_other_item & (worst != index).fill_null(False)
        for is_implied, sides in ((loses_to_best, (best, index)), (beats_worst, (index, worst))):
            lead = pl.select(pl.when(is_implied).then(1.0)).to_series()
            yield build_judgements(schema, None, lead, weight, sides)


def _parse_best_and_worst_item_indices(schema: BestWorstSchema, settings: JudgementSettings) -> list[pl.Series]:
    """Return the index of each row's best item and of its worst, or null without an answer.

    All answers are of one kind: an item's name, that name's stem, or its position as a letter, a header or a number
    from 1. Raise `QaprefError` if no kind fits them all.
    """
    table, items = schema.table, schema.get_compared_item_name_columns()
    answers = [
        replace_missing_answers_with_null(table, schema.get_cells_for_role(role), settings)
        for role in ("best", "worst")
    ]
    index_by_label = {
        label: index
        for index, markers in enumerate(schema.side_markers.values())
        for label in (normalize_header(items[index].name), *combine_aliases_with_side_markers(_ITEM_ALIASES, markers))
    }

    def match_position(cells: pl.Series) -> pl.Series:
        indices = {cell: index_by_label.get(_normalize_position_label(cell)) for cell in cells.drop_nulls().unique()}
        return cells.replace_strict(indices, default=None, return_dtype=pl.Int64)

    matchers = (
        lambda cells: _find_matching_item_indices(cells, items),
        lambda cells: _find_matching_item_indices(get_lowercase_stems(cells), list(map(get_lowercase_stems, items))),
        match_position,
    )
    readings = []
    for match_answers in matchers:
        readings.append([match_answers(cells) for cells in answers])
        if all(indices.count() == cells.count() for indices, cells in zip(readings[-1], answers, strict=True)):
            return readings[-1]
    closest_reading = max(readings, key=lambda reading: sum(indices.count() for indices in reading))
    for indices, cells in zip(closest_reading, answers, strict=True):
        problem = f"{cells.name} is {{}}, which names no single item of its row."
        suggestion = "Give an item's name, or its position counted from 1 or A, or list the value under `missing`."
        table.raise_if_any_row_invalid(indices.is_null() & cells.is_not_null(), f"{problem} {suggestion}", cells)
    return closest_reading


def _find_matching_item_indices(cells: pl.Series, items: list[pl.Series]) -> pl.Series:
    """Return the index of the only one of `items` that equals `cells` in each row, or null."""
    matches = [(cells == names).fill_null(False).cast(pl.Int64) for names in items]
    matched_index = pl.sum_horizontal(index * is_match for index, is_match in enumerate(matches))
    return pl.select(pl.when(pl.sum_horizontal(matches) == 1).then(matched_index)).to_series()


def _normalize_position_label(cell: str) -> str:
    """Return `cell` in lower case without punctuation, except that a negative number stays distinct."""
    return cell if cell.startswith("-") else "".join(split_words(cell.removesuffix(".0")))
