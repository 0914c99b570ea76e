"""The segment schema: every column that a table of segments may have, and the columns of each stage of a search.

A segment is a time interval of one sound track, as in Lhotse's `SupervisionSegment`. Its `channel`, `speaker` and
`text` are null unless they are known. A stage passes the table that it builds or reads to
`select_and_cast_segment_columns`.
"""

from collections.abc import Sequence
from typing import Annotated, NamedTuple, get_type_hints

import numpy as np
import polars as pl

from qapref.retrieval.chunking import STREAM_INFO_SCHEMA
from qapref.speech.acoustic_statistics import AcousticStatistics


class Segment(NamedTuple):
    """What segmentation determines about one segment. Each field is a column, of the annotated type."""

    start: Annotated[float, pl.Float64]  # seconds in the file; the interval that is listed and played
    end: Annotated[float, pl.Float64]
    fingerprint: Annotated[str, pl.String]  # hash of the scored samples
    signature: Annotated[bytes | None, pl.Binary]  # matches the same audio under another decoder
    speech: Annotated[bool, pl.Boolean]  # whether voice activity detection found speech
    level: Annotated[float, pl.Float32]  # the fields of `AcousticStatistics`, in dB
    noise: Annotated[float, pl.Float32]
    treble: Annotated[float, pl.Float32]
    first: Annotated[int | None, pl.Int64] = None  # the scored samples at 16 kHz, `first:last`; null if `whole`
    last: Annotated[int | None, pl.Int64] = None
    channel: Annotated[int | None, pl.Int32] = None  # null for a downmix of all channels
    speaker: Annotated[str | None, pl.String] = None
    text: Annotated[str | None, pl.String] = None


_COLUMN_TYPES = {
    "chunk": pl.String,  # the ID of the chunk that contains the segment
    "file": pl.String,
    "track": pl.Int32,  # counts from 1
    "whole": pl.Boolean,  # whether the segment is an entire, unsegmented track
    "outline": pl.Struct(STREAM_INFO_SCHEMA),  # the track's duration and flags
    **{name: hint.__metadata__[0] for name, hint in get_type_hints(Segment, include_extras=True).items()},
    "gain": pl.Float64,  # dB applied before scoring; null if the level was kept
    "state": pl.String,  # the file's size and modification time; null if it is missing
}
# These columns are arrays with one element for each of the ranker's attributes.
_ELEMENT_TYPES = {"scores": pl.Float32, "percentiles": pl.Float64}
# Tables that earlier releases wrote lack these columns.
_OPTIONAL_COLUMNS = ("channel", "speaker", "text", "signature")

INTERVAL_COLUMNS = ("file", "track", "start", "end")
CHUNK_COLUMNS = ("chunk", "file", "track", "whole", "outline")
_COMMON_COLUMNS = (*INTERVAL_COLUMNS, "channel", "speaker", "text", "outline", "fingerprint", "signature")

DETECTED_COLUMNS = (*CHUNK_COLUMNS, *Segment._fields)
SCORED_COLUMNS = (*_COMMON_COLUMNS, "whole", *AcousticStatistics._fields, "gain", "scores")
INDEXED_COLUMNS = (*_COMMON_COLUMNS, "state", "percentiles")


def get_segment_schema(columns: Sequence[str]) -> pl.Schema:
    """Return the types of `columns`, which must not include a per-attribute column."""
    return pl.Schema({name: _COLUMN_TYPES[name] for name in columns})


def get_per_attribute_array_dtype(column: str, attribute_count: int) -> pl.Array:
    """Return the type of the per-attribute `column` for a ranker with `attribute_count` attributes."""
    return pl.Array(_ELEMENT_TYPES[column], attribute_count)


def build_per_attribute_array_column(column: str, values: np.ndarray) -> pl.Series:
    """Return `values`, of shape [segments, attributes], as the per-attribute `column`."""
    return pl.Series(column, values, get_per_attribute_array_dtype(column, values.shape[1]))


def select_and_cast_segment_columns(table: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
    """Return `columns` of `table`, in that order and with the schema's types.

    An absent optional column is filled with nulls. Any other raises `polars.exceptions.ColumnNotFoundError`.

    >>> select_and_cast_segment_columns(pl.DataFrame({"extra": [0], "start": [2]}), ["start", "speaker"]).rows()
    [(2.0, None)]
    """
    table = table.with_columns(pl.lit(None).alias(name) for name in _OPTIONAL_COLUMNS if name not in table)
    return table.select(_cast_to_segment_schema_dtype(table[name]) for name in columns)


def _cast_to_segment_schema_dtype(column: pl.Series) -> pl.Series:
    if column.name in _ELEMENT_TYPES:
        return column.cast(get_per_attribute_array_dtype(column.name, column.to_numpy().shape[1]))
    return column.cast(_COLUMN_TYPES[column.name])
