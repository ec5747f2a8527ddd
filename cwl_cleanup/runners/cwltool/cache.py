"""In cwltool: the locks of `--cachedir` must not deadlock or outlast a cancel.

Nor may an old status file vouch for a step that was cancelled.
"""

from __future__ import annotations

import contextlib
import fcntl
import itertools
import os
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import ModuleType
from typing import IO, Any

from cwltool.errors import WorkflowException

from ...core.text import printable
from ...system import system
from ...system.deletion import Proof, delete
from ...system.locks import lock_in_background
from .. import patching
from . import cache_entries, dead_writers
from .execution import Execution

_MODES = {False: fcntl.LOCK_SH, True: fcntl.LOCK_EX}

_looking_up: ContextVar[Any] = ContextVar("cwl_cleanup cached tool", default=None)


class _ComeBackAfter(BaseException):
    """Passes through cwltool's generator, up to `_job`, with a lock that one of our steps holds."""

    def __init__(self, lock: IO[str]) -> None:
        self.lock = lock


def patch(command_line_tool: ModuleType) -> None:
    """Replace cwltool's blocking cache locks."""
    patching.wrap(command_line_tool.CommandLineTool, "job")(_job)
    patching.wrap(command_line_tool, "shared_file_lock")(_lock_to_read)
    patching.wrap(command_line_tool, "upgrade_lock")(_lock_to_write)


def _job(
    original: Callable[..., Iterator[Any]], tool: Any, *args: Any, **kwargs: Any
) -> Iterator[Any]:
    if execution := Execution.current():
        execution.run.check()
    while True:
        jobs, token = original(tool, *args, **kwargs), _looking_up.set(tool)
        try:
            first = list(itertools.islice(jobs, 1))
            break
        except _ComeBackAfter as after:
            lock = after.lock
        finally:
            _looking_up.reset(token)
        while not lock.closed:
            yield None
    yield from first
    yield from jobs


def _lock_to_read(original: Callable[[IO[str]], None], status: IO[str]) -> None:
    execution = Execution.current()
    if execution is None:
        original(status)
        return
    entry = cache_entries.of_status(status)
    if entry in execution.uncached:
        _detach(status, b"success")  # A twin of that step must not remove what is in use.
        return
    _lock(execution, entry, status, exclusive=False)
    status.seek(0)
    if status.read() == "success":
        if _updates_in_place() and cache_entries.is_outdated(entry):
            status.truncate(0)
        else:
            execution.used_entries.setdefault(entry, None)


def _updates_in_place() -> bool:
    tool = _looking_up.get()
    requirement = tool and tool.get_requirement("InplaceUpdateRequirement")[0]
    return bool(requirement and requirement["inplaceUpdate"])


def _lock_to_write(original: Callable[[IO[str]], None], status: IO[str]) -> None:
    execution = Execution.current()
    if execution is None:
        original(status)
        return
    entry = cache_entries.of_status(status)
    _lock(execution, entry, status, exclusive=True)
    execution.cache_locks[entry] = status
    execution.used_entries.pop(entry, None)
    # If only the directory had been removed, "success" would vouch for whatever a cancel leaves.
    status.truncate(0)
    if os.path.lexists(entry):
        dead_writers.reap(execution.run, entry)
        _empty_entry(execution, entry)


def _empty_entry(execution: Execution, directory: str) -> None:
    """cwltool's own removal leaves what is read-only, and then the whole run would fail."""
    try:
        delete(directory, Proof.AS_STOCK)
    except OSError:  # The tool or the user has protected it, or a container's files are root's.
        aside = f"{directory}.unremovable-{os.urandom(4).hex()}"
        os.rename(directory, aside)
        execution.run.warn(printable(f"could not remove an old cache entry; it is now {aside}"))


class StepEntry:
    """The entry that a step is writing."""

    def __init__(self, execution: Execution, entry: str) -> None:
        self._execution = execution
        self._entry = entry
        self.lock = os.dup(execution.cache_locks[entry].fileno())
        """A copy of cwltool's descriptor, which outlasts that until `close`."""

    @classmethod
    def of(cls, execution: Execution, directory: str) -> StepEntry | None:
        """None if the step that runs there is in no cache."""
        entry = os.path.realpath(directory) if execution.cache_locks else ""
        status = execution.cache_locks.get(entry)
        return cls(execution, entry) if status and not status.closed else None

    def leave_out(self) -> None:
        """Call this before the output callback, which would write "success" and unlock it."""
        keep_to_ourselves(self._execution, self._entry)
        _detach(self._execution.cache_locks[self._entry], b"")

    def finish(self, has_succeeded: bool) -> None:
        """Unless it is left out: call this once the output callback has written the status."""
        unlock(self.lock)
        if has_succeeded:
            self._execution.used_entries[self._entry] = None

    def close(self) -> None:
        """Without `finish`, it stays locked for as long as the warden or the keeper has a copy."""
        os.close(self.lock)


def keep_to_ourselves(execution: Execution, entry: str) -> None:
    """Keep an entry that is no hit locked: another run must not replace what later steps read."""
    execution.uncached[entry] = open(os.dup(execution.cache_locks[entry].fileno()), "rb")  # noqa: SIM115
    execution.used_entries.pop(entry, None)


def unlock(lock: int) -> None:
    """Closing would not do. A copy may last a moment longer, as in a keeper that is being forked.

    A twin of the step would then take it for another run's lock.
    """
    fcntl.flock(lock, fcntl.LOCK_UN)


def _detach(status: IO[str], text: bytes) -> None:
    """From now on, cwltool reads and writes a file with this text in place of the real one."""
    with system.scratch_file() as stand_in:
        stand_in.write(text)
        stand_in.flush()
        os.dup2(stand_in.fileno(), status.fileno(), inheritable=False)


def _try_lock(status: IO[str], exclusive: bool) -> bool:
    try:
        fcntl.flock(status, _MODES[exclusive] | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _lock(execution: Execution, entry: str, status: IO[str], exclusive: bool) -> None:
    if _try_lock(status, exclusive):
        return
    # We hold the evaluation lock, which a running step of ours needs before it can give up its
    # cache lock. That step may hold the lock that we want, or another run may hold it while it
    # waits for that step's. Blocking here would deadlock in both cases, so we come back later.
    ours = (execution.cache_locks.get(entry), *execution.cache_locks.values())
    if execution.eval_lock and (held := next((o for o in ours if o and not o.closed), None)):
        status.close()
        raise _ComeBackAfter(held)
    wait_for_lock(execution, status, exclusive)


def wait_for_lock(execution: Execution, status: IO[str], exclusive: bool) -> None:
    """Another run may hold the lock for hours, so the waiting is left to a thread.

    If the run is cancelled or the execution is abandoned, it closes the file and raises.
    """
    if _try_lock(status, exclusive):
        return
    # The other run may be waiting for one of these, and then neither of us would ever go on.
    with contextlib.suppress(KeyError):
        while True:
            execution.uncached.popitem()[1].close()
    woken, mode = threading.Event(), _MODES[exclusive]
    waiting = lock_in_background(status.fileno(), lambda fd: fcntl.flock(fd, mode), woken.set)
    unsubscribe = execution.run.cancellation.subscribe(woken.set)
    execution.waits.add(woken)
    try:
        if not execution.abandoned:
            woken.wait()
        execution.run.check()
        if not waiting.done():
            raise WorkflowException(f"not started: {execution.abandoned}")
        waiting.result()
    except BaseException:
        status.close()
        raise
    finally:
        execution.waits.discard(woken)
        unsubscribe()
