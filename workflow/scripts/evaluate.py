import polars as pl

from qapref.config.methods import LabelSettings
from qapref.evaluation.metric_tables import METRIC_COLUMNS
from qapref.evaluation.study_evaluation import evaluate_study
from qapref.pipeline.job_context import open_job_context
from qapref.tables.csv_writer import write_spreadsheet_safe_csv

with open_job_context(snakemake) as job:
    evaluation = evaluate_study(
        job.study,
        job.corpora,
        pl.read_parquet(snakemake.input.split, glob=False),
        pl.scan_parquet(snakemake.input.scores, glob=False),
        methods=snakemake.params.methods,
        prediction_methods=snakemake.params.prediction_methods,
        subset_columns=snakemake.params.subset_columns,
        labels=LabelSettings.model_validate_json(snakemake.params.labels),
    )
    evaluation.metrics.write_parquet(snakemake.output.metrics)
    evaluation.groups.write_parquet(snakemake.output.groups)
    evaluation.listeners.write_parquet(snakemake.output.human_baseline)
    write_spreadsheet_safe_csv(evaluation.metrics.select(METRIC_COLUMNS), snakemake.output.csv)
