"""In the warden: ending a step whose keeper has died. The step fails, and the run goes on."""

from __future__ import annotations

import os
import time

from ..core import limits
from ..core.messages import Ended
from ..core.records import FindingsRecord, KeeperEntry, StepRecord
from ..core.states import Grace
from ..core.step_table import new_row
from ..core.steps import grace_of
from ..system import system
from ..system.interface import Inheritance
from ..system.reactor import Reactor
from ..system.registry import RunFolder
from ..teardown.recover import traces
from ..teardown.step import StepTeardown, must_be_stored

_WHY = "its keeper died"


class Rescue:
    """Make it as soon as the death is known, so that no other rescue takes this step's orphans."""

    def __init__(
        self,
        reactor: Reactor,
        folder: RunFolder,
        number: int,
        step: StepRecord,
        env: dict[str, str],
        grace: float,
        inheritance: Inheritance,
    ) -> None:
        """`number` is the dead keeper's, `step` is what it last told us, `env` is the tool's."""
        self._reactor = reactor
        self._folder = folder
        self._entry = f"keeper-{number}"
        self._env = env
        self._grace = Grace(reactor.clock, grace)
        # The keeper writes its entry before it tells us, so the entry may be the newer.
        entry = folder.read(self._entry, KeeperEntry)
        stored = entry["step"] if entry else None
        self._step = stored if stored and stored["id"] == step["id"] else step
        warden = system.process(os.getpid())
        assert warden
        self._warden = warden.identity
        found = traces(self._step, folder.samples(), self._warden)
        self._tree = system.inherited_tree(reactor, found, inheritance)

    def shorten(self, seconds: float) -> None:
        """End the grace period no later than that, unless the step's is fixed."""
        self._grace.shorten(grace_of(self._step, seconds))

    async def run(self, keeper: int) -> Ended:
        """End the step. Returns the message that the keeper with this pid would have sent."""
        # Its orphans become our children at the moment that it can be reaped.
        await self._reactor.until(
            lambda: keeper not in self._reactor.helpers,
            self._reactor.after(limits.PROCESSES_DIE_WITHIN),
        )
        teardown = StepTeardown(self._reactor, self._tree, self._step, self._env, self._save)
        findings = await teardown.run(self._grace, unfinished=True)
        self._tree.close()
        if self._step["role"] == "tool":
            host = system.host_identity()["host"]
            findings["steps"] = [new_row(self._step, host, time.time(), "failed", _WHY)]
        if not must_be_stored(findings):
            self._folder.remove(self._entry)
        return {
            "type": "ended",
            "id": self._step["id"],
            "pid": self._step["processes"][0][0] if self._step["processes"] else None,
            "status": None,
            "stopped": _WHY,
            "doubt": None,
            "findings": findings,
            "left": sorted(teardown.left_alone),
            "retired": True,
        }

    def _save(self, findings: FindingsRecord | None) -> None:
        entry = KeeperEntry(keeper=self._warden, step=self._step, findings=findings)
        self._folder.write(self._entry, entry)
