"""In the warden: what a new run does about its user's dead runs.

One that could collide with the new run is reaped before the first step. Any other is reaped beside
the run, and is left for a later one if the run ends first.
"""

from __future__ import annotations

import contextlib
import math
import os
import time
from collections.abc import Callable

from ..core.loop import Task
from ..core.records import RunRecord
from ..core.text import printable
from ..system import launch, system
from ..system.entries import ignore
from ..system.reactor import Reactor
from ..system.registry import Registry, RunFolder
from ..teardown.recover import orphans

_TRY_AGAIN_UNASKED_AFTER = 600.0


class DeadRuns:
    """Use it from the event loop only."""

    def __init__(
        self, reactor: Reactor, registry: Registry | None, say: Callable[[str], None]
    ) -> None:
        self._reactor = reactor
        # An entry of another run that cannot be read is nothing to warn this run's user of.
        self._registry = registry and Registry(registry.root, ignore)
        self._say = say
        self._reapers: list[Task[None]] = []
        self._tried: set[str] = set()
        self._has_looked = False
        self._deadline = math.inf

    async def reap_colliding(self, cache: str | None, job_store: str | None) -> None:
        """Returns when they are reaped, or at `stop`. The first call also starts on the others."""
        if self._registry is None or self._deadline < math.inf:
            return
        dead = [pair for pair in orphans(self._registry) if pair[0]["id"] not in self._tried]
        whys = {run["id"]: _collision(run, folder, cache, job_store) for run, folder in dead}
        colliding = [run for run, _ in dead if whys[run["id"]] or whys.get(run["leader"] or "")]
        for run in colliding:
            if why := whys[run["id"]]:
                self._say(printable(f"first reaping the dead run {run['name']}, which {why}"))
        if not self._has_looked:
            self._has_looked = True
            self._start([r for r, f in dead if r not in colliding and _is_neglected(r, f)])
        if reaper := self._start(colliding):
            await self._reactor.until(lambda: reaper.done)
            self._tried.update(run["id"] for run in colliding)

    def stop(self) -> None:
        """Kill the reapers. All that they have done is on record, so the next can go on from it."""
        self._deadline = -math.inf

    async def wait_stopped(self) -> None:
        """After `stop`: returns when they are gone."""
        await self._reactor.until(lambda: all(reaper.done for reaper in self._reapers))

    def _start(self, runs: list[RunRecord]) -> Task[None] | None:
        if not (runs and self._registry):
            return None
        # In a process of its own, so that it can be ended at any point, and holds up no step.
        argv = launch.command("reap", self._registry.root, *(run["id"] for run in runs))
        self._reapers.append(self._reactor.start(self._call(argv)))
        return self._reapers[-1]

    async def _call(self, argv: list[str]) -> None:
        with contextlib.suppress(OSError):
            result = await self._reactor.call(argv, lambda: self._deadline)
            for line in result.output.splitlines():
                self._say(line)


def _collision(
    run: RunRecord, folder: RunFolder, cache: str | None, job_store: str | None
) -> str | None:
    """Why the dead run could disturb a run with that cache and job store, if it could.

    It compares only texts, because the dead run's file system may hang.
    """
    steps = [entry["step"] for entry in folder.keepers().values() if entry["step"]]
    if any(step["teardown"] or "running_teardown" in step for step in steps):
        return "has a teardown command"
    if job_store and run["job_store"] == job_store:
        return "has the same job store"
    caches = [record.get("cache") for record in folder.resources().values()]
    caches += (os.path.dirname(step["directory"]) for step in steps if step["directory"])
    return "has the same cache" if cache and steps and cache in caches else None


def _is_neglected(run: RunRecord, folder: RunFolder) -> bool:
    """Whether nobody else is reaping it, or has just tried to."""
    if (run["settled"] or 0) > time.time() - _TRY_AGAIN_UNASKED_AFTER:
        return False
    try:
        lock = folder.open_lock()
    except OSError:
        return False
    try:
        return system.lock(lock, wait=False)
    finally:
        folder.close_lock(lock)
