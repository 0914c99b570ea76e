"""Which of Snakemake's log records the logger plugin prints, when all of their messages are reworded."""

import signal
import subprocess
from functools import partial

import pytest
from support import mock_slurm
from support.study_runner import TINY_STUDY, run_study, write_study_command

from qapref.pipeline.progress_bar import STAGE_LABELS

SITECUSTOMIZE_SOURCE = """
import logging, os, signal, sys
make_record = logging.getLogRecordFactory()
def make_reworded_record(*args, **kwargs):
    record = make_record(*args, **kwargs)
    record.msg = f"Snakemake says {str(record.msg).swapcase()}"
    return record
logging.setLogRecordFactory(make_reworded_record)
def inject_fault(event, args):
    if event == "open" and str(args[0]).endswith(os.environ.get("KILLED_AT", "\\0")) and args[1] == "w":
        os.kill(os.getpid(), signal.SIGKILL)
    if event == "open" and str(args[0]).endswith(os.environ.get("CTRL_C_AT", "\\0")) and args[1] == "w":
        os.killpg(0, signal.SIGINT)
sys.addaudithook(inject_fault)
"""
INVALID_CORPUS = {"name": "bad", "path": "absent.csv"}
SLURM_OPTIONS = ("--profile", "slurm", "--retries", "0", "--slurm-init-seconds-before-status-checks", "1")


@pytest.fixture(autouse=True)
def reworded_log(tmp_path, monkeypatch):
    (tmp_path / "hook").mkdir()
    (tmp_path / "hook/sitecustomize.py").write_text(SITECUSTOMIZE_SOURCE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "hook"))


def test_snakemakes_log_is_hidden_unless_it_reports_an_error(tmp_path):
    first_stderr, second_stderr = (run_study(tmp_path, TINY_STUDY, "--until", "ingest").stderr for _ in range(2))
    assert "Snakemake says" not in first_stderr + second_stderr and "Nothing to be done" not in first_stderr
    assert second_stderr.startswith("Nothing to be done")
    result = run_study(tmp_path, TINY_STUDY, "results/absent.txt", check=False)
    assert result.returncode and "results/absent.txt" in result.stderr.lower()


def test_an_invalid_option_is_named(tmp_path):
    for option, cause in [("--profile", "no profile.yaml"), ("--retries", "invalid int value")]:
        result = run_study(tmp_path, TINY_STUDY, option, "absent", check=False)
        assert result.returncode and cause in result.stderr and "absent" in result.stderr


def test_a_jobs_error_message_replaces_only_that_jobs_failure_record(tmp_path, monkeypatch):
    (tmp_path / "absent.csv").write_text("file,arousal\n")
    lines = run_study(tmp_path, TINY_STUDY | {"corpora": [INVALID_CORPUS]}, check=False).stderr.splitlines()
    (line,) = (line for line in lines if line != STAGE_LABELS["ingest"])  # a slow run also logs its progress
    assert line.startswith("qapref: ") and "absent.csv" in line
    monkeypatch.setenv("KILLED_AT", "corpus.json")
    stderr = run_study(
        tmp_path, TINY_STUDY | {"corpora": [INVALID_CORPUS, *TINY_STUDY["corpora"]]}, "--keep-going", check=False
    ).stderr
    assert "sigkill" in stderr.lower() and "corpora/toy/" in stderr and "corpora/bad/" not in stderr
    assert stderr.splitlines()[-1] == line


def test_slurm_shows_submissions_and_a_failure_without_a_message(tmp_path, monkeypatch):
    mock_slurm.install_mock_slurm(tmp_path, monkeypatch, accounting=True, runs_jobs=False)
    stderr = run_study(tmp_path, TINY_STUDY, *SLURM_OPTIONS, "--until", "audit", check=False).stderr.lower()
    assert "slurm jobid" in stderr and "failed" in stderr and "error in" in stderr
    assert "minjobage" not in stderr and "exiting because" not in stderr


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_prints_the_stop_message_once(tmp_path, signal_number):
    command = write_study_command(tmp_path, TINY_STUDY, "--cores", "1")
    reset_handler = partial(signal.signal, signal_number, signal.SIG_DFL)  # a shell's background jobs ignore SIGINT
    with subprocess.Popen(
        command, cwd=tmp_path, stderr=subprocess.PIPE, text=True, preexec_fn=reset_handler
    ) as process:
        assert any("Corpus toy" in line for line in process.stderr)
        process.send_signal(signal_number)
        stderr = process.stderr.read()
    assert process.returncode and stderr.count("Stopping once") == 1 and "Snakemake says" not in stderr, stderr


def test_ctrl_c_to_the_process_group_is_not_reported_as_a_job_failure(tmp_path, monkeypatch):
    monkeypatch.setenv("CTRL_C_AT", "corpus.json")
    command = write_study_command(tmp_path, TINY_STUDY, "--cores", "1")
    reset_handler = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    result = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, preexec_fn=reset_handler, start_new_session=True
    )
    assert result.returncode and result.stderr.splitlines()[-1].startswith("Stopping once"), result.stderr
    assert "Snakemake says" not in result.stderr
