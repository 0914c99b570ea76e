import polars as pl

from qapref.evaluation.method_comparison import compute_significance_and_verdict_tables
from qapref.pipeline.job_context import open_job_context
from qapref.tables.csv_writer import write_spreadsheet_safe_csv

with open_job_context(snakemake):
    metrics = pl.read_parquet(snakemake.input.metrics, glob=False)
    groups = pl.read_parquet(snakemake.input.groups, glob=False)
    tests, verdicts = compute_significance_and_verdict_tables(metrics, groups, snakemake.params.significance)
    tests.write_parquet(snakemake.output.tests)
    verdicts.write_parquet(snakemake.output.verdicts)
    write_spreadsheet_safe_csv(tests, snakemake.output.csv)
