"""A parallel map over worker processes that exit with their parent. Per-packet Python code rules out threads."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool

from qapref.errors import QaprefError
from qapref.orphan_watchdog import exit_with_parent


def map_in_parallel[Result](
    function: Callable[..., Result], tasks: Sequence[tuple], max_workers: int
) -> Iterator[Result]:
    """Yield `function(*task)` for each of `tasks` in order, using up to `max_workers` processes.

    With one worker or one task, it runs in the calling process.
    """
    if (max_workers := min(max_workers, len(tasks))) <= 1:
        yield from (function(*task) for task in tasks)
        return
    from joblib import Parallel, delayed

    try:
        workers = Parallel(max_workers, return_as="generator", initializer=exit_with_parent, initargs=(os.getpid(),))
        yield from workers(delayed(function)(*task) for task in tasks)
    except BrokenProcessPool as error:
        raise QaprefError(
            "A worker was killed, possibly for lack of memory. Run again with fewer --cores; it resumes."
        ) from error
