"""Waiting for a file lock in a way that can be given up. The runner and `reap` both need it."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable


class BackgroundLock:
    """Takes a lock on a thread of its own, because a blocked `flock` cannot be interrupted.

    The thread locks a copy of the descriptor. If the caller gives up and closes its own, the lock
    is dropped as soon as it is granted.
    """

    def __init__(self, fd: int, lock: Callable[[int], object], on_done: Callable[[], None]) -> None:
        """`lock` is the blocking call. `on_done` is called on the new thread."""
        self._is_taken = False
        self._error: OSError | None = None
        threading.Thread(target=self._take, args=[os.dup(fd), lock, on_done], daemon=True).start()

    def is_taken(self) -> bool:
        """Raises the OSError of a lock that failed."""
        if self._error:
            raise self._error
        return self._is_taken

    def _take(self, copy: int, lock: Callable[[int], object], on_done: Callable[[], None]) -> None:
        try:
            try:
                lock(copy)
            finally:
                os.close(copy)
            self._is_taken = True
        except OSError as error:
            self._error = error
        on_done()
