import polars as pl

from qapref.config.features import FeatureSet
from qapref.pipeline.job_context import open_job_context
from qapref.ranker.inference import Ranker
from qapref.ranker.transfer import score_zero_shot

with open_job_context(snakemake) as job:
    features = tuple(map(FeatureSet.model_validate_json, snakemake.params.features))
    ground_truth = pl.read_parquet(snakemake.input.ground_truth, glob=False)
    ranker = Ranker.load(snakemake.params.ranker, "cpu")
    scores = score_zero_shot(ranker, features, ground_truth, job.result_paths.feature_store)
    scores.write_parquet(snakemake.output.scores)
