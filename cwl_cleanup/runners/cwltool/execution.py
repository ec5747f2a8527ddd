"""In cwltool: one call of an executor. A service's run may see many."""

from __future__ import annotations

import os
from contextvars import ContextVar
from typing import IO, TYPE_CHECKING, Any

from ...client import context
from ...client.popen import KeptPopen
from ...client.run import Registration, Run
from ...resources.directories import scratch

if TYPE_CHECKING:
    from cwltool.context import RuntimeContext

executing: ContextVar[Execution | None] = ContextVar("cwl_cleanup execution", default=None)
kept_outputs_dir: ContextVar[str | None] = ContextVar("cwl_cleanup kept_outputs_dir", default=None)
"""Where unfinished outputs move to, if the runner would otherwise remove them."""


class Execution:
    """What the steps of one workflow share. The executor's threads all use it."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.running: set[KeptPopen] = set()
        self.abandoned: str | None = None
        self.unfinished: set[str] = set()
        """The output directories of the steps that were abandoned."""
        self.eval_lock: Any = None
        """Set under the parallel executor alone."""
        self.cache_locks: dict[str, IO[str]] = {}
        self._directories: dict[str, tuple[str, Registration]] = {}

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

    def tag_directories(self, runtime: RuntimeContext) -> None:
        """A random tag in each scratch directory's name registers them all beforehand."""
        tag = os.urandom(4).hex()
        runtime.tmpdir_prefix += f"{tag}t"
        runtime.tmp_outdir_prefix += f"{tag}o"
        if runtime.rm_tmpdir:
            self._register("temporary", runtime.tmpdir_prefix, only_empty=False)
            in_cache = runtime.cachedir and runtime.tmp_outdir_prefix.startswith(runtime.cachedir)
            if not in_cache and runtime.move_outputs != "leave":
                # With no --outdir, the step's own directory is the final one.
                self._register("output", runtime.tmp_outdir_prefix, runtime.outdir is None)

    def _register(self, role: str, prefix: str, only_empty: bool) -> None:
        record = scratch(prefix, only_empty=only_empty, move_kept_to=kept_outputs_dir.get())
        key = self._directories[role][1].key if role in self._directories else None
        self._directories[role] = prefix, self.run.register(record, key)

    def outputs_are_final(self) -> None:
        """The workflow has finished, so that from now on a cancel must not remove its outputs."""
        if "output" in self._directories:
            self._register("output", self._directories["output"][0], only_empty=True)

    def finish(self, interrupted: bool) -> None:
        """If it was `interrupted`, its directories stay registered, for the warden to remove."""
        for lock in self.cache_locks.values():
            lock.close()  # a traceback could keep it, and its flock, alive
        if not interrupted:
            for _, registration in self._directories.values():
                registration.release()
