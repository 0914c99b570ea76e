import os
import pty
import re
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from support.study_runner import TINY_STUDY, run_study, write_study_command

from qapref.pipeline.progress_bar import STAGE_LABELS, ProgressTracker


def test_the_time_estimate_uses_finished_jobs_and_the_item_counts_of_running_ones():
    now = [0.0]
    tracker = ProgressTracker([(job_id, "extract") for job_id in range(6)] + [(6, "report")], lambda: now[0])
    assert tracker.get_active_stage_progress() is None
    tracker.mark_job_finished(0)  # skipped
    tracker.mark_job_started(1)
    assert tracker.get_active_stage_progress() == (0, "Computing features: 0 of 5 jobs done", "")
    now[0] = 60
    status = "Extracting is13, shard 2 of 6: 500 of 1,000 clips"
    tracker.set_job_status(1, status)
    assert tracker.get_active_stage_progress() == (
        0.1,
        "Computing features: 0 of 5 jobs done, about 9 min left",
        status,
    )
    tracker.mark_job_finished(1)
    assert tracker.get_active_stage_progress() == (0.2, "Computing features: 1 of 5 jobs done, about 4 min left", "")


def test_a_log_gets_a_line_only_when_the_progress_has_changed():
    now = [0.0]
    tracker = ProgressTracker(
        [(0, "download_encoder"), (1, "train"), (2, "train"), (3, "export_ranker")], lambda: now[0]
    )
    tracker.mark_job_started(0)
    assert [tracker.format_progress_if_changed(), tracker.format_progress_if_changed()] == [
        "Fetching the encoder",
        None,
    ]
    tracker.mark_job_finished(0)
    tracker.mark_job_started(1)
    assert [tracker.format_progress_if_changed(), tracker.format_progress_if_changed()] == [
        "Training models: 0 of 2 jobs done",
        None,
    ]
    now[0] = 120
    tracker.mark_job_finished(1)
    assert tracker.format_progress_if_changed() == "Training models: 1 of 2 jobs done, about 2 min left"
    now[0] = 240
    assert tracker.format_progress_if_changed() is None
    tracker.mark_job_finished(2)
    tracker.mark_job_started(3)
    tracker.set_job_status(3, "Merging: epoch 2")
    assert tracker.format_progress_if_changed() == "Merging: epoch 2"


def test_every_rule_has_a_stage_label():
    rules = "".join(path.read_text() for path in (Path(__file__).parents[2] / "workflow/rules").glob("*.smk"))
    assert set(re.findall(r"^ *rule (\w+):", rules, re.MULTILINE)) == set(STAGE_LABELS)


@pytest.mark.slow
def test_a_log_gets_only_qaprefs_lines_and_a_dry_run_prints_a_summary(tmp_path):
    dry_run = run_study(tmp_path, TINY_STUDY | {"seeds": 50}, "-n")
    assert not dry_run.stderr and len(dry_run.stdout.splitlines()) < 25 and "upstream" not in dry_run.stdout
    assert re.search(r"^train +51  not built yet$", dry_run.stdout, re.MULTILINE)
    result = run_study(tmp_path, TINY_STUDY, "--until", "extract", "--cores", "1")
    expected_prefixes = ("Corpus toy", "Split: ", "Generating", "Reading audio", *STAGE_LABELS.values())
    assert not result.stdout and all(line.startswith(expected_prefixes) for line in result.stderr.splitlines()), (
        result.stderr
    )
    assert "Unlocked" in run_study(tmp_path, TINY_STUDY, "--unlock").stderr


def test_a_terminal_gets_a_bar_with_the_notes_above_it(tmp_path):
    reader_fd, terminal_fd = pty.openpty()
    command = write_study_command(tmp_path, TINY_STUDY, "--until", "ingest")
    output = b""
    with subprocess.Popen(command, cwd=tmp_path, stderr=terminal_fd, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(terminal_fd)
        with suppress(OSError):  # Linux signals the end of the output with EIO
            while chunk := os.read(reader_fd, 4096):
                output += chunk
    os.close(reader_fd)
    assert process.returncode == 0 and b"Reading the ratings" in output and b"Corpus toy: 64 clips" in output
    assert output.rfind(b"\x1b[?25h") > output.rfind(b"\x1b[?25l")  # the cursor is restored
