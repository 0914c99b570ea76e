"""Needs the user's corpus files. Makes their tables, shared by all studies, and this study's split."""


rule ingest:
    """Read a corpus into tables of clips and ratings."""
    output:
        clips=f"{CORPUS}/clips.parquet",
        ratings=f"{CORPUS}/ratings.parquet",
        comparisons=f"{CORPUS}/comparisons.parquet",
        exclusions=f"{CORPUS}/exclusions.parquet",
        metadata=f"{CORPUS}/corpus.json",
    log:
        f"{CORPUS}/logs/ingest.log",
    resources:
        **build_resource_callbacks(estimator.estimate_ingest),
    params:
        corpus=lambda wildcards: plan.dump_import_settings(wildcards.corpus),
        code=get_script_version("ingest"),
    run:
        run_script("ingest", locals())


rule audit:
    """Decode each clip's audio once, to hash it and to check that it is usable."""
    input:
        clips=rules.ingest.output.clips,
    output:
        audit=f"{CORPUS}/audit.parquet",
    log:
        f"{CORPUS}/logs/audit.log",
    threads: min(count_usable_cores(), 8)
    resources:
        **build_resource_callbacks(estimator.estimate_audit),
    params:
        corpus_name=lambda wildcards: plan.corpora_by_directory[wildcards.corpus].name,
        code=get_script_version("audit"),
    run:
        run_script("audit", locals())


AUDIT_PATHS = plan.list_corpus_output_paths(["audit.parquet"]) if study.needs_audio else []
FEATURE_TABLE_PATHS = sorted(str(feature_set.table) for feature_set in study.feature_sets if feature_set.table)
SPLIT_CORPUS_KEYS = ["use", "unknown_speakers", "audio", "speakers", "speakers_of"]


rule split:
    """Assign speakers to train, dev and test, and compute each clip's ground truth."""
    input:
        corpora=plan.list_corpus_output_paths(),
        audits=AUDIT_PATHS,
    output:
        split=f"{STUDY}/split.parquet",
        ground_truth=f"{WORK}/truth.parquet",
        exclusions=f"{WORK}/left_out.parquet",
        dataset_size=str(estimator.sizes_file),
    log:
        f"{LOGS}/split.log",
    resources:
        **build_resource_callbacks(estimator.estimate_ratings_job),
    params:
        settings=make_literal_param(plan.dump_settings("split", "attributes", corpus_keys=SPLIT_CORPUS_KEYS)),
        has_trained_methods=bool(study.trained_methods),
        feature_table_paths=make_literal_param(FEATURE_TABLE_PATHS),
        feature_table_signatures=hash_stat_signatures(FEATURE_TABLE_PATHS),
        code=get_script_version("split", "study_split"),
    run:
        run_script("split", locals())
