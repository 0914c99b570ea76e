"""The segmentation stage: reads each chunk's segments from the cache, and runs `segment_chunk` for the rest."""

import polars as pl

from qapref.retrieval.chunk_segmentation import ChunkSegments, compute_segmentation_code_hash, segment_chunk
from qapref.retrieval.chunk_tasks import TaskContext, run_chunk_tasks
from qapref.retrieval.chunking import Chunk
from qapref.retrieval.problems import Problem, build_chunk_failure_problem, list_chunk_damage_problems
from qapref.retrieval.segments import (
    CHUNK_COLUMNS,
    DETECTED_COLUMNS,
    Segment,
    get_segment_schema,
    select_and_cast_segment_columns,
)
from qapref.storage.key_value_store import KeyValueStore

_STORE_COLUMNS = {
    "segments": pl.List(pl.Struct(get_segment_schema(Segment._fields))),
    "damage": pl.List(pl.List(pl.Float64)),
}


def segment_chunks(chunks: list[Chunk], context: TaskContext) -> tuple[pl.DataFrame, dict[str, list[Problem]]]:
    """Return the segments of `chunks`, with `DETECTED_COLUMNS`, and the problems of each chunk by its ID.

    A chunk that failed is not cached, so the next run retries it.
    """
    store = KeyValueStore(context.cache_directory / "segments" / compute_segmentation_code_hash(), _STORE_COLUMNS)
    chunk_ids = [chunk.id for chunk in chunks]
    cached = store.read(chunk_ids)
    store.touch(chunk_ids)
    tables, failures = [cached], {}

    def cache_segments_and_record_failures(results: list[ChunkSegments]) -> None:
        """Cache the segments of each successful result, and record each failure."""
        rows = []
        for result in results:
            if result.problem:
                failures[result.chunk.id] = build_chunk_failure_problem(result.chunk, result.problem)
            else:
                fields = [segment._asdict() for segment in result.segments]
                rows.append({"key": result.chunk.id, "segments": fields, "damage": list(map(list, result.gaps))})
        tables.append(pl.DataFrame(rows, cached.schema))
        store.add(tables[-1])

    cached_ids = set(cached["key"])
    tasks = [(chunk,) for chunk in chunks if chunk.id not in cached_ids]
    run_chunk_tasks("Finding speech", segment_chunk, tasks, cache_segments_and_record_failures, context)
    chunk_results = pl.concat(tables).rename({"key": "chunk"})

    gaps = dict(chunk_results.select("chunk", "damage").iter_rows())
    problems = {chunk.id: list_chunk_damage_problems(chunk, gaps.get(chunk.id, [])) for chunk in chunks}
    for chunk_id, failure in failures.items():
        problems[chunk_id].append(failure)

    chunk_table = pl.DataFrame(
        [(chunk.id, chunk.file, chunk.track, chunk.is_unsegmented, chunk.stream_info._asdict()) for chunk in chunks],
        schema=get_segment_schema(CHUNK_COLUMNS),
        orient="row",
    )
    segments = (
        chunk_results.filter(pl.col("segments").list.len() > 0).drop("damage").explode("segments").unnest("segments")
    )
    segments = chunk_table.join(segments, on="chunk", maintain_order="left_right")
    return select_and_cast_segment_columns(segments, DETECTED_COLUMNS), problems
