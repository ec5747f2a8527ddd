"""The warden's keepers: an emptied one takes the next step, and a dead one's step ends here."""

from __future__ import annotations

import errno
import functools
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from ..core.messages import (
    Ended,
    KeeperToWarden,
    LineClosed,
    ProcessAttributes,
    ProcessScan,
    Refused,
    Signalled,
    Start,
    StepNews,
    StepOrder,
    Taken,
    Unrecorded,
    is_uneventful,
    refusal,
    unhandled,
)
from ..core.records import FindingsRecord, StepRecord
from ..core.report import Findings
from ..core.steps import grace_of
from ..keeper.config import KeeperConfig
from ..keeper.keeper import Keeper, tool_environment
from ..system import system
from ..system.channel import Channel, close_all
from ..system.interface import Identity, Inheritance
from ..system.process_table import ProcessTable
from ..system.reactor import Reactor
from ..system.registry import RunFolder
from ..teardown.step import longest_teardown, sweep
from .keeper_handle import KeeperHandle
from .rescue import Rescue
from .shared_calls import SharedCalls

if system.can_fork or TYPE_CHECKING:
    from ..keeper import forked

_MOST_IDLE = 16
_FEW_STEPS = 3
_EXITS_WITHIN = 5.0


class KeeperPool:
    """Gives each step a keeper. Use it from the warden's event loop only."""

    def __init__(
        self,
        reactor: Reactor,
        folder: RunFolder,
        config: KeeperConfig,
        forward: Callable[[StepNews | LineClosed | Signalled | Unrecorded], None],
        findings: Findings,
    ) -> None:
        """`forward` gets the messages that are not for the pool. Steps add to `findings`."""
        self._findings = findings
        self._reactor = reactor
        self._folder = folder
        self._config = config
        self._forward = forward
        self._busy: dict[int, KeeperHandle] = {}
        self._idle: list[KeeperHandle] = []
        self._with_line: set[KeeperHandle] = set()
        self._pids: set[int] = set()
        self._left_alone: set[Identity] = set()
        self._inheritance = Inheritance(self._knows_of_every_death)
        self._count = 0
        self._calls = SharedCalls(reactor)
        self._stopping: tuple[str, float | None] | None = None
        self._attributes = system.process_attributes()
        self._user = self._attributes.get("user")

    @property
    def is_idle(self) -> bool:
        """Whether every step has been reported over, and none can start without us."""
        return not (self._busy or self._with_line)

    def entries(self) -> set[str]:
        """The names in the registry of all the keepers that we have had."""
        return {f"keeper-{number}" for number in range(1, self._count + 1)}

    def catch_up(self) -> None:
        """Read what keepers told us before they answered the runner on their lines."""
        for member in list(self._with_line):
            if member.channel:
                member.channel.read_waiting()

    def start(self, message: Start, stdio: list[int]) -> None:
        """Hand the step and its descriptors to a keeper, or refuse it."""
        try:
            member = self._take(message["attributes"])
        except OSError as error:
            close_all(stdio)
            self._forward(refusal(message["id"], error))
            return
        self._assign(member, message["step"], tool_environment(message["launch"]))
        if message["opens_line"]:
            member.line = message["id"]
            self._with_line.add(member)
        if member.channel:
            member.channel.send(message, stdio)
        elif member.local:
            member.local.start(message, stdio)

    def pass_on(self, order: StepOrder) -> None:
        """Give the order to whoever has the step. It is dropped if the step is over."""
        member = self._busy.get(order["id"])
        if member is None:
            return
        if order["type"] == "stop":
            member.send_signal("SIGCONT")
            if order["grace"] is not None:
                member.requested_grace = order["grace"]
                if member.rescue:
                    member.rescue.shorten(order["grace"])
        if member.local:
            member.local.obey(order)
        member.send(order)

    def follow_runner(self, name: str) -> None:
        """Pass the runner's SIGTSTP or SIGCONT on to every step."""
        for member in self._busy.values():
            member.send({"type": "job-control", "name": name})

    def stop_all(self, reason: str, grace: float | None) -> None:
        """Begin to end every step, or shorten their grace periods. It returns at once."""
        if not self._stopping:
            for member in self._with_line:
                member.send({"type": "dismiss"})
                member.send_signal("SIGCONT")
            self._reactor.start(self._kill_stuck_keepers(grace))
        self._stopping = reason, grace
        # One look at the process table for all: a look for each would grow with their square.
        at, newest = time.monotonic(), system.newest_pid()
        table = ProcessTable(system.processes()) if len(self._busy) > _FEW_STEPS else None
        unborn = table.maybe_unborn(newest) if table else []
        for number, member in list(self._busy.items()):
            scan: ProcessScan | None = None
            if table:
                pids = [process.pid for process in table.below(member.pid)]
                scan = {"at": at, "newest": newest, "pids": pids + unborn}
            self.pass_on(
                {"type": "stop", "id": number, "reason": reason, "grace": grace, "scan": scan}
            )
        while self._idle:
            member = self._idle.pop()
            member.send_signal("SIGCONT")
            member.retire()

    async def wait_keepers_gone(self) -> None:
        """After `stop_all`: returns when every step is over, and its keeper has exited."""
        await self._reactor.until(lambda: self.is_idle)
        if not await self._reactor.until(
            lambda: self._pids.isdisjoint(self._reactor.helpers), self._reactor.after(2)
        ):
            self._reactor.helpers -= self._pids  # `sweep` will end them.

    async def sweep(self, name: str, spare: Sequence[str]) -> FindingsRecord:
        """End what is still below the warden, which is whatever slipped past a dead keeper."""
        if not system.has_children():
            return Findings().to_record()
        tree = system.new_tree(self._reactor)
        return await sweep(self._reactor, tree, name, spare, self._left_alone)

    def _take(self, attributes: ProcessAttributes) -> KeeperHandle:
        if attributes.get("user") != self._user:  # The tool would get privileges that were dropped.
            why = "the runner's user or groups have changed since its scope opened"
            raise PermissionError(errno.EPERM, f"{why}; open the scope afterwards")
        while self._idle:
            member = self._idle.pop()
            if member.attributes == attributes:
                return member
            member.retire()  # It would pass on a stale umask or limit.
        if attributes != self._attributes:  # Otherwise the members share one copy.
            self._attributes = attributes
        self._count += 1
        member = KeeperHandle(self._count, self._attributes, self._reactor.helpers)
        on_message = functools.partial(self._on_message, member)
        if not system.can_fork:
            member.local = Keeper(self._reactor, self._folder, member.number, on_message)
            return member
        member.pid, sock = forked.fork(self._config, member.number, attributes)
        self._reactor.helpers.add(member.pid)
        self._pids = self._pids & self._reactor.helpers | {member.pid}
        member.channel = Channel(self._reactor, sock, on_message, lambda: self._on_death(member))
        return member

    def _assign(self, member: KeeperHandle, step: StepRecord, env: dict[str, str]) -> None:
        member.step, member.env = step, env
        member.requested_grace = member.withheld = None
        self._busy[step["id"]] = member

    async def _kill_stuck_keepers(self, grace: float | None) -> None:
        self.catch_up()
        steps = [member.step for member in self._busy.values() if member.step]
        seconds = max((longest_teardown(step, grace) for step in steps), default=_EXITS_WITHIN)
        if not await self._reactor.until(lambda: self.is_idle, self._reactor.after(seconds)):
            for member in {*self._busy.values(), *self._with_line}:
                member.send_signal("SIGKILL")  # Its step then falls to us.

    def _on_message(self, member: KeeperHandle, message: KeeperToWarden) -> bool:
        match message["type"]:
            case "call":
                self._calls.add(message, member.send, alone=len(self._busy) == 1)
            case "taken":
                self._on_taken(member, message)
            case "changed":
                if member.step:
                    member.step = message["step"]
            case "started":
                if member.step and message["process"]:
                    member.step["processes"] = [list(message["process"])]
                    member.step["group"] = message["group"]
                self._forward(message)
            case "ended" | "refused":
                self._on_step_over(member, message)
            case "warning" | "signalled" | "unrecorded":
                self._forward(message)
            case _:
                unhandled(message)
        return True

    def _on_taken(self, member: KeeperHandle, taken: Taken) -> None:
        step = taken["step"]
        self._assign(member, step, taken["env"])
        member.step_came_on_line = True
        if self._stopping:  # It took the step just before it read that it was dismissed.
            reason, grace = self._stopping
            self.pass_on(
                {"type": "stop", "id": step["id"], "reason": reason, "grace": grace, "scan": None}
            )

    def _on_step_over(self, member: KeeperHandle, message: Ended | Refused) -> None:
        member.step = None
        del self._busy[message["id"]]
        retired = False
        if message["type"] == "ended":
            self._left_alone.update((pid, start) for pid, start in message["left"])
            self._findings.add(message["findings"])
            retired = message["retired"]
            if member.step_came_on_line and is_uneventful(message):
                member.withheld = message
                return
        # One with a line exits by itself. If we closed its socket, we could miss its next step.
        if member.line is None:
            if retired or self._stopping or len(self._idle) >= _MOST_IDLE:
                member.retire()
            else:
                self._idle.append(member)
        self._forward(message)

    def _on_death(self, member: KeeperHandle) -> None:
        # It has closed its socket, so it is of no more use even if it has not exited.
        if member.pid in self._reactor.helpers and (process := system.process(member.pid)):
            system.send_signal(process, "SIGKILL")
        if member in self._idle:
            self._idle.remove(member)
            self._folder.remove(f"keeper-{member.number}")
        if step := member.step:
            grace = grace_of(step, member.requested_grace)
            member.rescue = Rescue(
                self._reactor,
                self._folder,
                member.number,
                step,
                member.env,
                grace,
                self._inheritance,
            )
            self._reactor.start(self._rescue(member, member.rescue))
        else:
            self._close_line(member)

    async def _rescue(self, member: KeeperHandle, rescue: Rescue) -> None:
        self._on_step_over(member, await rescue.run(member.pid, self._left_alone))
        self._close_line(member)

    def _close_line(self, member: KeeperHandle) -> None:
        if member.line is not None:
            self._with_line.remove(member)
            if member.withheld:  # It may have died before it told the runner.
                self._forward(member.withheld)
            self._forward({"type": "line-closed", "line": member.line})

    def _knows_of_every_death(self) -> bool:
        waiting = (member for member in self._busy.values() if not member.rescue)
        return all(system.process(member.pid) for member in waiting)
