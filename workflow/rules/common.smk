"""Validates the study once, before any job, and defines the job plan and the helpers that all rule files use."""

import atexit
import json
import os
import sys
from pathlib import Path

from qapref.config.features import get_features_key
from qapref.config.registry import LOSSES, MODELS
from qapref.errors import QaprefError
from qapref.pipeline.change_detection import hash_stat_signatures
from qapref.pipeline.directory_ownership import load_result_paths, build_and_check_owner_record, write_owner_record
from qapref.pipeline.host_resources import count_usable_cores
from qapref.pipeline.job_plan import JobPlan, dump_sorted_json, get_labels_key
from qapref.pipeline.log_handler import LogHandler
from qapref.pipeline.resource_estimates import ResourceEstimator, build_resource_callbacks
from qapref.pipeline.run_reporter import RunReporter
from qapref.pipeline.script_runner import ScriptRunner
from qapref.pipeline.snakemake_patches import patch_snakemake
from qapref.pipeline.stale_locks import MAIN_PROCESS_VARIABLE, register_main_process
from qapref.pipeline.study_loading import load_study_from_snakemake_config, load_study_in_cluster_job, save_study_for_cluster_jobs
from qapref.result_paths import ResultPaths
from qapref.storage.source_hash import hash_code_and_dependencies, hash_entry_point_code

WORKFLOW_ROOT = Path(str(workflow.current_basedir)).parents[1]
IS_STANDALONE = Path(str(workflow.basedir)) == WORKFLOW_ROOT  # and not a module of another workflow
DEMO_PATH = WORKFLOW_ROOT / "config/config.yaml"

if IS_STANDALONE:
    # `config` holds Snakemake's parse of the files, in which the text 007 has become the integer 7.
    config_values, config_paths = dict(workflow.config_settings.config), workflow.overwrite_configfiles
else:
    config_values, config_paths = config, []
try:
    if workflow.is_main_process:
        study, study_file = load_study_from_snakemake_config(config_values, config_paths, DEMO_PATH)
        directory_owner = build_and_check_owner_record(study, study_file or Path(workflow.main_snakefile))
        result_paths = ResultPaths(study.study, corpus_directories=directory_owner.corpus_directories)
    else:
        study = load_study_in_cluster_job() if IS_STANDALONE else None
        if study is None:
            study, _ = load_study_from_snakemake_config(config_values, config_paths, DEMO_PATH)
        result_paths = load_result_paths(study.study)
except QaprefError as error:
    sys.exit(f"qapref: {error}")

plan = JobPlan(study, result_paths)
estimator = ResourceEstimator(plan)
config["study"] = study.study
STUDY = str(result_paths.study_directory)
WORK = str(result_paths.work_directory)
LOGS = str(result_paths.study_directory / "logs")
CORPUS = str(result_paths.root / "corpora" / "{corpus}")


def make_literal_param(value):
    """Return a param function for `value`, so that Snakemake does not parse braces in the user's text as wildcards."""
    return lambda _: value


def get_script_version(script_name, *pipeline_modules):
    """Return the code version of the script `script_name`. As a param, it reruns the rule when that code changes.

    A code version does not follow imports into `qapref.pipeline`, so `pipeline_modules` must name the modules of that
    package which compute the script's result.
    """
    script_version = hash_code_and_dependencies(WORKFLOW_ROOT / f"workflow/scripts/{script_name}.py")
    return script_version + hash_entry_point_code(*(f"qapref.pipeline.{name}" for name in pipeline_modules))


def get_model_versions(model_names):
    """Return the code versions of the models `model_names`, which scripts load by name from the registry."""
    entries = [MODELS[name] for name in sorted(set(model_names))]
    return hash_entry_point_code(*(name for entry in entries for name in (entry.entry_point, entry.inference_entry_point)))


wildcard_constraints:
    corpus="[^/]+",
    method="[^/]+",
    fold=r"\d+",
    seed=r"\d+",
    shard=r"\d+",


dag_settings, output_settings = workflow.dag_settings, workflow.output_settings
log_handlers = workflow.logger_manager.get_log_handlers()
log_handler = next((handler for handler in log_handlers if isinstance(handler, LogHandler)), None)
is_terse = IS_STANDALONE and log_handler is not None and not output_settings.verbose
reporter = RunReporter(
    result_paths,
    is_whole_study=not (dag_settings and (dag_settings.targets or dag_settings.until or dag_settings.omit_from)),
    has_ranker=bool(study.trained_methods),
    is_terse=is_terse,
    is_quiet=bool(output_settings.quiet),
)
if is_terse:
    log_handler.reporter = reporter
run_script = ScriptRunner(WORKFLOW_ROOT / "workflow/scripts", study.study, reporter).run_script
workflow.register_resource("machine", sys.maxsize)
if workflow.is_main_process and not output_settings.dryrun:
    os.environ[MAIN_PROCESS_VARIABLE] = json.dumps(register_main_process())
    atexit.register(reporter.stop_progress_and_print_outcome)


def prepare_run(stale_outputs):
    """Take ownership of the study directory, and rename the report if it depends on any of `stale_outputs`."""
    write_owner_record(directory_owner, result_paths)
    if result_paths.report.exists() and any(map(plan.is_report_dependency, stale_outputs)):
        result_paths.report.replace(result_paths.outdated_report)
    if workflow.non_local_exec:
        save_study_for_cluster_jobs(study)


patch_snakemake(workflow, WORKFLOW_ROOT / "workflow/rules", prepare_run, reporter)


onstart:
    reporter.install_signal_handlers()


onsuccess:
    reporter.has_succeeded = True
