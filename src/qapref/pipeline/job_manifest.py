"""Content-based change detection: a result is up to date only if it was built from the current inputs and params.

A successful job writes a manifest with hashes of its params, inputs and outputs, and a snapshot of the user's files
that it read. The manifest is stored with the results and compares their content. So it stays valid when they are
copied, rejects a file from another run, and skips a job whose inputs were rebuilt with identical bytes.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from qapref.pipeline.change_detection import FileSnapshot
from qapref.progress import log_message
from qapref.result_paths import get_manifest_directory
from qapref.storage.atomic_write import get_stat_signature, write_atomically
from qapref.storage.output_manifest import hash_file

NOT_BUILT_REASON = "not built yet"
_USER_FACING_SUFFIXES = (".csv", ".html")


class JobManifest:
    """The manifest of the job with Snakemake's `inputs`, `outputs` and `params`. The input `store` is not hashed."""

    def __init__(self, inputs: Iterable[str], outputs: Iterable[str], params: Mapping[str, Any]) -> None:
        store_paths = set(getattr(inputs, "store", ()))
        self._input_paths = [str(path) for path in inputs if path not in store_paths]
        self._output_paths = list(map(str, outputs))
        self._param_hashes = {name: _hash_text(json.dumps(value, sort_keys=True)) for name, value in params.items()}
        self._manifest_path = _get_manifest_or_hash_cache_path(self._output_paths[0], "job")

    def find_stale_reason(self) -> str | None:
        """Return why the job must run, or None. A deleted intermediate file counts only once another job needs it."""
        manifest = _read_json_or_none(self._manifest_path)
        if manifest is None:
            return NOT_BUILT_REASON
        if changed_params := self._find_changed_params(manifest):
            return f"its {' and '.join(changed_params)} changed"
        if modified_paths := self._find_modified_outputs(manifest):
            return f"{modified_paths[0]} was modified"
        for path in manifest["outputs"]:
            if self._is_user_facing_output(path) and not Path(path).exists():
                return f"{path} is missing"
        if len(self._input_paths) != len(manifest["inputs"]):
            return "its set of inputs changed"
        for path, stored_hash in zip(self._input_paths, manifest["inputs"], strict=True):
            if _hash_file_with_cache(path) != stored_hash:
                return f"its input {path} changed"
        if FileSnapshot(*manifest["watch"]).has_changed():
            return "its source files changed"
        return None

    def is_up_to_date(self) -> bool:
        return all(Path(path).exists() for path in self._output_paths) and self.find_stale_reason() is None

    def delete_manifest_file(self) -> None:
        """Delete the stored manifest, which makes the job stale."""
        self._manifest_path.unlink(missing_ok=True)

    def hash_inputs(self) -> list[str | None]:
        return list(map(_hash_file_with_cache, self._input_paths))

    def compute_job_hash(self, input_hashes: list[str | None]) -> str:
        """Return one hash of the job's params, which include its code version, and of `input_hashes`."""
        return _hash_text(json.dumps([self._param_hashes, input_hashes], sort_keys=True))

    def write_manifest_file(
        self, input_hashes: list[str | None], snapshot: FileSnapshot, undeclared_outputs: Iterable[Path | str] = ()
    ) -> None:
        """Store the manifest, with the current hashes of the job's outputs and of `undeclared_outputs`.

        `input_hashes` and `snapshot` must date from before the job read those files.
        """
        output_paths = [*self._output_paths, *sorted(map(str, undeclared_outputs))]
        manifest = {
            "settings": self._param_hashes,
            "inputs": input_hashes,
            "outputs": {path: _hash_file_with_cache(path) for path in output_paths},
            "watch": snapshot,
        }
        _write_json(self._manifest_path, manifest)

    def mark_up_to_date(self) -> None:
        """Rewrite the manifest with the current input and output hashes. Implements `--touch`."""
        manifest = _read_json_or_none(self._manifest_path) or {}
        snapshot = FileSnapshot(*manifest.get("watch", ())).recapture_state()
        self.write_manifest_file(self.hash_inputs(), snapshot, manifest.get("outputs", ()))

    def back_up_edited_outputs(self) -> None:
        """Rename each user-facing output that was modified since the job wrote it, so that a rerun preserves it."""
        if manifest := _read_json_or_none(self._manifest_path):
            for path in self._find_modified_outputs(manifest):
                if self._is_user_facing_output(path) and Path(path).exists():
                    _back_up_edited_file(Path(path))

    def _is_user_facing_output(self, path: str) -> bool:
        """Return whether `path` is a CSV table, an HTML page, or an undeclared output such as a figure."""
        return path.endswith(_USER_FACING_SUFFIXES) or path not in self._output_paths

    def _find_changed_params(self, manifest: dict[str, Any]) -> list[str]:
        stored_hashes = manifest["settings"]
        names = self._param_hashes | stored_hashes
        return [name for name in names if self._param_hashes.get(name) != stored_hashes.get(name)]

    def _find_modified_outputs(self, manifest: dict[str, Any]) -> list[str]:
        stored_hashes = manifest["outputs"]
        paths = dict.fromkeys([*self._output_paths, *stored_hashes])
        return [path for path in paths if _hash_file_with_cache(path) != stored_hashes.get(path)]


def _back_up_edited_file(path: Path) -> None:
    """Rename `path` to the first unused name of NAME.edited.SUFFIX, NAME.edited1.SUFFIX and so on, and report it."""
    candidate_paths = (path.with_suffix(f".edited{number or ''}{path.suffix}") for number in count())
    backup_path = path.rename(next(candidate for candidate in candidate_paths if not candidate.exists()))
    log_message(f"{path} was modified after qapref wrote it, so it is kept as {backup_path.name}")


def _hash_file_with_cache(path: str) -> str | None:
    """Return the hash of the result at `path`, or its last hash if it was deleted. It is cached by stat signature."""
    cache_path = _get_manifest_or_hash_cache_path(path, "file")
    signature = get_stat_signature(path)
    cached_signature, content_hash = _read_json_or_none(cache_path) or (None, None)
    if signature is not None and signature != cached_signature:
        content_hash = hash_file(Path(path))[:20]
        with suppress(OSError):  # a dry run may inspect read-only results
            _write_json(cache_path, [signature, content_hash])
    return content_hash


def _get_manifest_or_hash_cache_path(result_path: str, extension: str) -> Path:
    """Return the path of the manifest (`extension` "job") or of the cached hash ("file") for `result_path`."""
    return get_manifest_directory(Path(result_path)) / f"{_hash_text(result_path)}.{extension}"


def _read_json_or_none(path: Path) -> Any:
    """Return the parsed content of `path`, or None if it is missing or malformed."""
    try:
        return json.loads(path.read_bytes())
    except OSError, ValueError:
        return None


def _write_json(path: Path, content: object) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(content), encoding="ascii")


def _hash_text(text: str) -> str:
    return hashlib.sha256(ascii(text).encode()).hexdigest()[:16]
