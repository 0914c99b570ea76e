import os
import signal
import socket
import subprocess

import pytest
from support.study_runner import TINY_STUDY, run_study, write_study_command

from qapref.pipeline.stale_locks import remove_stale_lock_or_list_holders

STUDY = TINY_STUDY | {"seeds": 2}
RESULT_TABLE_NAMES = ("labels.csv", "metrics.csv", "tests.csv", "scores.parquet")
HEADER = "file,speaker,rater,arousal\n"
ROWS = "".join(f"{clip}.wav,s{clip % 5},r{rater},{1 + (clip + rater) % 7}\n" for clip in range(30) for rater in (1, 2))


@pytest.mark.parametrize(
    ("ratings", "overrides", "message"),
    [
        (HEADER + ROWS, {"seed": 1}, "unknown key 'seed'"),
        (HEADER.replace("file", "xyz") + ROWS.replace(".wav", ""), {}, "file"),
        (HEADER + ROWS, {"attributes": ["valence"]}, "valence"),
        (HEADER + ROWS, {}, "audio"),
    ],
    ids=["mistyped key", "missing column", "missing attribute", "missing audio"],
)
def test_bad_input_stops_before_extraction_with_one_message(tmp_path, ratings, overrides, message):
    (tmp_path / "ratings.csv").write_text(ratings)
    corpora = [{"name": "mine", "path": "ratings.csv", "audio": "nowhere"}]
    result = run_study(tmp_path, TINY_STUDY | {"corpora": corpora} | overrides, "--keep-going", check=False)
    messages = [line for line in result.stderr.splitlines() if line.startswith("qapref:")]
    assert result.returncode and sum(message in line for line in messages) == 1
    assert "Error" not in result.stderr
    assert not list(tmp_path.glob("results/features/*/*.parquet"))


def test_labels_that_yield_no_pair_stop_before_extraction(tmp_path):
    method = {"name": "strict", "loss": "ranknet", "labels": {"rule": "mean", "margin": 7}}
    result = run_study(tmp_path, TINY_STUDY | {"methods": [method, "ridge"]}, "--keep-going", check=False)
    assert result.returncode and "strict leave no pair" in result.stderr.splitlines()[-1]
    assert not list(tmp_path.glob("results/features/*/*.parquet"))


def test_a_lock_is_removed_only_for_a_dead_process_on_this_host(tmp_path):
    lock = tmp_path / ".snakemake/locks/0.output.lock"
    run_records = tmp_path / ".snakemake/qapref-runs"
    lock.parent.mkdir(parents=True)
    run_records.mkdir()
    lock.touch()
    assert remove_stale_lock_or_list_holders(tmp_path) == [] and lock.exists()
    (run_records / "1.0@1@elsewhere").touch()
    result = run_study(tmp_path, TINY_STUDY, check=False)
    assert result.returncode and "elsewhere" in result.stderr and "qapref run study.yaml --unlock" in result.stderr
    (run_records / "1.0@1@elsewhere").rename(run_records / f"-9.0@{os.getpid()}@{socket.gethostname()}")
    assert remove_stale_lock_or_list_holders(tmp_path) is None and not lock.exists()


@pytest.fixture(scope="module")
def expected_tables(tmp_path_factory):
    directory = tmp_path_factory.mktemp("uninterrupted")
    run_study(directory, STUDY, "--cores", "1")
    return read_result_tables(directory)


def read_result_tables(directory):
    return {name: (directory / "results/studies/study" / name).read_bytes() for name in RESULT_TABLE_NAMES}


def start_study_and_wait_for(directory, expected_text):
    """Start the study in `directory`, and return its process once it has printed `expected_text`."""
    command = write_study_command(directory, STUDY, "--cores", "16", "--verbose")
    process = subprocess.Popen(command, cwd=directory, stderr=subprocess.PIPE, text=True, start_new_session=True)
    assert any(expected_text in line for line in process.stderr)
    return process


@pytest.mark.slow
def test_a_repeatedly_interrupted_run_produces_the_same_tables(tmp_path, expected_tables):
    with start_study_and_wait_for(tmp_path, "Corpus toy") as process:
        process.send_signal(signal.SIGSTOP)
        concurrent_run = run_study(tmp_path, STUDY, check=False)
        assert concurrent_run.returncode and f"process {process.pid}" in concurrent_run.stderr
        os.killpg(process.pid, signal.SIGKILL)
    with start_study_and_wait_for(tmp_path, "Extracting") as process:
        os.killpg(process.pid, signal.SIGINT)
        process.communicate()
    with start_study_and_wait_for(tmp_path, "Trained") as process:
        assert any("(Rule: train)" in line for line in process.stderr)
        process.kill()  # orphans its jobs
    result = run_study(tmp_path, STUDY, "--cores", "16", "--verbose")
    assert "Extracting" not in result.stderr and result.stderr.count("Trained") < 3
    assert read_result_tables(tmp_path) == expected_tables


@pytest.mark.slow
def test_a_run_resumes_after_a_full_disk_with_the_same_tables(tmp_path, expected_tables):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", tmp_path], capture_output=True).returncode:
        pytest.skip("needs permission to mount a tmpfs")
    try:
        failure_count = 0
        for size in ("1m", "2900k", "3700k", "4600k", "100m"):
            subprocess.run(["mount", "-o", f"remount,size={size}", tmp_path], check=True)
            result = subprocess.run(write_study_command(tmp_path, STUDY), cwd=tmp_path, capture_output=True, text=True)
            failure_count += result.returncode != 0
        assert failure_count >= 3 and result.returncode == 0, result.stderr
        assert read_result_tables(tmp_path) == expected_tables
    finally:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_ratings_that_are_saved_during_ingest_are_read_by_the_next_run(tmp_path, monkeypatch):
    (tmp_path / "ratings.csv").write_text(HEADER + ROWS)
    (tmp_path / "hook").mkdir()
    (tmp_path / "hook/sitecustomize.py").write_text(
        "import sys\n"
        "def append_rating(event, arguments):\n"
        "    if event == 'open' and str(arguments[0]).endswith('corpus.json') and arguments[1] == 'w':\n"
        "        with open('ratings.csv', 'a') as file:\n"
        "            file.write('late.wav,s1,r1,4\\n')\n"
        "sys.addaudithook(append_rating)\n"
    )
    study = TINY_STUDY | {"corpora": [{"name": "mine", "path": "ratings.csv"}]}
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", str(tmp_path / "hook"))
        assert "30 clips" in run_study(tmp_path, study, "--until", "ingest").stderr
    assert "31 clips" in run_study(tmp_path, study, "--until", "ingest").stderr
