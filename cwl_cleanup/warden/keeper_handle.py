"""In the warden: what it knows of one keeper of its pool."""

from __future__ import annotations

import os

from ..core.messages import (
    KeeperToWarden,
    Launch,
    ProcessAttributes,
    StepOrder,
    StopWithRun,
    WardenToKeeper,
)
from ..core.records import StepRecord
from ..keeper.keeper import Keeper
from ..system import system
from ..system.channel import Channel
from .rescue import Rescue


class KeeperHandle:
    """A process behind a `channel`, or on Windows an object.

    Keep it small: every later keeper is born with a copy, which slows its fork and its exit.
    """

    def __init__(self, number: int, attributes: ProcessAttributes, unreaped: set[int]) -> None:
        self._unreaped = unreaped
        self.number = number
        self.attributes = attributes
        self.pid = os.getpid()
        self.channel: Channel[KeeperToWarden, WardenToKeeper] | None = None
        self.local: Keeper | None = None
        self.step: StepRecord | None = None
        self.launch: Launch | None = None
        """Ending its step needs the tool's environment, if the keeper dies."""
        self.locks: list[int] = []
        self.requested_grace: float | None = None
        self.quick_order: StopWithRun | None = None
        """The order that a `Died` would answer."""
        self.rescue: Rescue | None = None

    def send(self, message: WardenToKeeper) -> None:
        """It never blocks. A keeper that is gone, or is an object, gets nothing."""
        if self.channel:
            self.channel.send(message)

    def order(self, order: StepOrder | StopWithRun) -> None:
        """Give the order to whoever has the step: the keeper, or we if it has died."""
        if self.local:
            self.local.obey(order)
        self.send(order)
        if order["type"] == "stop" or order["type"] == "stop-with-run":
            self.send_signal("SIGCONT")
            if order["grace"] is not None:
                self.requested_grace = order["grace"]
                if self.rescue:
                    self.rescue.shorten(order["grace"])

    def send_signal(self, name: str) -> None:
        """Only until we reap it, since its pid could then pass to another process."""
        is_ours = self.channel and self.channel.is_open and self.pid in self._unreaped
        if is_ours and (process := system.process(self.pid)):
            system.send_signal(process, name)

    def retire(self) -> None:
        """Have an idle keeper exit."""
        if self.local:
            self.local.close()
        if self.channel:
            self.channel.close()
