"""What a scheduler must provide. The warden and `reap` call it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

from ...core.loop import Deadline
from ...system.reactor import Reactor


class SchedulerError(Exception):
    """The scheduler gave no usable answer. It may give one when it is asked again."""


class Scheduler(ABC):
    """Cancels jobs by id, and says which are unfinished. An id is a text that only it interprets.

    Its methods run on an event loop, so they must not block: they use `reactor.call`.
    `tests/resources/test_contract.py` checks every scheduler against these rules.
    """

    toil_batch_system: str
    """The name of the class through which Toil submits to it."""
    cancel_action: str
    """The report's word for `cancel`."""
    variables: tuple[str, ...]
    """The environment variables that select the cluster.

    Records store a checksum of their values. Changing a released list, or its order, would leave
    the older records unconfirmed for ever.
    """

    @abstractmethod
    async def cancel(self, ids: Sequence[str], reactor: Reactor, deadline: Deadline) -> None:
        """Ask for these jobs, and no others, to end. An id that has finished is no error."""

    @abstractmethod
    async def unfinished(
        self, ids: Sequence[str], reactor: Reactor, deadline: Deadline
    ) -> set[str]:
        """Those of the ids that are queued or running. Raises if it cannot tell."""
