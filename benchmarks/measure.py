"""Time and memory measurement for the benchmarks, and the table row that each reports."""

import resource
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

CREMA_D = Path(__file__).resolve().parents[2] / "shared" / "data" / "crema-d"

# A child's peak memory starts at its parent's, so commands are started from a small process.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
sys.exit(status)
"""


@dataclass(frozen=True)
class ResourceUsage:
    wall: float  # seconds
    cpu: float  # seconds, child processes included
    peak_mb: float | None = None  # of the largest process; known for commands only


@dataclass(frozen=True)
class Row:
    """One row of the results table: a workload, both measurements, their comparison and the target."""

    work: str
    baseline: str
    qapref: str
    result: str
    target: str
    met: bool | None  # None if it could not be measured here


def measure_call(function: Callable[[], Any]) -> tuple[ResourceUsage, Any]:
    """Call `function`, and return its wall and CPU time, and its result."""
    wall_start, cpu_start = time.perf_counter(), _get_cpu_seconds()
    result = function()
    return ResourceUsage(time.perf_counter() - wall_start, _get_cpu_seconds() - cpu_start), result


def measure_command(
    command: Sequence[object], cwd: Path | None = None, env: dict[str, str] | None = None
) -> ResourceUsage:
    """Run `command` with its standard output discarded, and return its wall time, CPU time and peak memory."""
    launcher = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
    return ResourceUsage(*map(float, subprocess.check_output(launcher, cwd=cwd, env=env).split()))


def _get_cpu_seconds() -> float:
    """Return the CPU time so far of this process and its finished children."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime
