"""The cores, memory and GPUs that a run may use on this host, given its cgroup limits and CUDA_VISIBLE_DEVICES."""

import math
import os
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil
from snakemake.utils import available_cpu_count

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_CGROUP_MEMBERSHIP_PATH = Path("/proc/self/cgroup")
# For cgroup v2 and v1: the files that hold the quota and the period.
_CPU_QUOTA_FILES = (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
# For cgroup v2 and v1: the limit file, the usage file, and the prefix of the keys in memory.stat.
_MEMORY_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)
_MIN_MIG_INSTANCE_MB = 4800  # nvidia-smi does not report the memory of a MIG instance
_MB_PER_MIB = 1.048576


class HostResources(NamedTuple):
    core_count: int
    available_mb: float
    available_mb_by_gpu: Mapping[str, float]  # by the GPU's name in CUDA_VISIBLE_DEVICES

    def count_gpu_slots(self, gpu_mb: float) -> int:
        """Return how many jobs of `gpu_mb` fit on all GPUs together. The minimum is 1, so that one is always tried."""
        return max(1, sum(int(available_mb // gpu_mb) for available_mb in self.available_mb_by_gpu.values()))

    def select_gpu_with_most_memory(self, reserved_mb: Mapping[str, float]) -> str:
        """Return the name of the GPU with the most available memory, after subtracting `reserved_mb` by GPU name."""
        return max(self.available_mb_by_gpu, key=lambda name: self.available_mb_by_gpu[name] - reserved_mb.get(name, 0))


class _GpuStatus(NamedTuple):
    device_index: str
    uuid: str
    available_mb: float


@cache
def get_host_resources() -> HostResources:
    """Return the resources that were available to this process at the first call."""
    available_bytes = min([psutil.virtual_memory().available, *_iter_cgroup_available_bytes()])
    return HostResources(count_usable_cores(), available_bytes / 1e6, _query_available_mb_by_visible_gpu())


def count_usable_cores() -> int:
    """Return the number of cores within this process's CPU affinity, Slurm allocation and cgroup quotas."""
    core_limits = [available_cpu_count()]
    slurm_cpus = os.environ.get("SLURM_CPUS_PER_TASK", "")
    if slurm_cpus.isdigit():
        core_limits.append(int(slurm_cpus))
    for directory in _iter_cgroup_directories("cpu"):
        for file_names in _CPU_QUOTA_FILES:
            with suppress(OSError, ValueError):  # a quota of "max" or -1 means no limit
                quota, period = (int(field) for name in file_names for field in (directory / name).read_text().split())
                if quota > 0:
                    core_limits.append(math.ceil(quota / period))
    return min(core_limits)


def _iter_cgroup_available_bytes() -> Iterator[int]:
    """Yield the bytes left under each cgroup memory limit. The page cache is reclaimable, so it counts as available."""
    for directory in _iter_cgroup_directories("memory"):
        for limit_file, usage_file, prefix in _MEMORY_FILES:
            available_bytes = None
            with suppress(OSError, ValueError):
                available_bytes = int((directory / limit_file).read_text())
                available_bytes -= int((directory / usage_file).read_text())
                statistics = dict(line.split() for line in (directory / "memory.stat").read_text().splitlines())
                available_bytes += sum(int(statistics.get(prefix + key, 0)) for key in ("active_file", "inactive_file"))
            if available_bytes is not None:
                yield available_bytes


def _iter_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield this process's cgroup (v1 or v2) for `controller`, and its ancestors, since any may set a limit."""
    with suppress(OSError):
        for line in _CGROUP_MEMBERSHIP_PATH.read_text().splitlines():
            _, controllers, cgroup_name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                hierarchy_root = _CGROUP_ROOT / controller if controllers else _CGROUP_ROOT  # v2 lists no controllers
                cgroup_path = Path(cgroup_name.lstrip("/"))
                yield from (hierarchy_root / path for path in (cgroup_path, *cgroup_path.parents))


def _query_available_mb_by_visible_gpu() -> dict[str, float]:
    """Return the available memory of each GPU by its name in CUDA_VISIBLE_DEVICES, or by UUID if that is unset."""
    gpus = _query_nvidia_smi()
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible_devices is None:
        return {gpu.uuid: gpu.available_mb for gpu in gpus}  # CUDA's indices may differ from those of nvidia-smi
    available_mb_by_gpu: dict[str, float] = {}
    for name in map(str.strip, visible_devices.split(",")):
        matches = [gpu for gpu in gpus if name == gpu.device_index or (len(name) > 4 and gpu.uuid.startswith(name))]
        if matches:
            available_mb_by_gpu[name] = matches[0].available_mb
        elif gpus and name.startswith("MIG-"):
            available_mb_by_gpu[name] = _MIN_MIG_INSTANCE_MB
        else:
            break  # CUDA also stops at the first invalid name, so "" and -1 hide all GPUs
    return available_mb_by_gpu


def _query_nvidia_smi() -> list[_GpuStatus]:
    """Return the status of each GPU, or an empty list if nvidia-smi is missing or times out."""
    command = ["nvidia-smi", "--query-gpu=index,uuid,memory.free", "--format=csv,noheader,nounits"]
    try:
        output = subprocess.run(command, capture_output=True, text=True, check=False, timeout=60).stdout
    except OSError, subprocess.TimeoutExpired:
        return []
    gpus = []
    for line in output.splitlines():
        match [field.strip() for field in line.split(",")]:
            case [device_index, uuid, free_mib, *_]:
                available_mb = float(free_mib) * _MB_PER_MIB if free_mib.isdigit() else _MIN_MIG_INSTANCE_MB
                gpus.append(_GpuStatus(device_index, uuid, available_mb))
    return gpus
