"""A batch's directory: protection of its ratings, locking, and the history of earlier batches."""

import fcntl
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from qapref.errors import QaprefError
from qapref.progress import log_message
from qapref.ranker.training_set_hashes import TrainingSetHashes
from qapref.rating_tables.column_aliases import BATCH_KEY_COLUMNS, BATCH_KEY_FILE
from qapref.storage.atomic_write import write_atomically
from qapref.storage.directory_walk import iter_files_with_suffixes
from qapref.storage.output_manifest import OutputDirectory, hash_file
from qapref.tables.reader import TABLE_SUFFIXES

AUDIO_DIRECTORY, RATINGS_FILE, KEY_FILE = "audio", "ratings.csv", BATCH_KEY_FILE

_HISTORY_FILE = ".qapref-batches.txt"  # in a search directory: the relative paths of its batches
_PRIOR_TABLES_FILE = ".qapref-prior-tables.json"  # in a batch: hashes of the user's tables that predate it
_RATING_SUFFIXES = (*TABLE_SUFFIXES, ".json", ".jsonl", ".numbers", ".zip")
_KEY_HEADER = ",".join(BATCH_KEY_COLUMNS).encode()


def create_batch_output_manager(directory: Path, inputs: Iterable[Path | str] = ()) -> OutputDirectory:
    """Return the manager of the batch files in `directory`, which must not replace any of `inputs`."""
    return OutputDirectory(directory, "batch", inputs=inputs)


def is_batch_directory(directory: Path) -> bool:
    """Return whether `directory` contains a batch's key file or its hidden manifest."""
    with suppress(OSError), (directory / KEY_FILE).open("rb") as key_file:
        if key_file.read(len(_KEY_HEADER)) == _KEY_HEADER:
            return True
    # This is also false without permission to access the directory.
    return os.path.isfile(create_batch_output_manager(directory).manifest_path)  # noqa: PTH113


def check_batch_replaceable(batch_directory: Path, training_set: TrainingSetHashes) -> None:
    """Raise `QaprefError` if `batch_directory` holds a batch that may already have been rated.

    A clip in the ranker's `training_set` is evidence of ratings that are stored outside `batch_directory`.
    """
    outputs = create_batch_output_manager(batch_directory)
    if is_batch_directory(batch_directory):
        preexisting_hashes = _read_preexisting_table_hashes(batch_directory)
        for table in _find_possible_rating_files(batch_directory):
            if hash_file(table) not in preexisting_hashes:
                raise QaprefError(
                    f"{batch_directory} holds a batch, and {table} may be its ratings. Give another --out."
                )
        clip_names = [
            path.name
            for path in outputs.list_previous_output_files()
            if path.parent == batch_directory / AUDIO_DIRECTORY and path.exists()
        ]
        if training_set.contains_file_names(clip_names).any():
            raise QaprefError(
                f"{batch_directory} holds a rated batch: the ranker was trained on its clips. Give another --out."
            )
        for name in (RATINGS_FILE, KEY_FILE):
            if clip_names and not (batch_directory / name).exists():
                raise QaprefError(
                    f"{batch_directory} holds a batch whose {name} was moved, so it may be rated. Give another --out."
                )
    outputs.check_replaceable(RATINGS_FILE, KEY_FILE)


def write_preexisting_table_hashes(batch_directory: Path, staging_directory: Path) -> None:
    """Write the hashes of the user's tables in `batch_directory`, which predate the batch and so hold no ratings."""
    if table_hashes := sorted(map(hash_file, _find_possible_rating_files(batch_directory))):
        (staging_directory / _PRIOR_TABLES_FILE).write_text(json.dumps(table_hashes), encoding="ascii")


def _read_preexisting_table_hashes(batch_directory: Path) -> set[str]:
    try:
        return set(json.loads((batch_directory / _PRIOR_TABLES_FILE).read_bytes()))
    except OSError, ValueError, TypeError:
        return set()


def _find_possible_rating_files(batch_directory: Path) -> list[Path]:
    """Return the files in `batch_directory` that could hold ratings, and that qapref did not write."""
    excluded = create_batch_output_manager(batch_directory).list_previous_output_files() | {
        batch_directory / RATINGS_FILE,
        batch_directory / KEY_FILE,
    }
    return [
        path
        for path in map(Path, iter_files_with_suffixes(batch_directory, _RATING_SUFFIXES))
        if path not in excluded and path.is_file()
    ]


@contextmanager
def lock_batch_directories(search_directory: Path, batch_directory: Path) -> Iterator[None]:
    """Serialize the commands that share `search_directory` or the parent of `batch_directory`.

    The locks are on the directories themselves, so a read-only directory can be locked and no lock file goes stale.
    """
    parent = batch_directory.resolve().parent
    parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        for directory in sorted({search_directory.resolve(), parent}):  # a fixed order rules out deadlock
            try:
                descriptor = os.open(directory, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    log_message(f"Waiting for another `qapref batch` that uses {directory}.")
                    fcntl.flock(descriptor, fcntl.LOCK_EX)
            except OSError as error:
                log_message(f"Warning: cannot lock {directory} ({error.strerror}). Run one `qapref batch` at a time.")
        yield


def find_earlier_batches(search_directory: Path, batch_directory: Path) -> list[Path]:
    """Return the batches that were drawn from `search_directory`, and those that are siblings of `batch_directory`."""
    batch_directory = batch_directory.resolve()
    batches = set()
    for directory in _read_batch_history(search_directory):
        if is_batch_directory(directory):
            batches.add(directory)
        elif directory != batch_directory:
            log_message(
                f"The earlier batch {directory} no longer exists. If it was moved, give its new path to --exclude."
            )
    with suppress(OSError):
        batches |= {sibling.resolve() for sibling in batch_directory.parent.iterdir() if is_batch_directory(sibling)}
    return sorted(batches - {batch_directory})


def add_batch_to_history(search_directory: Path, batch_directory: Path) -> None:
    """Add `batch_directory` to the batch history of `search_directory`. A failure is logged, not raised."""
    batches = {*filter(is_batch_directory, _read_batch_history(search_directory)), batch_directory.resolve()}
    lines = sorted(os.fsencode(os.path.relpath(directory, search_directory.resolve())) for directory in batches)
    try:
        with write_atomically(search_directory / _HISTORY_FILE) as temporary_path:
            temporary_path.write_bytes(b"\n".join(lines))
    except OSError as error:
        log_message(
            f"Cannot record this batch in {search_directory} ({error.strerror}). "
            "Put the next batch in the same parent directory, or use --exclude."
        )


def _read_batch_history(search_directory: Path) -> list[Path]:
    """Return the absolute paths of the batches that were drawn from `search_directory`."""
    lines = (
        (search_directory / _HISTORY_FILE).read_bytes().splitlines()
        if (search_directory / _HISTORY_FILE).is_file()
        else []
    )
    return [(search_directory / os.fsdecode(line)).resolve() for line in lines]
