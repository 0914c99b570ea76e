import os
import subprocess

import pytest
from support.study_runner import DIVERGING_METHOD, TINY_STUDY, run_study

STUDY = TINY_STUDY | {"seeds": 4, "shards": 4, "methods": ["ranknet-qa", "ranknet-avg"]}
SLURM_OPTIONS = ("--profile", "slurm", "--slurm-init-seconds-before-status-checks", "2")

pytestmark = [
    pytest.mark.slurm,
    pytest.mark.skipif("SLURM_TEST_STAGE" not in os.environ, reason="run `make test-slurm`, which starts a Slurm"),
]


def list_submissions():
    """Return the (state, CPU count) of every Slurm job so far."""
    output = subprocess.check_output(["squeue", "--states=all", "--noheader", "--sort=i", "--format=%T %C"], text=True)
    return [tuple(line.split()) for line in output.splitlines()]


def test_a_cluster_run_equals_a_local_one_in_few_submissions(tmp_path):
    cluster, local = tmp_path / "on cluster", tmp_path / "local"
    for directory, options in ((cluster, SLURM_OPTIONS), (local, [])):
        directory.mkdir()
        run_study(directory, STUDY, *options)
    for name in ("split.parquet", "labels.csv", "scores.parquet", "metrics.csv", "tests.csv"):
        assert (cluster / "results/studies/study" / name).read_bytes() == (
            local / "results/studies/study" / name
        ).read_bytes()

    states, cores = zip(*list_submissions(), strict=True)
    assert set(states) == {"COMPLETED"}
    assert "8" in cores and len(states) <= 14  # the eight training jobs shared one submission
    assert "Nothing to be done" in run_study(cluster, STUDY, *SLURM_OPTIONS).stderr


def test_a_failing_job_does_not_affect_its_group(tmp_path):
    study = TINY_STUDY | {"seeds": 1, "methods": ["ranknet-qa", "ranknet-avg", DIVERGING_METHOD]}
    previous_count = len(list_submissions())
    run_study(tmp_path, study, "--until", "prepare", "pairs", "diagnose")
    result = run_study(tmp_path, study, *SLURM_OPTIONS, "--retries", "1", check=False)
    assert result.returncode and "NaN" in result.stderr.splitlines()[-1]
    assert list_submissions()[previous_count:] == [("FAILED", "3"), ("FAILED", "1")]
    model_mtimes = {
        path: path.stat().st_mtime_ns for path in tmp_path.glob("results/studies/study/models/*/*.safetensors")
    }
    assert {path.parent.name for path in model_mtimes} == {"ranknet-qa", "ranknet-avg"}

    corrected_study = study | {"methods": ["ranknet-qa", "ranknet-avg", DIVERGING_METHOD | {"learning_rate": 0.001}]}
    assert run_study(tmp_path, corrected_study, "--until", "train").stderr.count("Trained") == 1
    assert model_mtimes == {path: path.stat().st_mtime_ns for path in model_mtimes}
