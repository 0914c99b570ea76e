from pathlib import Path

import polars as pl

from qapref.pipeline.job_context import open_job_context
from qapref.ranker.transfer import check_leakage_and_describe_fallback

with open_job_context(snakemake) as job:
    ground_truth = pl.read_parquet(snakemake.input.ground_truth, glob=False)
    audit_paths = zip(snakemake.params.corpus_names, snakemake.input.audits, strict=True)
    audits = {corpus_name: pl.read_parquet(path, glob=False) for corpus_name, path in audit_paths}
    message = check_leakage_and_describe_fallback(
        snakemake.params.ranker, ground_truth, audits, **snakemake.params.ranker_usage
    )
    Path(snakemake.output.leakage).write_text(message or "", encoding="utf-8")
    if message:
        job.print_and_log_message(message)
