"""The error for an audio file that must be excluded, and its common reasons."""

from pathlib import Path

from qapref.errors import QaprefError

TRUNCATED = "truncated"
DAMAGED = "truncated or damaged"
NON_FINITE = "damaged (samples that are not numbers)"
SILENT = "digital silence"


class UnusableAudioError(QaprefError):
    """The audio at `path` cannot be used. `reason` completes the sentence "the file is ..."."""

    def __init__(self, path: Path | str, reason: str) -> None:
        super().__init__(path, reason)
        self.path, self.reason = path, reason

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"
