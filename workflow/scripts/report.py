from qapref.pipeline.job_context import open_job_context
from qapref.report.html_report import write_report

with open_job_context(snakemake) as job:
    job.undeclared_outputs = write_report(job.study, job.result_paths)
