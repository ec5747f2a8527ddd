"""Waiting for a file lock in a way that can be given up. The runner and `reap` both need it."""

from __future__ import annotations

import os
from collections.abc import Callable

from .background import Background


def lock_in_background(
    fd: int, lock: Callable[[int], object], on_done: Callable[[], None]
) -> Background[None]:
    """Make the blocking call `lock` on a thread, because a blocked `flock` cannot be interrupted.

    The thread locks a copy of the descriptor. If the caller gives up and closes its own, the lock
    is dropped as soon as it is granted. `on_done` may be called on either thread.
    """
    copy = os.dup(fd)

    def take() -> None:
        try:
            lock(copy)
        finally:
            os.close(copy)

    taking = Background(take)
    taking.add_done_callback(lambda _: on_done())
    return taking
