"""In a keeper: the one rule for what a finished step leaves running.

A leftover that is working gets up to `grace` more, and one that is idle is ended after `linger`.
The step fails only if something was still changing its outputs when the time was up. A spared
process is never ended, so only what it does to the outputs counts.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ..core.loop import Deadline
from ..core.messages import Outputs
from ..core.records import StepRecord
from ..core.text import listed
from ..system import system
from ..system.interface import Identity, Process
from ..system.reactor import Reactor
from ..teardown.step import StillRunning
from .output_files import OutputFiles

_LOOK_EVERY = 0.1
_MOST_OF_THE_TIME = 0.2
# An idle server's timers use a clock tick now and then.
_WORK_TAKES_CPU = 0.02


class Harm(NamedTuple):
    """What ending the leftovers does to the step. With neither field, it does nothing."""

    failure: str | None = None
    doubt: str | None = None
    """The step stands, but must not be cached."""


class Leftovers:
    """Watches one step's leftovers and outputs, on the keeper's event loop."""

    def __init__(
        self,
        reactor: Reactor,
        step: StepRecord,
        outputs: Outputs | None,
        look: Callable[[], StillRunning],
    ) -> None:
        """`look` is as `StepTeardown.look`. Without `outputs`, nothing can be harmed."""
        self._reactor = reactor
        self._step = step
        self._look = look
        self._files = OutputFiles(step["directory"], outputs) if outputs else None
        self._left: list[Process] = []
        self._ours: list[Process] = []
        """Those of `_left` that are not spared."""
        self._awaited: list[Process] = []
        """All of `_left`, and then the daemons that may still add to it."""
        self._cpu: dict[Identity, float] = {}
        self._open_files: set[str] = set()
        self._began = self._worked_at = reactor.clock()
        self._changed_at: float | None = None
        self._may_have_finished = False
        """Whether whatever last changed an output may have exited since."""

    async def wait(self, interrupted: Deadline) -> Harm:
        """Give them their time. Returns the harm of ending those that are still there."""
        linger = max(self._step["linger"], _LOOK_EVERY)
        due = self._reactor.after(self._step["linger"] + self._step["grace"], interrupted)
        while True:
            began = self._reactor.clock()
            self._observe(began)
            # One that holds a file open may be waiting for the data to write to it.
            is_idle = began >= self._worked_at + linger and not self._holds_a_file()
            if not self._awaited or is_idle or began >= due():
                return self._judge(began, is_idle)
            # Neither a write nor the use of CPU raises an event, so this wait has a tick.
            pause = max(_LOOK_EVERY, (self._reactor.clock() - began) / _MOST_OF_THE_TIME)
            await self._reactor.wait_exit(self._awaited[0], self._reactor.after(pause, due))

    def harm_of_ending(self) -> Harm:
        """Call this once they are gone: a handler may have written half of something."""
        if self._left and self._files and self._files.look().outputs:
            return Harm(doubt=f"an output changed while {self._names()} was being ended")
        return Harm()

    def _observe(self, now: float) -> None:
        before, found = self._left, self._look()
        self._ours = found.ours
        self._left = self._ours + (found.spared_writers if self._files else [])
        self._awaited = self._left + (found.job_starters if self._files else [])
        # The files second: a writer that exits between the two looks is then seen to exit later.
        changes = self._files.look() if self._files and self._awaited else None
        if changes and changes.outputs:
            self._changed_at, self._may_have_finished = now, False
        pids, present = {p.pid for p in before}, {p.identity for p in self._left}
        if any(p.parent not in pids and p.identity not in present for p in before):
            self._may_have_finished = True
        is_new = before and any(process.identity not in self._cpu for process in self._ours)
        used = sum(p.cpu - self._cpu.get(p.identity, p.cpu) for p in self._ours)
        is_active = before and any(process.is_active for process in self._ours)
        has_written = changes and (changes.any if self._ours else changes.outputs)
        if is_new or is_active or used >= _WORK_TAKES_CPU or has_written:
            self._worked_at = now
        if self._worked_at == now or not before:
            self._cpu = {process.identity: process.cpu for process in self._left}

    def _holds_a_file(self) -> bool:
        if self._files is None:
            return False
        paths = (path for p in self._left for path in system.files_open_for_writing(p))
        self._open_files = set(filter(self._files.is_opened_on_purpose, paths))
        return any(self._ours or self._files.is_output(path) for path in self._open_files)

    def _judge(self, now: float, is_idle: bool) -> Harm:
        if not (self._left and self._files):
            return Harm()
        names, fate = self._names(), "had to be cut off" if self._ours else "is spared"
        if self._changed_at is not None and not self._may_have_finished:
            if not is_idle and self._changed_at >= (self._began + now) / 2:
                return Harm(failure=f"{names} was still changing an output, and {fate}")
            return Harm(doubt=f"{names} may not have finished changing an output")
        if not is_idle and self._worked_at >= (self._began + now) / 2:
            return Harm(doubt=f"{names} was still working, and {fate}")
        if self._holds_a_file() and any(map(self._files.is_output, self._open_files)):
            return Harm(doubt=f"{names} still had an output open for writing")
        return Harm()

    def _names(self) -> str:
        return listed(process.name for process in self._left)
