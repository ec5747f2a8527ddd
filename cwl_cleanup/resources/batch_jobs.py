"""Jobs in a scheduler's queue, known by the ids that the leader recorded when it submitted them.

The leader's warden ends them, or `reap` does. `schedulers/` knows each scheduler's commands.
"""

from __future__ import annotations

import contextlib
import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from ..core.loop import Deadline
from ..core.records import ResourceRecord
from ..core.states import Resource
from ..core.text import listed
from . import endpoint_fingerprint
from .interface import Host, Phase, ResourceKind, Unprovable
from .schedulers import SCHEDULERS, receipts
from .schedulers.interface import Scheduler, SchedulerError

KIND = "batch-job"


class BatchJobRecord(ResourceRecord):
    """`site` is the scheduler's endpoint fingerprint.

    While the job is being submitted it has no `id`, and `receipt` is the file that will hold it.
    """

    scheduler: str
    site: str
    id: str | None
    receipt: str | None


def new_record(scheduler: str, job: str | None, receipt: str | None = None) -> BatchJobRecord:
    """In the leader: a job on whichever cluster this process's environment selects."""
    variables = SCHEDULERS[scheduler].variables if scheduler in SCHEDULERS else ()
    site = endpoint_fingerprint.compute(variables)
    return {"kind": KIND, "scheduler": scheduler, "site": site, "id": job, "receipt": receipt}


class BatchJobKind(ResourceKind[BatchJobRecord]):
    """Groups the jobs by cluster, so that a thousand of them cost one call."""

    record_type = BatchJobRecord
    phase = Phase.WORK

    def load(self, records: Mapping[str, BatchJobRecord], host: Host) -> Iterator[Resource]:
        clusters: defaultdict[tuple[str, str], dict[str, str]] = defaultdict(dict)
        for key, record in records.items():
            if job := record["id"] or receipts.job_id(record["receipt"] or ""):
                clusters[record["scheduler"], record["site"]][key] = job
            elif record["scheduler"] not in SCHEDULERS:  # Its receipts may differ too.
                clusters[record["scheduler"], record["site"]][key] = "with an unknown id"
            elif receipts.was_cut_short(record["receipt"] or ""):
                yield _LostJob(key)
            else:
                yield _NeverSubmitted(key)
        for (name, site), jobs in clusters.items():
            if name in SCHEDULERS:
                yield BatchJobs(host, SCHEDULERS[name], site, jobs)
            else:
                why = f"this release cannot ask the scheduler {name}; look in its queue"
                yield Unprovable(KIND, listed(jobs.values(), most=20), jobs.keys(), why)

    def describe(self, record: BatchJobRecord) -> str:
        return f"{record['scheduler']} job {record['id'] or '(being submitted)'}"

    def must_wait_for_steps(self, record: BatchJobRecord) -> bool:
        return record["id"] is None  # Its submit command is a step.

    def on_release(self, record: BatchJobRecord) -> None:
        if record["receipt"]:
            with contextlib.suppress(OSError):
                os.unlink(record["receipt"])


class BatchJobs(Resource):
    """The run's jobs on one cluster. The proof is that the scheduler no longer lists them."""

    last_resort = "cancel"

    def __init__(self, host: Host, scheduler: Scheduler, site: str, jobs: dict[str, str]) -> None:
        """`jobs` has the scheduler's id for each key."""
        super().__init__(KIND, listed(jobs.values(), most=20), jobs.keys())
        self.count = len(jobs)
        self._reactor = host.reactor
        self._scheduler = scheduler
        self._site = site
        self._unfinished = jobs
        self._was_cancelled = False

    def remaining(self) -> Collection[str]:
        return self._unfinished.keys()

    async def notify(self, grace: Deadline) -> bool:
        await self.terminate(self._reactor.after(self.confirm_within))
        return True

    async def terminate(self, deadline: Deadline) -> None:
        # The scheduler does its own escalation, so all we can do is ask again.
        endpoint_fingerprint.require_same(self._site, self._scheduler.variables)
        self.note(self._scheduler.cancel_action)
        self._was_cancelled = True
        await self._scheduler.cancel(list(self._unfinished.values()), self._reactor, deadline)

    async def wait_gone(self, deadline: Deadline) -> bool:
        if not self._was_cancelled:
            return False  # Cancel before asking, or a queued job could start while we ask.
        pause = 0.1
        while not await self._queue_is_clear():
            if self._reactor.passed(deadline):
                return False
            await self._reactor.pause(pause, deadline)  # A scheduler can only be polled.
            pause = min(pause * 1.5, 2)
        self.detail = None
        return True

    async def _queue_is_clear(self) -> bool:
        ids, deadline = list(self._unfinished.values()), self._reactor.after(self.confirm_within)
        try:
            queued = await self._scheduler.unfinished(ids, self._reactor, deadline)
        except SchedulerError as error:
            self.detail = str(error)
            return False
        self._unfinished = {key: job for key, job in self._unfinished.items() if job in queued}
        self.detail = f"{listed(self._unfinished.values(), most=20)} still in the queue"
        return not self._unfinished


class _LostJob(Unprovable):
    """Its submit command was killed before it answered. Without an id, no later try can end it."""

    def __init__(self, key: str) -> None:
        why = "its submit command never answered; look in the scheduler's queue"
        super().__init__(KIND, "with an unknown id", [key], why)

    def remaining(self) -> Collection[str]:
        return ()


class _NeverSubmitted(Resource):
    """Its receipt shows that the submit command never ran, or that it gave no job."""

    def __init__(self, key: str) -> None:
        super().__init__(KIND, "never submitted", [key])
        self.count = 0

    async def terminate(self, deadline: Deadline) -> None:
        pass

    async def wait_gone(self, deadline: Deadline) -> bool:
        return True
