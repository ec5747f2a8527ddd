"""The warden's keepers: an emptied one takes the next step; a killed one's step ends here."""

from __future__ import annotations

import errno
import itertools
import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from ..core.loop import Deadline
from ..core.records import STEP
from ..core.registry import RunFolder
from ..core.report import unconfirmed
from ..core.states import Grace
from ..core.validation import Json
from ..keeper.keeper import Keeper, refusal, tool_environment
from ..system import system
from ..system.channel import Channel
from ..system.interface import Identity
from ..system.process_table import Lineage
from ..system.reactor import Reactor
from ..teardown.step import StepEnding, longest_ending
from .shared_calls import SharedCalls

if system.can_fork or TYPE_CHECKING:
    from ..keeper import forked

_MOST_IDLE = 16
_FEW_STEPS = 3


class Member:
    """The warden's view of one keeper."""

    def __init__(self, number: int, heritage: Json) -> None:
        self.number = number
        self.heritage = heritage
        self.pid = os.getpid()
        self.channel: Channel | None = None
        self.local: Keeper | None = None
        self.start: Json | None = None
        self.rescue: Grace | None = None

    def tell(self, message: Json, stdio: list[int] | None = None) -> None:
        if self.local:
            self.local.handle(message, stdio or [])
            return
        try:
            if self.channel:
                self.channel.send(message, stdio or ())
        finally:
            for fd in stdio or ():
                os.close(fd)


class Pool:
    def __init__(
        self,
        reactor: Reactor,
        folder: RunFolder,
        birthright: Callable[[], forked.Birthright],
        forward: Callable[[Json], None],
    ) -> None:
        self.busy: dict[int, Member] = {}
        self.left_alone: set[Identity] = set()
        self._reactor = reactor
        self._folder = folder
        self._birthright = birthright
        self._forward = forward
        self._idle: list[Member] = []
        self._pids: set[int] = set()
        self._numbers = itertools.count(1)
        self._calls = SharedCalls(reactor)
        self._stopping = False
        self._user = system.heritage().get("user")

    def start(self, message: Json, stdio: list[int]) -> None:
        try:
            member = self._take(message["heritage"])
        except OSError as error:
            for fd in stdio:
                os.close(fd)
            self._forward(refusal(message["id"], error))
            return
        member.start = message
        self.busy[message["id"]] = member
        member.tell(message, stdio)

    def _take(self, heritage: Json) -> Member:
        if heritage.get("user") != self._user:  # the tool would get privileges that were dropped
            why = "the runner's user or groups have changed since its scope opened"
            raise PermissionError(errno.EPERM, f"{why}; open the scope afterwards")
        while self._idle:
            member = self._idle.pop()
            if member.heritage == heritage:
                return member
            self._retire(member)  # it would pass on a stale umask or limit
        member = Member(next(self._numbers), heritage)
        if not system.can_fork:
            member.local = Keeper(
                self._reactor, self._folder, member.number, lambda m: self._hear(member, m)
            )
            return member
        member.pid, member.channel = forked.fork(self._birthright(), member.number, heritage)
        self._reactor.helpers.add(member.pid)
        self._pids = self._pids & self._reactor.helpers | {member.pid}
        self._reactor.watch(member.channel.socket.fileno(), lambda: self._listen(member))
        return member

    def _retire(self, member: Member) -> None:
        if member.local:
            member.local.close()
        if member.channel:
            self._reactor.forget(member.channel.socket.fileno())
            member.channel.socket.close()
            member.channel = None

    def tell(self, message: Json) -> None:
        if member := self.busy.get(message["id"]):
            member.tell(message)
            if member.rescue and message.get("grace") is not None:
                member.rescue.shorten(message["grace"])

    def tell_all(self, message: Json) -> None:
        for member in list(self.busy.values()):
            member.tell(message)

    def stop_all(self, reason: str, grace: float | None) -> None:
        self._stopping = True
        # One look at the process table for all: a look for each would grow with their square.
        look = {"at": time.monotonic(), "newest": system.newest_pid()}
        lineage = Lineage(system.processes()) if len(self.busy) > _FEW_STEPS else None
        for number, member in list(self.busy.items()):
            message: Json = {"type": "stop", "id": number, "reason": reason, "grace": grace}
            if lineage:
                message["sighting"] = {**look, "pids": [p.pid for p in lineage.below(member.pid)]}
            self.tell(message)
            self._signal(member, "SIGCONT")
        while self._idle:
            self._retire(self._idle.pop())

    def _signal(self, member: Member, name: str) -> None:
        if member.channel and (process := system.process(member.pid)):
            system.send_signal(process, name)

    def longest_ending(self, grace: float | None) -> float:
        steps = (member.start["step"] for member in self.busy.values() if member.start)
        return max((longest_ending(step, grace) for step in steps), default=0)

    async def wait_steps_over(self, overdue: Deadline) -> None:
        if not await self._reactor.until(lambda: not self.busy, overdue):
            for member in self.busy.values():
                self._signal(member, "SIGKILL")  # it is stuck; its step falls to us
            await self._reactor.until(lambda: not self.busy)

    async def wait_keepers_gone(self) -> None:
        def gone() -> bool:
            return self._pids.isdisjoint(self._reactor.helpers)

        if not await self._reactor.until(gone, self._reactor.after(2)):
            self._reactor.helpers -= self._pids  # the last sweep will end them

    def _listen(self, member: Member) -> None:
        messages = member.channel.receive() if member.channel else []
        for message in messages or ():
            self._hear(member, message)
        if messages is None:
            self._signal(member, "SIGKILL")
            self._retire(member)
            if member in self._idle:
                self._idle.remove(member)
                self._folder.remove(f"keeper-{member.number}")
            if member.start:
                member.rescue = Grace(self._reactor.clock, member.start["step"]["grace"])
                self._reactor.start(self._rescue(member, member.start, member.rescue))

    def _hear(self, member: Member, message: Json) -> bool:
        kind = message["type"]
        if kind == "call":
            self._calls.add(message, member.tell, alone=len(self.busy) == 1)
            return True
        if kind == "changed" and member.start:
            member.start["step"] = message["step"]
            return True
        if kind == "started" and member.start and message["process"]:
            member.start["step"]["processes"] = [list(message["process"])]
        elif kind in ("ended", "refused"):
            member.start = None
            del self.busy[message["id"]]
            self.left_alone.update((pid, start) for pid, start in message.pop("left", ()))
            if message["retired"] or self._stopping or len(self._idle) >= _MOST_IDLE:
                self._retire(member)
            else:
                self._idle.append(member)
        self._forward(message)
        return True

    async def _rescue(self, member: Member, start: Json, grace: Grace) -> None:
        # Its orphans become ours at the moment that it can be reaped.
        await self._reactor.until(lambda: member.pid not in self._reactor.helpers, grace)
        entry, step = f"keeper-{member.number}", start["step"]
        if recorded := self._folder.read(entry, {"step": (STEP, None)}):
            step = recorded["step"] if (recorded["step"] or {}).get("id") == step["id"] else step
        myself = system.process(os.getpid())
        assert myself

        def save(findings: Json | None = None) -> None:
            self._folder.write(
                entry, {"keeper": myself.identity, "step": step, "findings": findings}
            )

        tree = system.inherited_tree(self._reactor, step["processes"])
        ending = StepEnding(self._reactor, tree, step, tool_environment(start["launch"]), save)
        ending.left_alone = self.left_alone
        findings = await ending.run(grace, unfinished=True)
        if findings.kept or unconfirmed(findings.resources):
            save(findings.to_json())
        else:
            self._folder.remove(entry)
        ended = {"type": "ended", "id": step["id"], "status": None, "stopped": "its keeper died"}
        self._hear(member, {**ended, "findings": findings.to_json(), "retired": True})
