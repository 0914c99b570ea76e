"""Terminates a process whose parent was killed, which would otherwise hold memory and overwrite a later run's files."""

import os
import threading
import time
from collections.abc import Callable


def exit_when_orphaned(is_orphan: Callable[[], bool]) -> None:
    """Poll `is_orphan` twice a second in a daemon thread, and exit the process immediately when it returns true."""

    def poll_until_orphaned() -> None:
        while not is_orphan():
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=poll_until_orphaned, daemon=True).start()


def exit_with_parent(parent_pid: int) -> None:
    """Exit this process when `parent_pid`, its direct parent, has terminated."""
    exit_when_orphaned(lambda: os.getppid() != parent_pid)
