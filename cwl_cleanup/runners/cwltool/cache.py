"""In cwltool: the locks of `--cachedir` must not deadlock or outlast a cancel.

Nor may an old status file vouch for a step that was cancelled.
"""

from __future__ import annotations

import fcntl
import os
import threading
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import IO, Any

from ...core.text import printable
from ...system import system
from ...system.deletion import Proof, delete
from ...system.locks import lock_in_background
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
    elif status.name in execution.uncached:
        _detach(status, b"success")  # A twin of that step must not remove what is in use.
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
    _empty_entry(execution, os.path.realpath(status.name).removesuffix(".status"))


def _empty_entry(execution: Execution, directory: str) -> None:
    """cwltool's own removal leaves what is read-only, and then the whole run would fail."""
    try:
        delete(directory, Proof.AS_STOCK)
    except OSError:  # The tool or the user has protected it, or a container's files are root's.
        aside = f"{directory}.unremovable-{os.urandom(4).hex()}"
        os.rename(directory, aside)
        execution.run.warn(printable(f"could not remove an old cache entry; it is now {aside}"))


def leave_out(execution: Execution, directory: str) -> bool:
    """Keep the step that ran there out of the cache. Returns False if it is in no cache.

    Call this before its output callback, which would write "success" and release its lock.
    """
    wanted = os.path.realpath(directory) + ".status"
    for name, status in list(execution.cache_locks.items()):
        if not status.closed and os.path.realpath(name) == wanted:
            # Later steps read its outputs, so another run must not replace them until we are done.
            execution.uncached[name] = open(os.dup(status.fileno()), "rb")  # noqa: SIM115
            _detach(status, b"")
            return True
    return False


def _detach(status: IO[str], text: bytes) -> None:
    """From now on, cwltool reads and writes a file with this text in place of the real one."""
    with system.scratch_file() as stand_in:
        stand_in.write(text)
        stand_in.flush()
        os.dup2(stand_in.fileno(), status.fileno(), inheritable=False)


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
    # The other run may be waiting for one of these, and then neither of us would ever go on.
    while execution.uncached:
        execution.uncached.popitem()[1].close()
    woken = threading.Event()
    waiting = lock_in_background(status.fileno(), lambda fd: fcntl.flock(fd, mode), woken.set)
    unsubscribe = execution.run.cancellation.subscribe(woken.set)
    try:
        woken.wait()
        execution.run.check()
        waiting.result()
    except BaseException:
        status.close()
        raise
    finally:
        unsubscribe()
