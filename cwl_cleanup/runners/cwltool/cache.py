"""In cwltool: the locks of `--cachedir` must not deadlock or outlast a cancel.

Nor may an old status file vouch for a step that was cancelled.
"""

from __future__ import annotations

import fcntl
import threading
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import IO, Any

from ...system.locks import BackgroundLock
from .. import patching
from .execution import Execution


class _ComeBackAfter(BaseException):
    """Passes through cwltool's generator, up to `_job`, with a lock that one of our steps holds."""

    def __init__(self, lock: IO[str]) -> None:
        self.lock = lock


def patch(command_line_tool: ModuleType) -> None:
    """Replace cwltool's blocking cache locks."""
    patching.wrap(patching.require(command_line_tool, "CommandLineTool"), "job", "self")(_job)
    patching.wrap(command_line_tool, "shared_file_lock", "fd")(_lock_to_read)
    patching.wrap(command_line_tool, "upgrade_lock", "fd")(_lock_to_write)


def _job(original: Callable[..., Iterator[Any]], *args: Any, **kwargs: Any) -> Iterator[Any]:
    if execution := Execution.current():
        execution.run.check()
    while True:
        try:
            yield from original(*args, **kwargs)
            return
        except _ComeBackAfter as after:
            lock = after.lock
        while not lock.closed:
            yield None


def _lock_to_read(original: Callable[[IO[str]], None], status: IO[str]) -> None:
    execution = Execution.current()
    if execution is None:
        original(status)
    else:
        _lock(execution, status, fcntl.LOCK_SH)


def _lock_to_write(original: Callable[[IO[str]], None], status: IO[str]) -> None:
    execution = Execution.current()
    if execution is None:
        original(status)
        return
    _lock(execution, status, fcntl.LOCK_EX)
    execution.cache_locks[status.name] = status
    # If only the directory had been removed, "success" would vouch for whatever a cancel leaves.
    status.truncate(0)


def _lock(execution: Execution, status: IO[str], mode: int) -> None:
    """Another run may hold the lock for hours, so the waiting is left to a thread."""
    try:
        fcntl.flock(status, mode | fcntl.LOCK_NB)
        return
    except BlockingIOError:
        pass
    # We hold the evaluation lock, which a running step of ours needs before it can give up its
    # cache lock. That step may hold the lock that we want, or another run may hold it while it
    # waits for that step's. Blocking here would deadlock in both cases, so we come back later.
    ours = (execution.cache_locks.get(status.name), *execution.cache_locks.values())
    if execution.eval_lock and (held := next((o for o in ours if o and not o.closed), None)):
        status.close()
        raise _ComeBackAfter(held)
    woken = threading.Event()
    waiting = BackgroundLock(status.fileno(), lambda fd: fcntl.flock(fd, mode), woken.set)
    unsubscribe = execution.run.cancellation.subscribe(woken.set)
    try:
        woken.wait()
        execution.run.check()
        waiting.is_taken()
    except BaseException:
        status.close()
        raise
    finally:
        unsubscribe()
