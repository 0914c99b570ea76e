"""Needs the ratings and the split. Makes the train pairs of each label setting, in compact form, and labels.csv."""


rule pairs:
    """Apply one label setting to one fold."""
    input:
        corpora=plan.list_corpus_output_paths(),
        split=rules.split.output.split,
    output:
        pairs=f"{WORK}/pairs/{{labels}}-fold{{fold}}.parquet",
        counts=f"{WORK}/counts/{{labels}}-fold{{fold}}.parquet",
    log:
        f"{LOGS}/pairs/{{labels}}-fold{{fold}}.log",
    resources:
        **build_resource_callbacks(estimator.estimate_ratings_job),
    params:
        labels=lambda wildcards: dump_sorted_json(plan.labels[wildcards.labels].model_dump()),
        settings=lambda wildcards: plan.dump_study_settings_for_labels(wildcards.labels),
        code=get_script_version("pairs"),
    run:
        run_script("pairs", locals())


rule count_pairs:
    """Tabulate each method's number of train pairs, and stop the run if a method has none."""
    input:
        split=rules.split.output.split,
        **{
            f"counts_{method_index}": expand(
                rules.pairs.output.counts, labels=get_labels_key(method.labels), fold=study.folds
            )
            for method_index, method in enumerate(study.methods)
            if method.labels
        },
    output:
        csv=f"{STUDY}/labels.csv",
        table=f"{WORK}/labels.parquet",
    log:
        f"{LOGS}/count_pairs.log",
    localrule: True
    params:
        settings=make_literal_param(plan.dump_settings("methods")),
        code=get_script_version("count_pairs"),
    run:
        run_script("count_pairs", locals())
