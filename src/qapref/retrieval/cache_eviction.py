"""Least-recently-used eviction for the search cache. A file's modification time is the time of its last use."""

import re
from contextlib import suppress
from pathlib import Path

from qapref.progress import log_message

_STORE_PATTERNS = ("lengths/*", "segments/*", "scores/*", "features/*", "excerpts")
_CACHE_FILE_NAME = re.compile(r"[0-9a-f]{32}(-[0-9a-f]{8})?\.(parquet|damaged|opus)")
_LARGE_STORES = ("features", "excerpts")


def evict_cache_entries(
    cache_directory: Path, limit_gigabytes: float, *, run_start_time: float, setting_name: str = "--cache-limit"
) -> None:
    """Delete the least recently used files until `cache_directory` is within `limit_gigabytes`.

    Small files that were used since `run_start_time`, which a new query needs, are deleted last. `setting_name` is the
    option that the log message suggests raising.
    """
    files = []
    for store in _STORE_PATTERNS:
        for path in cache_directory.glob(f"{store}/*"):
            if _CACHE_FILE_NAME.fullmatch(path.name):
                with suppress(FileNotFoundError):
                    status = path.stat()
                    is_needed = status.st_mtime >= run_start_time and not store.startswith(_LARGE_STORES)
                    files.append((is_needed, status.st_mtime, status.st_size, path))
    excess_bytes = sum(size for _, _, size, _ in files) - limit_gigabytes * 1e9
    freed_bytes, is_limit_too_small = 0, False
    for _, last_use_time, size, path in sorted(files):
        if freed_bytes >= excess_bytes:
            break
        with suppress(OSError):
            path.unlink()
            freed_bytes += size
            is_limit_too_small |= last_use_time >= run_start_time
    if freed_bytes:
        advice = f" Some of it is from this run: raise {setting_name} to keep it all." if is_limit_too_small else ""
        log_message(
            f"Removed {freed_bytes / 1e6:,.1f} MB from the cache, which is limited to {limit_gigabytes:g} GB.{advice}"
        )
