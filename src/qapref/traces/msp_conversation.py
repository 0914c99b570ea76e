"""Locates MSP-Conversation's rated parts in its audio files, and reads its predefined partition.

The corpus is licensed, so its layout comes from public parsers. `Audio/` holds whole conversations. Traces count from
the start of a part, and the tables in `Time_Labels/` count from the start of the podcast.
"""

from dataclasses import replace
from pathlib import Path

import polars as pl

from qapref.errors import QaprefError
from qapref.rating_tables.rating_parsing import parse_partition_column
from qapref.tables.reader import read_table
from qapref.tables.table import Table
from qapref.traces.path_parsing import MSP_PART


def find_msp_conversation_root(path: Path, recordings: pl.Series) -> Path | None:
    """Return the corpus's root, at or above `path`, if all `recordings` are named as its parts."""
    if not recordings.str.contains(f"^{MSP_PART}$").all():
        return None
    return next((directory for directory in (path, *path.parents[:3]) if (directory / "Time_Labels").is_dir()), None)


def add_conversation_part_offsets(root: Path, recordings: pl.DataFrame) -> tuple[pl.DataFrame, list[Path]]:
    """Return `recordings` with their location in the audio, from the tables under `root`, and the paths read.

    `file` is the conversation, and `offset` and `limit` are the recording's start and end in it, in seconds. The
    partition columns are added if partitions.txt exists.
    """
    label_directory = root / "Time_Labels"
    conversations_path, parts_path = label_directory / "conversations.txt", label_directory / "conversation_parts.txt"
    sources = [conversations_path, parts_path]
    conversation = pl.col("recording").str.extract(MSP_PART).alias("file")
    conversation_starts = _read_time_labels(conversations_path).select(file="recording", begin="offset")
    intervals = _read_time_labels(parts_path).with_columns(conversation).join(conversation_starts, on="file")
    intervals = intervals.select("recording", pl.col("offset", "limit") - pl.col("begin"))
    if (test2_path := label_directory / "test2_conversation_parts.txt").is_file():
        intervals = pl.concat([_read_time_labels(test2_path), intervals]).unique("recording", keep="first")
        sources.append(test2_path)
    recordings = recordings.drop("offset", "limit").with_columns(conversation).join(intervals, "recording", "left")
    for name in recordings.filter(pl.col("offset").fill_null(-1) < -0.001)["recording"]:
        raise QaprefError(
            f"{parts_path} and {conversations_path.name} do not place {name} in its conversation. Correct them."
        )
    recordings = recordings.with_columns(pl.col("offset").clip(0))
    if (partitions_path := root / "partitions.txt").is_file():
        table = _read_headerless_table(partitions_path, "conversation", "partition")
        partition_by_file = (
            parse_partition_column(table, "partition")
            .with_columns(file=table.get_column_as_text("conversation"))
            .unique("file")
        )
        recordings = recordings.join(partition_by_file, "file", "left")
        sources.append(partitions_path)
    return recordings, sources


def _read_time_labels(path: Path) -> pl.DataFrame:
    """Read the `name;start;end` lines of `path` as the columns `recording`, `offset` and `limit` (seconds)."""
    table = _read_headerless_table(path, "name", "start", "end")
    names = table.get_column_as_text("name")
    table.raise_if_any_row_invalid(~names.is_first_distinct(), "{} is listed twice. Remove one row.", names)
    return pl.DataFrame(
        {
            "recording": names,
            "offset": table.parse_numbers("start"),
            "limit": table.parse_numbers("end"),
        }
    )


def _read_headerless_table(path: Path, *column_names: str) -> Table:
    """Read the semicolon-separated file `path`, which must have exactly the columns `column_names` and no header."""
    table = read_table(path, header=False, separator=";")
    if table.cells.width != len(column_names):
        raise QaprefError(
            f"{path} has {table.cells.width} columns. Expected lines of the form {';'.join(column_names)}."
        )
    return replace(table, cells=table.cells.rename(dict(zip(table.cells.columns, column_names, strict=True))))
