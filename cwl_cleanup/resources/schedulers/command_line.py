"""What the schedulers that we reach through commands share. The warden and `reap` call it."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from ...core.loop import Deadline
from ...system.interface import Result
from ...system.reactor import Reactor
from .interface import Scheduler, SchedulerError

_IDS_IN_A_CALL = 1000


class CommandLineScheduler(Scheduler):
    """A scheduler with a command that takes ids, and one that lists jobs by number, one to a line.

    `cancel_action` is the first of those commands.
    """

    variables = ("SLURM_CONF", "SLURM_CLUSTERS", "SGE_CELL", "PBS_DEFAULT", "CONDOR_CONFIG")
    list_command: tuple[str, ...]
    misleading_variables: tuple[str, ...] = ()
    """Prefixes of the variables with which users change what the commands show or do."""

    def is_finished(self, line: str) -> bool:
        """Whether this line of the listing is a job that is over."""
        return False

    def has_answered(self, result: Result) -> bool:
        """Whether the listing is whole, so that a job that it lacks is gone."""
        return result.status == 0

    async def cancel(self, ids: Sequence[str], reactor: Reactor, deadline: Deadline) -> None:
        for first in range(0, len(ids), _IDS_IN_A_CALL):
            argv = [self.cancel_action, *ids[first : first + _IDS_IN_A_CALL]]
            await reactor.call(argv, deadline, self._environment())

    async def unfinished(
        self, ids: Sequence[str], reactor: Reactor, deadline: Deadline
    ) -> set[str]:
        result = await reactor.call(self.list_command, deadline, self._environment())
        if not self.has_answered(result):
            raise SchedulerError(f"`{self.list_command[0]}` failed: {result.errors}")
        lines = result.output.splitlines()
        queued = {_number(line) for line in lines if not self.is_finished(line)}
        # An id with no number could never be found in the listing, so its absence proves nothing.
        return {job for job in ids if _number(job) in queued or not _number(job)}

    def _environment(self) -> dict[str, str]:
        return {k: v for k, v in os.environ.items() if not k.startswith(self.misleading_variables)}


def _number(text: str) -> str:
    """Listings shorten or extend what follows a job's number, such as the server's name."""
    found = re.match(r"\s*(\d+)", text)
    return found[1] if found else ""
