"""`--cachedir`: its locks must not deadlock or outlast a cancel, nor its status go stale."""

from __future__ import annotations

import fcntl
import os
import threading
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import IO, Any

from .. import patching as seams
from .execution import Execution


class _ComeBackAfter(BaseException):
    """Passes through cwltool's generator, up to `_job`, with a lock that one of our steps holds."""

    def __init__(self, lock: IO[str]) -> None:
        self.lock = lock


def patch(command_line_tool: ModuleType) -> None:
    seams.wrap(seams.require(command_line_tool, "CommandLineTool"), "job", "self")(_job)
    seams.wrap(command_line_tool, "shared_file_lock", "fd")(_lock_to_read)
    seams.wrap(command_line_tool, "upgrade_lock", "fd")(_lock_to_write)


def _job(original: Callable[..., Iterator[Any]], *args: Any, **kwargs: Any) -> Iterator[Any]:
    if execution := Execution.current():
        execution.scope._checkpoint()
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
    # Blocking holds the evaluation lock, without which no step of ours can give up its own lock.
    # The holder may be that very step, or another run that is waiting for it.
    ours = (execution.cache_locks.get(status.name), *execution.cache_locks.values())
    if execution.eval_lock and (held := next((o for o in ours if o and not o.closed), None)):
        status.close()
        raise _ComeBackAfter(held)
    scope, woken, failures = execution.scope, threading.Event(), []

    def wait(copy: int) -> None:
        try:
            fcntl.flock(copy, mode)
        except OSError as error:
            failures.append(error)
        finally:
            os.close(copy)
            woken.set()

    scope._cancel_hooks.append(woken.set)
    try:
        threading.Thread(target=wait, args=[os.dup(status.fileno())], daemon=True).start()
        scope._checkpoint()
        woken.wait()
        scope._checkpoint()
    except BaseException:
        status.close()
        raise
    finally:
        scope._cancel_hooks.remove(woken.set)
    if failures:
        raise failures[0]
