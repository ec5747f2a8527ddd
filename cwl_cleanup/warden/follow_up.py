"""In the warden: the follow-up job of a run that is itself inside a batch job.

A scheduler ends a job by killing all of its processes, the warden and the keepers included.
Containers and other jobs outlive that, so something outside the job has to end them.
"""

from __future__ import annotations

import json
import math
import re
import sys
from collections.abc import Callable, Sequence
from typing import cast

from ..core.loop import Deadline, Task
from ..core.records import ResourceRecord, RunRecord
from ..resources.batch import follow_up
from ..resources.batch import records as batch_records
from ..resources.batch.schedulers.interface import FollowUps, Place, Way
from ..system.interface import Result
from ..system.reactor import Reactor

_RESTORE = "cwl_cleanup.teardown.restore"
_SUBMITS_WITHIN = 60.0
# The runner waits for this, and a follow-up that stays finds nothing to do.
_WITHDRAWS_WITHIN = 2.0
# The timer is set for a tenth of its age, so that a long run seldom troubles the controller.
_SHORTEST_DELAY, _LONGEST_DELAY = 20, 600
_UNANSWERED = 124
"""The status of a command that we gave up on, which may or may not have had its effect."""
_ADVICE = "Run `cwl-cleanup reap` on this node if this job is"


class FollowUp:
    """Submits it once the run holds such a thing. Use it from the event loop only.

    It never raises, and no step waits for it.
    """

    def __init__(
        self, reactor: Reactor, run: RunRecord, is_wanted: bool, warn: Callable[[str], None]
    ) -> None:
        self._reactor = reactor
        self._run = run
        self._warn = warn
        # One for each of Toil's jobs would double their number. The leader sees to lost workers.
        self._place = follow_up.place() if is_wanted and not run["leader"] else None
        self._commands = follow_up.commands_of(self._place["scheduler"]) if self._place else None
        self._name = follow_up.job_name(run["id"])
        self._submissions: dict[bool, Task[None]] = {}
        self._give_up_at = math.inf
        self._is_finishing = False
        self._queued: set[str] = set()
        """The names of the jobs that may be in the queue."""

    def on_container(self) -> None:
        """A step is about to start one. Its labels are all that `reap` needs."""
        if not self._submissions:
            self._submit(None)

    def on_resource(self, record: ResourceRecord) -> None:
        """The runner has registered it."""
        if record["kind"] == batch_records.KIND and True not in self._submissions:
            self._submit(cast(batch_records.BatchJobRecord, record))

    async def finish(self, is_needed: bool) -> None:
        """Withdraw it, unless the teardown has left something for it to do."""
        self._is_finishing = True
        self._give_up_at = self._reactor.clock() + _WITHDRAWS_WITHIN
        await self._reactor.until(lambda: all(task.done for task in self._submissions.values()))
        if not is_needed:
            for name in await self._withdraw(self._queued, self._reactor.after(_WITHDRAWS_WITHIN)):
                self._warn(f"the job {name} could not be withdrawn; it will find nothing to do")

    def _submit(self, job: batch_records.BatchJobRecord | None) -> None:
        if not (self._place and self._commands):
            return
        first = []
        if job:  # The registry may go with the job's private /tmp, so the command carries this.
            entry = json.dumps({"version": 1, "run": self._run, "job": job})
            first = [sys.executable, "-m", _RESTORE, entry.encode().hex()]
        work = self._see_to(self._commands, self._place, follow_up.script(sys.executable, first))
        self._submissions[bool(job)] = self._reactor.start(work, is_awaited=True)

    async def _see_to(self, commands: FollowUps, place: Place, script: str) -> None:
        deadline = self._deadline()
        results = [await self._call(argv, deadline) for argv in commands.questions(place)]
        answers = [result.output if result.status == 0 else "" for result in results]
        problem = "it would preempt other jobs"
        for way in commands.ways(place, answers, self._name, script, True):
            result = await self._enqueue(self._name, way.submit, way.trial, deadline)
            if result.status == 0:
                await self._keep_timer(commands, place, way)
                return
            problem = result.errors
            if result.status == _UNANSWERED or re.search(commands.submit_limit, problem):
                break
        if not self._is_finishing:
            self._warn(
                f"no follow-up job could be submitted ({problem}). {_ADVICE} killed outright"
            )

    async def _keep_timer(self, commands: FollowUps, place: Place, way: Way) -> None:
        """A job that is requeued has not ended, so nothing that waits for its end would start.

        The timer is a second follow-up, whose start we put off for as long as we live.
        """
        if not way.timer or self._is_finishing:
            return
        began, name = self._reactor.clock(), commands.timer_name(self._name)
        delay = _SHORTEST_DELAY
        timer = commands.delayed(way.timer, delay)
        result = submitted = await self._enqueue(name, timer, way.trial, self._deadline())
        while result.status == 0:
            if await self._reactor.until(
                lambda: self._is_finishing, self._reactor.after(delay / 2)
            ):
                return
            age = self._reactor.clock() - began
            delay = int(min(max(_SHORTEST_DELAY, age / 10), _LONGEST_DELAY))
            argv = commands.postponement(place, submitted.output, delay)
            result = await self._call(argv, self._deadline())
        if not self._is_finishing:
            self._warn(f"no follow-up job covers a requeue ({result.errors}). {_ADVICE} requeued")

    async def _enqueue(
        self, name: str, submit: Sequence[str], trial: Sequence[str], deadline: Deadline
    ) -> Result:
        """The job stays only if it can start, and has left room for another of the user's."""
        was_queued = name in self._queued
        self._queued.add(name)
        submitted = await self._call(submit, deadline)
        if submitted.status != 0:
            if submitted.status != _UNANSWERED and not was_queued:
                self._queued.discard(name)
            return submitted
        tried = await self._call(trial, deadline)
        if tried.status in (0, _UNANSWERED):
            return submitted
        await self._withdraw({name}, deadline)
        return tried

    async def _withdraw(self, names: set[str], deadline: Deadline) -> list[str]:
        """Returns the names of those that may still be queued."""

        async def withdraw(name: str) -> None:
            assert self._commands and self._place
            argv = self._commands.withdrawal(self._place["options"], name)
            if (await self._call(argv, deadline)).status == 0:
                self._queued.discard(name)

        await self._reactor.together([withdraw(name) for name in names])
        return sorted(names & self._queued)

    def _deadline(self) -> Deadline:
        return self._reactor.after(_SUBMITS_WITHIN, lambda: self._give_up_at)

    async def _call(self, argv: Sequence[str], deadline: Deadline) -> Result:
        """An empty command succeeds. One that cannot be run fails, as it would in a shell."""
        if not argv:
            return Result(0, "", "")
        try:
            return await self._reactor.call(argv, deadline, follow_up.environment())
        except OSError as error:
            return Result(_UNANSWERED if isinstance(error, TimeoutError) else 127, "", str(error))
