from pathlib import Path

from qapref.evaluation.subsets import build_clip_subset_table
from qapref.pipeline.job_context import open_job_context

with open_job_context(snakemake) as job:
    build_clip_subset_table(job.corpora, snakemake.params.subset_columns)  # raises for an unknown column
    Path(snakemake.output.marker).touch()
