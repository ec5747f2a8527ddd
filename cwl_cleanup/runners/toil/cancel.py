"""In the leader: ends some of its jobs. It asks their workers, and then their batch system."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Collection, Sequence

from ...client.run import Run
from ...core import limits
from ...core.records import JobState
from ...core.text import counted
from ...system.background import Background
from .acknowledgements import collect, refresh
from .batch_systems.interface import Adapter
from .job import SILENT, Job
from .leader_status import StatusWriter
from .lost_workers import send_follow_ups
from .mailbox import Mailbox

_SCHEDULER_OBEYS_WITHIN = 2.0
_STORE_IS_SLOW_AFTER = 1.0
_STORE_ANSWERS_WITHIN = 8.0


class Cancel:
    """One ending of some jobs. Its methods block for a bounded time, whatever the store does."""

    def __init__(
        self,
        run: Run,
        mailbox: Mailbox,
        status: StatusWriter,
        adapters: Sequence[Adapter],
        jobs: list[Job],
    ) -> None:
        self.store_problem: str | None = None
        """Why the request could not be written."""
        self._run = run
        self._mailbox = mailbox
        self._status = status
        self._adapters = adapters
        self._jobs = jobs
        self._endings: list[Background[None]] = []

    def end_all(self) -> None:
        """The workflow is over. Afterwards the jobs are in the run's findings."""
        try:
            self._ask_and_end()
        except Exception as error:
            for job in self._jobs:
                job.doubt = job.doubt or f"the leader's cancel failed: {error!r}"
        self._report()

    def kill(self, toils_kill: Callable[[], object]) -> None:
        """Toil is killing these jobs, and the workflow goes on."""
        self.store_problem = self._status.order_kill(self._jobs).problem(_STORE_ANSWERS_WITHIN)
        if not self.store_problem:
            collect(self._mailbox, self._jobs, self._deadline(), lambda queued: None)
        toils_kill()
        for adapter in self._adapters:
            adapter.confirm_killed(self._jobs, _SCHEDULER_OBEYS_WITHIN)
        self._report()

    def _ask_and_end(self) -> None:
        jobs, requested = self._jobs, self._run.cancellation.grace
        grace = self._run.settings.grace if requested is None else requested
        limit = f"{grace:g} s" + (", or as a hint says," if requested is None else "")
        waiting = f"waiting up to {limit} for {counted(len(jobs), 'job')} to stop"
        self._run.log.say(f"{waiting} and acknowledge")
        writing, unasked = self._status.write(), grace + limits.WORKER_EXITS_WITHIN
        if writing.problem(_STORE_IS_SLOW_AFTER):  # A signal reaches the workers on this host.
            self._begin_to_end(jobs, unasked, [each for each in self._adapters if each.is_local])
        self.store_problem = writing.problem(_STORE_ANSWERS_WITHIN - _STORE_IS_SLOW_AFTER)
        if self.store_problem:
            self._run.warn(f"cannot reach the workers through the job store: {self.store_problem}")
            self._begin_to_end(jobs, unasked)  # The scheduler's signal is a cancel too.
        else:
            withdraw = functools.partial(self._begin_to_end, grace=limits.WORKER_ANSWERS_WITHIN)
            collect(self._mailbox, jobs, self._deadline(), withdraw)
            started = [job for job in jobs if job.answer != "not started"]
            self._begin_to_end(started, _SCHEDULER_OBEYS_WITHIN)
        for ending in self._endings:
            ending.wait()
        if not writing.problem(0):
            # A worker that missed the request may have answered the scheduler's signal.
            late = [job for job in jobs if job.answer in ("awaited", "silent")]
            for job in refresh(self._mailbox, late):
                job.answer = "acknowledged" if job.has_ended else job.answer

    def _begin_to_end(
        self, jobs: Collection[Job], grace: float, adapters: Sequence[Adapter] | None = None
    ) -> None:
        def end(adapter: Adapter) -> None:
            try:
                adapter.end(jobs, grace)
            except Exception as error:
                for job in jobs:
                    job.doubt = job.doubt or f"it could not be ended: {error!r}"

        chosen = self._adapters if adapters is None else adapters
        self._endings += [Background(functools.partial(end, adapter)) for adapter in chosen]

    def _deadline(self) -> Callable[[Job], bool]:
        """Allows for the time that a worker asks for, unless the user has shortened the grace."""
        began, grace = time.monotonic(), self._run.cancellation.grace
        limit = 2 * self._status.slowest_poll + limits.WORKER_ANSWERS_WITHIN

        def is_overdue(job: Job) -> bool:
            nonlocal began, grace
            if grace != self._run.cancellation.grace:  # There has been a second signal.
                began, grace = time.monotonic(), self._run.cancellation.grace
                self._status.write()
            allowed = max(self._run.settings.grace, job.needs) if grace is None else grace
            return time.monotonic() > began + allowed + limit

        return is_overdue

    def _report(self) -> None:
        silence = SILENT
        if self.store_problem:
            silence = "its worker could not be asked through the job store"
        lost = []
        for job in self._jobs:
            state: JobState = "unacknowledged"
            if job.answer == "acknowledged":
                state, findings = "acknowledged", job.findings()
            elif job.answer != "not started":
                findings = job.findings(silence)
                lost += [] if job.is_followed_up else job.unended
            else:
                findings = Job(job.issue_number, job.name).findings(job.doubt)
                state = "unacknowledged" if job.doubt else "withdrawn"
            self._run.add_findings(findings, [{"job": job.name, "host": job.host, "state": state}])
        if self._run.settings.follow_up:
            self._run.add_findings(send_follow_ups(self._run.info["id"], lost))
