import polars as pl

from qapref.config.features import FeatureSet
from qapref.features.extraction import ENCODER_CACHE, extract_missing_shard_features
from qapref.features.store_factory import open_feature_store
from qapref.pipeline.job_context import open_job_context
from qapref.progress import ProgressReporter

with open_job_context(snakemake) as job:
    feature_set = FeatureSet.model_validate_json(snakemake.params.feature_set)
    shard_index, shard_count = int(snakemake.wildcards.shard), snakemake.params.shard_count
    progress = ProgressReporter(
        f"Extracting {feature_set.label}, shard {shard_index + 1} of {shard_count}", report_immediately=True
    )
    clips = pl.read_parquet(list(snakemake.input.audits), glob=False)
    keys = extract_missing_shard_features(
        clips,
        feature_set,
        job.result_paths.feature_store,
        shard_index=shard_index,
        shard_count=shard_count,
        device=snakemake.params.device,
        progress=progress,
        extractor_cache=ENCODER_CACHE,
    )
    # The header names the store's directory, so that other vectors of the same clips change the content of the file.
    store_name = open_feature_store(job.result_paths.feature_store, feature_set).directory.name
    keys.rename({"key": store_name}).write_csv(snakemake.output.shard)
