"""The index that a search writes for `qapref batch`: every segment, regardless of `--top`, and the training set."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
from safetensors import SafetensorError

from qapref.errors import QaprefError
from qapref.ranker.inference import Ranker
from qapref.ranker.training_set_hashes import TRAINING_SET_FILE, TrainingSetHashes
from qapref.retrieval.queries import Query
from qapref.retrieval.segments import INDEXED_COLUMNS, build_per_attribute_array_column, select_and_cast_segment_columns
from qapref.storage.atomic_write import get_stat_signature

_INDEX_DIRECTORY = "index"
_SEGMENTS_FILE = "segments.parquet"
_METADATA_FILE = "about.json"
_FORMAT_VERSION = 1


@dataclass(frozen=True)
class SegmentIndex:
    """`segments` has `INDEXED_COLUMNS`, and is sorted by file and time.

    `training_batches` are the directories of the batches that the ranker was trained on.
    """

    segments: pl.DataFrame
    attributes: list[str]
    query: str
    training_set: TrainingSetHashes
    training_batches: list[Path]

    @classmethod
    def from_search(cls, ranker: Ranker, segments: pl.DataFrame, percentiles: np.ndarray, query: Query) -> Self:
        """Index the scored `segments`, with their `percentiles` of shape [segments, attributes]."""
        rows = segments.with_columns(
            build_per_attribute_array_column("percentiles", percentiles),
            state=read_size_and_mtime_strings(segments["file"]),
        )
        rows = select_and_cast_segment_columns(rows, INDEXED_COLUMNS)
        batches = sorted({path.parents[1] for path in ranker.training_set.find_seen_batch_clip_paths(ranker.directory)})
        return cls(rows.sort("file", "track", "start"), ranker.attributes, str(query), ranker.training_set, batches)

    def write(self, search_directory: Path) -> None:
        """Write the index into a new subdirectory of `search_directory`."""
        directory = search_directory / _INDEX_DIRECTORY
        directory.mkdir()
        self.segments.write_parquet(directory / _SEGMENTS_FILE)
        self.training_set.save(directory / TRAINING_SET_FILE)
        metadata = {"format": _FORMAT_VERSION, "attributes": self.attributes, "query": self.query}
        (directory / _METADATA_FILE).write_text(
            json.dumps(metadata | {"training_batches": list(map(str, self.training_batches))})
        )

    @classmethod
    def read(cls, search_directory: Path) -> Self:
        """Read the index in `search_directory`. Raise `QaprefError` if it is missing, corrupt or of a newer format."""
        directory = search_directory / _INDEX_DIRECTORY
        if not directory.is_dir() and not (search_directory / "ranking.csv").is_file():
            raise QaprefError(
                f"{search_directory} holds no results of `qapref rank`. Give the directory that was its --out."
            )
        try:
            metadata = json.loads((directory / _METADATA_FILE).read_bytes())
            if metadata["format"] > _FORMAT_VERSION:
                raise QaprefError(f"{search_directory} was written by a newer qapref. Upgrade qapref.")
            segments = select_and_cast_segment_columns(
                pl.read_parquet((directory / _SEGMENTS_FILE).read_bytes()), INDEXED_COLUMNS
            )
            batches = list(map(Path, metadata.get("training_batches", ())))
            return cls(
                segments,
                metadata["attributes"],
                metadata["query"],
                TrainingSetHashes.load(directory / TRAINING_SET_FILE),
                batches,
            )
        except (OSError, ValueError, KeyError, TypeError, SafetensorError, pl.exceptions.PolarsError) as error:
            raise QaprefError(
                f"{directory} is missing or damaged. Run `qapref rank` again, which reuses the cache."
            ) from error


def read_size_and_mtime_strings(files: pl.Series) -> pl.Series:
    """Return the size and modification time of each of `files` as a string, or null if it is missing.

    Unlike a full stat signature, a state is unchanged by a new owner or hard link.
    """
    states = {file: signature.rpartition(" ")[0] for file in files.unique() if (signature := get_stat_signature(file))}
    return files.replace_strict(states, default=None, return_dtype=pl.String)
