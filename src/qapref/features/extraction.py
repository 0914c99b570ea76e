"""Extracts the features that are missing from a store, one shard of the clips at a time."""

import time
from collections.abc import Callable, Iterator
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import numpy as np
import polars as pl

from qapref.audio.augmentation import augment_waveform
from qapref.audio.loading import hash_waveform, open_audio, resample_and_limit_waveform
from qapref.config.features import FeatureSet
from qapref.errors import QaprefError
from qapref.features.extractor_factory import Extractor, create_extractor, extract_features
from qapref.features.store_factory import AnyStore, open_feature_store

# Features are written once one of these is reached. They bound the work that a killed job loses, and its memory.
FLUSH_SECONDS = 30.0
FLUSH_CLIPS = 256
FLUSH_BYTES = 100_000_000

# A long recording is sharded by intervals of this length, since each shard that opens it scans the entire file.
_SHARD_INTERVAL_SECONDS = 900

type ExtractorCache = dict[tuple[FeatureSet, str], Extractor]  # by feature set and device
ENCODER_CACHE: ExtractorCache = {}  # for a process that extracts several shards in sequence


def extract_missing_shard_features(
    clips: pl.DataFrame,
    feature_set: FeatureSet,
    root: Path,
    *,
    shard_index: int = 0,
    shard_count: int = 1,
    device: str = "auto",
    progress: Callable[[str], None] | None = None,
    extractor_cache: ExtractorCache | None = None,
) -> pl.DataFrame:
    """Store the features of one shard of `clips` (key, audio, start, end) under `root`. Return its keys, sorted.

    Clips with a null key are unusable, and belong to no shard. The extractor is loaded only if features are missing.
    An encoder is reused from `extractor_cache`, or else replaces its entry.
    """
    interval_index = pl.struct("audio", pl.col("start").fill_null(0) // _SHARD_INTERVAL_SECONDS).rle_id()
    key_hash = pl.col("key").str.head(8).str.to_integer(base=16)
    shard_key = pl.when(pl.len().over("audio") > 1).then(interval_index).otherwise(key_hash)
    shard_clips = (
        clips.select("key", "audio", pl.col("start", "end").cast(pl.Float64))
        .drop_nulls("key")
        .sort("audio", "start", "end")
        .unique("key", keep="first", maintain_order=True)
        .filter(shard_key % shard_count == shard_index)
    )
    store = open_feature_store(root, feature_set)
    if missing_keys := store.find_missing_keys(shard_clips["key"]):
        extractor = _get_or_create_extractor(
            store.feature_set, device, {} if extractor_cache is None else extractor_cache
        )
        _extract_into_store(shard_clips.filter(pl.col("key").is_in(missing_keys)), store, extractor, progress)
    return shard_clips.select("key").sort("key")


def _get_or_create_extractor(feature_set: FeatureSet, device: str, extractor_cache: ExtractorCache) -> Extractor:
    """Return the extractor of `feature_set`. `extractor_cache` holds the most recent encoder only."""
    if not feature_set.runs_encoder:
        return create_extractor(feature_set, device)
    key = (feature_set.model_copy(update={"altered": None}), device)
    if key not in extractor_cache:
        extractor_cache.clear()
        extractor_cache[key] = create_extractor(feature_set, device)
    return extractor_cache[key]


def _extract_into_store(
    clips: pl.DataFrame, store: AnyStore, extractor: Extractor, progress: Callable[[str], None] | None
) -> None:
    """Extract the features of `clips` and add them to `store`, flushing periodically and on any exception."""
    store.initialize(extractor.names)
    signals = _iter_verified_waveforms(clips)
    if augmentation_index := store.feature_set.altered:
        signals = (augment_waveform(signal, augmentation_index) for signal in signals)
    buffer: dict[str, np.ndarray] = {}
    last_flush_time = time.monotonic()
    try:
        results = zip(clips["key"], extract_features(extractor, signals), strict=True)
        for extracted_count, (key, features) in enumerate(results, start=1):
            buffer[key] = features
            is_full = len(buffer) >= FLUSH_CLIPS or sum(array.nbytes for array in buffer.values()) >= FLUSH_BYTES
            if is_full or time.monotonic() - last_flush_time >= FLUSH_SECONDS:
                batch, buffer = buffer, {}  # so that `finally` does not repeat a write that fails
                last_flush_time = time.monotonic()
                store.add(list(batch), list(batch.values()))
            if progress:
                progress(f"{extracted_count:,} of {len(clips):,} clips")
    finally:
        store.add(list(buffer), list(buffer.values()))


def _iter_verified_waveforms(clips: pl.DataFrame) -> Iterator[np.ndarray]:
    """Yield the standardised waveform of each of `clips` (key, audio, start, end), checking its hash against `key`."""
    for path, rows in groupby(clips.iter_rows(), itemgetter(1)):
        with open_audio(path) as file:
            for key, _, start, end in rows:
                waveform = file.read(start, end)
                if hash_waveform(waveform, file.sample_rate) != key:
                    raise QaprefError(f"{path} has changed since it was checked. Run again.")
                yield resample_and_limit_waveform(waveform, file.sample_rate)
