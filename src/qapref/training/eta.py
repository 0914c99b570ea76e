"""Estimates the duration of a long training run from its first steps."""

from collections.abc import Callable
from time import monotonic

_MEASUREMENT_SECONDS = 3.0
_MIN_REPORTED_SECONDS = 300.0


class EtaReporter:
    """Calls `log_note` once with the expected duration of `min_epochs` to `max_epochs` more epochs, if it is long."""

    def __init__(
        self, frames_per_epoch: float, min_epochs: int, max_epochs: int, log_note: Callable[[str], None]
    ) -> None:
        self._frames_per_epoch = frames_per_epoch
        self._min_epochs = min(min_epochs, max_epochs)
        self._max_epochs = max_epochs
        self._log_note = log_note
        self._start_time: float | None = None
        self._processed_frames = 0.0
        self._has_estimated = False

    def record_step(self, frame_count: float) -> None:
        """Count a training step over `frame_count` frames, and report once enough time has been measured."""
        if self._start_time is None:  # the first step is not timed, since it also loads libraries and memory pages
            self._start_time = monotonic()
            return
        self._processed_frames += frame_count
        if not self._has_estimated and (elapsed_seconds := monotonic() - self._start_time) >= _MEASUREMENT_SECONDS:
            self._has_estimated = True
            self._log_estimate_if_long(elapsed_seconds / self._processed_frames * self._frames_per_epoch)

    def _log_estimate_if_long(self, epoch_seconds: float) -> None:
        if epoch_seconds * self._max_epochs < _MIN_REPORTED_SECONDS:
            return
        shortest = format_duration(epoch_seconds * self._min_epochs)
        longest = format_duration(epoch_seconds * self._max_epochs)
        total = longest if shortest == longest else f"{shortest} to {longest}"
        self._log_note(
            f"an epoch takes about {format_duration(epoch_seconds)}, so expect {total} for each seed and fold"
        )


def format_duration(seconds: float) -> str:
    """Return `seconds` rounded to seconds, minutes or hours.

    >>> format_duration(0.4), format_duration(200), format_duration(9000)
    ('1 s', '3 min', '2.5 h')
    """
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
