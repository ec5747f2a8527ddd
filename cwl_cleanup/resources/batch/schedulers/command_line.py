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


class CommandLineScheduler(Scheduler):
    """A scheduler whose jobs are numbered, and whose `cancel_action` is a command for ids."""

    variables = ("SLURM_CONF", "SLURM_CLUSTERS", "SGE_CELL", "PBS_DEFAULT", "CONDOR_CONFIG")
    misleading_variables: tuple[str, ...] = ()
    """Prefixes of the variables with which users change what the commands show or do."""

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
        for batch in batches([job.id for job in jobs]):
            await reactor.call([self.cancel_action, *address, *batch], deadline, self.environment())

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
