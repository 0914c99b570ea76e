"""The context of every workflow script: its settings, its log, its job manifest and its error handling."""

import errno
import hashlib
import json
import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qapref.errors import QaprefError
from qapref.orphan_watchdog import exit_when_orphaned
from qapref.pipeline.change_detection import FileSnapshot
from qapref.pipeline.directory_ownership import load_result_paths
from qapref.pipeline.job_manifest import JobManifest
from qapref.pipeline.stale_locks import MAIN_PROCESS_VARIABLE, MainProcess
from qapref.progress import log_message
from qapref.result_paths import ResultPaths

if TYPE_CHECKING:
    from qapref.config.study import Study
    from qapref.corpora.corpus import Corpus


class JobContext:
    """The study, the result paths and the log of the job that a script's global `snakemake` describes.

    A script sets `source_snapshot` if it reads files that its rule does not declare, and `undeclared_outputs` if it
    writes such files. `job_hash` is a hash of the job's settings, code version and inputs.
    """

    def __init__(self, snakemake: Any) -> None:
        self._snakemake = snakemake
        self.result_paths = load_result_paths(snakemake.config["study"])
        self.source_snapshot = FileSnapshot()
        self.undeclared_outputs: Iterable[Path] = ()
        self.job_hash = ""

    @cached_property
    def study(self) -> Study:
        """The settings in the rule's `settings` param. Reading any other raises `UndeclaredSettingError`."""
        from qapref.config.expansion import expand_presets_and_sweeps
        from qapref.config.study import Study

        declared_settings = json.loads(self._snakemake.params.settings)
        return Study.model_validate(expand_presets_and_sweeps({}) | declared_settings).copy_with_only_fields(
            declared_settings
        )

    @cached_property
    def corpora(self) -> dict[str, Corpus]:
        """The study's ingested corpora, by name."""
        from qapref.corpora.corpus import Corpus

        names = [corpus.name for corpus in self.study.corpora]
        return {name: Corpus.read(self.result_paths.get_corpus_directory(name)) for name in names}

    def print_and_log_message(self, message: str, *, routine: bool = False) -> None:
        """Print `message` and append it to the job's log. A progress bar hides a `routine` message."""
        log_message(message, routine=routine)
        self.append_to_log(message)

    def append_to_log(self, text: str) -> None:
        with suppress(OSError), Path(self._snakemake.log[0]).open("a", encoding="utf-8") as log_file:
            log_file.write(f"{text}\n")


@contextmanager
def open_job_context(snakemake: Any) -> Iterator[JobContext]:
    """Yield the context for the body of a script, and write the job manifest if the body succeeds.

    A `QaprefError` or an `OSError` exits with status 1 and no traceback. Its message is stored for the main process,
    which prints each distinct message once, at the end of the run.
    """
    job = JobContext(snakemake)
    _start_orphan_watchdog()
    Path(snakemake.log[0]).touch()
    manifest = JobManifest(snakemake.input, snakemake.output, dict(snakemake.params.items()))
    try:
        manifest.delete_manifest_file()
        input_hashes = manifest.hash_inputs()
        job.job_hash = manifest.compute_job_hash(input_hashes)
        yield job
        manifest.write_manifest_file(input_hashes, job.source_snapshot, job.undeclared_outputs)
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        if os.strerror(errno.ENOSPC) in str(error):
            results_root = job.result_paths.root.absolute()
            message = f"The disk that holds {results_root} is full. Free some space, and run again."
        elif isinstance(error, QaprefError | OSError):
            message = str(error)
        else:
            job.append_to_log(traceback.format_exc())
            raise
        job.append_to_log(message)
        _store_error_message(message, get_error_message_directory(job.result_paths))
        sys.exit(1)


def get_error_message_directory(result_paths: ResultPaths) -> Path:
    """Return the directory in which failed jobs store their error messages."""
    return result_paths.study_directory / "logs" / "failures"


def _store_error_message(message: str, directory: Path) -> None:
    """Write `message` to a file in `directory` that is named by its hash, or print it if that fails."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        (directory / hashlib.sha256(message.encode()).hexdigest()[:12]).write_text(message, encoding="utf-8")
    except OSError:
        log_message(f"qapref: {message}")


@cache
def _start_orphan_watchdog() -> None:
    """Make this process exit when the main process dies, since an orphan would overwrite the files of the next run."""
    if MAIN_PROCESS_VARIABLE in os.environ:
        exit_when_orphaned(MainProcess.from_json(os.environ[MAIN_PROCESS_VARIABLE]).is_dead_on_this_host)
