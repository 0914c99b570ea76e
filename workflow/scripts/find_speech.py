from pathlib import Path

import polars as pl

from qapref.pipeline.job_context import open_job_context
from qapref.ranker.inference import Ranker
from qapref.retrieval.chunk_tasks import create_progress_logger
from qapref.retrieval.search import segment_shard_into_cache

with open_job_context(snakemake):
    shard_index, shard_count = int(snakemake.wildcards.shard), snakemake.params.shard_count
    segment_count = segment_shard_into_cache(
        Ranker.load(Path(snakemake.input.ranker).parent),
        pl.read_parquet(snakemake.input.recordings, glob=False),
        Path(snakemake.params.cache_directory),
        unsegmented=snakemake.params.unsegmented,
        shard_index=shard_index,
        shard_count=shard_count,
        progress=create_progress_logger(f", shard {shard_index + 1} of {shard_count}"),
    )
    Path(snakemake.output.segment_count).write_text(f"{segment_count} segments\n")
