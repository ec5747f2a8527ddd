"""In the leader: Toil's single-machine batch system, whose workers are the leader's children."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection
from typing import Any

from ....client.run import Run
from ....core.errors import Cancelled
from ....resources.processes.workers import WorkerRecord
from ....system import system
from ... import patching
from ..job import Job
from .interface import Adapter, JobOf


class LocalAdapter(Adapter):
    """Registers each worker's process."""

    is_local = True

    def __init__(self, run: Run, batch: Any, job_of: JobOf) -> None:
        super().__init__(run, job_of)
        self._running = batch.runningJobs
        patching.wrap(batch, "_startChild")(self._start_child)

    def end(self, jobs: Collection[Job], grace: float) -> None:
        for running in list(self._running.values()):
            running.killIntended = True  # Or Toil logs each as a failure, with its command line.
        super().end(jobs, grace)

    def _start_child(self, original: Callable[..., Any], command: str, *args: Any) -> Any:
        with self._launching:
            if self._stopped.is_set() or self._run.cancellation.cause:
                return False
            pid, job = original(command, *args), self._job_of(command)
            # If the leader dies before this is sent, the worker finds that out for itself.
            if pid and job and (process := system.process(pid)):
                record = WorkerRecord(kind="worker", name=job.name, process=process.identity)
                with contextlib.suppress(Cancelled):  # It would end Toil's launching thread.
                    self._register(job, record)
            return pid
