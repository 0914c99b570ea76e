"""The body of every rule's `run` directive: assigns the job a GPU, and runs its script in the worker pool."""

import atexit
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from subprocess import CalledProcessError
from types import SimpleNamespace
from typing import Any

from qapref.pipeline.host_resources import get_host_resources
from qapref.pipeline.run_reporter import RunReporter
from qapref.pipeline.worker_pool import WorkerPool

_CONTEXT_KEYS = ("input", "output", "params", "wildcards", "threads", "resources", "log")
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")

# Per process, so that the studies of several Snakemake modules share them.
_pool = WorkerPool()
atexit.register(_pool.close)
_reserved_gpu_mb: Counter[str] = Counter()
_gpu_lock = threading.Lock()


class ScriptRunner:
    """Runs the scripts in `scripts_directory` for the study `study_name`, and sends their progress to `reporter`."""

    def __init__(self, scripts_directory: Path, study_name: str, reporter: RunReporter) -> None:
        self._scripts_directory, self._study_name, self._reporter = scripts_directory, study_name, reporter

    def run_script(self, script_name: str, job_variables: Mapping[str, Any]) -> None:
        """Run the script `script_name`. `job_variables` are the `locals()` of a `run` directive.

        The script sees them as attributes of its global `snakemake`, as it would under a `script` directive.
        """
        context = SimpleNamespace(
            {key: job_variables[key] for key in _CONTEXT_KEYS}, config={"study": self._study_name}
        )
        display, mem_mb = self._reporter.display, context.resources.get("mem_mb") or 0
        with _reserve_gpu(context.resources.get("gpu_mb")) as gpu_name:
            environment = dict.fromkeys(_THREAD_VARIABLES, context.threads)
            environment |= {"TMPDIR": context.resources.get("tmpdir"), "CUDA_VISIBLE_DEVICES": gpu_name}
            try:
                _pool.run_script(
                    self._scripts_directory / f"{script_name}.py",
                    context,
                    job_type=f"{script_name} ({mem_mb} MB)",
                    environment={name: str(value) for name, value in environment.items() if value},
                    listener=partial(display.handle_progress_event, job_variables["jobid"]) if display else None,
                    mem_mb=mem_mb,
                )
            except CalledProcessError as error:
                self._reporter.record_script_failure(error.returncode)
                raise


@contextmanager
def _reserve_gpu(gpu_mb: int | None) -> Iterator[str | None]:
    """Reserve `gpu_mb` on the GPU with the most unreserved memory, and yield its name. Yield None if none is used."""
    if not (gpu_mb and get_host_resources().available_mb_by_gpu):
        yield None
        return
    with _gpu_lock:
        gpu_name = get_host_resources().select_gpu_with_most_memory(_reserved_gpu_mb)
        _reserved_gpu_mb[gpu_name] += gpu_mb
    try:
        yield gpu_name
    finally:
        with _gpu_lock:
            _reserved_gpu_mb[gpu_name] -= gpu_mb
