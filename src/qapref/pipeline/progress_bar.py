"""A run's progress: a bar on a terminal, and periodic lines in a log."""

import re
import sys
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, NamedTuple

from qapref.progress import log_message
from qapref.training.eta import format_duration

STAGE_LABELS = {
    "ingest": "Reading the ratings",
    "audit": "Checking the audio",
    "diagnose": "Measuring inter-rater agreement",
    "split": "Splitting the clips",
    "check_subsets": "Checking the subsets",
    "pairs": "Labelling pairs",
    "count_pairs": "Counting pairs",
    "clear_extraction": "Checking that the labels leave pairs",
    "download_encoder": "Fetching the encoder",
    "extract": "Computing features",
    "prepare": "Standardizing the features",
    "vet_ranker": "Checking the ranker for data leakage",
    "apply_ranker": "Scoring with the ranker",
    "train": "Training models",
    "read_predictions": "Reading predictions",
    "collect_scores": "Collecting the scores",
    "evaluate": "Computing metrics",
    "compare": "Comparing the methods",
    "export_ranker": "Building the ranker",
    "report": "Writing the report",
    "list_recordings": "Listing the recordings",
    "find_speech": "Finding speech",
    "scan": "Searching the recordings",
    "retrieve": "Writing the ranking",
}
_ITEM_COUNTS = re.compile(r": ([\d,]+) of ([1-9][\d,]*) ")  # as in "Reading audio: 20 of 1,500 files"
_MIN_LOG_INTERVAL_SECONDS = 10.0
_MIN_SECONDS_FOR_ESTIMATE = 2.0


@dataclass
class _Stage:
    """The jobs of one rule."""

    label: str
    job_count: int = 0
    finished_count: int = 0
    start_time: float | None = None
    running_statuses: dict[int, str] = field(default_factory=dict)  # the last status line of each running job

    @property
    def completed_work(self) -> float:
        """The number of finished jobs, plus the completed fraction of each running job that reports one."""
        counts = (match.groups() for status in self.running_statuses.values() if (match := _ITEM_COUNTS.search(status)))
        fractions = (int(done.replace(",", "")) / int(total.replace(",", "")) for done, total in counts)
        return self.finished_count + sum(fractions)

    def estimate_remaining_seconds(self, now: float) -> float | None:
        if self.start_time is None or not self.completed_work or now - self.start_time < _MIN_SECONDS_FOR_ESTIMATE:
            return None
        return (now - self.start_time) / self.completed_work * (self.job_count - self.completed_work)


class StageProgress(NamedTuple):
    fraction: float
    summary: str
    job_status: str  # the status line of one running job, if any has reported one


class ProgressTracker:
    """Counts the planned, running and finished jobs of each rule. `jobs` are (job ID, rule name) pairs. Thread-safe."""

    def __init__(self, jobs: Iterable[tuple[int, str]], clock: Callable[[], float] = monotonic) -> None:
        self._clock, self._lock = clock, threading.Lock()
        self._stages_by_rule: dict[str, _Stage] = {}
        self._stages_by_job: dict[int, _Stage] = {}
        self._last_logged: tuple[str, float, str] | None = None
        for job_id, rule_name in jobs:
            label = STAGE_LABELS.get(rule_name, rule_name.replace("_", " ").capitalize())
            self._stages_by_job[job_id] = self._stages_by_rule.setdefault(rule_name, _Stage(label))
            self._stages_by_job[job_id].job_count += 1

    def mark_job_started(self, job_id: int) -> None:
        with self._lock:
            if stage := self._stages_by_job.get(job_id):
                stage.running_statuses[job_id] = ""
                if stage.start_time is None:
                    stage.start_time = self._clock()

    def set_job_status(self, job_id: int, status: str) -> None:
        with self._lock:
            if (stage := self._stages_by_job.get(job_id)) and job_id in stage.running_statuses:
                stage.running_statuses[job_id] = status

    def mark_job_finished(self, job_id: int) -> None:
        """Count the job `job_id` as finished. If it never started, remove it from its stage's `job_count` instead."""
        with self._lock:
            if stage := self._stages_by_job.pop(job_id, None):
                if stage.running_statuses.pop(job_id, None) is None:
                    stage.job_count -= 1
                else:
                    stage.finished_count += 1

    def get_active_stage_progress(self) -> StageProgress | None:
        """Return the progress of the started stage with the most remaining jobs, or None if all those have finished."""
        with self._lock:
            stages = self._stages_by_rule.values()
            active = [
                stage for stage in stages if stage.start_time is not None and stage.finished_count < stage.job_count
            ]
            if not active:
                return None
            stage = max(
                active, key=lambda stage: (bool(stage.running_statuses), stage.job_count - stage.finished_count)
            )
            details = []
            if stage.job_count > 1:
                details.append(f"{stage.finished_count:,} of {stage.job_count:,} jobs done")
            if remaining_seconds := stage.estimate_remaining_seconds(self._clock()):
                details.append(f"about {format_duration(remaining_seconds)} left")
            summary = f"{stage.label}: {', '.join(details)}" if details else stage.label
            job_status = next(filter(None, stage.running_statuses.values()), "")
            return StageProgress(stage.completed_work / stage.job_count, summary, job_status)

    def format_progress_if_changed(self) -> str | None:
        """Return the progress as one line, or None if only the time estimate has changed since the last line."""
        if not (progress := self.get_active_stage_progress()):
            return None
        fraction, summary, job_status = progress
        label, _, details = summary.partition(": ")
        if self._last_logged == (label, fraction, job_status):
            return None
        self._last_logged = (label, fraction, job_status)
        return f"{summary}. {job_status}" if details and job_status else job_status or summary


class ProgressDisplay:
    """Shows the state of `tracker` on standard error until `stop` is called."""

    def __init__(self, tracker: ProgressTracker) -> None:
        self._tracker, self._stop_event, self._bar = tracker, threading.Event(), None
        if sys.stderr.isatty():
            from rich.console import Console
            from rich.live import Live

            if (console := Console(stderr=True, soft_wrap=True)).is_interactive:
                self._bar = Live(
                    console=console, get_renderable=self._render_bar, transient=True, redirect_stdout=False
                )
                self._bar.start()
                return
        threading.Thread(target=self._log_progress_until_stopped, daemon=True).start()

    def handle_progress_event(self, job_id: int, kind: str, line: str) -> None:
        """Display a `line` of the job `job_id`. `qapref.progress.listener` defines the values of `kind`."""
        if kind == "state":
            self._tracker.set_job_status(job_id, line)
        elif kind == "note" or not self._bar:
            log_message(line)

    def stop(self) -> None:
        self._stop_event.set()
        if self._bar:
            self._bar.stop()

    def _render_bar(self) -> Any:
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        fraction, summary, job_status = self._tracker.get_active_stage_progress() or StageProgress(0, "", "")
        bar_row = Table.grid(padding=(0, 1))
        bar_row.add_row(ProgressBar(1, fraction, width=24), Text(summary, no_wrap=True))
        status_row = Table.grid()
        status_row.add_row(Text(job_status, "dim", no_wrap=True, overflow="ellipsis"))
        return Group(bar_row, status_row)

    def _log_progress_until_stopped(self) -> None:
        start_time = monotonic()
        while not self._stop_event.wait(max(_MIN_LOG_INTERVAL_SECONDS, (monotonic() - start_time) / 20)):
            if line := self._tracker.format_progress_if_changed():
                log_message(line)
