"""In the runner: looks at running steps now and then, so that their keepers never have to wake.

It measures memory for the runner's log, and writes down who the processes are. That list is all
that `reap` has to go on if the keepers and the warden are killed together.
"""

from __future__ import annotations

import contextlib
import math
import os
import time
from collections.abc import Callable

from ..core.messages import StepOrder
from ..core.records import SampledStep, SampleEntry, StoredIdentity
from ..resources.processes.daemons import is_daemon
from ..resources.processes.names import REMOTE_CLIENTS
from ..system import system
from ..system.entries import ignore
from ..system.interface import TERMINAL_STOPS, Process
from ..system.process_table import ProcessTable
from ..system.registry import RunFolder
from .step import StepHandle

_FIRST_AFTER = 0.1
_THEN_EVERY = 1.0
_REWRITE_EVERY = 10.0
_MOST_OF_THE_TIME = 0.02


class Sampler:
    """It has no thread: the connection's reading thread calls it, and no other may."""

    def __init__(self, send: Callable[[StepOrder], None]) -> None:
        self.folder = RunFolder(None, ignore)
        self._send = send
        self._steps: dict[int, StepHandle] = {}
        self._due = math.inf
        self._not_before = self._written_at = 0.0
        self._written: list[SampledStep] = []

    def add(self, step: StepHandle) -> None:
        """Sample this step from now on."""
        self._steps[step.id] = step
        self._due = min(self._due, max(self._not_before, step.started + _FIRST_AFTER))

    def discard(self, step: StepHandle) -> None:
        """The step is over."""
        self._steps.pop(step.id, None)
        if not self._steps:
            self._due = math.inf

    def seconds_until_due(self) -> float | None:
        """None while there is no step."""
        return None if self._due == math.inf else max(0, self._due - time.monotonic())

    def sample(self) -> None:
        """Take one look at the process table, for all the steps."""
        began, cpu = time.monotonic(), time.thread_time()
        with contextlib.suppress(OSError):  # We may be out of descriptors, until a step ends.
            self._look()
        # Often while a step is young, since that is when it forks; seldom on a crowded machine.
        youngest = began - max(step.started for step in self._steps.values())
        self._not_before = time.monotonic() + (time.thread_time() - cpu) / _MOST_OF_THE_TIME
        self._due = max(self._not_before, began + min(max(youngest, _FIRST_AFTER), _THEN_EVERY))

    def _look(self) -> None:
        table = ProcessTable(system.processes())
        seen: list[SampledStep] = []
        for step in self._steps.values():
            main = table.find(step.process) if step.process else None
            members = table.families([main] if main else [])
            step.peak_memory = max(step.peak_memory, sum(process.memory for process in members))
            if system.can_fork and (keeper := step.keeper) and table.find(keeper):
                members = table.below(keeper[0])
                self._report_daemons(
                    step, [p for p in members if p.parent == keeper[0] and p != main]
                )
            self._report_remote_clients(step, members)
            seen.append({"id": step.id, "processes": [process.identity for process in members]})
            # A keeper hears only of its own children's stops, and `timeout`, for one, never stops.
            stops = {p.stopped_by for p in members if p.group == step.group}
            for name in TERMINAL_STOPS.intersection(stops):
                self._send({"type": "wants-terminal", "id": step.id, "name": name})
        # The file's time is also when the run was last seen alive, should all of us be killed.
        is_due = seen != self._written or time.monotonic() > self._written_at + _REWRITE_EVERY
        if is_due and os.path.isdir(self.folder.path or ""):
            self.folder.write("seen", SampleEntry(steps=seen))
            self._written, self._written_at = seen, time.monotonic()

    def _report_daemons(self, step: StepHandle, orphans: list[Process]) -> None:
        """A daemon may exit before its step ends, and leave behind what its user had it start."""
        new = (process for process in orphans if process.identity not in step.daemons)
        if found := [process.identity for process in new if is_daemon(process, step.record)]:
            step.daemons += found
            self._send({"type": "look", "id": step.id})

    def _report_remote_clients(self, step: StepHandle, members: list[Process]) -> None:
        """A terminal or a scheduler may end one with the same signal that cancels the run."""
        found: list[StoredIdentity] = [p.identity for p in members if p.name in REMOTE_CLIENTS]
        if found != step.remote_clients:
            step.remote_clients = found
            self._send({"type": "look", "id": step.id})
