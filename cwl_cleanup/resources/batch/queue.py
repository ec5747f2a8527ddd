"""Ends a run's jobs on one cluster, at the pace that its controller allows.

It runs in the leader's warden, in `reap`, or in a follow-up job.
"""

from __future__ import annotations

import math
import time
from collections import defaultdict
from collections.abc import Collection, Sequence

from ...core.loop import Deadline, Task
from ...core.records import Outcome
from ...core.states import Resource
from ...core.text import listed
from ...system import system
from .. import endpoint_fingerprint
from ..interface import TeardownContext
from . import clusters
from .records import KIND, BatchJobRecord, labels_of, ownership
from .schedulers import receipts
from .schedulers.interface import Query, QueuedJob, Scheduler, SchedulerError
from .workers import ask_workers

UNKNOWN_ID = "with an unknown id"

# A job is also "ending" while its worker exits, just after it has acknowledged.
_WORKER_EXITS_WITHIN = 3.0
# A controller may answer our question before it gets to a submission that came first.
_SUBMISSION_SHOWS_WITHIN = 1.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0


class BatchJobs(Resource):
    """A job that the listing proves ours is cancelled, and it is gone once it is not listed.

    A listing may lack a job that is new. Its id cannot have come round yet, so it is cancelled by
    that, and is gone once the scheduler has accepted the cancel.

    The waits go past their deadlines for as long as the list keeps shrinking. A controller that
    limits its rate may need minutes, and giving up would leave the rest of the jobs to run.
    """

    last_resort = "cancel"

    def __init__(
        self,
        context: TeardownContext,
        scheduler: Scheduler,
        address: Sequence[str],
        records: dict[str, BatchJobRecord],
    ) -> None:
        super().__init__(KIND, UNKNOWN_ID, list(records))
        self._context = context
        self._reactor = context.reactor
        self._scheduler = scheduler
        self._address = address
        self._records = records
        self._any = next(iter(records.values()))
        """They all name the same cluster."""
        self._left = dict(records)
        self._ours: dict[QueuedJob, str] = {}
        """The key of each job of ours in the latest listing."""
        self._unlisted: dict[QueuedJob, str] = {}
        """The same for the new jobs that no listing has shown."""
        self._shown: set[str] = set()
        self._unproved: list[str] = []
        self._ids = {key: record["id"] for key, record in records.items() if record["id"]}
        self._cancelled: set[str] = set()
        self._ending_since: dict[str, float] = {}
        self._cancelling: Task[None] | None = None
        self._cancel_is_due = math.inf
        self._began = self._progress_at = -math.inf
        self._pause = _FIRST_PAUSE
        self._has_begun = self._is_away = self._knows_the_cluster = False

    def remaining(self) -> Collection[str]:
        return self._left.keys()

    def outcome(self, host: str, step: str | None = None) -> Outcome:
        """If some jobs are left, it names just those."""
        keys = self._left or self._ids
        self.name = listed((self._ids.get(key, UNKNOWN_ID) for key in keys), most=20)
        self.count = len(keys)
        return super().outcome(host, step)

    async def notify(self, grace: Deadline) -> bool:
        await self._begin(grace)
        return True

    async def terminate(self, deadline: Deadline) -> None:
        if not self._has_begun:
            await self._begin(self._reactor.after(0))
        self._cancelled.clear()  # The scheduler does its own escalation, so we can only ask again.

    async def wait_gone(self, deadline: Deadline) -> bool:
        if not self._has_begun or self._is_away:
            return False
        try:
            await self._look()
            while self._left:
                self._cancel([*(j for j in self._ours if j.state != "ending"), *self._unlisted])
                if self._reactor.passed(deadline) and not self._is_making_progress():
                    return False
                await self._look_again()
            self.count, self.detail = len(self._ids), None
            self._name_timed_out()
            return True
        finally:
            await self._stop_cancelling()

    async def _begin(self, grace: Deadline) -> None:
        """The workers get to acknowledge first, since a scheduler's kill may give no notice."""
        self._began = self._reactor.clock()
        if self._any["site"] != endpoint_fingerprint.compute(self._scheduler.variables):
            await self._look()  # On another cluster this raises, before anything has been done.
        self._has_begun = True
        if self._context.leader_has_asked or not any("worker" in r for r in self._records.values()):
            return
        self.note("ask the workers")
        asking = self._reactor.start(
            ask_workers(self._context, self._records, grace), is_awaited=True
        )
        try:
            await self._look()
            self._cancel([job for job in self._ours if job.state == "waiting"])
        finally:
            await self._reactor.until(lambda: asking.done)
        self._progress_at = self._reactor.clock()
        asking.result()

    def _name_timed_out(self) -> None:
        """Such a submission may have queued a job, but most do not, so it is not unconfirmed.

        A listing that has shown a later job of ours would have shown that one too.
        """
        shown = (self._records[key].get("submitted", 0) for key in self._shown)
        latest, host = max(shown, default=0), system.host_identity()["host"]
        why = "its submission timed out, and the queue may not show it yet"
        for record in self._records.values():
            is_unknown = record.get("timed_out") and not record["id"]
            if is_unknown and self._is_new(record) and record["submitted"] > latest:
                name = record.get("name") or UNKNOWN_ID
                self._context.findings.spared.append(
                    {"kind": KIND, "name": name, "step": None, "host": host, "why": why}
                )

    def _is_making_progress(self) -> bool:
        return self._reactor.clock() < self._progress_at + 2 * self.confirm_within

    async def _look_again(self) -> None:
        """A scheduler can only be polled. Meanwhile it may accept the last of the cancels."""
        if not await self._reactor.until(lambda: not self._left, self._reactor.after(self._pause)):
            self._pause = min(self._pause * 2, 1 if self._pause < 1 else _LONGEST_PAUSE)
            await self._look()

    async def _look(self) -> None:
        ids = [r["id"] for r in self._left.values() if r["id"] and self._scheduler.is_id(r["id"])]
        names = {name for r in self._left.values() if not r["id"] and (name := r.get("name"))}
        query = Query(self._address, ids, sorted(names))
        asked_at, patience = self._reactor.clock(), self._reactor.after(3 * self.confirm_within)
        try:
            jobs = await self._scheduler.listing(query, self._reactor, patience)
            await self._check_cluster(jobs, patience)
        except (SchedulerError, TimeoutError) as error:
            if not self._knows_the_cluster:  # Waiting would not mend the likelier reason.
                endpoint_fingerprint.require_same(self._any["site"], self._scheduler.variables)
            self.detail, self._ours, self._unlisted = str(error), {}, {}
            # Asking a second time would only double the wait.
            self._is_away = self._reactor.clock() > asked_at + self.confirm_within
            return
        before = len(self._left), len(self._ending_since)
        self._judge(jobs, asked_at)
        if before != (len(self._left), len(self._ending_since)):
            self._progress_at = self._reactor.clock()
        self._is_away = False
        self.detail = "still in the queue"
        if self._unproved:
            self.detail = f"the queue has {listed(self._unproved)}, which we cannot prove ours"
        elif not self._ours:
            self.detail = "the queue does not show it, but may lag behind its submission"

    async def _check_cluster(self, jobs: list[QueuedJob], deadline: Deadline) -> None:
        """A cluster that lists one of our labels needs no other proof."""
        if not self._knows_the_cluster:
            ours = {record.get("label") for record in self._records.values()}
            if not any(label in ours for job in jobs for label in labels_of(job)):
                await clusters.require_same(self._scheduler, self._any, self._reactor, deadline)
            self._knows_the_cluster = True

    def _judge(self, jobs: list[QueuedJob], asked_at: float) -> None:
        id_key = self._scheduler.id_key
        index: defaultdict[tuple[str, str | None], list[QueuedJob]] = defaultdict(list)
        for job in jobs:
            index["id", id_key(job.id)].append(job)
            index["name", job.name].append(job)
            for each in labels_of(job):
                index["label", each].append(job)
        self._ours, self._unlisted, self._unproved = {}, {}, []
        for key, record in list(self._left.items()):
            number, label = record["id"], record.get("label")
            same_id = index["id", id_key(number)] if number else []
            others = index["label", label] if label else []
            if same_id or others:
                self._shown.add(key)
            may_be_unlisted = key not in self._shown and self._is_new(record)
            if not number:
                stays = asked_at < self._began + _SUBMISSION_SHOWS_WITHIN
                stays |= may_be_unlisted and receipts.was_cut_short(record["receipt"] or "")
                others = others or index["name", record.get("name")]
            elif not self._scheduler.is_id(number):
                stays = True
            elif stays := may_be_unlisted:
                name = record.get("name") or ""
                self._unlisted[QueuedJob(number, "waiting", name, label, None)] = key
            for job in dict.fromkeys([*same_id, *others]):
                whose = ownership(record, job, job in same_id)
                if whose == "unproved":
                    self._unproved.append(job.id)
                    stays = True
                elif whose == "ours":
                    self._ours[job] = key
                    self._ids.setdefault(key, job.id)
                    stays |= not self._only_waits_for_epilog(record, job)
            if not stays:
                del self._left[key]

    def _is_new(self, record: BatchJobRecord) -> bool:
        age = time.time() - record.get("submitted", -math.inf)
        return 0 <= age < self._scheduler.listing_lags_by

    def _only_waits_for_epilog(self, record: BatchJobRecord, job: QueuedJob) -> bool:
        if job.state != "ending":
            return False
        now = self._reactor.clock()
        since = self._ending_since.setdefault(job.id, now)
        is_accounted_for = "worker" in record and not record.get("is_silent")
        return is_accounted_for and now >= since + _WORKER_EXITS_WITHIN

    def _cancel(self, jobs: list[QueuedJob]) -> None:
        """It runs beside the looks at the queue, which show whether it is getting anywhere."""
        due = [job for job in jobs if job.id not in self._cancelled]
        if not due or (self._cancelling and not self._cancelling.done):
            return
        # The waiting ones go first, or they would start in the places that the others free.
        due.sort(key=lambda job: job.state != "waiting")
        if not self._cancelling:
            self._progress_at = self._reactor.clock()
        self._cancelled.update(job.id for job in due)
        self._cancel_is_due, self._pause = math.inf, min(self._pause, 1)
        self.note(self._scheduler.cancel_action)
        self._cancelling = self._reactor.start(self._cancel_all(due), is_awaited=True)

    async def _cancel_all(self, jobs: list[QueuedJob]) -> None:
        """The unlisted ones have a call of their own, because its answer is their only proof."""
        unlisted = {job: self._unlisted[job] for job in jobs if job in self._unlisted}
        if unlisted and await self._is_accepted(list(unlisted)):
            for key in set(unlisted.values()) - self._shown:
                self._left.pop(key, None)
        if rest := [job for job in jobs if job not in unlisted]:
            await self._is_accepted(rest)

    async def _is_accepted(self, jobs: list[QueuedJob]) -> bool:
        try:
            await self._scheduler.cancel(
                jobs, self._address, self._reactor, lambda: self._cancel_is_due
            )
        except (SchedulerError, OSError) as error:
            self.note(f"{self._scheduler.cancel_action} failed: {error}")
            return False
        return True

    async def _stop_cancelling(self) -> None:
        if task := self._cancelling:
            self._cancel_is_due = self._reactor.clock() + 1
            await self._reactor.until(lambda: task.done)
            task.result()
