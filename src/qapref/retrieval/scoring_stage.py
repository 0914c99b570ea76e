"""The scoring stage: reads each segment's scores from the cache, and extracts and scores the features that it lacks."""

import hashlib
import uuid
from contextlib import suppress

import polars as pl
from threadpoolctl import threadpool_limits

from qapref.errors import QaprefError
from qapref.features.vector_store import MissingVectorsError, VectorStore
from qapref.progress import log_message
from qapref.ranker.inference import Ranker
from qapref.retrieval.chunk_features import ChunkFeatures, ExtractionRequest, extract_chunk_features
from qapref.retrieval.chunk_tasks import MAX_BUFFERED_VECTORS, TaskContext, run_chunk_tasks
from qapref.retrieval.chunking import Chunk
from qapref.retrieval.problems import Problem, build_chunk_failure_problem
from qapref.retrieval.segments import get_per_attribute_array_dtype
from qapref.storage.key_value_store import KeyValueStore

_SCORES_PER_FILE = 64 * MAX_BUFFERED_VECTORS


def score_segments(
    segments: pl.DataFrame, chunks: dict[str, Chunk], ranker: Ranker, context: TaskContext
) -> tuple[pl.DataFrame, list[Problem], int]:
    """Add `scores` to `segments`, which come from `add_gain_and_key_columns` and belong to `chunks`, a mapping by ID.

    Return them without those of chunks that failed, these chunks' problems, and the number of segments whose features
    were extracted.
    """
    feature_stores = _open_feature_stores(ranker, context)
    score_store = _open_score_store(ranker, feature_stores, context)
    problems: list[Problem] = []
    extracted_count, scores = 0, score_store.read(segments["key"])
    for _ in range(len(feature_stores) + 2):  # a corrupt store is detected only when it is read, and needs a retry
        unscored = segments.join(scores, on="key", how="anti", maintain_order="left").unique("key", maintain_order=True)
        if unscored.is_empty():
            break
        count, failures = _extract_missing_features(unscored, chunks, ranker, feature_stores, score_store, context)
        extracted_count += count
        problems += failures.values()
        segments = segments.filter(~pl.col("chunk").is_in(list(failures)))
        if not ranker.reads_frames:
            with threadpool_limits(context.max_workers, "blas"):
                _score_stored_vectors_into_cache(unscored["key"], ranker, feature_stores, score_store)
        scores = score_store.read(segments["key"])
    if not segments.join(scores, on="key", how="anti").is_empty():
        raise QaprefError(
            f"The entries saved in the cache {context.cache_directory} cannot be read back. "
            "Check its disk, or use another cache directory."
        )
    score_store.touch(segments["key"])
    for store in feature_stores:
        store.touch(segments["key"])
    return segments.join(scores, on="key", maintain_order="left"), problems, extracted_count


def _open_feature_stores(ranker: Ranker, context: TaskContext) -> list[VectorStore]:
    """Open a store for each feature set of `ranker`, and warn if its extractor's version differs from training's."""
    stores = [VectorStore(context.cache_directory / "features", feature_set) for feature_set in ranker.features]
    for store, entry in zip(stores, ranker.manifest.features, strict=True):
        if store.directory.name != entry.version:
            log_message(
                f"Warning: the ranker was trained on {entry.version}, not {store.directory.name}. Scores may shift."
            )
    return stores


def _open_score_store(ranker: Ranker, feature_stores: list[VectorStore], context: TaskContext) -> KeyValueStore:
    """Open the cache of the scores of `ranker`, so that a new query need not read gigabytes of feature vectors."""
    versions = [ranker.manifest.digest, *(store.directory.name for store in feature_stores)]
    version_hash = hashlib.sha256(" ".join(versions).encode()).hexdigest()[:16]
    columns = {"scores": get_per_attribute_array_dtype("scores", len(ranker.attributes))}
    return KeyValueStore(context.cache_directory / "scores" / version_hash, columns)


def _extract_missing_features(
    segments: pl.DataFrame,
    chunks: dict[str, Chunk],
    ranker: Ranker,
    feature_stores: list[VectorStore],
    score_store: KeyValueStore,
    context: TaskContext,
) -> tuple[int, dict[str, Problem]]:
    """Extract and store the features that `segments` lack.

    Return the number of segments that were extracted, and the problem of each failed chunk by its ID.
    """
    missing_keys = {store.feature_set: set(store.find_missing_keys(segments["key"])) for store in feature_stores}
    requests: dict[str, list[ExtractionRequest]] = {}
    for chunk_id, key, first, last, gain in segments.select("chunk", "key", "first", "last", "gain").iter_rows():
        if feature_sets := tuple(feature_set for feature_set, keys in missing_keys.items() if key in keys):
            requests.setdefault(chunk_id, []).append(ExtractionRequest(key, first, last, gain, feature_sets))
    failures = {}

    def store_features_and_record_failures(results: list[ChunkFeatures]) -> None:
        _store_vectors_or_frame_scores(results, ranker, feature_stores, score_store)
        for result in results:
            if result.problem:
                failures[result.chunk.id] = build_chunk_failure_problem(result.chunk, result.problem)

    if any(feature_set.encoder for feature_set in missing_keys):
        context = context._replace(max_workers=1)  # one copy of the model, which uses all cores or the GPU
    shared_arguments = (context.cache_directory / "features", ranker.device, uuid.uuid4().hex)
    tasks = [(chunks[chunk_id], chunk_requests, *shared_arguments) for chunk_id, chunk_requests in requests.items()]
    run_chunk_tasks(
        "Scoring",
        extract_chunk_features,
        tasks,
        store_features_and_record_failures,
        context,
        lambda result: len(requests[result.chunk.id]),
    )
    return sum(len(requests[chunk_id]) for chunk_id in requests if chunk_id not in failures), failures


def _store_vectors_or_frame_scores(
    results: list[ChunkFeatures], ranker: Ranker, feature_stores: list[VectorStore], score_store: KeyValueStore
) -> None:
    """Store the vectors of `results`. For frames, which are too large to cache, store the scores instead."""
    frames = {}
    for store in feature_stores:
        features = {
            key: row for result in results for key, row in result.by_feature_set.get(store.feature_set, {}).items()
        }
        if store.feature_set.frames:
            frames[store] = features
        else:
            store.add(list(features), list(features.values()))
    if keys := list(next(iter(frames.values()), ())):
        with suppress(MissingVectorsError):
            inputs = [
                [frames[store][key] for key in keys] if store in frames else store.read(keys)
                for store in feature_stores
            ]
            score_store.add({"key": keys, "scores": ranker.compute_ensemble_scores(inputs)})


def _score_stored_vectors_into_cache(
    keys: pl.Series, ranker: Ranker, feature_stores: list[VectorStore], score_store: KeyValueStore
) -> None:
    """Store the scores of those `keys` whose vectors can be read from `feature_stores`."""
    keys = keys.filter(~keys.is_in([key for store in feature_stores for key in store.find_missing_keys(keys)]))
    for file_keys in keys.to_frame("key").iter_slices(_SCORES_PER_FILE):
        scored_batches = []
        for batch in file_keys.iter_slices(MAX_BUFFERED_VECTORS):
            with suppress(MissingVectorsError):
                scores = ranker.compute_ensemble_scores([store.read(batch["key"]) for store in feature_stores])
                scored_batches.append(batch.with_columns(scores=pl.Series(scores)))
        if scored_batches:
            score_store.add(pl.concat(scored_batches))
