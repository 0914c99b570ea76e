"""Atomic file writes, and change detection by file metadata."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that is renamed to `path` if the block succeeds. A shared file system needs no lock."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def get_stat_signature(path: Path | str) -> str | None:
    """Return the size, mtime and ctime of `path`, or None if it is missing. The ctime reveals a reset mtime."""
    try:
        file_stat = os.stat(path)  # noqa: PTH116 (building a Path costs more than the call)
    except OSError, ValueError:
        return None
    return f"{file_stat.st_size} {file_stat.st_mtime_ns} {file_stat.st_ctime_ns}"
