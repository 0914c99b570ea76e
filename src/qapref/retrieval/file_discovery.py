"""Finds the audio files under the paths that a user gave, without opening them."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from qapref.audio.name_matching import AUDIO_SUFFIXES
from qapref.errors import QaprefError
from qapref.progress import log_message
from qapref.retrieval.output_directory import create_search_output_manager
from qapref.storage.atomic_write import get_stat_signature
from qapref.storage.directory_walk import walk_directories


def find_audio_files(paths: Sequence[Path]) -> list[Path]:
    """Return the sorted absolute paths of the audio files under `paths`, and log the number of other files."""
    files, other_count = _find_audio_files_and_count_others(paths)
    if not files:
        raise QaprefError(
            f"No audio in {', '.join(map(str, paths))}. Directories are searched for {' '.join(AUDIO_SUFFIXES)}."
        )
    if other_count:
        log_message(
            f"Ignored {other_count:,} {'file' if other_count == 1 else 'files'} without an audio or video suffix."
        )
    return files


def _find_audio_files_and_count_others(paths: Iterable[Path]) -> tuple[list[Path], int]:
    """Return the sorted audio files under `paths`, without outputs of earlier searches, and the number of others.

    A file in `paths` is included whatever its suffix. So is a directory that cannot be listed, to be reported later.
    """
    absolute_paths = list(map(_make_absolute, paths))
    audio_files = {path for path in absolute_paths if not path.is_dir()}
    search_outputs: set[Path] = set()
    listing_errors: list[OSError] = []
    other_count = 0
    directories = [path for path in absolute_paths if path not in audio_files]
    for listing in walk_directories(directories, AUDIO_SUFFIXES, on_error=listing_errors.append):
        search_outputs |= create_search_output_manager(Path(listing.path)).list_previous_output_files()
        audio_files |= set(map(Path, listing.files)) - search_outputs
        other_count += len(set(map(Path, listing.other_files)) - search_outputs)
    return sorted(audio_files | {Path(error.filename) for error in listing_errors}), other_count


def hash_path_and_stat(path: Path) -> str:
    """Return a hash of `path` and its stat signature, which changes whenever the file does."""
    return hashlib.sha256(os.fsencode(f"{path} {get_stat_signature(path) or 'missing'}")).hexdigest()[:32]


def hash_audio_paths_and_stats(paths: Iterable[Path]) -> str:
    """Return a hash of the identities of all audio files under `paths`, by which Snakemake detects changes."""
    return hashlib.sha256(
        "".join(map(hash_path_and_stat, _find_audio_files_and_count_others(paths)[0])).encode()
    ).hexdigest()


def _make_absolute(path: Path) -> Path:
    """Return `path` as an absolute path. Symbolic links are resolved only if it contains `..`."""
    return path.resolve() if ".." in path.parts else path.absolute()
