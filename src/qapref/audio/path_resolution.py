"""Resolves the file names in a ratings table to the paths of audio files."""

import os
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from qapref.audio.name_matching import AUDIO_SUFFIXES, match_audio_file_names
from qapref.storage.directory_walk import is_valid_unicode, is_visible_file_name, iter_files_with_suffixes


@dataclass(frozen=True)
class ResolvedPaths:
    """The result of `resolve_audio_paths`. `paths` and `exists` have one element for each name."""

    paths: pl.Series  # absolute; for a missing file, its expected path
    exists: pl.Series
    notes: list[str]
    source_directories: list[str]  # the directories in which missing files may appear later, with a trailing slash


def resolve_audio_paths(names: pl.Series, roots: Sequence[Path], *, search: bool = True) -> ResolvedPaths:
    """Resolve each of `names` to the first existing path relative to one of `roots`.

    With `search`, an unresolved name is then matched against all audio files under the first root, ignoring case,
    suffix, and missing or extra leading directories. A file that another name resolved to is not matched again.
    """
    normalized = pl.DataFrame({"name": names}).select(pl.col("name").str.replace_all("\\", "/", literal=True))
    paths = pl.repeat(None, len(names), dtype=pl.String, eager=True).alias("audio")
    for root in roots:
        if paths.null_count():
            candidates = _join_paths(root, normalized["name"])
            paths = paths.fill_null(candidates.set(~_compute_file_exists_mask(candidates), None))
    if not paths.null_count():
        return ResolvedPaths(paths, paths.is_not_null(), [], [])
    unresolved_names = normalized["name"].filter(paths.is_null()).unique().sort()
    if search:
        audio_files = list(filter(is_valid_unicode, iter_files_with_suffixes(roots[0], AUDIO_SUFFIXES)))
    else:
        audio_files = _list_sibling_audio_files(_join_paths(roots[0], unresolved_names))
    path_by_name, notes = _match_names_to_files(unresolved_names, audio_files, set(paths.drop_nulls()), roots[0])
    paths = paths.fill_null(normalized["name"].replace_strict(path_by_name, default=None, return_dtype=pl.String))
    expected_paths = _join_paths(roots[0], normalized["name"])
    source_paths = [
        expected_paths.filter(paths.is_null()),
        pl.Series(audio_files if paths.null_count() else [], dtype=pl.String),
    ]
    directories = _get_parent_directories(pl.concat(source_paths)).unique().sort()
    return ResolvedPaths(paths.fill_null(expected_paths), paths.is_not_null(), notes, (directories + "/").to_list())


def _match_names_to_files(
    names: pl.Series, files: list[str], resolved_files: set[str], root: Path
) -> tuple[dict[str, str], list[str]]:
    """Return the path in `files` for each of `names` that has a match, and notes on ambiguous names.

    Paths are compared relative to `root`, so that its own components cannot match. `resolved_files` are reserved.
    """
    paths = {file.removeprefix(str(root)): file for file in files}
    matches = match_audio_file_names(
        names, paths, reserved_candidates=[file.removeprefix(str(root)) for file in resolved_files]
    )
    notes = []
    if multi_format_count := len(matches.multi_format_names):
        notes.append(f"{multi_format_count:,} names match a file in several formats; WAV, then FLAC, was preferred.")
    if ambiguous_names := list(matches.ambiguous):
        notes.append(
            f"{len(ambiguous_names):,} names, such as {ambiguous_names[0]!r}, match no single audio file. "
            "Add their directories."
        )
    return {name: paths[match] for name, match in matches.matched.items()}, notes


def _is_audio_file_name(name: str) -> bool:
    return name.lower().endswith(AUDIO_SUFFIXES) and is_visible_file_name(name)


def _join_paths(root: Path, names: pl.Series) -> pl.Series:
    """Return the normalized path of each of `names` under `root`. An absolute name is not prefixed."""
    paths = names.zip_with(names.str.starts_with("/"), f"{root}/".replace("//", "/") + names).alias("audio")
    unnormalized_indices = paths.str.contains(r"/\.\.?/|//").arg_true()
    if unnormalized_indices.is_empty():
        return paths
    normalized_paths = [posixpath.normpath(path) for path in paths.gather(unnormalized_indices)]
    return paths.scatter(unnormalized_indices, normalized_paths)


def _get_parent_directories(paths: pl.Series) -> pl.Series:
    return paths.str.replace(r"/[^/]*$", "")


def _list_directory(directory: str) -> list[str]:
    """Return the valid Unicode names in `directory`, or none on an error. This is much faster than a stat per file."""
    try:
        names = os.listdir(directory)  # noqa: PTH208 (a Path for each is slow)
    except OSError, ValueError:
        return []
    return names if "".join(names).isascii() else list(filter(is_valid_unicode, names))


def _list_sibling_paths(paths: pl.Series) -> list[str]:
    """Return the paths of all entries in the parent directories of `paths`."""
    return [
        directory + name
        for directory in _get_parent_directories(paths).unique() + "/"
        for name in _list_directory(directory)
    ]


def _compute_file_exists_mask(paths: pl.Series) -> pl.Series:
    """Return whether each of `paths` is an existing file, with one listing per directory."""
    first_directory = paths[0].rpartition("/")[0] + "/"
    names = paths.str.strip_prefix(first_directory)
    is_single_directory = not names.str.contains("/", literal=True).any()  # the usual case, which builds no paths
    queries, entries = (
        (names, _list_directory(first_directory)) if is_single_directory else (paths, _list_sibling_paths(paths))
    )
    exists = queries.is_in(pl.Series(entries, dtype=pl.String).implode())
    # A name such as `take1` may be a directory next to take1.wav.
    uncertain_indices = (exists & ~paths.str.ends_with(".wav")).arg_true()
    directory_indices = [
        index
        for index, path in zip(uncertain_indices, paths.gather(uncertain_indices), strict=True)
        if not _is_audio_file_name(path) and Path(path).is_dir()
    ]
    return exists.scatter(directory_indices, False) if directory_indices else exists


def _list_sibling_audio_files(paths: pl.Series) -> list[str]:
    return sorted(filter(_is_audio_file_name, _list_sibling_paths(paths)))
