"""`qapref rank`."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from qapref.devices import Device, select_device
from qapref.errors import QaprefError
from qapref.progress import log_message

_PRINTED_ROW_COUNT = 10


def rank_audio(
    ranker: Annotated[str, Argument(help="`builtin`, or a study's ranker directory.")],
    audio: Annotated[list[Path], Argument(help="Audio or video files, and directories of them.")],
    out: Annotated[Path, Option(help="The directory for the results.")],
    query: Annotated[
        str | None, Option(help='Such as "valence high, arousal low". Default: the first attribute high.')
    ] = None,
    top: Annotated[int | None, Option(min=1, help="Keep only this many segments.")] = None,
    per_file: Annotated[int | None, Option(min=1, help="Keep at most this many segments of each file.")] = None,
    wav: Annotated[int, Option(min=0, help="Save this many of the top segments as WAV files.")] = 0,
    whole: Annotated[bool, Option("--whole", help="Score each file of up to ten minutes as one clip.")] = False,
    calibrated: Annotated[
        bool, Option("--calibrated", help="Keep long recordings at their own level, not that of the training audio.")
    ] = False,
    device: Annotated[Device, Option(help="The device for an encoder.")] = "auto",
    cores: Annotated[int | None, Option(min=1, help="Default: all.")] = None,
    cache: Annotated[
        Path | None, Option(envvar="QAPREF_CACHE", help="The feature cache. Default: your cache directory.")
    ] = None,
    cache_limit: Annotated[
        float,
        Option(min=0, envvar="QAPREF_CACHE_LIMIT", metavar="GB", help="The cache's size limit, with LRU eviction."),
    ] = 20,
) -> None:
    """Find the speech that best matches a query in unlabelled audio."""
    import polars as pl
    from joblib import cpu_count

    from qapref.config.retrieval import SearchSettings
    from qapref.ranker.inference import Ranker
    from qapref.retrieval.cache_eviction import evict_cache_entries
    from qapref.retrieval.chunking import probe_audio_tracks
    from qapref.retrieval.file_discovery import find_audio_files
    from qapref.retrieval.output_directory import REQUIRED_OUTPUTS, create_search_output_manager
    from qapref.retrieval.queries import parse_query
    from qapref.retrieval.result_export import write_search_results
    from qapref.retrieval.search import merge_shard_search_results, segment_and_score_recordings
    from qapref.tables.csv_writer import write_spreadsheet_safe_csv

    loaded_ranker = Ranker.load(ranker, select_device(device) if device == "cuda" else device)
    loaded_ranker.require_training_audio_profile()  # raises if the ranker cannot score audio
    parsed_query = parse_query(query, loaded_ranker.attributes)
    files = find_audio_files(audio)
    create_search_output_manager(out, files).check_replaceable(*REQUIRED_OUTPUTS)
    _ensure_writable_directory(out, create=False)
    cache = _ensure_writable_directory(cache) if cache else _create_default_cache_directory(out)
    worker_count = cores or cpu_count()
    start_time = time.time()
    recordings = probe_audio_tracks(files, cache, worker_count=worker_count)
    with _open_progress_display() as progress:
        result = segment_and_score_recordings(
            loaded_ranker,
            recordings,
            cache,
            unsegmented=whole,
            calibrated=calibrated,
            worker_count=worker_count,
            progress=progress,
        )
    result = merge_shard_search_results(recordings, [result])
    ranking = write_search_results(
        loaded_ranker, result, SearchSettings(query=query, top=top, per_file=per_file, wav=wav), out, cache
    )
    evict_cache_entries(cache, cache_limit, run_start_time=start_time)
    printed_columns = [*ranking.columns[:4], *parsed_query.directions]
    if (ranking["track"] > 1).any():
        printed_columns.append("track")
    top_rows = ranking.head(_PRINTED_ROW_COUNT).select(printed_columns)
    write_spreadsheet_safe_csv(top_rows.with_columns(pl.col(pl.Float32, pl.Float64).round(2)), sys.stdout.buffer)
    if wav:
        log_message(f"Saved the top {min(wav, ranking.height):,} segments in {out / 'top'}")
    log_message(f"Extracted the features of {result.extracted_count:,} segments; the cache is {cache}")
    log_message(
        f'Ranked {len(result.segments):,} segments for "{parsed_query}": '
        f"see {out / 'ranking.csv'} and {out / 'ranking.html'}"
    )


def _ensure_writable_directory(directory: Path, *, create: bool = True) -> Path:
    """Return the absolute path of `directory`, or raise `QaprefError` if no file can be created in it.

    Without `create`, test the nearest existing ancestor instead of creating it, so that a failed run leaves nothing.
    """
    from tempfile import TemporaryFile

    try:
        if create:
            directory.mkdir(parents=True, exist_ok=True)
        nearest_existing = next(path for path in (directory, *directory.absolute().parents) if path.exists())
        TemporaryFile(dir=nearest_existing).close()
    except OSError as error:
        raise QaprefError(f"Cannot write in {directory} ({error.strerror}). Choose another directory.") from error
    return directory.absolute()


def _create_default_cache_directory(out: Path) -> Path:
    """Create and return the user's cache directory, or `out`/.cache if that is not writable.

    Its mode is 0700, because features reveal information about the recordings.
    """
    from platformdirs import user_cache_path

    directory = user_cache_path("qapref")
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        return _ensure_writable_directory(directory)
    except OSError, QaprefError:
        return _ensure_writable_directory(out / ".cache")


@contextmanager
def _open_progress_display() -> Iterator[Callable[[str, float, float], None]]:
    """Yield a (stage, completed, total) callback that draws a bar on a terminal, and otherwise logs periodically."""
    from rich.console import Console
    from rich.progress import Progress

    from qapref.retrieval.chunk_tasks import create_progress_logger

    if not sys.stderr.isatty():
        yield create_progress_logger()
        return
    with Progress(console=Console(stderr=True), transient=True) as progress_bar:
        task = progress_bar.add_task("", total=None)
        yield lambda stage, completed, total: progress_bar.update(
            task, description=stage, completed=completed, total=total
        )
