"""Records which processes may hold Snakemake's directory lock, which names no owner, so that a stale one is removed."""

import atexit
import json
import os
import socket
from pathlib import Path
from typing import NamedTuple

import psutil

MAIN_PROCESS_VARIABLE = "QAPREF_RUN"
_LOCK_DIRECTORY = Path(".snakemake/locks")
_RUN_RECORD_DIRECTORY = Path(".snakemake/qapref-runs")
_START_TIME_TOLERANCE_SECONDS = 2


class MainProcess(NamedTuple):
    """The main process of a run. `start_time`, in seconds since boot, distinguishes it from a later one with `pid`."""

    host: str
    pid: int
    start_time: float

    @classmethod
    def from_json(cls, text: str) -> MainProcess:
        return cls(*json.loads(text))

    def is_dead_on_this_host(self) -> bool:
        """Return whether the process has exited. One on another host cannot be checked, and counts as alive."""
        if self.host != socket.gethostname():
            return False
        try:
            process = psutil.Process(self.pid)
            if process.status() == psutil.STATUS_ZOMBIE:
                return True
            return abs(_get_start_time_since_boot(process) - self.start_time) > _START_TIME_TOLERANCE_SECONDS
        except psutil.NoSuchProcess:
            return True


def register_main_process() -> MainProcess:
    """Record this process as a possible holder of the lock until it exits, and return its identity."""
    process = MainProcess(socket.gethostname(), os.getpid(), _get_start_time_since_boot(psutil.Process()))
    _RUN_RECORD_DIRECTORY.mkdir(parents=True, exist_ok=True)
    record_path = (_RUN_RECORD_DIRECTORY / f"{process.start_time}@{process.pid}@{process.host}").absolute()
    record_path.touch()  # the file name holds all fields, so a full disk cannot leave a partial record
    atexit.register(record_path.unlink, missing_ok=True)
    return process


def remove_stale_lock_or_list_holders(working_directory: Path) -> list[MainProcess] | None:
    """Remove the lock on `working_directory` if all its possible holders are dead on this host.

    Return None if no lock remains. Otherwise return the possible holders, or an empty list if none is recorded.
    """
    lock_paths = list((working_directory / _LOCK_DIRECTORY).glob("*.lock"))
    holders, stale_record_paths = [], []
    for record_path in (working_directory / _RUN_RECORD_DIRECTORY).glob("*@*@*"):
        start_time, pid, host = record_path.name.split("@", 2)
        process = MainProcess(host, int(pid), float(start_time))
        if process.is_dead_on_this_host():
            stale_record_paths.append(record_path)
        else:
            holders.append(process)
    if lock_paths and (holders or not stale_record_paths):
        return holders
    for path in (*lock_paths, *stale_record_paths):
        path.unlink(missing_ok=True)
    return None


def delete_main_process_records(working_directory: Path) -> None:
    """Delete the records of all main processes in `working_directory`. `--unlock` asserts that none is alive."""
    for record_path in (working_directory / _RUN_RECORD_DIRECTORY).glob("*"):
        record_path.unlink(missing_ok=True)


def _get_start_time_since_boot(process: psutil.Process) -> float:
    return round(process.create_time() - psutil.boot_time(), 2)
