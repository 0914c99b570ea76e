"""Runs a task for each chunk of audio in worker processes, saves the results as they arrive, and reports progress."""

import time
from collections.abc import Callable
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple

from qapref.parallel import map_in_parallel
from qapref.progress import ProgressReporter

MAX_BUFFERED_VECTORS = 256

_SAVE_INTERVAL_SECONDS = 5.0  # the most finished work that a killed run loses
_MIN_AUDIO_SECONDS_PER_WORKER = 120  # amortizes the start of a process

ProgressCallback = Callable[[str, float, float], None]  # the stage, and the completed and total seconds of audio


class TaskContext(NamedTuple):
    """The settings that all stages of a search share."""

    cache_directory: Path
    max_workers: int
    on_progress: ProgressCallback


def run_chunk_tasks(
    stage: str,
    function: Callable,
    tasks: list[tuple],
    save_results: Callable[[list], None],
    context: TaskContext,
    count_vectors: Callable[[Any], int] = lambda _: 0,
) -> None:
    """Call `function(*task)` for each of `tasks`. A task's first item is its chunk, which its result has as `chunk`.

    `save_results` receives the buffered results periodically, when `count_vectors` of them adds up to
    `MAX_BUFFERED_VECTORS`, and at the end, even after an exception.
    """
    if not tasks:
        return
    completed_seconds, total_seconds = 0.0, sum(chunk.end - chunk.start for chunk, *_ in tasks)
    worker_count = min(context.max_workers, int(total_seconds / _MIN_AUDIO_SECONDS_PER_WORKER))
    buffer: list = []
    vector_count, last_save_time = 0, time.monotonic()
    context.on_progress(stage, completed_seconds, total_seconds)
    try:
        for result in map_in_parallel(function, tasks, worker_count):
            buffer.append(result)
            completed_seconds += result.chunk.end - result.chunk.start
            vector_count += count_vectors(result)
            if vector_count >= MAX_BUFFERED_VECTORS or time.monotonic() - last_save_time >= _SAVE_INTERVAL_SECONDS:
                results, buffer = buffer, []  # so that `finally` does not retry a failed save
                vector_count, last_save_time = 0, time.monotonic()
                save_results(results)
            context.on_progress(stage, completed_seconds, total_seconds)
    finally:
        save_results(buffer)


def create_progress_logger(suffix: str = "") -> ProgressCallback:
    """Return a callback that periodically logs the progress of each stage, with `suffix` after the stage's name."""
    loggers: dict[str, ProgressReporter] = {}

    def log_progress(stage: str, completed_seconds: float, total_seconds: float) -> None:
        loggers.setdefault(stage, ProgressReporter(stage + suffix))(_format_progress(completed_seconds, total_seconds))

    return log_progress


def _format_progress(completed_seconds: float, total_seconds: float) -> str:
    """Return the progress in seconds or, for long audio, in minutes.

    >>> _format_progress(4.2, 21), _format_progress(600, 90_000)
    ('4 of 21 seconds of audio', '10 of 1,500 minutes of audio')
    """
    unit, unit_seconds = ("minutes", 60) if total_seconds >= 600 else ("seconds", 1)
    return f"{completed_seconds / unit_seconds:,.0f} of {ceil(total_seconds / unit_seconds):,} {unit} of audio"
