"""Assign roles and attributes to the columns of a rating or trace table, and parse its ratings slot by slot."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from functools import reduce
from operator import or_

import polars as pl

from qapref.config.corpus import ColumnMapping, Condition
from qapref.corpora.filters import evaluate_condition
from qapref.corpora.id_normalization import map_unique_values, normalize_id, unify_id_spellings
from qapref.errors import QaprefError
from qapref.rating_tables.column_aliases import (
    ROLES,
    UNNAMED_ATTRIBUTE,
    VALUE,
    VOTES,
    find_role_for_header,
    is_generic_rating_header,
    match_attribute_alias,
)
from qapref.rating_tables.column_mapping import (
    Slot,
    build_column_by_rater_slot,
    format_name_list,
    list_referenced_columns,
    resolve_column_reference_to_cells,
    resolve_declared_columns,
    varies_within_groups,
)
from qapref.rating_tables.rater_columns import (
    NUMBERED_NAME_PATTERN,
    group_rating_columns,
    parse_rating_headers,
    select_rater_columns,
)
from qapref.tables.reader import drop_footer_rows
from qapref.tables.table import Table, escape_column_name, normalize_header

MAX_ATTRIBUTES = 200
SOURCE_FILE_COLUMN = "source file"  # added when the tables of a directory are concatenated

RatingParser = Callable[[Table, pl.Series, str], pl.Series]  # (table, cells, attribute) → parsed cells


def format_count_notes(counts: Counter[str]) -> list[str]:
    """Return a sentence for each nonzero entry of `counts`, whose keys are the text that follows the number."""
    return [f"{count:,} {description}." for description, count in counts.items() if count]


class TableSchema:
    """The column assignment of a table: as declared in `columns`, or else by the aliases in `roles`.

    `sources` maps each role and attribute to its column in each slot. `placeholders` has the names that the slots use:
    `rater`, `file` or `n`.
    """

    def __init__(self, table: Table, columns: Mapping[str, ColumnMapping], roles: dict[str, list[str]] = ROLES) -> None:
        for role in (role for role in roles if columns.get(f"{role}s")):
            table.raise_error_with_suggested_settings(
                f"`{role}s` under `columns` would be an attribute to rate. Write `{role}`."
            )
        self.table = table
        self.columns = columns
        self.roles = roles
        self.sources = resolve_declared_columns(table, columns)
        self.placeholders = {name for slots in self.sources.values() for slot in slots for name, _ in slot}
        self.counts: Counter[str] = Counter()  # of dropped rows, keyed by the text of their note
        self.filtered_rows: dict[str, Table] = {}  # the rows that `where` removed, by the condition's column
        role_by_column = {
            name: find_role_for_header(name, roles) for name in self.unused_columns if columns.get(name, name)
        }
        for role in roles:
            candidates = [name for name in role_by_column if role_by_column[name] == role]
            if not candidates or role in {*columns, *self.placeholders}:
                continue
            name, *others = sorted(candidates, key=lambda candidate: normalize_header(candidate) != role)
            for other in others:  # the column named as the role is taken if its value determines the other's
                if normalize_header(name) != role or varies_within_groups(
                    table.get_column_as_text(other), table.get_column_as_text(name)
                ):
                    table.raise_error_with_suggested_settings(
                        f"both {name!r} and {other!r} may hold the {role}.", f"columns: {{{role}: {name}}}"
                    )
            self.sources[role] = {(): name}

    @property
    def unused_columns(self) -> list[str]:
        """The columns that no role or attribute reads."""
        names = (name for slots in self.sources.values() for name in slots.values())
        used_columns = {
            SOURCE_FILE_COLUMN,
            *(column for name in names for column in list_referenced_columns(self.table, name)),
        }
        return [name for name in self.table.cells.columns if name not in used_columns]

    @property
    def unassigned_columns(self) -> list[str]:
        """The unused columns that may hold ratings."""
        return [
            name
            for name in self.unused_columns
            if self.columns.get(name, name) and not find_role_for_header(name, self.roles)
        ]

    @property
    def rating_keys(self) -> list[str]:
        """The keys of `sources` that hold ratings. Where a column names the attribute, that is `VALUE` alone."""
        has_attribute_column = {"attribute", VALUE} <= set(self.sources)
        return [VALUE] if has_attribute_column else [key for key in self.sources if key not in self.roles]

    def get_column_name_for_role(self, role: str) -> str | None:
        """Return the column of `role`, or None if it has none or one per slot."""
        return self.sources.get(role, {}).get(())

    def assign_attribute_columns(
        self,
        requested_attributes: Collection[str],
        rater_columns: Collection[str] | None,
        *,
        allow_any_name: bool = True,
    ) -> None:
        """Add to `sources` the columns whose headers name a standard attribute or one of `requested_attributes`.

        Failing that, add a generic value column or a panel of numbered raters or, if allowed, the only unassigned
        column whatever its name. `rater_columns` may each hold one rater's ratings; it is None if a row has only one
        rater.
        """
        allows_rater_columns = (
            rater_columns is not None and "rater" not in self.sources and self.placeholders <= {"rater"}
        )
        candidate_columns = (
            self.unassigned_columns if self.placeholders <= {"rater"} and not self.columns.get("attribute") else []
        )
        parsed_headers = [
            (attribute, rater, column)
            for attribute, rater, column in parse_rating_headers(candidate_columns, requested_attributes)
            if attribute not in self.columns and (allows_rater_columns or not rater)
        ]
        recognized_columns = group_rating_columns(self.table, parsed_headers)
        self.sources |= recognized_columns
        if VOTES in recognized_columns and self._is_class_column_metadata():
            del self.sources[VOTES]
        has_attribute_column = "attribute" in self.sources and set(recognized_columns) <= {VOTES}
        has_named_attributes = not has_attribute_column and bool(set(self.rating_keys) - {VOTES})
        if VALUE in self.sources or (has_named_attributes and set(self.columns) - {*self.roles, VOTES}):
            return

        # Ratings that name no attribute are accepted only if they are the sole candidate.
        value_columns = [name for name in self.unassigned_columns if is_generic_rating_header(name)]
        value_columns = [
            name for name in value_columns if not has_named_attributes or self.table.parse_numbers_or_null(name).count()
        ]
        candidates: list[tuple[str, dict[Slot, str]]] = [(name, {(): name}) for name in value_columns]
        panel = {
            name: name for name in self.unassigned_columns if allows_rater_columns and name in (rater_columns or ())
        }
        if sum(bool(NUMBERED_NAME_PATTERN.fullmatch(name)) for name in panel) >= (
            2 if candidates or has_named_attributes else 1
        ):
            candidates.append((UNNAMED_ATTRIBUTE, build_column_by_rater_slot(select_rater_columns(self.table, panel))))
        elif allow_any_name and not (candidates or self.rating_keys) and len(self.unassigned_columns) == 1:
            candidates = [(name, {(): name}) for name in self.unassigned_columns]
        for name, slots in candidates:
            if has_named_attributes or len(candidates) > 1:
                self.table.raise_error_with_suggested_settings(
                    f"{format_name_list([*slots.values()])} stands beside other ratings.", "columns: {ATTRIBUTE: NAME}"
                )
            self.sources[VALUE if has_attribute_column else name] = slots

    def filter_rows_and_parse_ratings(
        self, where: Mapping[str, Condition], parse_cells: RatingParser
    ) -> tuple[list[pl.DataFrame], list[str], pl.Series]:
        """Drop the footer rows of `table` and those that fail `where`, then parse the ratings with `parse_cells`.

        Return one frame per slot with a column for each role and attribute, the attribute names, and a mask of the rows
        that have a rating.
        """
        if key := self.table.find_column(*filter(None, map(self.get_column_name_for_role, ("file", "time", "start")))):
            row_count = len(self.table.row_numbers)
            self.table, _ = drop_footer_rows(self.table, key)
            self.counts["rows of totals, remarks or units were passed over"] = row_count - len(self.table.row_numbers)
        for name, condition in where.items():
            keep = evaluate_condition(resolve_column_reference_to_cells(self.table, name), condition)
            self.counts[f"rows were left out by `where`, for their {name}"] = int((~keep).sum())
            self.filtered_rows[name] = self.table.filter(~keep)
            self.table = self.table.filter(keep)
        slots = dict.fromkeys(slot for key in self.rating_keys for slot in self.sources[key])
        errors: list[str] = []
        frames = [self._parse_ratings_in_slot(slot, parse_cells, errors) for slot in slots]
        if errors:
            raise QaprefError("\n".join(errors[:20]))
        attributes = list(dict.fromkeys(name for frame in frames for name in frame.columns if name not in self.roles))
        if len(attributes) > MAX_ATTRIBUTES:
            self.table.raise_error_with_suggested_settings(f"there are over {MAX_ATTRIBUTES} attributes. Remove some.")
        non_null_masks = (cells.is_not_null() for frame in frames for cells in frame if cells.name not in self.roles)
        is_rated = reduce(or_, non_null_masks, self.table.row_numbers.is_null())
        self.counts["rows hold no rating"] = int((~is_rated).sum())
        return frames, attributes, is_rated

    def _parse_ratings_in_slot(self, slot: Slot, parse_cells: RatingParser, errors: list[str]) -> pl.DataFrame:
        """Return the roles and parsed ratings of `slot` for every row. Append any parsing error to `errors`."""
        table = self.table
        cells = {
            key: resolve_column_reference_to_cells(table, name)
            for key in (*self.rating_keys, *(self.sources.keys() & ROLES))
            for source_slot, name in self.sources[key].items()
            if source_slot == slot or (key in ROLES and set(source_slot) < set(slot))
        }
        answers = {key: cells.pop(key) for key in self.rating_keys if key in cells}
        if "attribute" in cells and VALUE in answers:
            answers = self._pivot_attributes(cells["attribute"], answers[VALUE])
        for name, column in answers.items():
            if name in ("clip", "audio", *self.roles):
                table.raise_error_with_suggested_settings(f"an attribute cannot be called {name!r}. Rename it.")
            try:
                cells[name] = parse_cells(table, column, name)
            except QaprefError as error:
                errors.append(str(error))
        placeholder_columns = {
            role: pl.repeat(value, len(table.row_numbers), eager=True) for role, value in slot if role != "n"
        }
        return pl.DataFrame(cells | placeholder_columns)

    def _pivot_attributes(self, names: pl.Series, values: pl.Series) -> dict[str, pl.Series]:
        """Return one column of `values` for each attribute in `names`. An entry of `columns` renames an attribute."""
        self.table.raise_if_any_row_invalid(
            names.is_null() & values.is_not_null(), f"{names.name} is empty. Name every attribute."
        )
        renames = {
            normalize_id(str(name)): key for key, name in self.columns.items() if key not in (*self.roles, VALUE)
        }
        attribute_keys = set(map(normalize_id, names.drop_nulls().unique()))
        for name, key in renames.items():
            if (
                key != VOTES
                and self.columns[key]
                and name not in attribute_keys
                and self.table.find_column(str(self.columns[key]))
            ):
                self.table.raise_error_with_suggested_settings(
                    f"`{key}` under `columns` would not be read, since {names.name!r} names the attributes. "
                    f"Remove it, or make it one of: {', '.join(self.roles)}."
                )
        allow_initials = {"a", "v"} <= set(names.drop_nulls().unique().str.to_lowercase())
        names = map_unique_values(
            unify_id_spellings(names, "attribute")[0],
            lambda name: (
                renames.get(normalize_id(name))
                or match_attribute_alias(name, allow_initials=allow_initials)
                or escape_column_name(name)
            ),
        )
        attributes = names.drop_nulls().unique().sort().head(MAX_ATTRIBUTES + 1)
        return {name: values.set(names.ne_missing(name), None) for name in attributes}

    def _is_class_column_metadata(self) -> bool:
        """Return whether the class column holds each clip's intended class, not the raters' votes.

        It does if it is constant within each file, unless no other column can hold ratings.
        """
        class_column, file_column = self.get_column_name_for_role(VOTES), self.get_column_name_for_role("file")
        if not class_column or not file_column:
            return False
        files = resolve_column_reference_to_cells(self.table, file_column)
        if len(self.rating_keys) > 1:
            may_be_metadata = len(files) - files.n_unique() >= 5
        else:
            may_be_metadata = bool(self.unassigned_columns)
        return may_be_metadata and not varies_within_groups(self.table.get_column_as_text(class_column), files)
