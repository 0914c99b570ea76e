"""Resource requests of Slurm submissions, and polling of their status."""

import asyncio
import subprocess
from collections.abc import AsyncIterator, Collection, Sequence
from typing import Any, NamedTuple

Resources = dict[str, Any]

ONE_GPU = "gpu:1"
_GPU_COUNT_KEYS = ("gpu", "gpus", "nvidia_gpu")


class GroupMember(NamedTuple):
    resources: Resources
    shared_file: str | None  # the file whose size is `shared_mb`. None if the user has overridden the job's memory


def resolve_gpu_request_and_partition(resources: Resources, overridden_keys: Collection[str]) -> Resources:
    """Return `resources` with at most one GPU request, and with `gpu_partition` as the partition if there is one.

    The user's values, those of `overridden_keys`, take precedence.
    """
    resources = dict(resources)
    has_gpu_count = any(resources.get(key) for key in (*_GPU_COUNT_KEYS, "gpu_model"))
    if has_gpu_count and resources.get("gres") == ONE_GPU and "gres" not in overridden_keys:
        del resources["gres"]
    gpu_partition = resources.pop("gpu_partition", None)
    requests_gpu = has_gpu_count or "gpu" in resources.get("gres", "")
    if gpu_partition and requests_gpu and "slurm_partition" not in overridden_keys:
        resources["slurm_partition"] = gpu_partition
    return resources


def deduplicate_shared_resources(total: Resources, members: Sequence[GroupMember]) -> Resources:
    """Return `total`, the sum of the resources of `members`, with their GPU and each shared file counted once."""
    total = dict(total)
    for key in total.keys() & _GPU_COUNT_KEYS:
        total[key] = max(member.resources.get(key, 0) for member in members)
    if all(member.shared_file for member in members):
        concurrency = max(1, total["_cores"] // min(member.resources["_cores"] for member in members))
        private_mb = [member.resources["mem_mb"] - member.resources["shared_mb"] for member in members]
        shared_mb = {member.shared_file: member.resources["shared_mb"] for member in members}.values()
        peak_mb = sum(sum(sorted(sizes, reverse=True)[:concurrency]) for sizes in (private_mb, shared_mb))
        total["mem_mb"] = min(total["mem_mb"], peak_mb)
        for key in ("mem", "mem_mib"):  # the same sum in other units
            total.pop(key, None)
    return total


def is_sacct_working() -> bool:
    """Return whether `sacct` works. It is installed with Slurm, but fails without an accounting database."""
    try:
        command = ["sacct", "--allocations", "--noheader", "--format=JobIdRaw", "--name", "qapref-probe"]
        return subprocess.run(command, capture_output=True, check=False, timeout=60).returncode == 0
    except OSError, subprocess.TimeoutExpired:
        return False


def get_max_poll_interval(min_job_age: int | None) -> float:
    """Return the maximum seconds between calls of `squeue`, which drops a job `min_job_age` seconds after its end.

    >>> get_max_poll_interval(15), get_max_poll_interval(300), get_max_poll_interval(0)
    (5.0, 60, 60)
    """
    return min(60, min_job_age / 3) if min_job_age else 60


def create_polling_executor_class(settings: Any) -> type:
    """Return a subclass of the Slurm plugin's executor that keeps polling its jobs while status queries fail.

    `settings` are the plugin's. Their `status_command` becomes `squeue` if the cluster has no accounting.
    """
    from snakemake_executor_plugin_slurm import Executor
    from snakemake_executor_plugin_slurm import job_status_query as queries

    uses_squeue = settings.status_command != "sacct" or not is_sacct_working()
    min_interval = settings.init_seconds_before_status_checks
    if uses_squeue:
        settings.status_command = "squeue"
        max_interval = get_max_poll_interval(queries.get_min_job_age())

    class PollingExecutor(Executor):
        _has_outage = False
        _finished_count = 0

        def report_job_success(self, job_info: Any) -> None:
            self._finished_count += 1
            super().report_job_success(job_info)

        def report_job_error(self, job_info: Any, msg: str | None = None, **kwargs: Any) -> None:
            self._finished_count += job_info.external_jobid is not None  # a rejected submission was never active
            super().report_job_error(job_info, msg, **kwargs)

        async def check_active_jobs(self, active_jobs: list[Any]) -> AsyncIterator[Any]:
            """Yield the unfinished `active_jobs`. If its query fails, the plugin neither yields nor reports any."""
            if uses_squeue:
                settings.init_seconds_before_status_checks = 0  # or a short MinJobAge makes it fall back to sacct
            previous_count = self._finished_count
            unfinished_jobs = [job_info async for job_info in super().check_active_jobs(active_jobs)]
            if active_jobs and not unfinished_jobs and self._finished_count == previous_count:
                unfinished_jobs = active_jobs
                if not self._has_outage:
                    self.logger.warning(
                        f"`{settings.status_command}` is failing, so the status of the submitted jobs is unknown. "
                        "They are unaffected, and the query is repeated until it succeeds."
                    )
                self._has_outage = True
            elif self._has_outage:
                unfinished_jobs = await self._recover_from_outage(unfinished_jobs)
            for job_info in unfinished_jobs:
                yield job_info

        async def _recover_from_outage(self, unfinished_jobs: list[Any]) -> list[Any]:
            """Return the `unfinished_jobs` that Slurm still lists, and report the others as failed.

            `squeue` has dropped the jobs that ended early in the outage. A retry skips those whose outputs are valid.
            """
            expired_jobs = []
            if uses_squeue:
                states, _ = await queries.query_job_status(queries.query_job_status_squeue(self.run_uuid), self.logger)
                if states is None:
                    return unfinished_jobs
                listed_ids = {job_id.partition("_")[0] for job_id in states}  # an array task is ID_INDEX
                expired_jobs = [
                    job for job in unfinished_jobs if job.external_jobid.partition("_")[0] not in listed_ids
                ]
            self._has_outage = False
            self.logger.warning(f"`{settings.status_command}` works again.")
            for job_info in expired_jobs:
                self.report_job_error(job_info, "The job ended while `squeue` was failing, so its status is unknown. ")
            return [job_info for job_info in unfinished_jobs if job_info not in expired_jobs]

        async def sleep(self) -> None:
            if uses_squeue:
                await asyncio.sleep(min(max(min_interval, self.next_seconds_between_status_checks), max_interval))
            else:
                await super().sleep()

    return PollingExecutor
