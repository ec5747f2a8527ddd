"""What an engine or a scheduler must tell us of detached work. The warden and `reap` call it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from ...core.loop import Deadline
from ...core.states import Resource


class Work(NamedTuple):
    """One container or job, whoever made it."""

    id: str
    name: str
    made: float
    places: Sequence[str]
    """Its working directory, or its Compose project's directory and its bind mounts."""
    is_running: bool = True
    owner: str | None = None
    """Evidence that it is someone else's. It is then named only if it is tied to a step."""
    doubt: str | None = None
    """Evidence that keeps us from ending it, and yet does not make it someone else's."""
    session: int | None = None
    """That of the command that submitted it, where the scheduler tells."""
    has_client: bool = False
    """It is an allocation of `srun` or `salloc`, so it is left alone until that client has gone."""


class Service(ABC):
    """One engine or scheduler."""

    kind: str
    """The report's word for its work."""
    program: str
    clock_step: float = 0
    """It rounds the time at which something was made down to a multiple of this."""

    @abstractmethod
    async def listing(self, since: float, deadline: Deadline) -> list[Work]:
        """At least all that was made since then. Raises OSError if there is no whole answer.

        The deadline is for its first answer. One that has answered is not hung, and gets longer.
        """

    async def listing_of_others(self, deadline: Deadline) -> list[Work]:
        """Other users' work, if `listing` leaves that out. Raises OSError."""
        return []

    @abstractmethod
    def resource(self, work: Sequence[Work], signal: str, since: float) -> Resource:
        """What ends this work of one step, which began then and has that notify signal."""

    @abstractmethod
    def command_to_end(self, work: Work) -> str:
        """For the user to type."""
