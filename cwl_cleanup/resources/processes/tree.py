"""A step's process tree as a resource, in whichever process ends the step."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Collection

from ...core import limits
from ...core.loop import Deadline, Loop
from ...core.records import StepRecord
from ...core.states import Grace, Resource
from ...core.text import listed
from ...system import system
from ...system.interface import Identity, Process, Tree
from ...system.reactor import Reactor
from .. import notice
from ..notice import Notice, OutsideSignal
from . import daemons, roles
from .roles import ENGINE, HELPER, NESTED, PLAIN, SPARED, Roles

_KILL_TAKES_UP_TO = 3.0
_FRESH_FOR = 0.01
_LOOK_AT_HANDLERS_EVERY = 0.1


class Processes(Resource):
    """One pass of the state machine over a tree. Each process is treated as its role requires."""

    confirm_within = limits.PROCESSES_DIE_WITHIN + limits.HELPERS_FOLLOW_WITHIN

    def __init__(
        self,
        reactor: Reactor,
        tree: Tree,
        step: StepRecord,
        is_last: bool,
        save: Callable[[], None] = lambda: None,
        keys: Collection[str] = (),
    ) -> None:
        """Only the last pass waits for engine processes; before it, containers still run.

        `save` is called when the step's record has changed, and before any signal that it names.
        """
        super().__init__("process", step["program"], keys)
        self.count = 0
        self.roles: Roles = roles.assign([], step)
        self.spared: dict[Process, str] = {}
        """The reason for each that the last scan spared."""
        self.outside: OutsideSignal | None = None
        self.is_resumed = False
        """Whether a process that has since died began this grace period."""
        self._reactor = reactor
        self._tree = tree
        self._step = step
        self._is_last = is_last
        self._save = save
        self._seen: dict[Identity, str] = {}
        self._notice: Notice | None = None
        self._half_over: Deadline = lambda: math.inf
        self._killing = False
        self._killed_at = self._scanned_at = -math.inf
        self._helpers_due: Deadline | None = None
        self._nested_due: Deadline | None = None

    @property
    def living(self) -> list[Process]:
        """Those that this pass must see gone, as of the last scan."""
        wanted = [PLAIN, NESTED]
        if self._is_last or not self.roles[ENGINE]:
            wanted += [HELPER, ENGINE]
        return [process for role in wanted for process in self.roles[role]]

    def scan(self, thorough: bool = False) -> Roles:
        """Look at the tree again, and sort its processes by role."""
        self._scanned_at = time.process_time()
        members, known = self._tree.members(thorough), self._step.get("daemons")
        self.spared = daemons.find_spared(members, self._step, self._seen)
        if self._step.get("daemons") != known:
            self._save()
        helpers = {process.identity for process in self.roles[HELPER]}
        self.roles = roles.assign(members, self._step, self.spared, helpers)
        self._seen.update((process.identity, process.name) for process in self.living)
        self.count = len(self._seen)
        self.name = listed(self._seen.values()) or self.name
        if self.roles[NESTED]:
            self.confirm_within = limits.PROOF_TAKES_UP_TO
        return self.roles

    def _scan_unless_fresh(self) -> Roles:
        """A teardown makes four looks before it first waits, and the first can serve for all.

        Its age is counted in our own CPU time. On a crowded machine a new look would be just as
        old by the time that we could act on it. One that found nothing may be taken as a proof,
        so it is repeated.
        """
        is_fresh = time.process_time() < self._scanned_at + _FRESH_FOR
        return self.roles if is_fresh and self.living and not self._killing else self.scan()

    def count_as_notified(self, processes: list[Process]) -> None:
        """They were sent the notify signal before this pass began."""
        self._seen.update((process.identity, process.name) for process in processes)
        self._step["notice"]["notified"] += (list(process.identity) for process in processes)

    def continue_unnotified(self) -> None:
        """Send CONT to those that get no notify signal: stopped, they cannot end or serve."""
        for role in (HELPER, ENGINE) if self._step["signal"] else (PLAIN,):
            for process in self.roles[role]:
                system.send_signal(process, "SIGCONT")

    def is_due_a_signal(self, loop: Loop, grace: Deadline) -> bool:
        # On a starved node, finding the processes can take longer than the whole grace period.
        return not grace.is_waived if isinstance(grace, Grace) else not loop.passed(grace)

    async def notify(self, grace: Deadline) -> bool:
        name = self._step["signal"]
        if name is None:  # It is to be left to finish.
            return True
        found, now = self._scan_unless_fresh()[PLAIN], self._reactor.clock()
        record = self._step.setdefault("notice", notice.new_record(0))
        goes_on = self.is_resumed and bool(record["notified"])
        if not goes_on:
            if isinstance(grace, Grace) and not self.is_resumed:
                grace.restart()
            record["since"], record["until"] = time.time(), time.time() + max(0, grace() - now)
        began = now - max(0, time.time() - record["since"])
        self._half_over = lambda: (began + grace()) / 2
        self._notice = Notice(record, name, self.outside, self._tree.was_notified_with_group)
        targets = {} if goes_on else self._notice.first_round(found)
        if self.outside and (self.outside.group or self.outside.reached_all):
            self.note(f"{self.outside.name} from outside")
        self._save()
        await self._send(targets)
        signalled = {process for group in targets.values() for process in group}
        for process in found:
            if process.stopped_by and process not in signalled:
                system.send_signal(process, "SIGCONT")
        return True

    async def _send(self, targets: dict[str, list[Process]]) -> None:
        for name, group in targets.items():
            self.note(await self._tree.notify(group, self._all_but(group), name))

    async def _send_later(self, targets: dict[str, list[Process]]) -> None:
        if targets:
            self._save()
            await self._send(targets)

    def _all_but(self, targets: list[Process]) -> list[Process]:
        if self._step["container"]:
            # No signal may go to a whole group. A wrapper could start the engine's client between
            # our scan and our signal, and a client that is killed young leaves a hidden container.
            return [process for members in self.roles.values() for process in members]
        chosen = set(targets)
        return [p for members in self.roles.values() for p in members if p not in chosen]

    async def terminate(self, deadline: Deadline) -> None:
        self._killing = True
        self._helpers_due = None
        self._nested_due = self._reactor.after(limits.NESTED_RUN_ENDS_WITHIN)
        self.note("kill")
        nested = self.roles[NESTED]
        for warden in nested:
            if warden.parent not in {process.pid for process in nested}:
                system.send_signal(warden, "SIGCONT")
                system.send_signal(warden, "SIGALRM")

    async def wait_gone(self, deadline: Deadline) -> bool:
        def until() -> float:
            return max(deadline(), self._killed_at + _KILL_TAKES_UP_TO)

        thorough = False
        while True:
            exits, looked_at = self._reactor.exits, self._reactor.clock()
            if thorough:
                self.scan(thorough)
            else:
                self._scan_unless_fresh()
            if not self.living:
                if self._nothing_is_hidden(thorough, exits):
                    return True
                if not thorough:
                    thorough = True
                    continue
            awaited, look_again = await self._escalate()
            # A slow scan proves nothing about what has happened since it began. So we give up only
            # on a scan that began after the deadline, and after the first KILL has had its time.
            if looked_at >= until():
                self._explain()
                return False
            self._scanned_at = -math.inf
            if not awaited:
                await self._reactor.pause(0.05, until)
            patience = self._reactor.after(self._tree.track_every, until)
            for process in awaited:
                await self._reactor.wait_exit(process, lambda: min(patience(), look_again()))  # noqa: B023
            thorough = self._killing and not awaited

    def _nothing_is_hidden(self, thorough: bool, exits_before: int) -> bool:
        """A scan can miss a process that forks as it passes; the kernel's count cannot.

        A process forks after we list /proc, and exits before we read its entry: we see neither it
        nor its child. While a spared daemon runs, the keeper always has a child. So we then trust
        an empty scan only if no child exited during it.
        """
        if self._tree.is_empty():
            return True
        others = any(self.roles[role] for role in (SPARED, ENGINE)) or self._tree.has_neighbours()
        return thorough and bool(others) and self._reactor.exits == exits_before

    async def _escalate(self) -> tuple[list[Process], Deadline]:
        """Do what is due. Returns whom to wait for, and when to look again regardless."""
        found, later = self.roles, self._reactor.after(3600)
        if found[PLAIN] and self._killing:
            self._kill(found[PLAIN])
        elif found[PLAIN] and self._notice:
            return await self._notify_those_due(self._notice, later)
        if found[PLAIN]:
            return found[PLAIN], later
        if found[NESTED]:
            if self._nested_due and self._reactor.passed(self._nested_due):
                self._kill(found[NESTED])
                return found[NESTED], later
            return found[NESTED], self._nested_due or later
        if found[ENGINE] or not (self._notice or self._killing):
            return self.living, later
        return found[HELPER], await self._escalate_helpers() or later

    async def _notify_those_due(
        self, due: Notice, later: Deadline
    ) -> tuple[list[Process], Deadline]:
        found = self.roles[PLAIN]
        await self._send_later(due.later_round(found, self._reactor.passed(self._half_over)))
        handlers = due.handlers(found)
        look_again = self._half_over if due.is_anyone_waiting else later
        if len(handlers) > 1:  # We can wait for only one at a time, and any of them may go first.
            look_again = self._reactor.after(_LOOK_AT_HANDLERS_EVERY, look_again)
        return handlers[:1] or found, look_again

    async def _escalate_helpers(self) -> Deadline | None:
        self._helpers_due = self._helpers_due or self._reactor.after(limits.HELPERS_FOLLOW_WITHIN)
        if not self._reactor.passed(self._helpers_due):
            return self._helpers_due
        if self._killing:
            self._kill(self.roles[HELPER])
        elif self._notice:
            await self._send_later(self._notice.take(self.roles[HELPER]))
        return None

    def _kill(self, targets: list[Process]) -> None:
        if self._killed_at == -math.inf:
            self._killed_at = self._reactor.clock()
        if denied := self._tree.kill(targets, self._all_but(targets)):
            self.detail = f"not allowed to signal {listed(_named(denied))}"

    def _explain(self) -> None:
        if self._killing and not self.detail:
            left = listed(_named(self.living)) or "a process that /proc hides from us"
            self.detail = f"{left} had not exited after {self.confirm_within:g} s"


def _named(processes: list[Process]) -> list[str]:
    return [f"{process.name} (pid {process.pid})" for process in processes]
