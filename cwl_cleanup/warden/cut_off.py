"""In the warden: gathers the steps that are cut off together, and has their detached work ended."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable

from ..core.messages import Ended, Launch, Refused, StepNews
from ..core.records import CauseKind, StepRecord
from ..core.report import Findings
from ..core.states import Grace
from ..core.steps import grace_of
from ..keeper.keeper import tool_environment
from ..resources.detached import routes
from ..resources.detached.ties import Trail
from ..system import system
from ..system.process_table import ProcessTable
from ..system.reactor import Reactor
from ..teardown import detached
from ..teardown.detached import DetachedTeardown
from .keeper_handle import KeeperHandle

# `fail_fast` stops its steps one by one.
_TOGETHER_WITHIN = 0.1
_MOST_ROUTES = 16


class _Group:
    """Steps that were cut off at about the same time."""

    def __init__(self, reactor: Reactor, seconds: float) -> None:
        self.ending: dict[int, Trail] = {}
        self.held: list[Ended] = []
        self.teardown = DetachedTeardown(reactor, lambda: not self.ending)
        self.grace = Grace(reactor.clock, seconds)
        self.ends_run = False
        self._reactor = reactor
        self._seconds = seconds
        self._closes = reactor.after(min(_TOGETHER_WITHIN, seconds / 2))

    def admits(self, seconds: float) -> bool:
        """Whether a step with that grace period can still join, as nothing has been asked yet."""
        is_open = bool(self.ending) and not self._reactor.passed(self._closes)
        return is_open and seconds == self._seconds


class CutOffSteps:
    """Use it from the warden's event loop only. A step that finishes costs it next to nothing."""

    def __init__(
        self,
        reactor: Reactor,
        findings: Findings,
        running: Callable[[], Iterable[StepRecord]],
        forward: Callable[[StepNews], None],
    ) -> None:
        """`running` lists the steps that have not ended. `forward` tells the runner of an end."""
        self._reactor = reactor
        self._findings = findings
        self._running = running
        self._forward = forward
        self._groups: list[_Group] = []
        self._routes: set[routes.Route] = set()
        self._is_cancelled = self._has_asked_for_run = False
        myself = system.process(os.getpid())
        self._session = myself.session if myself else None

    def on_start(self, step: StepRecord, launch: Launch) -> None:
        """It adds to the record what `reap` needs in order to ask as we do."""
        if detached.could_detach(step):
            env = tool_environment(launch, routes.VARIABLES)
            step["variables"], step["session"] = routes.checksums(env), self._session
            if len(self._routes) < _MOST_ROUTES:
                self._routes.add(routes.of(env, step))

    def add(
        self,
        keepers: Iterable[KeeperHandle],
        grace: float | None,
        table: ProcessTable | None = None,
    ) -> _Group | None:
        """Their steps are about to be stopped, or to have their grace period shortened.

        Returns the group of those that are new to us. `table` saves a look at the processes.
        """
        steps = {k: k.step for k in keepers if k.step and detached.could_detach(k.step)}
        for group in self._groups:
            known = [steps.pop(k) for k, step in [*steps.items()] if step["id"] in group.ending]
            if known and grace is not None:
                group.grace.shorten(max(grace_of(step, grace) for step in known))
        if not steps:
            return None
        seconds = max(grace_of(step, grace) for step in steps.values())
        group = next((g for g in self._groups if g.admits(seconds)), None) or self._begin(seconds)
        table = table or ProcessTable(system.processes())
        for keeper, step in steps.items():
            assert keeper.launch
            group.ending[step["id"]] = trail = detached.trail_of(step)
            group.teardown.steps[trail] = step
            group.teardown.routes.add(
                routes.of(tool_environment(keeper.launch, routes.VARIABLES), step)
            )
            group.teardown.routes.update(routes.exported(table.below(keeper.pid), step))
        return group

    def on_run_end(
        self,
        keepers: Iterable[KeeperHandle],
        grace: float | None,
        why: CauseKind,
        table: ProcessTable | None,
    ) -> None:
        """`add` for all steps. A run that simply finishes asks nothing."""
        self._is_cancelled = why not in ("finished", "exception")
        group = None if why == "finished" else self.add(keepers, grace, table)
        if group and self._is_cancelled:
            self._widen(group)
        for each in self._groups:
            if (
                grace is not None and not each.ending
            ):  # Its steps are over, and only their work is still to go.
                each.grace.shorten(grace)

    def on_change(self, step: StepRecord) -> None:
        """A keeper has learned more of its step."""
        for group in self._groups:
            if trail := group.ending.get(step["id"]):
                group.teardown.steps[trail], trail.session = step, step.get("session")

    def on_end(self, message: Ended | Refused) -> None:
        """Tell the runner. If the run goes on, that waits until the step's work has gone too.

        Otherwise the runner would remove the step's directories, and start what comes next.
        """
        for group in self._groups:
            if trail := group.ending.pop(message["id"], None):
                trail.ended = time.time()
                if message["type"] == "refused" or not message["stopped"]:  # It finished first.
                    del group.teardown.steps[trail]
                elif not group.ends_run:
                    group.held.append(message)
                    return
        self._forward(message)

    async def finish(self) -> None:
        """Call it when every step is over, and the rows of those on other nodes are in."""
        if self._is_cancelled and not self._has_asked_for_run:
            self._widen(self._begin(0))
        await self._reactor.until(lambda: not self._groups)

    def _begin(self, seconds: float) -> _Group:
        group = _Group(self._reactor, seconds)
        group.teardown.running = lambda: (
            detached.trail_of(step) for step in self._running() if step["id"] not in group.ending
        )
        self._groups.append(group)
        self._reactor.start(self._clear(group))
        return group

    def _widen(self, group: _Group) -> None:
        """The same questions also serve to name the work of the steps that had finished."""
        group.ends_run = self._has_asked_for_run = True
        group.teardown.finished = lambda: detached.trails_of_finished(
            self._findings.steps.rows, self._session
        )
        # A Toil leader runs no tool itself, and its workers inherit its variables.
        group.teardown.routes |= self._routes or {routes.our_own()}

    async def _clear(self, group: _Group) -> None:
        try:
            await group.teardown.run(group.grace)
            await self._reactor.until(lambda: not group.ending)
        finally:
            self._groups.remove(group)
            found = group.teardown.findings
            self._findings.add_later_look(found)
            names = {step["id"]: step["name"] for step in group.teardown.steps.values()}
            for message in group.held:
                own, name = message["findings"], names[message["id"]]
                own["resources"] = own["resources"] + [
                    o for o in found.resources if o["step"] == name
                ]
                own["spared"] = own["spared"] + [s for s in found.spared if s["step"] == name]
                self._forward(message)
