import shutil
from pathlib import Path

from qapref.config.features import FeatureSet
from qapref.features.encoder_download import download_encoder, locate_or_download_encoder
from qapref.pipeline.job_context import open_job_context

with open_job_context(snakemake) as job:
    feature_set = FeatureSet.model_validate_json(snakemake.params.feature_set)
    pinned_set = download_encoder(feature_set, job.result_paths.feature_store)
    Path(snakemake.output.revision).write_text(pinned_set.model_dump_json(exclude_defaults=True), encoding="utf-8")
    shutil.copyfile(locate_or_download_encoder(pinned_set)[0] / "config.json", snakemake.output.encoder_config)
    job.print_and_log_message(f"Encoder {pinned_set.encoder} is at revision {pinned_set.revision}")
