"""Parses queries such as "valence high, arousal low", and ranks segments by how well they match one."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from qapref.errors import QaprefError, format_name_suggestion
from qapref.retrieval.segments import build_per_attribute_array_column

_TERM = re.compile(r"(?:(high|low)\s+)?(.+?)(?:[\s:=]+(high|low))?", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True)
class Query:
    """The direction, high or low, in which each queried attribute is ranked."""

    attributes: tuple[str, ...]  # all of the ranker's
    directions: dict[str, str]  # "high" or "low" for some of them

    def __str__(self) -> str:
        return ", ".join(f"{name} {direction}" for name, direction in self.directions.items())

    def compute_match_scores(self, percentiles: np.ndarray) -> np.ndarray:
        """Return, for each row of [segments, attributes], the geometric mean of the queried `percentiles`.

        `low` counts 100 minus the percentile. Under a geometric mean, one high term cannot compensate for a low one.

        >>> query = parse_query("valence high, arousal low", ["arousal", "valence"])
        >>> query.compute_match_scores(np.array([[10, 40], [96, 100]]))
        array([60., 20.])
        """
        columns = percentiles[:, [self.attributes.index(name) for name in self.directions]]
        is_low = np.array([direction == "low" for direction in self.directions.values()])
        return np.where(is_low, 100 - columns, columns).prod(axis=1) ** (1 / len(self.directions))


def parse_query(text: str | None, attributes: Sequence[str]) -> Query:
    """Parse the comma-separated terms of `text`, which name some of a ranker's `attributes`.

    A term without a direction means high. If `text` is None, the query is the first attribute high.

    >>> str(parse_query("low Arousal, valence", ["arousal", "valence"]))
    'arousal low, valence high'
    """
    if text is None:
        return Query(tuple(attributes), {attributes[0]: "high"})
    names_by_lowercase = {name.lower(): name for name in attributes}
    advice = f"Write terms such as '{attributes[0]} high' or '{attributes[-1]} low', with commas between them."
    directions: dict[str, str] = {}
    for term in filter(None, map(_TERM.fullmatch, map(str.strip, text.split(",")))):
        prefix, typed_name, suffix = (None, term[0], None) if term[0].lower() in names_by_lowercase else term.groups()
        name = typed_name if typed_name in attributes else names_by_lowercase.get(typed_name.lower())
        if name is None:
            raise QaprefError(
                f"The query names {typed_name!r}, which this ranker lacks. "
                f"{format_name_suggestion(typed_name, attributes)} {advice}"
            )
        if name in directions or (prefix and suffix):
            raise QaprefError(f"The query specifies {name} twice. Give each attribute once, as high or low.")
        directions[name] = (prefix or suffix or "high").lower()
    if not directions:
        raise QaprefError(f"The query is empty. {advice}")
    return Query(tuple(attributes), directions)


def rank_segments(
    segments: pl.DataFrame, percentiles: np.ndarray, query: Query, *, top: int | None, per_file: int | None
) -> pl.DataFrame:
    """Sort `segments` by their match with `query`, best first, and add `percentiles`, `match` and `rank`.

    Ties are broken by file and time. At most `per_file` segments of each file are kept, and then the first `top`.
    """
    ordered = segments.with_columns(
        build_per_attribute_array_column("percentiles", percentiles),
        match=query.compute_match_scores(percentiles),
    ).sort("match", "file", "track", "start", descending=[True, False, False, False])
    if per_file:
        ordered = ordered.filter(pl.int_range(pl.len()).over("file") < per_file)
    return ordered.head(top or len(ordered)).with_row_index("rank", 1)
