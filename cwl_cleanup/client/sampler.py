"""Looks at running steps now and then, from the runner, so that their keepers never have to wake.

It measures memory for the runner's log, and writes down who the processes are. That list is all
that `reap` has to go on if the keepers and the warden are killed together.
"""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from ..core.registry import RunFolder
from ..core.validation import Json
from ..system import system
from ..system.interface import TERMINAL_STOPS
from ..system.process_table import Lineage

if TYPE_CHECKING:
    from .connection import StepHandle

_FIRST_AFTER = 0.1
_THEN_EVERY = 1.0
_MOST_OF_THE_TIME = 0.02


class Census:
    def __init__(self, send: Callable[[Json], None]) -> None:
        self.folder = RunFolder(None, lambda problem: None)
        self._send = send
        self._steps: dict[int, StepHandle] = {}
        self._due = math.inf
        self._not_before = 0.0
        self._written: list[Json] = []

    def add(self, step: StepHandle) -> None:
        self._steps[step.id] = step
        self._due = min(self._due, max(self._not_before, step.started + _FIRST_AFTER))

    def discard(self, step: StepHandle) -> None:
        self._steps.pop(step.id, None)
        if not self._steps:
            self._due = math.inf

    def seconds_until_due(self) -> float | None:
        return None if self._due == math.inf else max(0, self._due - time.monotonic())

    def take(self) -> None:
        began, cpu = time.monotonic(), time.thread_time()
        lineage = Lineage(system.processes())
        seen = []
        for step in self._steps.values():
            main = step.process and lineage.find(step.process)
            members = lineage.families([main] if main else [])
            step.peak_memory = max(step.peak_memory, sum(process.memory for process in members))
            if system.can_fork and (keeper := step.keeper) and lineage.find(keeper):
                members = lineage.below(keeper[0])
            seen.append({"id": step.id, "processes": [process.identity for process in members]})
            # A keeper hears only of its own children's stops, and `timeout`, for one, never stops.
            for name in {p.stopped_by for p in members if p.group == step.pid} & TERMINAL_STOPS:
                self._send({"type": "wants-terminal", "id": step.id, "name": name})
        if seen != self._written and os.path.isdir(self.folder.path or ""):
            self.folder.write("seen", {"steps": seen})
            self._written = seen
        # Often while a step is young, since that is when it forks; seldom on a crowded machine.
        youngest = began - max(step.started for step in self._steps.values())
        self._not_before = time.monotonic() + (time.thread_time() - cpu) / _MOST_OF_THE_TIME
        self._due = max(self._not_before, began + min(max(youngest, _FIRST_AFTER), _THEN_EVERY))
