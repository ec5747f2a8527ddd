"""In the warden: the follow-up job of a run that is itself inside a batch job.

A scheduler ends a job by killing all of its processes, the warden and the keepers included.
Containers and other jobs outlive that, so something outside the job has to end them.
"""

from __future__ import annotations

import contextlib
import json
import math
import sys
from collections.abc import Callable
from typing import cast

from ..core.loop import Task
from ..core.records import ResourceRecord, RunRecord
from ..resources.batch import follow_up
from ..resources.batch import records as batch_records
from ..resources.batch.schedulers import SCHEDULERS
from ..system.reactor import Reactor

_RESTORE = "cwl_cleanup.teardown.restore"
_SUBMITS_WITHIN = 60.0
# The runner waits for this, and a follow-up that stays finds nothing to do.
_WITHDRAWS_WITHIN = 2.0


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
        self._name = follow_up.job_name(run["id"])
        self._submissions: dict[bool, Task[None]] = {}
        self._give_up_at = math.inf
        self._may_exist = False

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
        if not (self._place and self._submissions):
            return
        self._give_up_at = self._reactor.clock() + _WITHDRAWS_WITHIN
        await self._reactor.until(lambda: all(task.done for task in self._submissions.values()))
        if self._may_exist and not (is_needed or await self._withdraw()):
            self._warn(f"the job {self._name} could not be withdrawn; it will find nothing to do")

    async def _withdraw(self) -> bool:
        assert self._place
        argv = SCHEDULERS[self._place["scheduler"]].withdraw_command(self._place, self._name)
        with contextlib.suppress(OSError):
            deadline = self._reactor.after(_WITHDRAWS_WITHIN)
            return (await self._reactor.call(argv, deadline, follow_up.environment())).status == 0
        return False

    def _submit(self, job: batch_records.BatchJobRecord | None) -> None:
        if not self._place:
            return
        first = []
        if job:  # The registry may go with the job's private /tmp, so the command carries this.
            entry = json.dumps({"version": 1, "run": self._run, "job": job})
            first = [sys.executable, "-m", _RESTORE, entry.encode().hex()]
        commands = follow_up.commands(self._place, self._name, sys.executable, True, first)
        self._submissions[bool(job)] = self._reactor.start(self._try(commands), is_awaited=True)

    async def _try(self, commands: list[list[str]]) -> None:
        deadline, problem = self._reactor.after(_SUBMITS_WITHIN, lambda: self._give_up_at), ""
        for argv in commands:
            try:
                result = await self._reactor.call(argv, deadline, follow_up.environment())
            except OSError as error:
                self._may_exist |= isinstance(error, TimeoutError)
                problem = str(error)
                break
            if result.status == 0:
                self._may_exist = True
                return
            problem = result.errors
        self._warn(
            f"no follow-up job could be submitted ({problem}). If this job is killed outright, run "
            "`cwl-cleanup reap` on its node"
        )
