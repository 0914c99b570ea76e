"""qapref's logger plugin for Snakemake, which the default profile enables.

It replaces Snakemake's console output by a progress display, and passes on the warnings and errors that do not merely
repeat a job's failure. A record is classified by its level, event, origin and exception type, never by its wording.
The log file is unaffected. Every Snakemake process imports this module, so it imports none of qapref's at run time.
"""

import logging
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent

if TYPE_CHECKING:
    from qapref.pipeline.run_reporter import RunReporter

# As (module, function): the status command, which `slurm.py` chooses, and the absent backup of an `update` output.
_REDUNDANT_WARNING_ORIGINS = {
    ("validation", "validate_status_command_settings"),
    ("__init__", "restore_output"),
}


class LogHandler(LogHandlerBase):
    """Behaves as Snakemake's default handler until the Snakefile sets `reporter`. Runs in a thread of its own."""

    writes_to_stream = True
    writes_to_file = has_filter = has_formatter = needs_rulegraph = False

    def __post_init__(self) -> None:
        from snakemake.logging import ColorizingTextHandler

        self.reporter: RunReporter | None = None
        self._stream_handler = ColorizingTextHandler(self.common_settings.nocolor, self._get_stream())
        self._is_executing = False  # other commands, such as --list-rules, print their result through the log
        self._has_failed_job = self._has_scheduler_failed = False

    def emit(self, record: logging.LogRecord) -> None:
        event = getattr(record, "event", None)
        self._is_executing |= event == LogEvent.WORKFLOW_STARTED
        if self.reporter and self._is_executing:
            self._update_progress(self.reporter, record, event)
            is_visible = self._should_print_record(self.reporter, record, event)
        else:
            is_preamble = (record.funcName, record.levelno) == ("execute_workflow", logging.INFO)
            is_visible = self.common_settings.verbose or not is_preamble
        if is_visible:
            self._stream_handler.setFormatter(self.formatter)
            self._stream_handler.setStream(self._get_stream())  # a progress bar replaces sys.stderr
            self._stream_handler.emit(record)

    def _get_stream(self) -> Any:
        return sys.stdout if self.common_settings.stdout else sys.stderr

    def _update_progress(self, reporter: RunReporter, record: logging.LogRecord, event: LogEvent | None) -> None:
        reporter.print_stop_notice_if_stopping()
        if event == LogEvent.JOB_INFO:
            reporter.tracker.mark_job_started(vars(record)["jobid"])
        elif event == LogEvent.JOB_FINISHED:
            reporter.tracker.mark_job_finished(vars(record)["job_id"])

    def _should_print_record(self, reporter: RunReporter, record: logging.LogRecord, event: LogEvent | None) -> bool:
        fields = vars(record)
        if event in (LogEvent.JOB_ERROR, LogEvent.GROUP_ERROR):
            self._has_failed_job = True
            if reporter.is_stopping or fields.get("indent"):  # a group's record already lists its indented members
                return False
            return not _do_job_logs_end_with_errors(
                fields.get("job_error_info", [fields]), reporter.read_failed_job_messages()
            )
        if record.levelno >= logging.ERROR:
            return not self._is_redundant_error(reporter, record)
        if record.levelno >= logging.WARNING:
            return (record.module, record.funcName) not in _REDUNDANT_WARNING_ORIGINS
        return (record.funcName, record.levelno) == ("run_job", logging.INFO)  # an executor names its submission

    def _is_redundant_error(self, reporter: RunReporter, record: logging.LogRecord) -> bool:
        """Return whether `record` only states that a job failed, which the job's own record reports."""
        exception_type = getattr(record, "exception", None)
        if exception_type == "RuleException" and record.thread in reporter.failed_script_threads:
            reporter.failed_script_threads.remove(record.thread)
            return True
        if exception_type is None and record.funcName == "schedule" and self._has_failed_job:
            self._has_scheduler_failed = True
            return True
        return exception_type == "WorkflowError" and (self._has_scheduler_failed or reporter.is_stopping)


def _do_job_logs_end_with_errors(jobs: Sequence[Mapping[str, Any]], error_messages: Sequence[str]) -> bool:
    """Return whether the log of each started and unfinished job among `jobs` ends with one of `error_messages`."""
    suffixes = tuple(f"{message}\n" for message in error_messages)
    has_message_by_job = []
    for job in jobs:
        try:
            log_text = Path(job["log"][0]).read_text(encoding="utf-8", errors="replace")
        except LookupError, OSError:
            continue  # the job has not started
        has_message = log_text.endswith(suffixes)
        if has_message or not all(Path(path).exists() for path in job["output"]):
            has_message_by_job.append(has_message)
    return bool(has_message_by_job) and all(has_message_by_job)
