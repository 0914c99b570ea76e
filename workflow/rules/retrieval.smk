"""Needs the models and their scores. Makes the ranker, and for a `retrieve` section the results of `qapref rank`."""

TRAINED_MODEL_NAMES = [method.model for method in study.trained_methods]
TRAINING_FEATURE_SETS = dict.fromkeys(
    feature_set for method in study.trained_methods for feature_set in method.input_feature_sets
)


rule export_ranker:
    """Export the models with the best dev scores to a self-contained ranker directory."""
    input:
        plan.list_model_paths(".safetensors"),
        expand(rules.prepare.output, features=plan.feature_lists, fold=study.folds),
        rules.collect_scores.output.test_scores,
        rules.collect_scores.output.dev_scores,
        rules.split.output.split,
        AUDIT_PATHS,
        store=list_vector_shard_paths(TRAINING_FEATURE_SETS),
    output:
        ranker=update(f"{STUDY}/ranker/ranker.json"),
    log:
        f"{LOGS}/export_ranker.log",
    resources:
        **build_resource_callbacks(estimator.estimate_export_ranker),
    params:
        settings=make_literal_param(
            plan.dump_settings("methods", "seeds", "split.folds", "ranker_mb", corpus_keys=["use"])
        ),
        code=get_script_version("export_ranker") + get_model_versions(TRAINED_MODEL_NAMES),
    run:
        run_script("export_ranker", locals())


if study.retrieve:
    from qapref.config.retrieval import SearchSettings
    from qapref.retrieval.file_discovery import hash_audio_paths_and_stats

    RETRIEVAL_CACHE = str(result_paths.root / "retrieval-cache")

    rule list_recordings:
        """List the unlabelled audio files, with their durations."""
        output:
            recordings=f"{WORK}/retrieval/recordings.parquet",
            hours=str(estimator.hours_file),
        log:
            f"{LOGS}/retrieval/list_recordings.log",
        resources:
            **build_resource_callbacks(estimator.estimate_list_recordings),
        params:
            audio=make_literal_param([str(path) for path in study.retrieve.audio]),
            audio_signatures=lambda _: hash_audio_paths_and_stats(study.retrieve.audio),
            cache_directory=RETRIEVAL_CACHE,
            code=get_script_version("list_recordings"),
        run:
            run_script("list_recordings", locals())

    rule find_speech:
        """Segment one shard of the audio. A recording's level, and so its gain, depends on all its segments."""
        input:
            ranker=rules.export_ranker.output.ranker,
            recordings=rules.list_recordings.output.recordings,
        output:
            segment_count=f"{WORK}/retrieval/speech{{shard}}.txt",
        log:
            f"{LOGS}/retrieval/find_speech{{shard}}.log",
        resources:
            **build_resource_callbacks(estimator.estimate_find_speech),
        params:
            unsegmented=study.retrieve.whole,
            shard_count=study.retrieve.shards,
            cache_directory=RETRIEVAL_CACHE,
            code=get_script_version("find_speech"),
        run:
            run_script("find_speech", locals())

    rule scan:
        """Score one shard of the segments. The cache is undeclared, so no rerun deletes it."""
        input:
            ranker=rules.export_ranker.output.ranker,
            recordings=rules.list_recordings.output.recordings,
            speech=expand(rules.find_speech.output.segment_count, shard=range(study.retrieve.shards)),
        output:
            segments=f"{WORK}/retrieval/segments{{shard}}.parquet",
            skipped=f"{WORK}/retrieval/skipped{{shard}}.parquet",
        log:
            f"{LOGS}/retrieval/scan{{shard}}.log",
        resources:
            **build_resource_callbacks(estimator.estimate_scan),
        params:
            unsegmented=study.retrieve.whole,
            calibrated=study.retrieve.calibrated,
            device=lambda wildcards: estimator.estimate_scan(wildcards).device,
            shard_count=study.retrieve.shards,
            cache_directory=RETRIEVAL_CACHE,
            code=get_script_version("scan") + get_model_versions(TRAINED_MODEL_NAMES),
        run:
            run_script("scan", locals())

    rule retrieve:
        """Rank all segments by the query, and write the tables and the page."""
        input:
            ranker=rules.export_ranker.output.ranker,
            recordings=rules.list_recordings.output.recordings,
            segments=expand(rules.scan.output.segments, shard=range(study.retrieve.shards)),
            skipped=expand(rules.scan.output.skipped, shard=range(study.retrieve.shards)),
        output:
            ranking=update(f"{STUDY}/retrieval/ranking.csv"),
            page=update(f"{STUDY}/retrieval/ranking.html"),
        log:
            f"{LOGS}/retrieval/retrieve.log",
        resources:
            **build_resource_callbacks(estimator.estimate_retrieve),
        params:
            search=make_literal_param(study.retrieve.model_dump_json(include=set(SearchSettings.model_fields))),
            cache_directory=RETRIEVAL_CACHE,
            cache_limit=study.retrieve.cache_limit,
            code=get_script_version("retrieve"),
        run:
            run_script("retrieve", locals())
