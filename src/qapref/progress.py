"""Progress messages as complete lines on stderr, which stay readable when many jobs share a terminal or a log.

If `listener` is set, as in a job whose run has a progress display, it receives them instead.
"""

import sys
import time
from collections.abc import Callable

_SECONDS_BETWEEN_STATES = 0.5

# Called with (kind, line). A `note` is always displayed, `routine` only in a log, and a `state` until the next one.
listener: Callable[[str, str], None] | None = None


def log_message(line: str, *, routine: bool = False) -> None:
    """Write `line` to stderr, or pass it to `listener`. A progress display omits a `routine` line."""
    if listener:
        listener("routine" if routine else "note", line)
    else:
        sys.stderr.write(f"{line}\n")
        sys.stderr.flush()


class ProgressReporter:
    """A callable that logs the status of `task` at most once per `interval` seconds, optionally from the first call.

    From a status that starts like "20 of 1,500 files", the progress display also estimates the remaining time.
    """

    def __init__(self, task: str, interval: float = 10.0, *, report_immediately: bool = False) -> None:
        self._task = task
        self._report_next_call = report_immediately
        self._interval = _SECONDS_BETWEEN_STATES if listener else interval
        self._last_report_time = time.monotonic()

    def __call__(self, status: str) -> None:
        if self._report_next_call or time.monotonic() - self._last_report_time >= self._interval:
            if listener:
                listener("state", f"{self._task}: {status}")
            else:
                log_message(f"{self._task}: {status}")
            self._report_next_call = False
            self._last_report_time = time.monotonic()
