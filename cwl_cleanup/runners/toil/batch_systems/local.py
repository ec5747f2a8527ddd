"""In the leader: Toil's single-machine batch system, whose workers are the leader's children."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from ....client.run import Run
from ....core.errors import Cancelled
from ....resources.processes.workers import WorkerRecord
from ....system import system
from ... import patching
from .interface import Adapter, JobOf


class LocalAdapter(Adapter):
    """Registers each worker's process."""

    is_local = True

    def __init__(self, run: Run, batch: Any, job_of: JobOf) -> None:
        super().__init__(run, job_of)
        self._running = batch.runningJobs
        patching.wrap(batch, "_startChild")(self._start_child)

    def stop(self) -> None:
        super().stop()
        self._expect_exits()

    def _expect_exits(self) -> None:
        """Toil would log each cancelled worker as a failure, with its command line.

        A worker exits as soon as it has read of the cancel, so this must come before we write that.
        """
        for running in list(self._running.values()):
            running.killIntended = True

    def _start_child(self, original: Callable[..., Any], command: str, *args: Any) -> Any:
        with self._launching:
            if self._stopped.is_set() or self._run.cancellation.cause:
                return False
            pid, job = original(command, *args), self._job_of(command)
            if self._stopped.is_set():  # `stop` may have run before Toil had listed this worker.
                self._expect_exits()
            # If the leader dies before this is sent, the worker finds that out for itself.
            if pid and job and (process := system.process(pid)):
                record = WorkerRecord(kind="worker", name=job.name, process=process.identity)
                with contextlib.suppress(Cancelled):  # It would end Toil's launching thread.
                    self._register(job, record)
            return pid
