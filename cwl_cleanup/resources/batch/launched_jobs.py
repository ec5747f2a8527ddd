"""The Slurm tasks and job of an `srun` or `salloc` in a step, in whichever process ends that step.

The client must get no signal while its tasks run: `srun` answers TERM by killing them, and `salloc`
passes TERM on to the `srun` below it. So Slurm signals the tasks, and the client follows them.

Tasks are proved the client's by the host and pid that Slurm has for their `srun`. A job is proved
the client's if it came from the client's session in its lifetime, and holds its tasks or is named
to its command. A job that still waits has neither, so the client itself is made to withdraw it.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping

from ...core import limits
from ...core.loop import Deadline
from ...core.records import LaunchRecord
from ...core.text import listed
from ...system import system
from ...system.interface import Process
from ...system.reactor import Reactor
from .. import endpoint_fingerprint
from ..interface import StepResource
from . import launchers
from .schedulers.slurm_commands import Allocation, JobStep, SlurmCommands

# The time for the proof covers the cancel, the client's exit, and a last look at the queue.
_CLIENT_EXITS_WITHIN = limits.MARGIN
_ANSWERS_WITHIN = (limits.ENGINE_CONFIRMS_WITHIN - _CLIENT_EXITS_WITHIN) / 2
_POLL_EVERY = 0.25
_CLOCKS_USUALLY_AGREE_WITHIN = 2.0
# Where a pid or an id is the proof, the time only has to show that it has not come round.
_CLOCKS_ALWAYS_AGREE_WITHIN = 60.0


class LaunchedJob(StepResource):
    """It ends the client too. Of a job that the client only joined, it ends just those tasks."""

    last_resort = "cancel"
    confirm_within = limits.ENGINE_CONFIRMS_WITHIN

    def __init__(
        self,
        reactor: Reactor,
        record: LaunchRecord,
        children: list[Process],
        handlers: list[Process],
        signal: str,
        env: Mapping[str, str] | None,
        save: Callable[[], None],
    ) -> None:
        """`children` are the client's: the command of `salloc`, or the copy that `srun` forks.

        `handlers` are the programs above it that handle the signal, and may need the tasks to save.
        """
        super().__init__("batch-job", launchers.describe(record))
        self.count = 0
        self._reactor = reactor
        self._record = record
        self._children = children
        self._handlers = handlers
        self._signal = signal
        self._save = save
        self._env = os.environ if env is None else env
        self._slurm = SlurmCommands(reactor, self._env, record["commands"], record["cluster"])
        self._is_salloc = record["program"] == launchers.SALLOC
        self._given = [launchers.job_given_to(child) for child in self._children if self._is_salloc]
        self._is_held = self._knows_the_cluster = False
        self._steps: list[JobStep] = []
        self._job: Allocation | None = None
        self._unproved: list[str] = []

    async def notify(self, grace: Deadline) -> bool:
        self._hold()
        began, soon = self._reactor.clock(), self._reactor.after(_ANSWERS_WITHIN)

        def patience() -> float:
            return max(grace(), soon())

        # This also puts the job on record, so that the warden does not take it for detached work.
        await self._look(patience)
        if self._is_held or self._record["is_notified"]:
            return True  # The command of `salloc` is one of the step's processes.
        for handler in self._handlers:
            await self._reactor.wait_exit(handler, lambda: (began + grace()) / 2)
        if self._handlers:
            await self._look(patience)
        if self._steps:
            self._record["is_notified"] = True  # Whoever takes over from us must not do it again.
            self._save()
            await self._signal_tasks(self._signal, patience)
        else:
            self._dismiss()
        return True

    async def terminate(self, deadline: Deadline) -> None:
        self._hold()
        patience = self._reactor.after(_ANSWERS_WITHIN)
        try:
            await self._look(patience)
            # Once a job is cancelled Slurm takes no signal for its tasks, and kills them only
            # after the site's KillWait. So they go first.
            if self._steps:
                await self._signal_tasks("SIGKILL", patience)
            if self._job:
                self.note("scancel")
                await self._slurm.call(["scancel", self._job.id], patience)
        finally:
            await self._end_client()

    async def wait_gone(self, deadline: Deadline) -> bool:
        if self._is_held:
            for command in self._children:
                if not await self._reactor.wait_exit(command, deadline):
                    return False
            if not await self._poll(lambda: not self._steps, deadline):
                return False
            self._dismiss()
        if client := system.find(self._record["client"]):
            if not await self._reactor.wait_exit(client, deadline):
                return False
            self._record["lifetime"]["until"] = time.time()
        return await self._poll(lambda: not (self._steps or self._job or self._unproved), deadline)

    # The client.

    def _hold(self) -> None:
        """Stop an `salloc` that has a command, before the step's processes are signalled.

        Otherwise a shell that is its command would die at once, and it would give up the job.
        Slurm would then send the tasks a second signal, and we could no longer kill them.
        """
        client = system.find(self._record["client"])
        if client and self._is_salloc and self._children:
            system.send_signal(client, "SIGSTOP")
            self._is_held = True

    def _dismiss(self) -> None:
        """On HUP, either client gives up the job that it has or waits for, and exits."""
        self._is_held = False
        if client := system.find(self._record["client"]):
            self.note("SIGHUP")
            system.send_signal(client, "SIGHUP")
            system.send_signal(client, "SIGCONT")

    async def _end_client(self) -> None:
        self._dismiss()
        client, due = system.find(self._record["client"]), self._reactor.after(_CLIENT_EXITS_WITHIN)
        if client and not await self._reactor.wait_exit(client, due):
            self._record["candidates"] = []  # It will withdraw nothing now.
            self._save()
            self.note("kill")
            system.send_signal(client, "SIGKILL")
        if client:
            self._record["lifetime"]["until"] = time.time()
        if not self._is_salloc:
            for copy in self._children:
                system.send_signal(copy, "SIGKILL")

    # Slurm.

    async def _signal_tasks(self, name: str, deadline: Deadline) -> None:
        short = name.removeprefix("SIG")
        self.note(f"scancel --signal={short}")
        # It fails for tasks that have just ended, and for those that Slurm is ending already.
        ids = sorted({step.id for step in self._steps})
        await self._slurm.call(["scancel", f"--signal={short}", *ids], deadline)

    async def _poll(self, is_over: Callable[[], bool], deadline: Deadline) -> bool:
        while True:
            await self._look(self._reactor.after(_ANSWERS_WITHIN))
            if is_over():
                self.detail = None
                return True
            if self._reactor.passed(deadline):
                return False
            await self._reactor.pause(_POLL_EVERY, deadline)

    async def _look(self, deadline: Deadline) -> None:
        record, before = self._record, dict(self._record)
        is_alive = bool(system.find(record["client"]))
        if not self._knows_the_cluster:
            await self._check_cluster(is_alive, deadline)
        # The tasks come first. In the other order, we could see tasks and not the job that they
        # are in, and would take their client for one that has made none.
        steps = await self._slurm.steps(deadline)
        jobs = await self._slurm.allocations(deadline) if record["makes_a_job"] else []
        if is_alive:
            record["lifetime"]["until"] = time.time()
        self._judge(steps, jobs, is_alive)
        self._explain()
        if record != before:
            self._save()

    async def _check_cluster(self, is_alive: bool, deadline: Deadline) -> None:
        """While the client lives we have its variables. After that, another's could mislead."""
        record = self._record
        if is_alive:
            record["identity"] = await self._slurm.identity(deadline)
        elif not record["identity"] or record["identity"] != await self._slurm.identity(deadline):
            endpoint_fingerprint.require_same(record["site"], launchers.VARIABLES, self._env)
        self._knows_the_cluster = True

    def _judge(self, steps: list[JobStep], jobs: list[Allocation], is_alive: bool) -> None:
        record, lifetime = self._record, self._record["lifetime"]

        def is_in_lifetime(at: float, slack: float = _CLOCKS_ALWAYS_AGREE_WITHIN) -> bool:
            return lifetime["since"] - slack <= at <= lifetime["until"] + slack

        client = record["host"], record["client"][0]
        own = [s for s in steps if (s.host, s.pid) == client and is_in_lifetime(s.started)]
        fitting = {
            job.id: job
            for job in jobs
            if not job.is_batch
            and job.session == str(record["session"])
            and is_in_lifetime(job.submitted)
        }
        named = [record["job"], *self._given, *(step.job for step in own)]
        job = next((fitting[number] for number in named if number in fitting), None)
        if job:
            record["job"] = job.id
        self._steps = [s for s in steps if s in own or (job and s.job == job.id)]
        # A job that is completing and has no tasks only waits for the site's epilog.
        self._job = job if job and job.state != "COMPLETING" else None
        taken = {step.job for step in steps if not self._is_salloc}
        maybe = [
            each.id
            for each in fitting.values()
            if not (record["job"] or each.id in taken or each.state == "COMPLETING")
            and is_in_lifetime(each.submitted, _CLOCKS_USUALLY_AGREE_WITHIN)
        ]
        if is_alive and record["candidates"] is None:
            record["candidates"] = maybe
        # A client makes one job. If one of those that could be its own has gone with it, the
        # others are those of other clients in the session, such as the run's other steps.
        has_withdrawn = not is_alive and set(record["candidates"] or ()) - set(maybe)
        self._unproved = [] if has_withdrawn else maybe

    def _explain(self) -> None:
        record = self._record
        if record["job"] or self._steps:
            self.name = record["job"] or listed(step.id for step in self._steps)
        if record["job"] or record["candidates"] or self._steps:
            self.count = 1
        if self._steps:
            self.detail = f"its tasks still run on {listed(step.nodes for step in self._steps)}"
        elif self._unproved:
            self.detail = f"its job may be {listed(self._unproved)}, but that is not proved"
        else:
            self.detail = "still in the queue"
