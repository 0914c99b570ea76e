"""The worker task of the scoring stage: decodes a chunk again, and extracts the features of its segments."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qapref.audio.errors import UnusableAudioError
from qapref.audio.loading import resample_and_limit_waveform
from qapref.config.features import FeatureSet
from qapref.features.extractor_factory import Extractor, create_extractor, extract_features
from qapref.features.vector_store import VectorStore
from qapref.retrieval.chunk_segmentation import read_segment_waveform, read_unsegmented_track
from qapref.retrieval.chunking import Chunk
from qapref.retrieval.file_discovery import hash_path_and_stat
from qapref.retrieval.gain_normalization import remove_dc_offset_and_apply_gain


class ExtractionRequest(NamedTuple):
    """The `feature_sets` that one segment lacks. `first:last` are its samples at 16 kHz, and `gain` is in dB."""

    key: str
    first: int
    last: int
    gain: float | None
    feature_sets: tuple[FeatureSet, ...]


@dataclass
class ChunkFeatures:
    """A chunk's features, by feature set and segment key, or else the `problem` that made it unusable."""

    chunk: Chunk
    by_feature_set: dict[FeatureSet, dict[str, np.ndarray]] = field(default_factory=dict)
    problem: str | None = None


def extract_chunk_features(
    chunk: Chunk, requests: Sequence[ExtractionRequest], store_directory: Path, device: str, run_id: str
) -> ChunkFeatures:
    """Extract the features that `requests` name from the audio of `chunk`.

    `store_directory` holds the feature stores. `run_id` is unique to each search, since a worker may serve several.
    """
    result = ChunkFeatures(chunk)
    try:
        _check_file_unchanged(chunk)
        waveforms = {
            key: resample_and_limit_waveform(*read_unsegmented_track(chunk))
            if chunk.is_unsegmented
            else remove_dc_offset_and_apply_gain(read_segment_waveform(chunk, first, last), gain)
            for key, first, last, gain, _ in requests
        }
        for feature_set in dict.fromkeys(feature_set for request in requests for feature_set in request.feature_sets):
            keys = [request.key for request in requests if feature_set in request.feature_sets]
            values = extract_features(
                _get_or_create_extractor(store_directory, feature_set, device, run_id), map(waveforms.__getitem__, keys)
            )
            result.by_feature_set[feature_set] = dict(zip(keys, values, strict=True))
        _check_file_unchanged(chunk)
    except UnusableAudioError as error:
        return ChunkFeatures(chunk, problem=error.reason)
    return result


def _check_file_unchanged(chunk: Chunk) -> None:
    """Raise `UnusableAudioError` if the file of `chunk` changed since segmentation, which invalidates its keys."""
    if hash_path_and_stat(Path(chunk.file)) != chunk.file_identity:
        raise UnusableAudioError(chunk.file, "changed while it was read (run again)")


@lru_cache(maxsize=1)
def _get_extractor_cache(store_directory: Path, device: str, run_id: str) -> dict[FeatureSet, Extractor]:
    """Return the extractors of the search `run_id`. Only those of the latest search stay in memory."""
    return {}


def _get_or_create_extractor(store_directory: Path, feature_set: FeatureSet, device: str, run_id: str) -> Extractor:
    """Return the cached extractor of `feature_set`. On first use, create it and initialize its vector store."""
    extractors = _get_extractor_cache(store_directory, device, run_id)
    if feature_set not in extractors:
        extractor = create_extractor(feature_set, device)
        if not feature_set.frames:
            VectorStore(store_directory, feature_set).initialize(extractor.names)
        extractors[feature_set] = extractor
    return extractors[feature_set]
