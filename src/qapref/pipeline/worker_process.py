"""The main loop of a worker, which runs one script after another so that libraries and an encoder are loaded once.

The process exits when its connection closes, and when a script fails.
"""

import atexit
import gc
import os
import sys
import threading
from contextlib import suppress
from typing import TYPE_CHECKING

import psutil

from qapref import progress

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

_BASELINE_BYTES = 700_000_000  # above the libraries of a training job, which a new worker takes seconds to import


def serve_script_requests(connection: Connection) -> None:
    """Run each script that arrives on `connection`, and reply with its progress events and then a `done` message."""
    lock = threading.Lock()

    def send_to_pool(kind: str, payload: object) -> None:
        with lock, suppress(ConnectionError):
            connection.send((kind, payload))

    while True:
        try:
            script_path, context, forwards_progress = connection.recv()
        except EOFError, ConnectionError:
            return
        progress.listener = send_to_pool if forwards_progress else None
        namespace = {"__name__": "__main__", "__file__": str(script_path), "snakemake": context}
        exec(compile(script_path.read_bytes(), script_path, "exec"), namespace)
        namespace.clear()
        gc.collect()
        gc.freeze()  # the remaining objects belong to modules, so later collections can skip them
        sys.stdout.flush()
        holds_gpu = _release_gpu_cache()
        send_to_pool("done", holds_gpu or _get_private_memory_bytes() > _BASELINE_BYTES)


def _release_gpu_cache() -> bool:
    """Free torch's cached GPU memory. Return whether this process holds a CUDA context."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.empty_cache()
        return True
    return False


def _get_private_memory_bytes() -> int:
    memory = psutil.Process().memory_info()
    return memory.rss - getattr(memory, "shared", 0)


def main() -> None:
    exit_status = 1

    @atexit.register
    def exit_without_teardown() -> None:
        """Skip the finalization of modules, which with torch is slow and reports frozen objects as leaks."""
        sys.stdout.flush()
        os._exit(exit_status)

    from multiprocessing.connection import Connection  # only now, so that its exit handler runs before the one above

    os.set_inheritable(descriptor := int(sys.argv[1]), False)
    try:
        serve_script_requests(Connection(descriptor))
        exit_status = 0
    except KeyboardInterrupt:
        exit_status = 130
    except SystemExit as error:
        if isinstance(error.code, int):
            exit_status = error.code
        raise


if __name__ == "__main__":
    main()
