"""The only module that overrides Snakemake's internals, for behaviour that it has no setting or plugin for.

- Change detection by content. Snakemake compares modification times and metadata in `.snakemake`, and reruns every job
  downstream of one that ran, even if that rewrote identical bytes.
- Group jobs. Snakemake deletes the outputs of all members if one fails, and sums the resources that they share.
- `update` outputs without a rollback, which restores single files and so would mix two results.
- `run` directives in threads. `--force-use-threads` is not passed on to a group's submission, and as a module's
  requirement it would apply to the parent workflow's rules too.

Only qapref's rules are affected, also inside another workflow. Importing this module exits on an untested Snakemake.
"""

import math
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn, override

import snakemake

from qapref.pipeline import slurm
from qapref.pipeline.job_manifest import NOT_BUILT_REASON, JobManifest
from qapref.pipeline.resource_estimates import MACHINE_CAPACITY
from qapref.pipeline.run_reporter import PlannedJob, RunReporter

SUPPORTED_VERSION = "9.27"

StartCallback = Callable[[list[Path]], None]


def _exit_on_unsupported_snakemake(problem: str) -> NoReturn:
    sys.exit(
        f"qapref: Snakemake {snakemake.__version__} is not supported: {problem}. "
        f"Install a supported version with: pip install 'snakemake=={SUPPORTED_VERSION}.*'"
    )


if not snakemake.__version__.startswith(f"{SUPPORTED_VERSION}."):
    _exit_on_unsupported_snakemake(f"qapref overrides internals of version {SUPPORTED_VERSION}")
else:
    import snakemake.api  # must be first, to resolve the circular imports of the following modules
    from snakemake.dag import DAG
    from snakemake.io import is_flagged
    from snakemake.iocontainers import ResourceList
    from snakemake.jobs import GroupJob, Job, Reason


def patch_snakemake(workflow: Any, rules_directory: Path, on_start: StartCallback, reporter: RunReporter) -> None:
    """Patch the jobs of `workflow` whose rules are defined in `rules_directory`, and pass its plan to `reporter`.

    Once a real run holds the lock, `on_start` receives the outputs of all stale jobs, including those beyond `--until`.
    """
    for subclass in (_StaleReason, _Job, _GroupJob, _Dag):
        _require_attributes(subclass.__mro__[1], *_list_overridden_member_names(subclass))
    _require_attributes(Job, "_resources")
    _require_attributes(workflow, "_build_dag")
    build_dag = workflow._build_dag

    def build_patched_dag() -> None:
        dag = workflow.dag
        if not isinstance(dag, _Dag):
            _require_attributes(dag, "_reason", "_ready_jobs", "_running", "_group", "_len")
            _require_attributes(workflow.persistence, "backup_output")
            dag.__class__ = _Dag
            dag.initialize_patches()
        dag.rule_directories.add(rules_directory)
        dag.start_callbacks.append(on_start)
        dag.reporters.append(reporter)
        if hasattr(workflow.persistence, "_lockdir"):  # braces in its parent directories would be parsed as wildcards
            workflow.persistence._lockdir = os.path.relpath(workflow.persistence._lockdir)
        build_dag()

    workflow._build_dag = build_patched_dag


def _list_overridden_member_names(subclass: type) -> list[str]:
    members = vars(subclass).items()
    return [name for name, member in members if hasattr(getattr(member, "fget", member), "__override__")]


def _require_attributes(target: object, *names: str) -> None:
    target_type = target if isinstance(target, type) else type(target)
    for name in names:
        if not hasattr(target, name):
            _exit_on_unsupported_snakemake(f"it has no {target_type.__name__}.{name}")


class _StaleReason(Reason):
    __slots__ = ["description"]

    def __init__(self, description: str) -> None:
        super().__init__()
        self.description = description

    @override
    def __bool__(self) -> bool:
        return not self.finished

    @override
    def __str__(self) -> str:
        return self.description

    @override
    def get_names(self) -> list[str]:
        return ["changed inputs, settings or code"]


class _Job(Job):
    __slots__ = ()
    _resources: Any

    @property
    def manifest(self) -> JobManifest:
        return JobManifest(self.input, self.output, dict(self.params.items()))

    @property
    def overridden_resources(self) -> set[str]:
        """The resources that the user has set with `--set-resources`."""
        return set((self.dag.workflow.resource_settings.overwrite_resources or {}).get(self.rule.name, ()))

    @property
    @override
    def is_run(self) -> bool:
        return False  # so the local executor uses a thread, as for a `script` directive, and not a new Snakemake

    @property
    @override
    async def output_mintime(self) -> float:
        return math.inf  # no input is newer, so modification times trigger nothing

    @property
    @override
    def resources(self) -> Any:
        if self._resources is None:
            resources = slurm.resolve_gpu_request_and_partition(
                dict(super().resources.items()), self.overridden_resources
            )
            self._resources = ResourceList(fromdict=resources)
        return super().resources

    @override
    async def cleanup(self, skip_outputs: Any) -> None:
        """Remove outputs after a failure, except for `skip_outputs`, unless it was another group member's failure.

        An `update` output stays too: its job replaces it only once the new result is complete.
        """
        if not self.manifest.is_up_to_date():
            await super().cleanup([*skip_outputs, *(file for file in self.output if is_flagged(file, "update"))])


class _GroupJob(GroupJob):
    __slots__ = ()

    @property
    @override
    def resources(self) -> Any:
        members = []
        for job in self.jobs:
            is_estimated = isinstance(job, _Job) and not job.overridden_resources & {"mem", "mem_mb", "mem_mib"}
            shared_file = job.input.get("matrix") if is_estimated and job.resources.get("shared_mb") else None
            members.append(slurm.GroupMember(dict(job.resources.items()), shared_file))
        return ResourceList(fromdict=slurm.deduplicate_shared_resources(dict(super().resources.items()), members))


class _Dag(DAG):
    def initialize_patches(self) -> None:
        self.rule_directories: set[Path] = set()
        self.start_callbacks: list[StartCallback] = []
        self.reporters: list[RunReporter] = []
        self._stale_jobs: list[_Job] = []
        self._checked_attempts: set[tuple[Any, int]] = set()
        backup_output = self.workflow.persistence.backup_output

        def back_up_non_qapref_output(path: Path) -> None:
            """Back up `path` unless a qapref job writes it. A rollback would restore ranker.json without its models."""
            if not any(str(path) in job.output for job in self._patched_jobs):
                backup_output(path)

        self.workflow.persistence.backup_output = back_up_non_qapref_output

    @property
    def _patched_jobs(self) -> list[_Job]:
        return [job for job in self.jobs if isinstance(job, _Job)]

    @override
    async def new_job(self, rule: Any, *args: Any, **kwargs: Any) -> Any:
        job = await super().new_job(rule, *args, **kwargs)
        if type(job) is Job and rule.is_run and Path(str(rule.snakefile)).parent in self.rule_directories:
            job.__class__ = _Job
        return job

    @override
    async def incomplete_files(self) -> list[str]:
        patched_outputs = {file for job in self._patched_jobs for file in job.output}
        return [file for file in await super().incomplete_files() if file not in patched_outputs]

    @override
    async def update_needrun(self, create_inventory: bool = False) -> None:
        if self.workflow.is_main_process:
            for job in self._patched_jobs:
                if not self.finished(job) and (description := job.manifest.find_stale_reason()):
                    self._reason[job] = _StaleReason(description)
        await super().update_needrun(create_inventory)
        for job in self._patched_jobs:
            self.reason(job).no_metadata = False
        self._stale_jobs = [job for job in self._patched_jobs if self.needrun(job)]

    @override
    def set_until_jobs(self) -> None:
        """Apply `--until`, then clear its names, or Snakemake would start no job downstream of a named one."""
        super().set_until_jobs()
        self.untilrules: set = set()
        self.untilfiles: set = set()

    @override
    def update_groups(self) -> None:
        # A submission does not inherit its group, and would run the members serially within the time limit of one.
        is_submission = not (self.workflow.is_main_process or self.workflow.local_exec)
        if is_submission and len(members := self._patched_jobs) > 1:
            self.workflow.group_settings.group_components = {"submission": len(members)}
            for job in members:
                job.group = "submission"
        super().update_groups()
        for job, group in self._group.items():
            if isinstance(job, _Job):
                group.__class__ = _GroupJob

    @override
    async def postprocess(self, *args: Any, check_initial: bool = False, **kwargs: Any) -> None:
        await super().postprocess(*args, check_initial=check_initial, **kwargs)
        if not (check_initial and self.workflow.executor_plugin):
            return
        if not self.workflow.dryrun:
            self._prepare_execution()
        if self.workflow.is_main_process:
            jobs = [job for level in self.toposorted(set(self.needrun_jobs())) for job in sorted(level, key=str)]
            planned_jobs = [PlannedJob(job.jobid, job.rule.name, self._describe_run_reason(job)) for job in jobs]
            for reporter in self.reporters:
                reporter.print_plan_or_start_progress(planned_jobs, is_dry_run=self.workflow.dryrun)

    def _describe_run_reason(self, job: Job) -> str | None:
        reason = self.reason(job)
        if isinstance(reason, _StaleReason):
            return reason.description
        if reason.forced:
            return "it is forced"
        return NOT_BUILT_REASON if reason.missing_output else None

    def _prepare_execution(self) -> None:
        workflow = self.workflow
        if workflow.local_exec:
            workflow.register_resource("machine", MACHINE_CAPACITY)
        if not workflow.is_main_process:
            workflow.execution_settings.keep_going = True  # a group member's failure must not stop the others
            return
        if workflow.executor_plugin.name == "slurm":
            workflow.executor_plugin.executor = slurm.create_polling_executor_class(workflow.executor_settings)
        if workflow.touch:
            self._stale_jobs = []
        for job in self._stale_jobs:
            job.manifest.back_up_edited_outputs()
            if self.reason(job).forced and job in self.jobs:
                job.manifest.delete_manifest_file()
        for on_start in self.start_callbacks:
            on_start([Path(file) for job in self._stale_jobs for file in job.output])

    @override
    async def check_and_touch_output(self, job: Any, *args: Any, **kwargs: Any) -> None:
        """Check the outputs of `job` without touching them, which would invalidate their cached hashes."""
        if isinstance(job, _Job):
            kwargs |= {"no_touch": True, "check_output_mtime": False}
            if self.workflow.touch and all(Path(file).exists() for file in job.output):
                job.manifest.mark_up_to_date()
        await super().check_and_touch_output(job, *args, **kwargs)

    @property
    @override
    def ready_jobs(self) -> set:
        """The jobs whose inputs are built. Any that is up to date with these inputs is first marked as finished."""
        if self.workflow.scheduler and self.workflow.is_main_process and not self.workflow.dryrun:
            while unchecked := [job for job in self._ready_jobs if (job, job.attempt) not in self._checked_attempts]:
                for job in unchecked:
                    self._checked_attempts.add((job, job.attempt))
                    self._skip_up_to_date_jobs(job)
        return self._ready_jobs

    def _skip_up_to_date_jobs(self, ready_job: Any) -> None:
        """Mark `ready_job` as finished if it is up to date. If it is a group, do so for each member."""
        members = list(ready_job) if ready_job.is_group() else [ready_job]
        skipped: list[Job] = []
        for job in members:
            is_blocked = any(upstream in members and upstream not in skipped for upstream in self.dependencies[job])
            if isinstance(job, _Job) and not is_blocked and job.manifest.is_up_to_date():
                skipped.append(job)
        if not skipped:
            return
        self._ready_jobs.discard(ready_job)
        self._running.discard(ready_job)  # a failed attempt is still listed
        if remaining := [job for job in members if job not in skipped]:
            self._ready_jobs.add(self._create_job_subgroup(ready_job, remaining))
        finished_job = self._create_job_subgroup(ready_job, skipped) if ready_job.is_group() else ready_job
        self.register_running({finished_job})
        self.workflow.async_run(self.finish(finished_job))
        self._len -= len(skipped)
        for reporter in self.reporters:
            for job in skipped:
                reporter.tracker.mark_job_finished(job.jobid)

    def _create_job_subgroup(self, group: Any, members: list[Job]) -> _GroupJob:
        subgroup = _GroupJob(group.groupid, frozenset(members), group.global_resources)
        subgroup.finalize()
        subgroup.attempt = group.attempt
        self._group |= dict.fromkeys(members, subgroup)
        return subgroup
