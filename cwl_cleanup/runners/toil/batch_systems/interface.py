"""In the leader: what every adapter of a Toil batch system does."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Collection
from typing import Any

from ....client.run import Registration, Run
from ....core import limits
from ....core.records import ResourceRecord
from ....resources.batch.records import BatchJobRecord
from .. import ask_workers
from ..job import Job
from ..mailbox import absolute

JobOf = Callable[[str], Job | None]
"""The job that has this worker command line."""


class Adapter:
    """Registers each job before the batch system starts it, and starts none after `stop`.

    So a job that no adapter has registered was never started. The leader calls these methods from
    several threads, and with jobs that are not this adapter's.
    """

    is_local = False
    """Whether its workers are on the leader's own host."""
    longest_grace: float | None = None
    """How long a worker's steps may take after the batch system's own signal, if that is known."""

    def __init__(self, run: Run, job_of: JobOf) -> None:
        self._run = run
        self._job_of = job_of
        self._registered: dict[Job, Registration] = {}
        self._stopped = threading.Event()
        self._launching = threading.Lock()
        """Held from the check of `_stopped` until the job that it let through is registered."""

    def stop(self) -> None:
        """Start no more jobs. From here on we end them, because Toil has no deadline for that."""
        self._stopped.set()

    def end(self, jobs: Collection[Job], grace: float) -> None:
        """Block while the warden ends these jobs. Each that is not proved gone gets a `doubt`."""
        # A job may have passed the check just before `stop`, and not be registered yet.
        with self._launching:
            pass
        self._end_registered(jobs, grace)

    def confirm_killed(self, jobs: Collection[Job], grace: float) -> None:
        """As `end`, for jobs that Toil has just killed while the workflow goes on."""
        self._end_registered(jobs, grace)

    def release(self, job: Job) -> None:
        """The batch system has reported this job finished."""
        if registration := self._registered.pop(job, None):
            registration.release()

    def hand_back(self) -> None:
        """Every job has had its `end`, and Toil's own shutdown follows."""

    def _register(self, job: Job, record: ResourceRecord) -> None:
        """Raises `Cancelled` if the job has no record yet, and the warden has died."""
        if registration := self._registered.get(job):
            registration.update(record)
        else:
            self._registered[job] = self._run.register(record, job.key)

    def _take(self, job: Job) -> list[Registration]:
        """All that stands for the job, which only the caller will end."""
        return [registration] if (registration := self._registered.pop(job, None)) else []

    def _end_registered(self, jobs: Collection[Job], grace: float) -> None:
        taken = {registration: job for job in jobs for registration in self._take(job)}
        for registration in self._run.end(taken, grace):
            taken[registration].doubt = "it was not proved to have left the queue"


class QueueAdapter(Adapter):
    """For a batch system whose scheduler is in `SCHEDULERS`."""

    def __init__(self, run: Run, batch: Any, job_of: JobOf) -> None:
        super().__init__(run, job_of)
        self._records: dict[Job, BatchJobRecord] = {}
        self._in_flight: Job | None = None
        """The job that is being submitted. It is set while `_launching` is held."""
        settings = [str(run.settings.grace), "on" if run.settings.follow_up else "off"]
        store = absolute(batch.config.jobStore)
        self._ask = [sys.executable, "-m", ask_workers.MODULE, store, run.info["id"], *settings]

    def end(self, jobs: Collection[Job], grace: float) -> None:
        # The other jobs need not wait for a slow submission.
        self._end_registered([job for job in jobs if job is not self._in_flight], grace)
        if self._launching.acquire(timeout=limits.LAUNCH_TAKES_UP_TO if self._has_any(jobs) else 0):
            self._launching.release()
            self._end_registered(jobs, grace)
        elif (job := self._in_flight) and job in jobs:
            job.doubt = "its submission never returned"  # Its record stays, for the warden.
        else:
            self._end_registered(jobs, grace)

    def release(self, job: Job) -> None:
        self._records.pop(job, None)
        super().release(job)

    def _has_any(self, jobs: Collection[Job]) -> bool:
        """Whether one of them is being submitted, or may be about to be."""
        return self._in_flight is None or self._in_flight in jobs

    def _register_job(self, job: Job, record: BatchJobRecord) -> None:
        record["worker"] = {"argv": self._ask, "number": job.issue_number, "job": job.name}
        self._records[job] = record
        self._register(job, record)

    def _take(self, job: Job) -> list[Registration]:
        taken, record = super()._take(job), self._records.pop(job, None)
        if taken and record and job.answer not in ("acknowledged", "not started"):
            record["is_silent"] = True
            taken[0].update(record)
        return taken
