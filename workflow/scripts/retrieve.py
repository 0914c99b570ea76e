from pathlib import Path

import polars as pl

from qapref.config.retrieval import SearchSettings
from qapref.pipeline.job_context import open_job_context
from qapref.ranker.inference import Ranker
from qapref.retrieval.cache_eviction import evict_cache_entries
from qapref.retrieval.result_export import write_search_results
from qapref.retrieval.search import SearchResult, merge_shard_search_results

with open_job_context(snakemake) as job:
    shard_paths = zip(snakemake.input.segments, snakemake.input.skipped, strict=True)
    shard_results = [
        SearchResult(pl.read_parquet(segments_path, glob=False), pl.read_parquet(skipped_path, glob=False))
        for segments_path, skipped_path in shard_paths
    ]
    result = merge_shard_search_results(pl.read_parquet(snakemake.input.recordings, glob=False), shard_results)
    page_path = Path(snakemake.output.page).absolute()
    settings = SearchSettings.model_validate_json(snakemake.params.search)
    ranker = Ranker.load(Path(snakemake.input.ranker).parent)
    cache_directory = Path(snakemake.params.cache_directory)
    write_search_results(ranker, result, settings, page_path.parent, cache_directory)
    start_time = Path(snakemake.input.recordings).stat().st_mtime
    evict_cache_entries(
        cache_directory, snakemake.params.cache_limit, run_start_time=start_time, setting_name="`retrieve.cache_limit`"
    )
    job.print_and_log_message(f"The ranking of {len(result.segments):,} segments is at {page_path}")
