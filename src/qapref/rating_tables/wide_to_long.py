"""Reshape a rating table of any layout into long format, with one row per clip and rater."""

import polars as pl

from qapref.config.corpus import TableSettings
from qapref.corpora.filters import check_condition_value_occurs
from qapref.errors import QaprefError
from qapref.rating_tables.column_aliases import NUMBERED_RATER, ROLES, VALUE, match_attribute_alias
from qapref.rating_tables.column_mapping import format_name_list, resolve_column_reference_to_cells
from qapref.rating_tables.concatenation import read_concatenated_table
from qapref.rating_tables.scale_parsing import ScaleParser
from qapref.rating_tables.table_schema import TableSchema
from qapref.tables.table import normalize_header

_ROW_INDEX, _SLOT_INDEX = "\0row", "\0slot"  # no attribute has these names
_DATE_PATTERN = r"^(20\d\d[-/.]\d+[-/.]\d+|\d+[-/.]\d+[-/.]\d{2,4}\b)"
TIMESTAMP_PATTERN = r"(?:^|[ T])\d\d?:\d\d(?::\d\d|$| )"  # a time of day, with or without a date


def assign_rating_columns(schema: TableSchema, requested_attributes: set[str]) -> TableSchema:
    """Assign the rating columns of `schema` in place and return it.

    Raise `QaprefError` if the table has no file column or no ratings, or if an entry of `columns` is inverted.
    """
    table, names = schema.table, schema.table.cells.columns
    for key, name in ((key, name) for key, name in schema.columns.items() if isinstance(name, str)):
        if (
            (name in ROLES or match_attribute_alias(name) == name)
            and table.find_column(key)
            and not table.find_column(name)
        ):
            table.raise_error_with_suggested_settings(f"`columns` takes qapref's name first. Write `{name}: {key}`.")
    if "file" not in {*schema.sources, *schema.placeholders}:
        table.raise_error_with_suggested_settings(
            f"there is no column 'file'. Its columns are {format_name_list(names)}.", "columns: {file: NAME}"
        )
    for role in schema.sources.keys() & {"start", "end"} - set(schema.columns):
        if table.get_column_as_text(schema.sources[role][()]).drop_nulls().head(20).str.contains(_DATE_PATTERN).any():
            del schema.sources[role]  # a timestamp of the trial, not a segment bound
    schema.assign_attribute_columns(
        requested_attributes, [name for name in names if NUMBERED_RATER.fullmatch(normalize_header(name))]
    )
    if not schema.rating_keys:
        table.raise_error_with_suggested_settings(
            f"no column with a listed name for ratings is among {format_name_list(names)}.",
            "columns: {ATTRIBUTE: NAME}",
        )
    return schema


class LongTable(TableSchema):
    """A corpus's rating table in long format.

    `table` has the input rows that satisfy `where`. `rows` has one row per input row and slot, with a column for each
    role and each of `attribute_names`. With `as_text`, ratings are not parsed as numbers.
    """

    def __init__(self, settings: TableSettings, *, as_text: bool = False) -> None:
        self.settings = settings
        self.scales = ScaleParser(settings)
        table, self.notes = read_concatenated_table(settings)
        super().__init__(table, settings.columns)
        assign_rating_columns(self, self.scales.requested_attributes)
        condition_columns = {
            name: self.get_column_name_for_role(name) if name in ROLES else table.find_column(name)
            for name in settings.where
        }
        where = {column: settings.where[name] for name, column in condition_columns.items() if column}
        for column, condition in where.items():
            check_condition_value_occurs(
                resolve_column_reference_to_cells(table, column), column, condition, table.path
            )
        self.applied = {name for name, column in condition_columns.items() if column}
        frames, self.attribute_names, is_rated = self.filter_rows_and_parse_ratings(
            where, self.scales.mask_missing_codes if as_text else self.scales.parse_ratings
        )
        if self.table.cells.is_empty():
            raise QaprefError(f"{table.path} has a header but no ratings. {'Loosen `where`' if where else 'Add some'}.")
        files = self.table.source_files
        if files is not None and (unrated_files := set(files.unique()) - set(files.filter(is_rated).unique())):
            self.notes.append(
                f"{len(unrated_files):,} files hold no rating: {format_name_list(sorted(unrated_files), 5)}."
            )
        required_columns = pl.DataFrame(schema={"file": pl.String, "rater": pl.String})
        indexed_frames = (
            frame.with_row_index(_ROW_INDEX).with_columns(pl.lit(index).alias(_SLOT_INDEX))
            for index, frame in enumerate(frames)
        )
        cells = pl.concat([required_columns, *indexed_frames], how="diagonal")
        self.rows = self.table.replace_all_columns(is_rated).take(cells[_ROW_INDEX]).replace_all_columns(*cells)
        self.rows.raise_if_any_row_invalid(
            self.rated_rows & cells["file"].is_null(), "file is empty. Name the audio of every rating."
        )
        self.rows = self.rows.filter(cells["file"].is_not_null())

    @property
    def rated_rows(self) -> pl.Series:
        """A mask of the `rows` that have at least one rating."""
        non_null_masks = (pl.col(name).is_not_null() for name in self.attribute_names)
        return self.rows.cells.select(pl.any_horizontal(pl.col(_ROW_INDEX).is_null(), *non_null_masks)).to_series()

    def describe_columns(self) -> str:
        """Return a sentence that lists the columns of each role and attribute."""
        entries = (f"{key} from {format_name_list(list(slots.values()), 3)}" for key, slots in self.sources.items())
        return f"Columns: {'; '.join(entries)}."

    def locate_cell(self, index: int, attribute: str) -> str:
        """Return the file, row, column and text of the cell that gave `attribute` in row `index` of `rows`."""
        slots = list(dict.fromkeys(slot for key in self.rating_keys for slot in self.sources[key]))
        slot = slots[self.rows.cells[_SLOT_INDEX][index]]
        column = self.sources[VALUE if self.rating_keys == [VALUE] else attribute][slot]
        text = resolve_column_reference_to_cells(self.table, column)[self.rows.cells[_ROW_INDEX][index]]
        return f"{self.table.path.name}, {self.rows.format_row_location(index)}, column {column!r} holds {text!r}."

    def get_input_columns_in_long_format(self, *columns: str) -> list[pl.Series]:
        """Return the text columns of `table` among `columns`, aligned with `rows`."""
        return [
            cells[self.rows.cells[_ROW_INDEX]] for cells in self.table.get_columns_as_text(columns=columns).values()
        ]
