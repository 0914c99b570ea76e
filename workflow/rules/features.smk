"""Needs the audits and the split. Fills the feature store, and makes a matrix for each feature list and fold."""

from importlib.metadata import version

from qapref.features.encoder_download import list_model_files

SHARDS = str(result_paths.shard_directory)
LABELS_CHECKED_MARKER = f"{SHARDS}/{{feature_set}}.cleared"


def dump_feature_set(wildcards):
    return plan.feature_sets[wildcards.feature_set].model_dump_json(exclude_defaults=True)


def dump_feature_list(features):
    return [feature_set.model_dump_json(exclude_defaults=True) for feature_set in features]


def list_shard_paths(features):
    """Return the outputs of `extract` for `features`. A feature table is not extracted, and has none."""
    keys = [feature_set.key for feature_set in features if not feature_set.table]
    return expand(rules.extract.output.shard, feature_set=keys, shard=range(study.shards))


def list_vector_shard_paths(features):
    """Return a rule's input `store`: vector shards, which need only exist, as `prepare`'s outputs identify them."""
    return list_shard_paths(feature_set for feature_set in features if not feature_set.frames)


def has_encoder(wildcards):
    return plan.feature_sets[wildcards.feature_set].encoder is not None


def get_encoder_revision_path(wildcards):
    return rules.download_encoder.output.revision.format(**wildcards) if has_encoder(wildcards) else []


def get_extraction_device(wildcards):
    return study.training.device if plan.feature_sets[wildcards.feature_set].runs_encoder else "cpu"


def hash_local_encoder_signatures(wildcards):
    """Return a hash of the sizes and timestamps of the encoder's files, if it is a local directory."""
    encoder_directory = plan.feature_sets[wildcards.feature_set].encoder_directory
    return hash_stat_signatures(list_model_files(encoder_directory) if encoder_directory else [])


def hash_feature_table_signatures(wildcards):
    features = plan.feature_lists[wildcards.features]
    return hash_stat_signatures(feature_set.table for feature_set in features if feature_set.table)


rule clear_extraction:
    """Delay the first extraction of a feature set until the labels are known to yield pairs.

    A marker that exists is no rule's output, so changed labels rerun nothing here. An `ancient` input fails:
    while its job is stale, Snakemake ignores changed params in every downstream job, training included.
    """
    input:
        labels=rules.count_pairs.output.csv,
    output:
        [
            touch(path)
            for path in expand(LABELS_CHECKED_MARKER, feature_set=plan.feature_sets)
            if not Path(path).exists()
        ],
    localrule: True


rule download_encoder:
    """Download an encoder on the submit host, and record its revision. Cluster jobs then need no network."""
    input:
        labels_checked=LABELS_CHECKED_MARKER,
    output:
        revision=f"{SHARDS}/{{feature_set}}.json",
        encoder_config=str(estimator.get_encoder_config_path("{feature_set}")),
    log:
        f"{LOGS}/extract/{{feature_set}}.log",
    localrule: True
    params:
        feature_set=dump_feature_set,
        encoder_signatures=hash_local_encoder_signatures,
        code=get_script_version("download_encoder"),
    run:
        run_script("download_encoder", locals())


rule extract:
    """Add one shard's missing features to the store. The store is undeclared, so no rerun deletes it."""
    input:
        audits=AUDIT_PATHS,
        encoder=get_encoder_revision_path,
        labels_checked=LABELS_CHECKED_MARKER,
    output:
        shard=f"{SHARDS}/{{feature_set}}-{{shard}}.txt",
    log:
        f"{LOGS}/extract/{{feature_set}}-{{shard}}.log",
    group:
        lambda wildcards: "extract_gpu" if get_extraction_device(wildcards) == "cuda" else "extract"
    resources:
        **build_resource_callbacks(estimator.estimate_extract),
    params:
        feature_set=dump_feature_set,
        device=get_extraction_device,
        opensmile_version=lambda wildcards: "" if has_encoder(wildcards) else version("opensmile"),
        shard_count=study.shards,
        code=get_script_version("extract"),
    run:
        run_script("extract", locals())


rule prepare:
    """Write one fold's vectors in the split's row order, standardized on its train clips, for `train` to memory-map.

    Frames stay in their store, so their matrix only lists the clips' keys. A small matrix is left empty if the fold
    has a training subspace.
    """
    input:
        split=rules.split.output.split,
        shards=lambda wildcards: list_shard_paths(plan.feature_lists[wildcards.features]),
    output:
        matrix=str(result_paths.get_matrix_path("{features}", "{fold}")),
        subspace=str(result_paths.get_subspace_path("{features}", "{fold}")),
        standardizer=str(result_paths.get_standardizer_path("{features}", "{fold}")),
    log:
        f"{LOGS}/prepare/{{features}}-fold{{fold}}.log",
    resources:
        **build_resource_callbacks(estimator.estimate_prepare),
    params:
        features=lambda wildcards: dump_feature_list(plan.feature_lists[wildcards.features]),
        feature_table_signatures=hash_feature_table_signatures,
        code=get_script_version("prepare"),
    run:
        run_script("prepare", locals())
