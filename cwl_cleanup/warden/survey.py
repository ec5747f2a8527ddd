"""In the warden: one look at the machine at the start of a cancel, which all its keepers share."""

from __future__ import annotations

import time

from ..core.messages import ProcessScan
from ..core.records import StepRecord
from ..resources import shared_memory
from ..system import system
from ..system.interface import Process
from ..system.process_table import ProcessTable
from ..teardown import quick


class Survey:
    """Making it takes the look."""

    def __init__(self, steps: list[StepRecord], signal: str | None) -> None:
        """`signal` is the one that cancelled the run."""
        self._signal = signal
        self._at, self._newest = time.monotonic(), system.newest_pid()
        self.table = ProcessTable(system.processes())
        self._unborn = self.table.maybe_unborn(self._newest)
        # Only a full teardown finds hidden or detached processes, and names shared memory.
        self._sees_all = system.adopts_orphans and not system.hides_processes
        self._has_memory = shared_memory.has_appeared_since(min(step["started"] for step in steps))

    def of(
        self, step: StepRecord, keeper: int, may_be_quick: bool
    ) -> tuple[ProcessScan | None, list[Process]]:
        """The fields `scan` and `doomed` of the order to the keeper with that pid."""
        members = self.table.below(keeper)
        may_be_quick = may_be_quick and self._sees_all and not self._has_memory
        if may_be_quick and quick.is_enough(step, members, self._signal):
            return None, members
        pids = [process.pid for process in members] + self._unborn
        return {"at": self._at, "newest": self._newest, "pids": pids}, []
