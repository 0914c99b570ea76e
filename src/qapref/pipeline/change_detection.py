"""Detects changes to the user's files by size and timestamps, since there are too many to hash on every run."""

import hashlib
import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from qapref.result_paths import ResultPaths
from qapref.storage.atomic_write import get_stat_signature
from qapref.storage.directory_walk import walk_directories

_MAX_CLOCK_SKEW_SECONDS = 300  # by which a file server's clock may lag this host's
_MAX_READ_ATTEMPTS = 3


class FileSnapshot(NamedTuple):
    """The state, at one time, of the files that a result depends on. A job manifest stores it as a list.

    `state_hash` covers the stat signature of each file in `paths`, the listing of each directory in `paths`, and
    whether each of `required_paths` exists. A directory that ends in `/` lists the files with one of `suffixes`, and
    one that ends in `/.` lists all files.
    """

    paths: Sequence[str] = ()
    required_paths: Sequence[str] = ()
    suffixes: Sequence[str] = ()
    state_hash: str = ""

    @classmethod
    def from_paths(
        cls, paths: Iterable[str | Path] = (), required_paths: Iterable[str | Path] = (), suffixes: Sequence[str] = ()
    ) -> FileSnapshot:
        """Capture the current state of the files. `suffixes` filter only those `paths` that have a trailing slash."""
        normalized_paths = {
            f"{path}/." if not path.endswith("/") and Path(path).is_dir() else path for path in map(str, paths)
        }
        return cls(sorted(normalized_paths), sorted(set(map(str, required_paths))), list(suffixes)).recapture_state()

    def recapture_state(self) -> FileSnapshot:
        """Return a snapshot of the same paths, with the `state_hash` of their current state."""
        missing_paths = [path for path in self.required_paths if not os.path.exists(path)]  # noqa: PTH110 (for speed)
        return self._replace(
            state_hash=_hash_values([missing_paths, *map(self._read_listing_or_stat_signature, self.paths)])
        )

    def has_changed(self) -> bool:
        """Return whether the files now differ from `state_hash`. A snapshot without one never changes."""
        return bool(self.state_hash) and self.state_hash != self.recapture_state().state_hash

    def _read_listing_or_stat_signature(self, path: str) -> object:
        """Return the listing of `path` if it is a directory, or else its stat signature."""
        if path.endswith("/"):
            return _list_matching_directory_entries(path, self.suffixes)
        if path.endswith("/."):
            return _list_matching_directory_entries(path, [""])
        return get_stat_signature(path)


def read_with_snapshot[Result](
    read_files: Callable[[], Result], capture_snapshot: Callable[[Result], FileSnapshot]
) -> tuple[Result, FileSnapshot]:
    """Return the result of `read_files`, and a snapshot of its source files as they were before the read started.

    Only the result names those files, so `capture_snapshot` receives it. If a file is recent enough to have been saved
    during the read, the read is repeated until it sees no change, up to `_MAX_READ_ATTEMPTS` times in total.
    """
    start_time = time.time()
    result = read_files()
    snapshot = capture_snapshot(result)
    if all(_get_change_time(path) < start_time - _MAX_CLOCK_SKEW_SECONDS for path in snapshot.paths):
        return result, snapshot
    for _ in range(_MAX_READ_ATTEMPTS - 2):
        result = read_files()
        next_snapshot = capture_snapshot(result)
        if next_snapshot == snapshot:
            return result, snapshot
        snapshot = next_snapshot
    return read_files(), snapshot


def hash_stat_signatures(paths: Iterable[str | Path]) -> str:
    """Return a hash of the sizes and timestamps of `paths`, as a param for a rule that knows its files in advance."""
    return _hash_values(list(map(get_stat_signature, paths)))


def _list_matching_directory_entries(directory: str, suffixes: Sequence[str]) -> list[str] | None:
    """Return the names of the files in `directory` with one of `suffixes`, and of the subdirectories that contain one.

    The results directory is ignored. Return None if `directory` cannot be listed.
    """
    with suppress(StopIteration, ValueError):
        listing = next(walk_directories([directory], suffixes))
        subdirectory_names = [
            name
            for name in listing.subdirectories
            if name != ResultPaths.root.name and _has_file_with_suffix(Path(directory, name), suffixes)
        ]
        return listing.files + subdirectory_names
    return None


def _has_file_with_suffix(directory: Path, suffixes: Sequence[str]) -> bool:
    return any(listing.files for listing in walk_directories([directory], suffixes))


def _get_change_time(path: str) -> float:
    """Return the `st_ctime` of `path`, or the current time if it is missing, as it may have just been deleted."""
    try:
        return Path(path).stat().st_ctime
    except OSError, ValueError:
        return time.time()


def _hash_values(values: list) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:16]
