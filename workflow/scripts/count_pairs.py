import polars as pl

from qapref.labels.pair_counts import concatenate_and_validate_pair_counts
from qapref.pipeline.job_context import open_job_context
from qapref.tables.csv_writer import write_spreadsheet_safe_csv

with open_job_context(snakemake) as job:
    counts_by_method = {
        method.name: pl.read_parquet(list(snakemake.input[f"counts_{method_index}"]), glob=False)
        for method_index, method in enumerate(job.study.methods)
        if method.labels
    }
    table = concatenate_and_validate_pair_counts(job.study, counts_by_method)
    table.write_parquet(snakemake.output.table)
    write_spreadsheet_safe_csv(table, snakemake.output.csv)
