"""Starts our threads, in any process, without using up an address space that is limited.

A thread reserves as much as `ulimit -s` allows for its stack, and glibc reserves 64 MB more for its
allocations. A runner has six of ours, which is enough to break a job that stock runs in.
"""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Iterator

from ..core.errors import CleanupError
from . import system

_STACK = 2 << 20
"""Python reaches its recursion limit in less."""

_resizing = threading.RLock()


def start(thread: threading.Thread) -> None:
    """Raises CleanupError, which says what to do, if the process may have no more threads."""
    with starting():
        thread.start()


def start_daemon(role: str, target: Callable[[], object]) -> threading.Thread:
    """`start` for a new thread that the process does not wait for when it exits."""
    thread = threading.Thread(target=target, name=f"cwl-cleanup {role}", daemon=True)
    start(thread)
    return thread


@contextlib.contextmanager
def starting() -> Iterator[None]:
    """For the one call that starts a thread. It raises what `start` does."""
    try:
        with _small() if system.limits_memory() else contextlib.nullcontext():
            yield
    except RuntimeError:
        raise CleanupError(
            "cannot start a thread: raise the limit on processes (ulimit -u) or on memory "
            "(ulimit -v)"
        ) from None


@contextlib.contextmanager
def _small() -> Iterator[None]:
    """Both settings are the whole process's, so they are left alone unless there is a limit."""
    system.share_one_heap()
    with _resizing:
        before = threading.stack_size(_STACK)
        try:
            yield
        finally:
            threading.stack_size(before)


def _after_fork() -> None:
    global _resizing
    _resizing = threading.RLock()  # Another thread may have held it at the fork.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
