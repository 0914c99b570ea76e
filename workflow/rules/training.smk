"""Needs the matrices and the pairs. Makes the models, and their scores on the dev and test clips."""

from qapref.config.pretrained_ranker import get_ranker_directory, get_ranker_key
from qapref.storage.output_manifest import hash_file

MODEL = f"{STUDY}/models/{{method}}/seed{{seed}}-fold{{fold}}"


def get_prepared_path(path_pattern, wildcards):
    """Return the output of `prepare` that matches `path_pattern`, for the method and the fold in `wildcards`."""
    features_key = get_features_key(plan.methods[wildcards.method].features)
    return path_pattern.format(features=features_key, fold=wildcards.fold)


def get_pairs_path(wildcards):
    labels = plan.methods[wildcards.method].labels
    return rules.pairs.output.pairs.format(labels=get_labels_key(labels), fold=wildcards.fold) if labels else []


def list_store_version_paths(wildcards):
    """Return the files that identify what a method reads from the store and the outputs of `prepare` do not identify.

    These are the shards of frames and of augmented copies, and the revision of an encoder that runs on waveforms.
    """
    method = plan.methods[wildcards.method]
    shard_paths = list_shard_paths(
        feature_set for feature_set in method.input_feature_sets if feature_set.frames or feature_set.altered
    )
    encoder_keys = [feature_set.key for feature_set in method.features if feature_set.encoder and feature_set.waveform]
    return shard_paths + expand(rules.download_encoder.output.revision, feature_set=encoder_keys)


def dump_augmented_features(wildcards):
    return list(map(dump_feature_list, plan.methods[wildcards.method].augmented_features))


def get_training_code_version(wildcards):
    """Return the code versions of the `train` script, and of the model and the loss of the method in `wildcards`."""
    method = plan.methods[wildcards.method]
    loss_version = hash_entry_point_code(LOSSES[method.loss].entry_point)
    return f"{get_script_version('train', 'training_inputs')} {get_model_versions([method.model])} {loss_version}"


def estimate_training_resources(wildcards):
    return estimator.estimate_train(wildcards, Path(get_prepared_path(rules.prepare.output.matrix, wildcards)))


def is_trained_on_gpu(wildcards):
    method = plan.methods[wildcards.method]
    return method.training.device == "cuda" and method.has_epochs


def hash_ranker_manifest(ranker_name):
    """Return the hash of the ranker's ranker.json, which lists its files' checksums, or None if `ranker_name` is."""
    return hash_file(get_ranker_directory(ranker_name) / "ranker.json") if ranker_name else None


def get_ranker_leakage_path(ranker_name):
    return result_paths.get_leakage_report_path(get_ranker_key(ranker_name)) if ranker_name else []


rule vet_ranker:
    """Check whether a ranker was trained on the study's clips. It runs first, so that leakage wastes no extraction."""
    input:
        ground_truth=rules.split.output.ground_truth,
        audits=AUDIT_PATHS,
    output:
        leakage=str(result_paths.get_leakage_report_path("{ranker}")),
    log:
        f"{LOGS}/vet_ranker/{{ranker}}.log",
    priority: 1
    resources:
        **build_resource_callbacks(estimator.estimate_ratings_job),
    params:
        ranker=lambda wildcards: plan.rankers[wildcards.ranker],
        ranker_hash=lambda wildcards: hash_ranker_manifest(plan.rankers[wildcards.ranker]),
        ranker_usage=lambda wildcards: study.get_method_names_using_ranker(plan.rankers[wildcards.ranker]),
        corpus_names=make_literal_param([corpus.name for corpus in study.corpora]),
        code=get_script_version("vet_ranker"),
    run:
        run_script("vet_ranker", locals())


rule apply_ranker:
    """Score the dev and test clips of every fold with a pretrained ranker, zero-shot."""
    input:
        ground_truth=rules.split.output.ground_truth,
        leakage=lambda wildcards: get_ranker_leakage_path(plan.zero_shot_methods[wildcards.method].ranker),
        shards=lambda wildcards: list_shard_paths(plan.zero_shot_methods[wildcards.method].features),
    output:
        scores=f"{WORK}/rankers/{{method}}.scores.parquet",
    log:
        f"{LOGS}/apply_ranker/{{method}}.log",
    resources:
        **build_resource_callbacks(estimator.estimate_apply_ranker),
    params:
        ranker=lambda wildcards: plan.zero_shot_methods[wildcards.method].ranker,
        ranker_hash=lambda wildcards: hash_ranker_manifest(plan.zero_shot_methods[wildcards.method].ranker),
        features=lambda wildcards: dump_feature_list(plan.zero_shot_methods[wildcards.method].features),
        code=get_script_version("apply_ranker") + get_model_versions(MODELS),
    run:
        run_script("apply_ranker", locals())


rule train:
    """Train one method with one seed, for all attributes at once. Checkpoints are undeclared, to survive a failure."""
    input:
        matrix=lambda wildcards: get_prepared_path(rules.prepare.output.matrix, wildcards),
        subspace=lambda wildcards: get_prepared_path(rules.prepare.output.subspace, wildcards),
        standardizer=lambda wildcards: get_prepared_path(rules.prepare.output.standardizer, wildcards),
        store=lambda wildcards: list_vector_shard_paths(plan.methods[wildcards.method].features),
        store_versions=list_store_version_paths,
        leakage=lambda wildcards: get_ranker_leakage_path(plan.methods[wildcards.method].start_from),
        pairs=get_pairs_path,
        ground_truth=rules.split.output.ground_truth,
    output:
        model=f"{MODEL}.safetensors",
        scores=f"{MODEL}.scores.parquet",
        curves=f"{MODEL}.curves.parquet",
    log:
        f"{LOGS}/train/{{method}}/seed{{seed}}-fold{{fold}}.log",
    group:
        lambda wildcards: "train_gpu" if is_trained_on_gpu(wildcards) else "train"
    resources:
        **build_resource_callbacks(estimate_training_resources),
    params:
        method=lambda wildcards: plan.dump_training_settings(wildcards.method),
        features=lambda wildcards: dump_feature_list(plan.methods[wildcards.method].features),
        augmented_features=dump_augmented_features,
        start_from=lambda wildcards: plan.methods[wildcards.method].start_from,
        start_from_hash=lambda wildcards: hash_ranker_manifest(plan.methods[wildcards.method].start_from),
        code=get_training_code_version,
    run:
        run_script("train", locals())


rule read_predictions:
    """Match external predictions to the test clips. It runs first, so that an invalid file wastes no training."""
    input:
        corpora=plan.list_corpus_output_paths(),
        ground_truth=rules.split.output.ground_truth,
    output:
        predictions=f"{WORK}/predictions.parquet",
        notes=f"{WORK}/predictions.json",
    log:
        f"{LOGS}/read_predictions.log",
    priority: 1
    resources:
        **build_resource_callbacks(estimator.estimate_ratings_job),
    params:
        prediction_paths=make_literal_param([[name, str(path)] for name, path in study.prediction_files.items()]),
        prediction_signatures=hash_stat_signatures(study.prediction_files.values()),
        settings=make_literal_param(plan.dump_settings()),
        code=get_script_version("read_predictions"),
    run:
        run_script("read_predictions", locals())


PREDICTION_OUTPUTS = rules.read_predictions.output if study.prediction_files else []


rule collect_scores:
    """Join the models' scores and learning curves, and average the seeds of each ensemble method."""
    input:
        corpora=plan.list_corpus_output_paths(),
        predictions=PREDICTION_OUTPUTS[:1],
        scores=plan.list_model_paths(".scores.parquet"),
        zero_shot_scores=expand(rules.apply_ranker.output.scores, method=plan.zero_shot_methods),
        curves=plan.list_model_paths(".curves.parquet"),
    output:
        test_scores=f"{STUDY}/scores.parquet",
        dev_scores=f"{WORK}/dev_scores.parquet",
        curves=f"{WORK}/curves.parquet",
    log:
        f"{LOGS}/collect_scores.log",
    resources:
        **build_resource_callbacks(estimator.estimate_scores_job),
    params:
        settings=make_literal_param(plan.dump_settings("methods", "seeds", "split.folds")),
        code=get_script_version("collect_scores"),
    run:
        run_script("collect_scores", locals())
