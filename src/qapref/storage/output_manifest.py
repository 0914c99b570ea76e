"""Output directories in which qapref replaces only its own files, and only once the new result is complete.

A result is written to a hidden staging directory and then moved into place. A hidden manifest lists its files with
their hashes. The next result replaces or removes only those files, and only if they are unmodified and not inputs. Any
other file stays, and one whose name conflicts with an output is an error.
"""

import errno
import hashlib
import json
import os
import shutil
import socket
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path, PurePosixPath

import psutil

from qapref.errors import QaprefError
from qapref.storage.atomic_write import write_atomically
from qapref.storage.migrations import back_up_legacy_outputs, list_legacy_outputs

_WILDCARD_HASH = "*"
_NO_SPACE_MESSAGES = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]
_MAX_LISTED_FILES = 5  # files in one message


class OutputDirectory:
    """The files of one `kind` of result, such as "rank", in a `directory` that may contain other files too.

    `inputs` are the result's source files, which are never replaced. `suggestion` completes the error message for a
    conflict. Without a manifest, `list_legacy_outputs` gives the files that qapref 0.1 wrote.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     with OutputDirectory(Path(directory), "example").stage_files() as staging_directory:
    ...         _ = (staging_directory / "a.csv").write_text("1")
    ...     sorted(os.listdir(directory))
    ['.qapref-example.json', 'a.csv']
    """

    def __init__(
        self,
        directory: Path,
        kind: str,
        *,
        inputs: Iterable[Path | str] = (),
        suggestion: str = "give another --out",
    ) -> None:
        self.directory = directory
        self.manifest_path = directory / f".qapref-{kind}.json"
        self._kind = kind
        self._inputs = list(inputs)
        self._suggestion = suggestion

    def list_previous_output_files(self) -> set[Path]:
        """Return the files in the manifest of the previous result. Some may have been modified or removed since."""
        return {self.directory / name for name in self._read_manifest()}

    def check_replaceable(self, *names: str) -> None:
        """Raise the error that `stage_files` would raise for a result with the files `names`, before computing it."""
        self._check_conflicts_and_find_owned_files(self._read_manifest(), dict.fromkeys(names))

    @contextmanager
    def stage_files(self) -> Iterator[Path]:
        """Yield an empty staging directory, whose files replace the previous result if the block succeeds.

        It is inside `directory`, so a relative link to a file outside the result must be relative to `directory`.
        """
        self._require_directory_or_creatable(self.directory)
        created_directories = list(
            takewhile(lambda directory: not directory.exists(), [self.directory, *self.directory.parents])
        )
        staging_directory = self.directory / f"{self._staging_prefix}{os.getpid()}-{uuid.uuid4().hex[:8]}.partial"
        try:
            try:
                staging_directory.mkdir(parents=True)
            except OSError as error:
                raise QaprefError(
                    f"Cannot write in {self.directory} ({error.strerror}). Choose another directory."
                ) from error
            self._remove_stale_staging_directories()
            yield staging_directory
            self._commit_staged_files(staging_directory)
        except Exception as error:
            # Matched by text, since polars and safetensors raise these without an errno, and not always as OSError.
            if reason := next((message for message in _NO_SPACE_MESSAGES if message in str(error)), None):
                raise QaprefError(
                    f"Cannot write in {self.directory} ({reason}). Free some space, or {self._suggestion}."
                ) from error
            raise
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)
            _remove_empty_directories(created_directories)

    def _commit_staged_files(self, staging_directory: Path) -> None:
        """Move the files from `staging_directory` into place, remove obsolete outputs and update the manifest."""
        # Deepest first, so that a page or an index is moved after the files that it references.
        staged_files = sorted(
            (path for path in staging_directory.rglob("*") if path.is_file()), key=lambda path: (-len(path.parts), path)
        )
        new_hashes = {path.relative_to(staging_directory).as_posix(): hash_file(path) for path in staged_files}
        manifest = self._read_manifest()
        owned_names = self._check_conflicts_and_find_owned_files(manifest, dict(new_hashes))
        # Allocate all disk space before the first removal, so that a full disk leaves the previous result intact.
        for directory in {(self.directory / name).parent for name in new_hashes}:
            directory.mkdir(parents=True, exist_ok=True)
        legacy_files = [self.directory / name for name in owned_names if _WILDCARD_HASH in manifest[name]]
        back_up_legacy_outputs(self._kind, self.directory, legacy_files)
        # List the files of both results, so that qapref still owns them if the process dies midway.
        self._write_manifest(
            {name: manifest[name] for name in owned_names}, {name: [new_hashes[name]] for name in new_hashes}
        )
        for name in owned_names - new_hashes.keys():
            (self.directory / name).unlink(missing_ok=True)
        for name in new_hashes:
            # This is a rename, unless a subdirectory is a link to another file system.
            shutil.move(staging_directory / name, self.directory / name)
        for name in owned_names - new_hashes.keys():
            _remove_empty_directories(self.directory / parent for parent in PurePosixPath(name).parents[:-1])
        with suppress(OSError):  # the result is complete, and the manifest above covers it
            self._write_manifest({name: [new_hashes[name]] for name in new_hashes})

    def _check_conflicts_and_find_owned_files(
        self, manifest: dict[str, list[str]], new_hashes: dict[str, str | None]
    ) -> set[str]:
        """Return the names in `manifest` whose files are unmodified. Raise if an input or a foreign file would be lost.

        `new_hashes` maps each file name of the new result to its hash, or to None if that is not known yet.
        """
        for parent in {self.directory, *((self.directory / name).parent for name in new_hashes)}:
            self._require_directory_or_creatable(parent)
        owned_names = {name for name, hashes in manifest.items() if _has_content_hash(self.directory / name, hashes)}
        existing_names = [name for name in new_hashes if os.path.lexists(self.directory / name)]
        affected_names_by_id = {
            _get_device_and_inode(self.directory / name): name for name in sorted({*owned_names, *existing_names})
        }
        affected_names_by_id.pop(None, None)
        if affected_names_by_id:
            input_names = {
                affected_names_by_id[file_id]
                for file_id in map(_get_device_and_inode, self._inputs)
                if file_id in affected_names_by_id
            }
            if input_names:
                suggestion = self._suggestion[0].upper() + self._suggestion[1:]
                self._raise_conflict(
                    f"The results would overwrite {{}}, which they are made from. {suggestion}.", input_names
                )
        # Compare by file ID, since a file system may be case-insensitive.
        owned_ids = {_get_device_and_inode(self.directory / name) for name in owned_names}
        foreign_names = {
            name
            for name in existing_names
            if _get_device_and_inode(self.directory / name) not in owned_ids
            and not _has_content_hash(self.directory / name, [new_hashes[name] or ""])
        }
        if foreign_names:
            reason = (
                "changed after qapref wrote it"
                if foreign_names <= manifest.keys()
                else "qapref has no record of writing"
            )
            self._raise_conflict(
                f"The results would overwrite {{}}, which {reason}. Move or delete it, or {self._suggestion}.",
                foreign_names,
            )
        return owned_names

    def _raise_conflict(self, message: str, names: set[str]) -> None:
        """Raise `QaprefError` with a line of `message` for each of the first `names`, whose path replaces `{}`."""
        lines = [message.replace("{}", str(self.directory / name), 1) for name in sorted(names)[:_MAX_LISTED_FILES]]
        if len(names) > _MAX_LISTED_FILES:
            lines.append(f"The same applies to {len(names) - _MAX_LISTED_FILES:,} more files.")
        raise QaprefError("\n".join(lines))

    def _require_directory_or_creatable(self, directory: Path) -> None:
        """Raise `QaprefError` if `directory`, or its nearest existing ancestor, is not a directory."""
        existing_ancestor = next(path for path in (directory, *directory.absolute().parents) if os.path.lexists(path))
        if not existing_ancestor.is_dir():
            raise QaprefError(
                f"{existing_ancestor} is a file, and the results need a directory. Move it, or {self._suggestion}."
            )

    def _read_manifest(self) -> dict[str, list[str]]:
        """Return the accepted hashes of each file that qapref wrote, by its path relative to `directory`."""
        try:
            files = dict(json.loads(self.manifest_path.read_bytes())["files"])
        except OSError, ValueError, TypeError, KeyError:
            legacy_files = list_legacy_outputs(self._kind, self.directory)
            files = {Path(os.path.relpath(path, self.directory)).as_posix(): [_WILDCARD_HASH] for path in legacy_files}
        return {name: hashes for name, hashes in files.items() if _is_contained_relative_path(PurePosixPath(name))}

    def _write_manifest(self, *manifests: dict[str, list[str]]) -> None:
        """Write the union of `manifests`, each of which maps relative paths to accepted hashes."""
        files: dict[str, list[str]] = {}
        for manifest in manifests:
            for name, hashes in manifest.items():
                files.setdefault(name, []).extend(hashes)
        with write_atomically(self.manifest_path) as temporary_path:
            temporary_path.write_text(json.dumps({"files": files}, indent=0, sort_keys=True), encoding="ascii")

    def _remove_stale_staging_directories(self) -> None:
        """Delete the staging directories of processes on this host that no longer run."""
        for staging_directory in self.directory.glob(f"{self._staging_prefix}*.partial"):
            pid = staging_directory.name.removeprefix(self._staging_prefix).partition("-")[0]
            if pid.isdigit() and not psutil.pid_exists(int(pid)):
                shutil.rmtree(staging_directory, ignore_errors=True)

    @property
    def _staging_prefix(self) -> str:
        return f".qapref-{self._kind}-{_compute_short_hash(socket.gethostname())}-"


@contextmanager
def stage_output_file(path: Path, *, inputs: Iterable[Path | str] = ()) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` if the block succeeds, under the rules of `OutputDirectory`.

    A foreign file at `path` is rejected only after the block, since it may be replaced if it equals the new result.
    """
    if path.is_dir():
        raise QaprefError(f"{path} is a directory. Give the name of a file.")
    with OutputDirectory(
        path.parent, f"file-{_compute_short_hash(path.name)}", inputs=inputs
    ).stage_files() as staging_directory:
        yield staging_directory / path.name


def hash_file(path: Path) -> str:
    """Return the hexadecimal SHA-256 hash of the content of `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _has_content_hash(path: Path, hashes: list[str]) -> bool:
    """Return whether `path` is a regular file, not a link, whose hash is one of `hashes`."""
    return path.is_file() and not path.is_symlink() and (_WILDCARD_HASH in hashes or hash_file(path) in hashes)


def _get_device_and_inode(path: Path | str) -> tuple[int, int] | None:
    """Return the device and inode numbers of `path`, or None if it does not exist."""
    try:
        file_stat = os.stat(path)  # noqa: PTH116 (building a Path costs more than the call)
    except OSError, ValueError:
        return None
    return file_stat.st_dev, file_stat.st_ino


def _is_contained_relative_path(name: PurePosixPath) -> bool:
    return not name.is_absolute() and ".." not in name.parts


def _remove_empty_directories(directories: Iterable[Path]) -> None:
    """Remove `directories` in order, and stop at the first that is not empty."""
    with suppress(OSError):
        for directory in directories:
            directory.rmdir()


def _compute_short_hash(name: str) -> str:
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:8]
