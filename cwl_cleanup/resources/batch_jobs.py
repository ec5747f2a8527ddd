"""Jobs in a grid engine's queue, known by the ids that we recorded when they were submitted."""

from __future__ import annotations

import contextlib
import os
import re
from typing import TYPE_CHECKING, NamedTuple

from ..core.loop import Deadline
from ..core.states import Resource
from ..core.text import listed
from ..core.validation import Json
from . import endpoint_fingerprint as site

if TYPE_CHECKING:
    from ..system.reactor import Reactor

_IDS_IN_A_CALL = 1000
# Users set these to change what the commands show and do; either would mislead us.
_MISLEADING = ("SQUEUE_", "SCANCEL_")


class Scheduler(NamedTuple):
    cancel: list[str]
    queue: list[str]
    """Lists unfinished jobs, one to a line, the id first."""
    finished: str = r"(?!)"
    """Matches the line of a job that is listed although it is over."""


SCHEDULERS = {
    "slurm": Scheduler(
        ["scancel"], ["squeue", "--all", "--noheader", "--format=%i", "--user={uid}"]
    ),
    "grid_engine": Scheduler(["qdel"], ["qstat"]),
    "torque": Scheduler(["qdel"], ["qstat"], finished=r"\s[CF]\s+\S+\s*$"),
    "lsf": Scheduler(["bkill"], ["bjobs", "-w"], finished=r"\s(DONE|EXIT)\s"),
    "htcondor": Scheduler(["condor_rm"], ["condor_q", "-af", "ClusterId"]),
}


def with_receipt(argv: list[str], path: str) -> list[str]:
    """The same submit command, but leaving a copy of its output in the file."""
    script = (
        'echo begun >"$0"; out=$("$@"); status=$?; printf "%s\\nfinished\\n" "$out" >>"$0"; '
        'printf "%s\\n" "$out"; exit $status'
    )
    return ["/bin/sh", "-c", script, path, *argv]


def was_cut_short(receipt: str) -> bool:
    with contextlib.suppress(FileNotFoundError), open(receipt, errors="replace") as file:
        lines = file.read().splitlines()
        return bool(lines) and lines[-1] != "finished"
    return False


def id_in_receipt(path: str) -> str | None:
    """The job id in what a submit command printed, if it got as far as that."""
    with contextlib.suppress(FileNotFoundError), open(path, errors="replace") as receipt:
        found = re.search(r"^(?:[^\d\n]*\bjob <?)?(\d+)\b", receipt.read(), re.I | re.M)
        return found[1] if found else None
    return None


class BatchJobs(Resource):
    """All the jobs of one scheduler, so that a thousand of them cost one call, not a thousand."""

    last_resort = "cancel"

    def __init__(self, reactor: Reactor, records: list[Json]) -> None:
        self.ids = [record["id"] for record in records]
        super().__init__("batch-job", listed(self.ids, most=20))
        self.count = len(self.ids)
        self._reactor = reactor
        self._site = records[0]["site"]
        self._scheduler = SCHEDULERS[records[0]["scheduler"]]
        self._env = {k: v for k, v in os.environ.items() if not k.startswith(_MISLEADING)}

    async def notify(self, grace: Deadline) -> bool:
        await self.terminate(self._reactor.after(self.confirm_within))
        return True

    async def terminate(self, deadline: Deadline) -> None:
        # The scheduler does its own escalation, so all we can do is ask again.
        site.require_same(self._site, site.SCHEDULER_VARIABLES, None)
        self.note(self._scheduler.cancel[0])
        for first in range(0, len(self.ids), _IDS_IN_A_CALL):
            ids = self.ids[first : first + _IDS_IN_A_CALL]
            await self._reactor.call([*self._scheduler.cancel, *ids], deadline, self._env)

    async def wait_gone(self, deadline: Deadline) -> bool:
        if not self.events:
            return False  # cancel before asking: a queued job could start while we ask
        pause = 0.1
        while not await self._queue_is_clear():
            if self._reactor.passed(deadline):
                return False
            await self._reactor.pause(pause, deadline)  # a scheduler can only be polled
            pause = min(pause * 1.5, 2)
        self.detail = None
        return True

    async def _queue_is_clear(self) -> bool:
        argv = [word.format(uid=os.getuid()) for word in self._scheduler.queue]
        result = await self._reactor.call(argv, self._reactor.after(self.confirm_within), self._env)
        if result.status != 0 and "No unfinished job" not in result.errors:
            self.detail = f"`{argv[0]}` failed: {result.errors}"
            return False
        lines = result.output.splitlines()
        live = (line for line in lines if not re.search(self._scheduler.finished, line))
        queued = {_number(line) for line in live}
        self.ids = [job for job in self.ids if _number(job) in queued]
        self.detail = f"{listed(self.ids, most=20)} still in the queue"
        return not self.ids


def _number(text: str) -> str:
    found = re.match(r"\s*(\d+)", text)
    return found[1] if found else ""
