"""Needs every table of the study. Makes report.html, figures/ and tables/."""


rule report:
    """Render the HTML report, with its figures and tables."""
    input:
        plan.list_corpus_output_paths(),
        AUDIT_PATHS,
        rules.split.output,
        rules.count_pairs.output,
        PREDICTION_OUTPUTS,
        list(map(get_ranker_leakage_path, study.rankers)),
        rules.collect_scores.output,
        rules.evaluate.output,
        rules.compare.output,
        expand(rules.diagnose.output, corpus=plan.corpora),
    output:
        page=f"{STUDY}/report.html",
    log:
        f"{LOGS}/report.log",
    resources:
        **build_resource_callbacks(estimator.estimate_scores_job),
    params:
        settings=make_literal_param(plan.dump_all_settings()),
        code=get_script_version("report"),
    run:
        run_script("report", locals())
