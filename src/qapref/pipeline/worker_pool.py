"""Persistent worker processes that run workflow scripts. Their count is at most the peak number of concurrent jobs.

Library pools do not fit. In loky and `concurrent.futures`, one killed worker fails every running job. loky also
restarts a worker that has grown by 300 MB, as importing torch does, and `multiprocessing` lets a file in the working
directory, such as signal.py, shadow the standard library.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from multiprocessing import Pipe
from pathlib import Path

ProgressListener = Callable[[str, str], None]  # as `qapref.progress.listener`

_LARGE_JOB_MB = 4000  # a larger job may need the memory of all idle workers


class _Worker:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self._connection, child_connection = Pipe()
        with child_connection:
            descriptor = child_connection.fileno()
            command = [sys.executable, "-P", "-m", "qapref.pipeline.worker_process", str(descriptor)]
            self._process = subprocess.Popen(command, env=os.environ | environment, pass_fds=[descriptor])
        self._environment = environment
        self._reserved_for: str | None = None  # a job type, while the process holds much memory or a GPU

    def can_run(self, job_type: str, environment: Mapping[str, str]) -> bool:
        is_alive = self._process.poll() is None
        return is_alive and environment == self._environment and self._reserved_for in (None, job_type)

    def run_script(self, script_path: Path, context: object, job_type: str, listener: ProgressListener | None) -> None:
        try:
            self._connection.send((script_path, context, listener is not None))
            kind, payload = self._connection.recv()
            while kind != "done":
                if listener:
                    listener(kind, payload)
                kind, payload = self._connection.recv()
        except EOFError, OSError:
            raise subprocess.CalledProcessError(self.close() or 1, job_type) from None
        self._reserved_for = job_type if payload else None

    def close(self) -> int:
        """Wait for the process to exit, and return its exit status."""
        self._connection.close()
        return self._process.wait()


class WorkerPool:
    def __init__(self) -> None:
        self._idle_workers: list[_Worker] = []
        self._lock = threading.Lock()

    def run_script(
        self,
        script_path: Path,
        context: object,
        *,
        job_type: str,
        environment: Mapping[str, str],
        listener: ProgressListener | None = None,
        mem_mb: int = 0,
    ) -> None:
        """Run `script_path`, with `context` as its global `snakemake`, in a worker that has these `environment` values.

        `listener` receives its progress events. Idle workers are closed first if they have another `environment`, if
        they hold memory for another `job_type`, or if `mem_mb` is large. Raise `CalledProcessError` on a failure.
        """
        with self._lock:
            compatible = [worker for worker in self._idle_workers if worker.can_run(job_type, environment)]
            retained = compatible[-1:] if mem_mb > _LARGE_JOB_MB else compatible
            evicted = [worker for worker in self._idle_workers if worker not in retained]
            worker = retained.pop() if retained else _Worker(environment)
            self._idle_workers = retained
        for evicted_worker in evicted:
            evicted_worker.close()
        worker.run_script(script_path, context, job_type, listener)
        with self._lock:
            self._idle_workers.append(worker)

    def close(self) -> None:
        while self._idle_workers:
            self._idle_workers.pop().close()
