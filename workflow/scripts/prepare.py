from pathlib import Path

import polars as pl

from qapref.config.features import FeatureSet
from qapref.features.fold_inputs import save_fold_inputs
from qapref.features.matrix import build_fold_inputs_and_standardizer
from qapref.features.subspace import TrainingSubspace, save_subspace
from qapref.pipeline.job_context import open_job_context

with open_job_context(snakemake) as job:
    fold_clips = pl.read_parquet(snakemake.input.split, glob=False).filter(fold=int(snakemake.wildcards.fold))
    features = tuple(map(FeatureSet.model_validate_json, snakemake.params.features))
    matrix, standardizer = build_fold_inputs_and_standardizer(features, fold_clips, job.result_paths.feature_store)
    standardizer.save(Path(snakemake.output.standardizer))
    subspace = TrainingSubspace.from_matrix(matrix, fold_clips.filter(part="train").height)
    save_subspace(subspace, Path(snakemake.output.subspace))
    save_fold_inputs(matrix, Path(snakemake.output.matrix), bool(subspace))
