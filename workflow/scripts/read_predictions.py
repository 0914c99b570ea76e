import json
from pathlib import Path

import polars as pl

from qapref.evaluation.external_predictions import read_predictions
from qapref.pipeline.job_context import open_job_context

with open_job_context(snakemake) as job:
    paths_by_method = {method: Path(path) for method, path in snakemake.params.prediction_paths}
    ground_truth = pl.read_parquet(snakemake.input.ground_truth, glob=False)
    predictions, notes = read_predictions(paths_by_method, job.corpora, ground_truth)
    predictions.write_parquet(snakemake.output.predictions)
    Path(snakemake.output.notes).write_text(json.dumps(notes))
    for note in notes:
        job.print_and_log_message(note)
