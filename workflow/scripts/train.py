import json
import shutil
from pathlib import Path

import polars as pl

from qapref.config.features import FeatureSet
from qapref.labels.pair_serialization import read_pairs
from qapref.models.fitted_model import save_models
from qapref.pipeline.job_context import open_job_context
from qapref.pipeline.training_inputs import TrainingInputLoader, format_training_label
from qapref.progress import ProgressReporter
from qapref.training.train_method import train_method

with open_job_context(snakemake) as job:
    method_name = snakemake.wildcards.method
    seed, fold = int(snakemake.wildcards.seed), int(snakemake.wildcards.fold)
    settings = json.loads(snakemake.params.method)
    features = tuple(map(FeatureSet.model_validate_json, snakemake.params.features))
    augmented_features = [
        tuple(map(FeatureSet.model_validate_json, feature_list)) for feature_list in snakemake.params.augmented_features
    ]
    ground_truth = pl.read_parquet(snakemake.input.ground_truth, glob=False)
    label = format_training_label(method_name, seed, fold, is_cross_validation=bool(ground_truth["fold"].max()))
    clips = ground_truth.filter(fold=fold)
    del ground_truth  # releases the rows of the other folds

    standardizer_path = Path(snakemake.input.standardizer)
    loader = TrainingInputLoader(settings, features, clips, job.result_paths.feature_store, standardizer_path)
    warm_start_models = []
    if snakemake.params.start_from:
        warm_start_models = loader.load_warm_start_models(snakemake.params.start_from, Path(snakemake.input.leakage))
    checkpoint_directory = job.result_paths.get_checkpoint_directory(method_name, seed, fold)
    result = train_method(
        **settings,
        seed=seed,
        subspace=loader.load_training_subspace(Path(snakemake.input.subspace)),
        inputs=loader.load_clip_features(Path(snakemake.input.matrix), is_warm_start=bool(warm_start_models)),
        clips=clips,
        pairs=read_pairs(snakemake.input.pairs, clips.filter(part="train")["clip"]) if snakemake.input.pairs else None,
        progress=ProgressReporter(f"Training {label}"),
        features=loader.pin_encoder_revisions(),
        augmented_features=loader.load_augmented_matrices(augmented_features),
        warm_start_models=warm_start_models,
        log_note=lambda note: job.print_and_log_message(f"Training {label}: {note}"),
        checkpoint_directory=checkpoint_directory / job.job_hash,
    )
    save_models(snakemake.output.model, result.models)
    result.scores.write_parquet(snakemake.output.scores)
    result.curves.write_parquet(snakemake.output.curves)
    shutil.rmtree(checkpoint_directory, ignore_errors=True)
    job.print_and_log_message(f"Trained {label}: {result.summary}", routine=True)
