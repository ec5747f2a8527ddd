"""In the leader: a batch system whose scheduler we cannot ask, such as a plugin's."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

from ....client.run import Run
from ....core.errors import Cancelled
from ....resources.batch import jobs as batch_jobs
from ....system.background import Background
from ... import patching
from ..job import Job
from .interface import Adapter, JobOf

_KILLS_WITHIN = 30.0


class UnknownAdapter(Adapter):
    """Leaves the killing to Toil. Only its worker's acknowledgement proves such a job gone.

    Toil's own list of jobs is no proof, because a batch system may forget a job as soon as it has
    asked for its end. Each job is registered all the same, so that a killed leader's are named.
    """

    def __init__(self, run: Run, batch: Any, job_of: JobOf) -> None:
        super().__init__(run, job_of)
        self._name = type(batch).__name__
        self._kill = batch.killBatchJobs
        patching.wrap(batch, "issueBatchJob")(self._issue)
        if hasattr(batch, "localBatch"):
            patching.wrap(batch.localBatch, "issueBatchJob")(self._issue_locally)

    def end(self, jobs: Collection[Job], grace: float) -> None:
        with self._launching:
            ours = [job for job in jobs if job in self._registered]
        ids = [job.batch_id for job in ours if job.batch_id is not None]
        if ours:
            killing = Background(lambda: self._kill(ids))
            if not killing.wait(grace + _KILLS_WITHIN):
                self._judge(ours, "did not return")
            else:
                error = killing.exception()
                self._judge(ours, f"raised {error!r}" if error else "")

    def confirm_killed(self, jobs: Collection[Job], grace: float) -> None:
        self._judge([job for job in jobs if job in self._registered], failure="")

    def _judge(self, jobs: list[Job], failure: str) -> None:
        for job in jobs:
            if failure and not job.has_ended:
                job.doubt = f"{self._name}.killBatchJobs {failure}"
                self._registered.pop(job, None)  # Its record stays, for the warden to name.
            else:
                self.release(job)  # No `reap` could do more for it.
                if not job.has_ended:
                    job.doubt = f"{self._name} was told to kill it, and we cannot ask its queue"

    def _issue(self, original: Callable[..., int], command: str, *args: Any, **kwargs: Any) -> int:
        with self._launching:
            if self._stopped.is_set():
                self._run.check()
                raise Cancelled("the workflow is ending")
            job = self._job_of(command)
            if job:
                self._register(job, batch_jobs.new_record(self._name, job.name))
            number = original(command, *args, **kwargs)
            if job:
                job.batch_id = int(number)  # Within the lock, so that `end` sees it.
            return number

    def _issue_locally(
        self, original: Callable[..., int], command: str, *args: Any, **kwargs: Any
    ) -> int:
        if job := self._job_of(command):
            self.release(job)  # It is the local adapter's.
        return original(command, *args, **kwargs)
