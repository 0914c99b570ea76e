"""What a run prints besides Snakemake's log: its plan, its progress, and finally its result paths or error messages."""

import shutil
import signal
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from qapref.pipeline.job_context import get_error_message_directory
from qapref.pipeline.progress_bar import ProgressDisplay, ProgressTracker
from qapref.progress import log_message
from qapref.result_paths import ResultPaths

_UP_TO_DATE_MESSAGE = "Nothing to be done: all requested outputs are up to date."
_UPSTREAM_REASON = "an upstream job runs"


class PlannedJob(NamedTuple):
    job_id: int
    rule_name: str
    reason: str | None  # None if the job is planned only because an upstream job is


class RunReporter:
    """Reports on the run of the study in `result_paths`.

    `is_terse` means that the logger plugin hides Snakemake's own output, and `is_quiet` disables the progress display.
    Result paths are printed only if `is_whole_study`, and the ranker's only if `has_ranker`.
    """

    def __init__(
        self, result_paths: ResultPaths, *, is_whole_study: bool, has_ranker: bool, is_terse: bool, is_quiet: bool
    ):
        self._is_whole_study, self._has_ranker = is_whole_study, has_ranker
        self._is_terse, self._is_quiet = is_terse, is_quiet
        self._report_path = result_paths.report.absolute()
        self._outdated_report_path = result_paths.outdated_report.absolute()
        self._failures_directory = get_error_message_directory(result_paths).absolute()
        self._has_started = self._is_up_to_date = self._has_reported_stop = False
        self.has_succeeded = self.is_stopping = False
        self.tracker = ProgressTracker([])
        self.display: ProgressDisplay | None = None
        self.failed_script_threads: list[int | None] = []  # threads whose next exception the logger plugin hides

    def print_plan_or_start_progress(self, jobs: Sequence[PlannedJob], *, is_dry_run: bool) -> None:
        """Print a summary of `jobs` if `is_dry_run`. Otherwise start to display their progress."""
        self._is_up_to_date = not jobs
        shows_progress = self._is_terse and not self._is_quiet
        if is_dry_run:
            if self._is_terse:
                print(format_planned_jobs_table(jobs) if jobs else _UP_TO_DATE_MESSAGE)
        elif jobs:
            shutil.rmtree(self._failures_directory, ignore_errors=True)
            self._has_started = True
            self.tracker = ProgressTracker((job.job_id, job.rule_name) for job in jobs)
            self.display = ProgressDisplay(self.tracker) if shows_progress else None
        elif shows_progress:
            log_message(_UP_TO_DATE_MESSAGE)

    def install_signal_handlers(self) -> None:
        """Set `is_stopping` on SIGINT and SIGTERM, and then call the handler that is installed now."""

        def set_stopping_and_call_handler(previous_handler: Callable[..., object], *arguments: object) -> None:
            self.is_stopping = True
            previous_handler(*arguments)

        for signal_number in (signal.SIGINT, signal.SIGTERM):
            if self._is_terse and callable(previous_handler := signal.getsignal(signal_number)):
                signal.signal(signal_number, partial(set_stopping_and_call_handler, previous_handler))

    def record_script_failure(self, exit_status: int) -> None:
        """Record that the calling thread's script failed with `exit_status`, and set `is_stopping` if that is SIGINT's.

        The thread's next exception is hidden if the run is stopping, or if status 1 shows an already reported error.
        """
        if exit_status in (128 + signal.SIGINT, -signal.SIGINT):  # Ctrl-C may reach a job before the main thread
            self.is_stopping = True
        if exit_status == 1 or self.is_stopping:
            self.failed_script_threads.append(threading.get_ident())

    def print_stop_notice_if_stopping(self) -> None:
        if self.is_stopping and not self._has_reported_stop:
            self._has_reported_stop = True
            if self.display:
                self.display.stop()  # its time estimate no longer applies
            log_message("Stopping once the running jobs have ended. The same command resumes the run.")

    def read_failed_job_messages(self) -> list[str]:
        """Return the distinct messages that this run's failed jobs have left for the user."""
        paths = sorted(self._failures_directory.glob("*")) if self._has_started else []
        return [message for path in paths if (message := path.read_text(encoding="utf-8"))]

    def stop_progress_and_print_outcome(self) -> None:
        """Stop the progress display, and print the failed jobs' error messages or else the result paths."""
        if self.display:
            self.display.stop()
        has_report = self._report_path.exists()
        if (self._has_started or self._is_up_to_date) and self._outdated_report_path.exists() and not has_report:
            log_message(
                "The study is unfinished, so its directory has no current report. "
                f"The last one is now {self._outdated_report_path}"
            )
        if not (self.has_succeeded or self._is_up_to_date):
            for message in self.read_failed_job_messages():
                log_message(f"qapref: {message}")
        elif self._is_whole_study and has_report:
            if self._has_ranker:
                log_message(f"The ranker for `qapref rank` is {self._report_path.with_name('ranker')}")
            log_message(f"The report is at {self._report_path}")


def format_planned_jobs_table(jobs: Sequence[PlannedJob]) -> str:
    """Return a table with each rule's number of `jobs` and their most frequent reason.

    >>> jobs = [PlannedJob(1, "train", "its method changed"), PlannedJob(2, "train", None)]
    >>> print(format_planned_jobs_table([*jobs, PlannedJob(3, "report", None)]))
    job      count  reason
    train        2  its method changed (1 of them)
    report       1  an upstream job runs
    total        3
    <BLANKLINE>
    A job is skipped if its upstream jobs rebuild identical inputs. --verbose lists each job.
    """
    job_counts = Counter(job.rule_name for job in jobs if job.rule_name != "all")  # `all` only names the targets
    rows: list[tuple[str, object, str]] = [("job", "count", "reason")]
    for rule_name, job_count in job_counts.items():
        reasons = Counter(job.reason for job in jobs if job.rule_name == rule_name and job.reason)
        reason, reason_count = reasons.most_common(1)[0] if reasons else (_UPSTREAM_REASON, job_count)
        rows.append(
            (rule_name, job_count, reason if reason_count == job_count else f"{reason} ({reason_count} of them)")
        )
    rows.append(("total", job_counts.total(), ""))
    name_width = max(len(name) for name, _, _ in rows)
    lines = [f"{name:<{name_width}} {count:>7}  {reason}".rstrip() for name, count, reason in rows]
    footer = "--verbose lists each job."
    if any(reason == _UPSTREAM_REASON for _, _, reason in rows):
        footer = f"A job is skipped if its upstream jobs rebuild identical inputs. {footer}"
    return "\n".join([*lines, "", footer])
