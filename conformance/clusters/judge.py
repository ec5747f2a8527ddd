"""Run one cell on one bed, and list the promises that were broken."""

import contextlib
import json
import signal
import time
from dataclasses import dataclass, field

from ..engines import Cluster
from ..engines.cluster import HEAD
from ..engines.waiting import within
from .cells import Cell, Ending, Fault
from .leader import Leader, latest_report, toil_command
from .leftovers import (
    CONTAINED,
    CONTAINER,
    FILE,
    JOB,
    Leftover,
    in_queue,
    leftovers,
    on_hosts,
    summary,
)
from .truth import Doubts, Entry, Work, untruths
from .workload import Workload

GRACE = 10.0
PATIENCE = 90.0
"""How long a leader may take to exit. It only ends a hang."""
AFTER_KILL = 15.0
"""The time beyond the grace period in which a killed leader's work must be gone."""


@dataclass(frozen=True)
class Moment:
    """`delay` seconds after this many tools have started, whatever the other jobs are doing."""

    tools: int
    delay: float


@dataclass(frozen=True)
class Verdict:
    violations: list[str]
    status: int | None
    latency: float
    """Seconds from the ending to the moment at which the bed was judged."""
    left: list[Leftover]
    notices: dict[str, int]
    unconfirmed: list[Entry] | None
    """The report's entries, or None if there is no report."""
    log: str = field(repr=False)


def judge(
    bed: Cluster,
    cell: Cell,
    jobs: int = 20,
    *,
    stock: bool = False,
    grace: float = GRACE,
    patience: float = PATIENCE,
    moment: Moment | None = None,
    submits: bool = False,
) -> Verdict:
    """Call this once in a `bed.use()`. Raises `NeverHappened` if the workflow does not start.

    With no `moment`, the run is ended once each slot has a tool and the other jobs are queued.
    `submits` is as for `Workload`.
    """
    if moment and cell.fault:
        raise ValueError("what a fault puts beyond proof is known only once the run has settled")
    if not cell.applies_to(bed):
        raise ValueError(f"{bed.name} has no cell {cell.name}")
    workload = Workload(bed, jobs, submits=submits)
    return _Experiment(bed, cell, workload, stock, grace, patience).run(moment)


class _Experiment:
    def __init__(
        self,
        bed: Cluster,
        cell: Cell,
        workload: Workload,
        stock: bool,
        grace: float,
        patience: float,
    ) -> None:
        self._bed, self._cell, self._stock = bed, cell, stock
        self._grace, self._patience = grace, patience
        self._workload = workload
        self._store = bed.job_store(can_hang=cell.fault is Fault.HUNG_STORE)
        ours = [] if stock else ["cwl-cleanup", "run", f"--grace={grace:g}"]
        toil = toil_command(bed, self._store, self._workload.document)
        self._leader = Leader(bed, [*ours, *toil])
        self._reaped: list[Entry] | None = None

    def run(self, moment: Moment | None) -> Verdict:
        self._wait_for(moment)
        running = self._workload.running()
        work = Work(self._workload.steps, self._bed.jobs())
        doubts = self._doubts(work, running)
        away = self._cell.fault is Fault.CONTROLLER_AWAY
        with self._fault(doubts):
            began = time.monotonic()
            self._end()
            status, latency = self._leader.wait(0), time.monotonic() - began
            left = on_hosts(self._bed) if away else leftovers(self._bed)
            notices = self._workload.notices()
            entries = self._unconfirmed()
        left += in_queue(self._bed) if away else []

        violations = []
        if status is None:
            violations.append(f"the leader did not exit in {self._patience:g} s")
        elif status == 0:
            violations.append("the leader reported success")
        if avoidable := [item for item in left if not self._is_unavoidable(item, doubts)]:
            violations.append(f"left {summary(avoidable)}")
        violations += self._wrong_notices(notices, running, doubts)
        if entries is not None:
            violations += untruths(entries, work, doubts, bool(avoidable))
        elif not self._stock:
            violations.append("there is no report")
        return Verdict(violations, status, latency, left, notices, entries, self._leader.log)

    def _wait_for(self, moment: Moment | None) -> None:
        leader, workload = self._leader, self._workload
        if moment is None:
            leader.wait_until(self._is_ready, "a tool in each slot, and the other jobs queued")
            return
        if moment.tools:
            leader.wait_until(lambda: len(workload.notices()) >= moment.tools, "enough tools")
        else:
            leader.wait_until(lambda: "Issued job" in leader.log, "its first job")
        leader.wait(moment.delay)

    def _is_ready(self) -> bool:
        jobs = len(self._workload.steps)
        if len(self._workload.notices()) < min(jobs, self._bed.slots):
            return False
        submitted = jobs if self._bed.gets_every_job else min(jobs, self._bed.slots + 1)
        return not self._bed.controller or len(self._bed.jobs()) >= submitted

    def _doubts(self, work: Work, running: dict[str, str]) -> Doubts:
        def on(*hosts: str | None) -> Work:
            steps = [step for step in work.steps if running.get(step) in hosts]
            return Work(steps, [job for job in work.jobs if job.host in hosts])

        if self._cell.fault is Fault.DEAD_NODE:
            node = max(running.values())
            return Doubts(required=on(node), allowed=on(node), dead_host=node)
        if self._cell.fault is Fault.HUNG_STORE:
            # No worker on another host can answer, and only the store says which jobs never began.
            return Doubts(required=on(*self._bed.nodes), allowed=work)
        if self._cell.fault is Fault.CONTROLLER_AWAY:
            # The workers can answer, but only the controller says that a job has left the queue.
            return Doubts(required=on(None), allowed=work)
        return Doubts()

    def _fault(self, doubts: Doubts) -> contextlib.AbstractContextManager[None]:
        if self._cell.fault is Fault.HUNG_STORE:
            return self._bed.store_hung()
        if self._cell.fault is Fault.CONTROLLER_AWAY:
            return self._bed.controller_away()
        if doubts.dead_host:
            self._bed.kill_node(doubts.dead_host)
        return contextlib.nullcontext()

    def _end(self) -> None:
        """Returns at the moment when nothing may be left."""
        if self._cell.ending is Ending.TERM:
            self._leader.signal(signal.SIGTERM)
        elif self._cell.ending is Ending.TOIL_KILL:
            self._bed.run(HEAD, "toil", "kill", self._store)
        elif self._cell.ending is Ending.KILL:
            self._leader.signal(signal.SIGKILL)
            within(self._grace + AFTER_KILL, lambda: not leftovers(self._bed), every=0.5)
        else:
            self._leader.kill_with_warden()
            if not self._stock:
                shown = self._bed.run(HEAD, "cwl-cleanup", "reap", "--json", check=False).stdout
                self._reaped = json.loads(shown)["unconfirmed"] if shown.strip() else None
        self._leader.wait(self._patience)

    def _unconfirmed(self) -> list[Entry] | None:
        if self._stock or self._cell.ending is Ending.KILL_BOTH_AND_REAP:
            return self._reaped
        report = latest_report(self._bed)
        # With no report of the whole run, the command shows that of one of its jobs.
        return report["unconfirmed"] if report and not report["run"]["leader"] else None

    @property
    def _workers_are_killed_outright(self) -> bool:
        """Nothing can reach them but the scheduler's kill, and that gives them no time."""
        return self._cell.fault is Fault.HUNG_STORE and not self._bed.kill_gives_notice

    def _is_unavoidable(self, item: Leftover, doubts: Doubts) -> bool:
        if doubts.dead_host:
            return item.host == doubts.dead_host
        if self._cell.fault is Fault.CONTROLLER_AWAY:
            return item.kind == JOB
        if self._workers_are_killed_outright:
            return item.kind in (CONTAINER, CONTAINED, FILE)
        return False

    def _wrong_notices(
        self, notices: dict[str, int], running: dict[str, str], doubts: Doubts
    ) -> list[str]:
        def is_owed_one(step: str) -> bool:
            is_dead = doubts.dead_host and running.get(step) == doubts.dead_host
            return not is_dead and not self._workers_are_killed_outright

        wrong = {
            "no notice for": [s for s, count in notices.items() if not count and is_owed_one(s)],
            "more than one notice for": [step for step, count in notices.items() if count > 1],
        }
        return [f"{what} {', '.join(steps)}" for what, steps in wrong.items() if steps]
