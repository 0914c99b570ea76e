import pytest

from qapref.pipeline import host_resources
from qapref.pipeline.host_resources import HostResources, get_host_resources


@pytest.fixture
def get_mock_resources(tmp_path, monkeypatch):
    """A function that returns the resources of a 64-core host with mock cgroup `files` and nvidia-smi."""
    monkeypatch.setattr(host_resources, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(host_resources, "_CGROUP_MEMBERSHIP_PATH", tmp_path / "membership")
    monkeypatch.setattr(host_resources, "available_cpu_count", lambda: 64)
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in ("CUDA_VISIBLE_DEVICES", "SLURM_CPUS_PER_TASK"):
        monkeypatch.delenv(name, raising=False)

    def get_mock_resources(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
            (tmp_path / name).chmod(0o755)
        return get_host_resources.__wrapped__()

    return get_mock_resources


CGROUP_V2_FILES = {
    "membership": "0::/user/job\n",
    "user/cpu.max": "250000 100000\n",
    "user/memory.max": "400000000\n",
    "user/memory.current": "300000000\n",
    "user/memory.stat": "anon 100000000\nactive_file 50000000\ninactive_file 150000000\n",
    "user/job/cpu.max": "max 100000\n",
    "user/job/memory.max": "max\n",
}
CGROUP_V1_FILES = {  # in a container, which sees its own cgroup as the root
    "membership": "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n2:pids:/\n",
    "cpu/cpu.cfs_quota_us": "300000\n",
    "cpu/cpu.cfs_period_us": "100000\n",
    "memory/memory.limit_in_bytes": "400000000\n",
    "memory/memory.usage_in_bytes": "300000000\n",
    "memory/memory.stat": "total_inactive_file 200000000\n",
}


@pytest.mark.parametrize("files", [CGROUP_V2_FILES, CGROUP_V1_FILES])
def test_cgroup_limits_apply(get_mock_resources, files):
    assert get_mock_resources(files) == HostResources(3, 300, {})


def test_without_cgroup_limits_the_whole_host_is_available(get_mock_resources):
    resources = get_mock_resources(
        {"membership": "3:cpu:/\n", "cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}
    )
    assert resources.core_count == 64 and resources.available_mb > 300


@pytest.mark.parametrize(
    ("visible_devices", "expected_slots"),
    [
        (None, {"GPU-aa": 0, "GPU-bb": 7, "GPU-cc": 2}),
        ("2,1", {"2": 2, "1": 7}),
        ("GPU-b", {"GPU-b": 7}),
        ("MIG-dd", {"MIG-dd": 1}),
        ("1,9,2", {"1": 7}),
        ("", {}),
        ("-1", {}),
    ],
)
def test_only_visible_gpus_are_listed_with_their_available_memory(
    get_mock_resources, monkeypatch, visible_devices, expected_slots
):
    if visible_devices is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    resources = get_mock_resources(
        {"nvidia-smi": "#!/bin/sh\nprintf '0, GPU-aa, 100\\n1, GPU-bb, 24000\\n2, GPU-cc, 8000\\n'"}
    )
    slots = {name: available_mb // 3500 for name, available_mb in resources.available_mb_by_gpu.items()}
    assert slots == expected_slots
