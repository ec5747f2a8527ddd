"""In cwltool: one call of an executor. A service's run may see many."""

from __future__ import annotations

import threading
from contextvars import ContextVar
from typing import IO, Any

from ...client import context
from ...client.popen import StepPopen
from ...client.run import Run
from .cache_entries import Hold, Name
from .scratch import Scratch

executing: ContextVar[Execution | None] = ContextVar("cwl_cleanup execution", default=None)


class Execution:
    """What the steps of one workflow share. The executor's threads all use it."""

    def __init__(self, run: Run, scratch: Scratch | None = None) -> None:
        self.run = run
        self.scratch = scratch
        self.running: set[StepPopen] = set()
        self.abandoned: str | None = None
        self.unfinished: set[str] = set()
        """The output directories of the stopped steps whose outputs nobody delivers."""
        self.eval_lock: Any = None
        """Set under the parallel executor alone."""
        self.cache_locks: dict[str, IO[str]] = {}
        """The status files of the cache entries that our steps are writing, by entry."""
        self.uncached: dict[str, IO[bytes]] = {}
        """The same for entries that only this execution may use. They stay locked until it ends."""
        self.used_entries: dict[str, set[Name] | None] = {}
        """The entries that were hits or have become so, with their links once those are known."""
        self.holds: dict[str, Hold] = {}
        self.waits: set[threading.Event] = set()
        """One for each wait for a lock. It is set if the execution is abandoned."""

    @classmethod
    def current(cls) -> Execution | None:
        """None outside a run. A step that is run without an executor gets one of its own."""
        run, execution = context.current(), executing.get()
        if run is None:
            return None
        return execution if execution and execution.run is run else cls(run)

    def abandon(self, reason: str) -> None:
        """Fail the running steps and any later one, without cancelling the run."""
        self.abandoned = self.abandoned or reason
        for process in list(self.running):
            process.stop(reason)
        for wait in list(self.waits):
            wait.set()

    def unlock_cache(self) -> None:
        """A traceback could keep these files, and their locks, alive."""
        for locks in (self.cache_locks, self.uncached):
            for lock in locks.values():
                lock.close()
