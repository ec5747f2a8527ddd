"""What the schedulers that we reach through commands share. The warden and `reap` call it."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

from ....core.loop import Deadline
from ....system.interface import Result
from ....system.reactor import Reactor
from .interface import QueuedJob, Scheduler, SchedulerError

T = TypeVar("T")

SEPARATOR = "\x1f"
"""Between the fields of a listing. No name or comment is likely to hold it."""
_IDS_IN_A_CALL = 500
_WHOLE_LINES_OF_ERRORS = 15  # Only the end of a command's stderr is kept.


class CommandLineScheduler(Scheduler):
    """A scheduler whose jobs are numbered, and whose `cancel_action` is a command for ids."""

    variables = ("SLURM_CONF", "SLURM_CLUSTERS", "SGE_CELL", "PBS_DEFAULT", "CONDOR_CONFIG")
    misleading_variables: tuple[str, ...] = ()
    """Prefixes of the variables with which users change what the commands show or do."""
    # LSF can answer from a copy of its queue, and some sites cache the listing.
    listing_lags_by = 600.0
    harmless_refusal: str | None = None
    """The pattern of each line of a failed cancel command whose jobs are all over or ending."""

    async def describe_cluster(self, reactor: Reactor, deadline: Deadline) -> str:
        if not self.description_command:
            return ""
        return (await reactor.call(self.description_command, deadline, self.environment())).output

    def is_id(self, text: str) -> bool:
        return bool(self.id_key(text))

    def id_key(self, text: str) -> str:
        """Listings shorten or extend what follows a job's number, such as the server's name."""
        found = re.match(r"\s*(\d+)", text)
        return found[1] if found else ""

    async def cancel(
        self,
        jobs: Sequence[QueuedJob],
        address: Sequence[str],
        reactor: Reactor,
        deadline: Deadline,
    ) -> None:
        ids = [job.id for job in jobs]
        await self.cancel_each([[*address, *batch] for batch in batches(ids)], reactor, deadline)

    async def cancel_each(
        self, calls: Sequence[Sequence[str]], reactor: Reactor, deadline: Deadline
    ) -> None:
        """Run the cancel command with each of these arguments, also after one has been refused."""
        refusal = None
        for words in calls:
            result = await reactor.call([self.cancel_action, *words], deadline, self.environment())
            if not self._has_accepted(result):
                refusal = result.errors or result.output.strip() or f"exit status {result.status}"
        if refusal:
            raise SchedulerError(refusal)

    def _has_accepted(self, result: Result) -> bool:
        if result.status == 0 or not self.harmless_refusal:
            return result.status == 0
        lines = result.output.splitlines() + result.errors.splitlines()[-_WHOLE_LINES_OF_ERRORS:]
        return bool(lines) and all(re.search(self.harmless_refusal, line) for line in lines)

    async def ask(self, argv: Sequence[str], reactor: Reactor, deadline: Deadline) -> str:
        """The output of a listing command. Raises SchedulerError unless it is whole."""
        result = await reactor.call(argv, deadline, self.environment())
        if not self.has_answered(result):
            raise SchedulerError(f"`{argv[0]}` failed: {result.errors}")
        return result.output

    def has_answered(self, result: Result) -> bool:
        """Whether the listing is whole, so that a job that it lacks is gone."""
        return result.status == 0

    def environment(self) -> dict[str, str]:
        """That of its commands."""
        kept = {k: v for k, v in os.environ.items() if not k.startswith(self.misleading_variables)}
        return {**kept, "LC_ALL": "C"}


def batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    """As many at a time as fit in one call."""
    for first in range(0, len(items), _IDS_IN_A_CALL):
        yield items[first : first + _IDS_IN_A_CALL]


def fields(line: str, count: int, separator: str = SEPARATOR) -> list[str]:
    """Exactly that many, so that a line that was cut short still shows its job."""
    return [*line.split(separator, count - 1), *[""] * count][:count]


def value_of(argv: Sequence[str], *options: str) -> str | None:
    """The last value that the command line gives to any spelling of an option."""
    found = None
    for word, following in itertools.pairwise([*argv, ""]):
        name, equals, value = word.partition("=")
        if name in options:
            found = value if equals else following
    return found


def seconds(text: str) -> float | None:
    """A time in seconds since the epoch, or as `ctime` writes it. None if it is neither."""
    if text.isdecimal():
        return float(text)
    with contextlib.suppress(ValueError):
        return time.mktime(time.strptime(text, "%a %b %d %H:%M:%S %Y"))
    return None
