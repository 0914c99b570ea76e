import json
from pathlib import Path

from qapref.pipeline.job_context import open_job_context
from qapref.ranker.export import export_ranker

with open_job_context(snakemake) as job:
    ranker_directory = export_ranker(job.study, job.result_paths)
    checksums = json.loads(Path(snakemake.output.ranker).read_bytes())["sha256"]
    job.undeclared_outputs = [ranker_directory / file_name for file_name in checksums]
