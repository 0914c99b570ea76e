"""Slurm submissions and GPU assignment, against mocks. test_slurm.py uses a real Slurm."""

import os
import re
import subprocess

import pytest
from support import mock_slurm
from support.study_runner import DIVERGING_METHOD, TINY_STUDY, run_study, write_study_command

from qapref.pipeline.slurm import GroupMember, deduplicate_shared_resources, resolve_gpu_request_and_partition

STUDY = TINY_STUDY | {"methods": ["ranknet-qa", DIVERGING_METHOD]}
SLURM_OPTIONS = ("--profile", "slurm", "--default-resources", "slurm_partition=small", "gpu_partition=cards")


@pytest.fixture(scope="module")
def prepared_project(tmp_path_factory):
    directory = tmp_path_factory.mktemp("take {2}")
    run_study(directory, STUDY, "--until", "prepare", "pairs", "diagnose")
    return directory


def test_gpu_jobs_share_one_gpu_on_the_gpu_partition_and_sacct_is_used(prepared_project, tmp_path, monkeypatch):
    list_calls = mock_slurm.install_mock_slurm(tmp_path, monkeypatch, accounting=True, runs_jobs=False)
    study = TINY_STUDY | {"seeds": 8, "training": {"device": "cuda"}}
    polling_options = ("--retries", "0", "--slurm-init-seconds-before-status-checks", "1")
    run_study(
        prepared_project,
        study,
        *SLURM_OPTIONS,
        *polling_options,
        "--forcerun",
        "train",
        "--until",
        "train",
        check=False,
    )
    cpu_call, gpu_call = sorted(
        (call.partition("--wrap")[0] for call in list_calls("sbatch")), key=lambda call: "gpu:" in call
    )
    assert "-p small" in cpu_call and "--gres" not in cpu_call
    assert "-p cards" in gpu_call and "--gres=gpu:1 " in gpu_call and "--cpus-per-task=8" in gpu_call
    assert any("JobIdRaw,State" in call for call in list_calls("sacct")) and not list_calls("squeue")


@pytest.mark.slow
def test_finished_group_members_are_not_retried_and_no_job_is_missed_without_accounting(
    prepared_project, tmp_path, monkeypatch
):
    list_calls = mock_slurm.install_mock_slurm(tmp_path, monkeypatch, accounting=False, runs_jobs=True, min_job_age=3)
    result = run_study(
        prepared_project, STUDY, *SLURM_OPTIONS, "--retries", "1", "--set-resources", "train:gpu=1", check=False
    )
    assert result.returncode and "NaN" in result.stderr.splitlines()[-1] and "Error" not in result.stderr
    first, retry = (call for call in list_calls("sbatch") if "train:" in call.partition("--allowed-rules")[0])
    assert "--gpus=1 " in first and "-p cards" in first and "method=ranknet-qa" in first
    assert "method=diverging" in retry and "method=ranknet-qa" not in retry
    group_call = next(call for call in list_calls("srun") if "method=diverging" in call)
    assert "method=ranknet-qa" in group_call and "--cpus-per-task=2 --gpus=1 " in group_call
    assert list(prepared_project.glob("results/studies/study/models/ranknet-qa/*.safetensors"))
    assert re.search(r"^train +1 ", run_study(prepared_project, STUDY, "-n").stdout, re.MULTILINE)


@pytest.mark.parametrize("status_command", ["sacct", "squeue"])
def test_a_run_survives_failing_status_queries(tmp_path, monkeypatch, status_command):
    """`squeue` has dropped the job by the time that it works again, so the retry must find the outputs valid."""
    (tmp_path / "bin").mkdir()
    uses_sacct = status_command == "sacct"
    list_calls = mock_slurm.install_mock_slurm(
        tmp_path / "bin", monkeypatch, accounting=uses_sacct, runs_jobs=True, min_job_age=1, failing_query_count=10
    )
    options = ("--slurm-init-seconds-before-status-checks", "1", "--until", "ingest")
    command = write_study_command(tmp_path, TINY_STUDY, *SLURM_OPTIONS, *options)
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0 and len(list_calls("sbatch")) == 1, result.stderr
    assert result.stderr.count(f"`{status_command}` is failing") == result.stderr.count("works again") == 1
    assert (tmp_path / "results/corpora/toy/clips.parquet").exists()


def test_jobs_on_one_host_are_distributed_over_its_visible_gpus(prepared_project, tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\nprintf '0, A, 80000\\n1, B, 100\\n2, C, 4000\\n3, D, 4000\\n'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\nsys.addaudithook(lambda event, arguments: event == 'compile' and "
        "str(arguments[1]).endswith('/train.py') and "
        "print('on GPU', os.environ['CUDA_VISIBLE_DEVICES'], file=sys.stderr))"
    )
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,2,3")
    result = run_study(
        prepared_project, TINY_STUDY | {"seeds": 2, "methods": ["regression"]}, "--cores", "2", "--until", "train"
    )
    assert sorted(re.findall(r"on GPU (\d)", result.stderr)) == ["2", "3"]


def test_scanning_with_an_encoder_requests_a_gpu(tmp_path):
    overrides = {"features": {"encoder": "some/model"}, "training": {"device": "cuda"}, "retrieve": {"audio": "."}}
    output = run_study(tmp_path, TINY_STUDY | overrides, "-n", "--verbose").stdout
    resources = dict(re.findall(r"rule (\w+):\n(?:.+\n)*? +resources: (.+)", output))
    assert {rule for rule, line in resources.items() if "gres=gpu:1" in line} <= {"extract", "train", "scan"}
    assert "gres=gpu:1" in resources["scan"]


def make_member(matrix, mem_mb=9000, shared_mb=8000):
    return GroupMember({"_cores": 1, "mem_mb": mem_mb, "shared_mb": shared_mb, "gpu": 1}, matrix)


@pytest.mark.parametrize(
    ("matrices", "cores", "mem_mb"),
    [
        ("aaaaaaaa", 8, 16_000),
        ("aaaabbbb", 8, 24_000),
        ("aaaaaaaa", 2, 10_000),
        ("abcdefgh", 2, 18_000),
        ([None] * 8, 8, 72_000),
    ],
)
def test_a_group_requests_memory_for_each_matrix_once(matrices, cores, mem_mb):
    total = deduplicate_shared_resources(
        {"_cores": cores, "mem_mb": 9000 * cores, "gpu": cores}, list(map(make_member, matrices))
    )
    assert (total["mem_mb"], total["gpu"]) == (mem_mb, 1)


def test_user_overrides_take_precedence():
    resources = {"gres": "gpu:1", "gpu": 2, "slurm_partition": "mine", "gpu_partition": "cards"}
    assert resolve_gpu_request_and_partition(resources, {"gpu", "slurm_partition"}) == {
        "gpu": 2,
        "slurm_partition": "mine",
    }
