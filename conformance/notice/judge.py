"""One cell's verdict. The program by itself, and the stock runner, say whether it has to save."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import cast

from ..engines import Engine
from ..engines.hosts import Slurm
from ..harness import NeverHappened
from .attempt import Seen, Setup, attempt
from .endings import KILL_JOB, LIMIT, SCANCEL, Ending
from .rows import Program

# Without the plugin nothing waits for a grace period, and each program saves in under a second.
_SAVES_WITHIN = 5.0


@dataclass(frozen=True)
class Verdict:
    saved: bool
    by_hand: bool | None
    """Whether it saves without a runner. None if that was not tried."""
    on_stock: bool | None
    faults: list[str]
    seconds: float = 0
    log: str = field(default="", repr=False)

    @property
    def problems(self) -> list[str]:
        is_lost = not self.saved and (self.by_hand or self.on_stock)
        return [*["lost its work"] * bool(is_lost), *self.faults]


class Judge:
    """Any thread may call it."""

    def __init__(
        self, testbed: Callable[[str], Engine], patience: float = 30, compares: bool = False
    ) -> None:
        """Unless it `compares`, the other two are tried only where the plugin did not save."""
        self._testbed, self._patience, self._compares = testbed, patience, compares
        self._without_plugin: dict[Setup, Seen] = {}

    def cell(self, program: Program, ending: Ending, runner: str) -> Verdict:
        try:
            ours = self._attempt(Setup(program, ending, runner, plugin=True))
            by_hand = on_stock = None
            if self._compares or not ours.saved:
                ways = ending.by_hand or (ending,)
                by_hand = any(self._oracle(Setup(program, way)).saved for way in ways)
                on_stock = self._oracle(Setup(program, ending.on_stock or ending, runner)).saved
        except NeverHappened as error:
            return Verdict(False, None, None, ["never started"], log=str(error))
        faults = [f"left {', '.join(ours.left)}"] if ours.left else []
        return Verdict(ours.saved, by_hand, on_stock, faults, ours.to_end, ours.log)

    def _oracle(self, setup: Setup) -> Seen:
        if setup not in self._without_plugin:
            self._without_plugin[setup] = self._attempt(setup)
        return self._without_plugin[setup]

    def _attempt(self, setup: Setup) -> Seen:
        limit = 0
        if setup.ending is LIMIT:  # It must not strike before the program is ready.
            limit = math.ceil(2 * self._oracle(Setup(setup.program, KILL_JOB)).to_start) + 1
        slurm = cast(Slurm, self._testbed("slurm")) if setup.ending is SCANCEL else None
        return attempt(setup, self._patience if setup.plugin else _SAVES_WITHIN, limit, slurm)
