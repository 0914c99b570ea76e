from pathlib import Path

import polars as pl

from qapref.pipeline.job_context import open_job_context
from qapref.ranker.inference import Ranker
from qapref.retrieval.chunk_tasks import create_progress_logger
from qapref.retrieval.search import segment_and_score_recordings

with open_job_context(snakemake) as job:
    shard_index, shard_count = int(snakemake.wildcards.shard), snakemake.params.shard_count
    result = segment_and_score_recordings(
        Ranker.load(Path(snakemake.input.ranker).parent, snakemake.params.device),
        pl.read_parquet(snakemake.input.recordings, glob=False),
        Path(snakemake.params.cache_directory),
        unsegmented=snakemake.params.unsegmented,
        calibrated=snakemake.params.calibrated,
        shard_index=shard_index,
        shard_count=shard_count,
        progress=create_progress_logger(f", shard {shard_index + 1} of {shard_count}"),
    )
    result.segments.write_parquet(snakemake.output.segments)
    result.skipped.write_parquet(snakemake.output.skipped)
    job.append_to_log(f"Extracted the features of {result.extracted_count:,} segments.")
