"""Needs the test scores and the ratings. Makes the metrics, the tests between methods and the label diagnostics."""

# The raters' hotspots and the pair yield use the labels of the first QA method, preferably one outside a sweep.
QA_METHODS = [method for method in study.methods if method.labels and method.labels.rule == "qa"]
QA_METHODS.sort(key=lambda method: method.sweep is not None)
QA_LABELS = dump_sorted_json(QA_METHODS[0].labels.model_dump(exclude_defaults=True) if QA_METHODS else {})


rule check_subsets:
    """Validate the columns in `report.by`, so that a wrong one stops the run before training."""
    input:
        corpora=plan.list_corpus_output_paths(),
    output:
        marker=f"{WORK}/subsets.checked",
    log:
        f"{LOGS}/check_subsets.log",
    localrule: True
    priority: 1
    params:
        subset_columns=make_literal_param(list(study.report.by)),
        settings=make_literal_param(plan.dump_settings()),
        code=get_script_version("check_subsets"),
    run:
        run_script("check_subsets", locals())


rule evaluate:
    """Compute every metric of every model."""
    input:
        scores=rules.collect_scores.output.test_scores,
        split=rules.split.output.split,
        corpora=plan.list_corpus_output_paths(),
        subsets_checked=rules.check_subsets.output if study.report.by else [],
    output:
        csv=f"{STUDY}/metrics.csv",
        metrics=f"{WORK}/metrics.parquet",
        groups=f"{WORK}/groups.parquet",
        human_baseline=f"{WORK}/listeners.parquet",
    log:
        f"{LOGS}/evaluate.log",
    resources:
        **build_resource_callbacks(estimator.estimate_scores_job),
    params:
        methods=make_literal_param([method.name for method in study.methods]),
        prediction_methods=make_literal_param(
            [method.name for method in study.methods if method.predictions or method.ranker]
        ),
        subset_columns=make_literal_param(list(study.report.by)),
        labels=QA_LABELS,
        settings=make_literal_param(plan.dump_settings("attributes", corpus_keys=["threshold"])),
        code=get_script_version("evaluate"),
    run:
        run_script("evaluate", locals())


rule compare:
    """Run the significance tests for every ordered pair of methods."""
    input:
        metrics=rules.evaluate.output.metrics,
        groups=rules.evaluate.output.groups,
    output:
        csv=f"{STUDY}/tests.csv",
        tests=f"{WORK}/tests.parquet",
        verdicts=f"{WORK}/verdicts.parquet",
    log:
        f"{LOGS}/compare.log",
    localrule: True
    params:
        significance=study.report.significance,
        code=get_script_version("compare"),
    run:
        run_script("compare", locals())


rule diagnose:
    """Compute one corpus's rating statistics and inter-rater agreement."""
    input:
        corpora=plan.list_corpus_output_paths(),
    output:
        diagnostics=f"{WORK}/diagnostics/{{corpus}}.json",
    log:
        f"{LOGS}/diagnose/{{corpus}}.log",
    resources:
        **build_resource_callbacks(estimator.estimate_ratings_job),
    params:
        corpus_name=lambda wildcards: plan.corpora[wildcards.corpus].name,
        labels=QA_LABELS,
        settings=make_literal_param(plan.dump_settings("attributes", corpus_keys=["threshold"])),
        code=get_script_version("diagnose"),
    run:
        run_script("diagnose", locals())
