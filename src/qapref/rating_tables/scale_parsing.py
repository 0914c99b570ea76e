"""Parse cells into numeric ratings, using a corpus's `levels`, `missing` and `scale` settings."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import polars as pl

from qapref.config.corpus import RowSettings, ScaleSettings, UserTableSettings
from qapref.corpora.corpus import AttributeInfo
from qapref.corpora.id_normalization import map_unique_values, normalize_id
from qapref.errors import QaprefError, format_name_suggestion
from qapref.rating_tables.column_aliases import VOTES, normalize_attribute_name
from qapref.rating_tables.rating_parsing import parse_numbers_within_scale
from qapref.tables.table import Table

_BOOLEAN_LEVELS = {"true": 1, "yes": 1, "false": 0, "no": 0}
_SUGGESTION = (
    "Correct the cell, or declare it: a code for no rating under `missing`, words under `levels`, a wider `scale`."
)


class ScaleParser:
    """Applies `scale`, `levels` and `missing`, each of which has one value for all attributes or one per attribute.

    `counts` accumulates the number of discarded cells, keyed by the text of the note that reports them.
    """

    def __init__(self, settings: UserTableSettings) -> None:
        scale, levels = (settings.scale, settings.levels) if isinstance(settings, ScaleSettings) else (None, {})
        has_levels_per_attribute = any(isinstance(level, dict) for level in levels.values())
        self._scale = _build_setting_by_attribute(scale, isinstance(scale, dict))
        self._missing = _build_setting_by_attribute(settings.missing, isinstance(settings.missing, dict))
        self._levels = _build_setting_by_attribute(levels, has_levels_per_attribute)
        self.reversed_attributes = set(
            map(normalize_attribute_name, settings.reversed if isinstance(settings, RowSettings) else ())
        )
        self._configured_attributes = {
            name for name in (*self._scale, *self._missing, *self._levels, *self.reversed_attributes) if name
        }
        self.requested_attributes = self._configured_attributes | set(settings.wanted_attributes)
        self.counts: Counter[str] = Counter()

    def get_declared_scale(self, attribute: str) -> AttributeInfo | None:
        """Return the scale of `attribute` from the `scale` setting, else from `levels`, else None."""
        if bounds := _get_attribute_setting(self._scale, attribute):
            return AttributeInfo(*bounds)
        if levels := _get_attribute_setting(self._levels, attribute):
            return AttributeInfo(min(levels.values()), max(levels.values()))
        return None

    def check_configured_attributes_exist(self, attributes: Iterable[str], source: object) -> None:
        """Raise `QaprefError`, naming `source`, if the settings refer to an attribute that is not in `attributes`."""
        for name in sorted(self._configured_attributes - {VOTES, *map(normalize_attribute_name, attributes)}):
            raise QaprefError(
                f"{source} has no attribute {name!r} to scale or reverse. {format_name_suggestion(name, attributes)}"
            )

    def mask_missing_codes(self, table: Table, cells: pl.Series, attribute: str) -> pl.Series:
        """Return `cells` as text, with null for each of the `missing` codes of `attribute`."""
        if codes := _get_attribute_setting(self._missing, attribute):
            numeric_codes = pl.Series(codes).cast(pl.Float64, strict=False).drop_nulls().implode()
            is_missing = (
                table.replace_all_columns(cells).parse_numbers_or_null(cells.name).is_in(numeric_codes).fill_null(False)
            )
            is_missing |= (
                map_unique_values(cells, normalize_id).is_in([normalize_id(code) for code in codes]).fill_null(False)
            )
            self.counts["cells hold a code under `missing`, and are no ratings"] += int(is_missing.sum())
            return cells.set(is_missing, None)
        return cells

    def parse_ratings(self, table: Table, cells: pl.Series, attribute: str) -> pl.Series:
        """Return `cells` as numbers checked against the scale of `attribute`. Class votes remain text."""
        cells = self.mask_missing_codes(table, cells, attribute)
        levels = _get_attribute_setting(self._levels, attribute)
        if attribute == VOTES:
            return cells
        if levels or cells.cast(pl.Float64, strict=False).count() == 0:
            number_by_word = {normalize_id(word): str(value) for word, value in (levels or _BOOLEAN_LEVELS).items()}
            cells = map_unique_values(cells, lambda cell: number_by_word.get(normalize_id(cell), cell))
        return parse_numbers_within_scale(
            table.replace_all_columns(cells), cells.name, self.get_declared_scale(attribute), _SUGGESTION
        )

    def reject_off_scale_values(self, table: Table, values: pl.Series, attribute: str) -> None:
        """Raise `QaprefError` if `attribute` has no declared scale and some `values` lie off the scale of the rest."""
        if not self.get_declared_scale(attribute) and (outliers := find_off_scale_values(values)):
            inliers = values.filter(~values.is_in(outliers)).to_numpy()
            ratings = values.drop_nulls().to_numpy()
            codes = ", ".join(f"{outlier:g}" for outlier in outliers)
            problem = (
                f"{attribute} is {{}}, set apart from the other ratings ({inliers.min():g} to {inliers.max():g}). "
                f"Correct it, or add to the corpus's entry `missing: [{codes}]` if it means no rating, or "
                f"`scale: [{ratings.min():g}, {ratings.max():g}]` if it is one."
            )
            table.raise_if_any_row_invalid(values.is_in(outliers), problem, values)


def find_off_scale_values(values: pl.Series) -> list[float]:
    """Return up to three extreme `values` that do not belong to the scale of the others.

    >>> [find_off_scale_values(pl.Series([1.0, 2, 3, 4, 5, 6, 7, odd])) for odd in (-1, 0, 8, 9, 99)]
    [[-1.0], [], [], [9.0], [99.0]]
    """
    unique_values = values.drop_nulls().unique().sort()
    for outlier_count in (3, 2, 1):
        for low_count in range(outlier_count + 1):
            inliers = unique_values[low_count : max(len(unique_values) - outlier_count + low_count, 0)]
            extremes = [*unique_values[:low_count], *unique_values[low_count + len(inliers) :]]
            if len(inliers) > 1 and all(_is_off_scale(extreme, inliers, values) for extreme in extremes):
                return extremes
    return []


def is_missing_value_code(value: float) -> bool:
    """Return whether `value` is a conventional code for a missing rating, such as -1, 9 or 99."""
    return bool(re.fullmatch(r"-1|-7|-?([89]|([6-9])\2+|9+[6-8])", f"{value:.10g}"))


def _is_off_scale(value: float, inliers: pl.Series, values: pl.Series) -> bool:
    """Return whether `value` is a typo or a missing-value code, not a point on the scale of the sorted `inliers`.

    `values` are all the ratings, and give the frequency of `value`.
    """
    low, high = inliers[0], inliers[-1]
    count = (values == value).sum()
    gap = max(low - value, value - high)
    scale_range = high - low
    if not is_missing_value_code(value):  # a typo, such as 55, or 10 where each step from 1 to 7 was used
        is_distant = (gap > scale_range and abs(value) > 10) or (4 <= len(inliers) == scale_range + 1 <= 11 and gap > 2)
        return is_distant and len(inliers) > 2 and 20 * count <= values.count()
    if value < 0 <= low:  # a bipolar scale would be symmetric around 0
        return value < -1 or low >= 1 or high >= 3 or (len(inliers) >= 10 and count > 1)
    has_evidence = count > 1 or len(inliers) == scale_range + 1  # it recurs, or every step of the scale was used
    return value != -1 and (
        gap > scale_range or (has_evidence and gap >= max(scale_range / 4, 2, 1.5 * scale_range / (len(inliers) - 1)))
    )


def _build_setting_by_attribute(setting: Any, is_per_attribute: bool) -> dict[str | None, Any]:
    """Return `setting` keyed by normalized attribute name, or under None if it applies to all attributes."""
    return (
        {normalize_attribute_name(name): value for name, value in setting.items()}
        if is_per_attribute
        else {None: setting}
    )


def _get_attribute_setting(setting: dict[str | None, Any], attribute: str) -> Any:
    return setting.get(normalize_attribute_name(attribute), setting.get(None))
