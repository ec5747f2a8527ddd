"""In the leader: what every adapter of a Toil batch system does."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection

from ....client.run import Registration, Run
from ....core.records import ResourceRecord
from ..job import Job

JobOf = Callable[[str], Job | None]
"""The job that has this worker command line."""


class Adapter:
    """Registers each job before the batch system starts it, and starts none after `stop`.

    So a job that no adapter has registered was never started. The leader calls these methods from
    several threads, and with jobs that are not this adapter's.
    """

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
        self._registered[job] = self._run.register(record, job.key)

    def _end_registered(self, jobs: Collection[Job], grace: float) -> None:
        taken = {r: job for job in jobs if (r := self._registered.pop(job, None))}
        for registration in self._run.end(taken, grace):
            taken[registration].doubt = "it was not proved to have left the queue"
