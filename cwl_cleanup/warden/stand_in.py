"""In the warden: renews a Toil leader's lease for as long as the leader lives and cannot do so.

Nothing tells a child that its parent has been stopped, so the warden goes by the leader's silence.
That also covers a leader that a debugger holds, and costs no wake-up beyond the leader's messages.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable

from ..core.messages import Renewed
from ..system.reactor import Reactor

# The leader's own renewal may be this many periods apart before the warden acts.
_PATIENCE = 1.5


class StandIn:
    """Use it from the event loop only."""

    def __init__(self, reactor: Reactor, warn: Callable[[str], None]) -> None:
        self._reactor = reactor
        self._warn = warn
        self._latest: Renewed | None = None
        self._due = math.inf
        self._has_warned = self._is_over = False
        self._task = reactor.start(self._serve())

    def on_renewed(self, message: Renewed) -> None:
        """The leader has just renewed its lease itself, or has given it up."""
        every = message["every"]
        self._latest = message
        self._due = math.inf if every is None else self._reactor.clock() + _PATIENCE * every

    def stop(self) -> None:
        """The leader has died or closed its run. A command that is running is killed."""
        self._is_over = True

    async def wait_stopped(self) -> None:
        """After `stop`."""
        await self._reactor.until(lambda: self._task.done)

    async def _serve(self) -> None:
        while not await self._reactor.until(lambda: self._is_over, lambda: self._due):
            assert self._latest and self._latest["every"]
            self._due = self._reactor.clock() + self._latest["every"]
            if (problem := await self._renew(self._latest)) and not self._has_warned:
                self._has_warned = True
                self._warn(f"the lease could not be renewed for the stopped leader: {problem}")

    async def _renew(self, message: Renewed) -> str | None:
        """One command runs at a time, however long the store takes, as its file has one writer."""

        def deadline() -> float:
            return math.inf if self._latest is message and not self._is_over else 0

        try:
            result = await self._reactor.call(message["stand_in"], deadline, cwd=os.sep)
        except TimeoutError:
            return None
        except OSError as error:
            return str(error)
        if result.status == 0:
            return None
        return result.errors.rpartition("\n")[2] or f"exit status {result.status}"
