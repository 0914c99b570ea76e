"""Recursive listing of a user's directories."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple


class DirectoryListing(NamedTuple):
    """The contents of one directory. Paths are strings, since a `Path` for each of a million files is slow."""

    path: str
    files: list[str]  # sorted paths of the files with a requested suffix
    other_files: list[str]  # sorted paths of the other visible files
    subdirectories: list[str]  # names; remove one in place, and the walk skips it


def walk_directories(
    roots: Iterable[os.PathLike[str] | str],
    suffixes: Iterable[str],
    *,
    on_error: Callable[[OSError], object] | None = None,
) -> Iterator[DirectoryListing]:
    """Yield a listing of each directory under `roots` once, top-down and sorted by name.

    Symbolic links are followed and keep their names. Hidden entries, such as macOS's `._a.wav`, and Office's `~$a.xlsx`
    are skipped. The lower-case `suffixes` match case-insensitively. `on_error` is called for each directory that cannot
    be listed.
    """
    suffixes = tuple(suffixes)
    visited_paths = set()
    for root in roots:
        for path, subdirectories, file_names in os.walk(root, onerror=on_error, followlinks=True):
            if (real_path := os.path.realpath(path)) in visited_paths:
                subdirectories.clear()
                continue
            visited_paths.add(real_path)
            subdirectories[:] = sorted(filter(is_visible_file_name, subdirectories))
            listing = DirectoryListing(path, [], [], subdirectories)
            prefix = path.removesuffix("/")
            for name in sorted(filter(is_visible_file_name, file_names)):
                files = listing.files if name.lower().endswith(suffixes) else listing.other_files
                files.append(f"{prefix}/{name}")
            yield listing


def iter_files_with_suffixes(root: os.PathLike[str] | str, suffixes: Iterable[str]) -> Iterator[str]:
    """Yield the paths of the visible files under `root` that have one of `suffixes`, as in `walk_directories`."""
    return (file for listing in walk_directories([root], suffixes) for file in listing.files)


def is_visible_file_name(name: str) -> bool:
    """Return whether the file `name` is neither hidden nor an Office lock file."""
    return not name.startswith((".", "~$"))


def is_valid_unicode(path: str) -> bool:
    """Return whether `path` has no surrogate escapes, which a legacy encoding causes and polars cannot store."""
    return path.isascii() or not any("\udc80" <= character <= "\udcff" for character in path)
