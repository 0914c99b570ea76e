import json
from pathlib import Path

import polars as pl

from qapref.pipeline.job_context import open_job_context
from qapref.pipeline.study_split import build_study_split

with open_job_context(snakemake) as job:
    audit_paths = zip(job.corpora, snakemake.input.audits, strict=False)  # a study without audio has no audits
    split = build_study_split(
        job.study,
        job.corpora,
        {corpus_name: pl.read_parquet(path, glob=False) for corpus_name, path in audit_paths},
        [Path(path) for path in snakemake.params.feature_table_paths],
        has_trained_methods=snakemake.params.has_trained_methods,
    )
    split.table.write_parquet(snakemake.output.split)
    split.exclusions.write_parquet(snakemake.output.exclusions)
    split.ground_truth.write_parquet(snakemake.output.ground_truth)
    Path(snakemake.output.dataset_size).write_text(json.dumps(split.dataset_size))
    for message in split.messages:
        job.print_and_log_message(message)
