import polars as pl

from qapref.pipeline.job_context import open_job_context
from qapref.training.score_aggregation import collect_learning_curves, collect_scores

with open_job_context(snakemake) as job:
    attributes_by_corpus = {name: corpus.attributes for name, corpus in job.corpora.items()}
    prediction_paths = list(snakemake.input.predictions)
    predictions = pl.read_parquet(prediction_paths, glob=False) if prediction_paths else None
    scores = collect_scores(job.study, job.result_paths, attributes_by_corpus, predictions)
    scores.filter(part="test").drop("part").write_parquet(snakemake.output.test_scores)
    scores.filter(part="dev").drop("part").write_parquet(snakemake.output.dev_scores)
    collect_learning_curves(job.study, job.result_paths).write_parquet(snakemake.output.curves)
