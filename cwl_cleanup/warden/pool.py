"""The warden's keepers: an emptied one takes the next step, and a dead one's step ends here."""

from __future__ import annotations

import errno
import functools
import socket
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from ..core import limits
from ..core.messages import (
    Ended,
    JobControl,
    KeeperToWarden,
    Refused,
    Signalled,
    Start,
    StepNews,
    StepOrder,
    StopWithRun,
    Unrecorded,
    refusal,
    unhandled,
)
from ..core.records import CauseKind, FindingsRecord, StepRecord
from ..core.report import Findings
from ..core.steps import allowance, grace_of
from ..keeper.config import KeeperConfig
from ..keeper.keeper import Keeper, tool_environment
from ..system import system
from ..system.channel import Channel, close_all, copy_all
from ..system.interface import Identity, Inheritance, Process
from ..system.reactor import Reactor
from ..system.registry import RunFolder
from ..teardown import quick
from ..teardown.step import sweep
from .cut_off import CutOffSteps
from .keeper_handle import KeeperHandle
from .rescue import Rescue
from .shared_calls import SharedCalls
from .survey import Survey

if system.can_fork or TYPE_CHECKING:
    from ..keeper import forked

_MOST_IDLE = 16


class KeeperPool:
    """Gives each step a keeper. Use it from the warden's event loop only."""

    def __init__(
        self,
        reactor: Reactor,
        folder: RunFolder,
        config: KeeperConfig,
        forward: Callable[[StepNews | Signalled | Unrecorded], None],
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
        self._pids: set[int] = set()
        self._left_alone: set[Identity] = set()
        self._inheritance = Inheritance(self._knows_of_every_death)
        self._count = 0
        self._host = socket.gethostname()
        self._calls = SharedCalls(reactor)
        self.cut_off = CutOffSteps(reactor, findings, self.steps, forward)
        self._is_stopping = False
        self.attributes = system.process_attributes()
        """What the next step is to inherit."""
        self._user = self.attributes.get("user")

    @property
    def is_idle(self) -> bool:
        """Whether every step has been reported over."""
        return not self._busy

    def steps(self) -> list[StepRecord]:
        """Those that are not over."""
        return [keeper.step for keeper in self._busy.values() if keeper.step]

    def entries(self) -> set[str]:
        """The names in the registry of all the keepers that we have had."""
        return {f"keeper-{number}" for number in range(1, self._count + 1)}

    def start(self, message: Start, files: list[int]) -> None:
        """Hand the step and its descriptors to a keeper, or refuse it."""
        locks: list[int] = []
        try:
            locks = copy_all(files[3:])
            keeper = self._take()
        except OSError as error:
            close_all([*files, *locks])
            self._forward(refusal(message["id"], error))
            return
        keeper.step, keeper.launch, keeper.locks = message["step"], message["launch"], locks
        keeper.requested_grace = None
        self.cut_off.on_start(keeper.step, keeper.launch)
        self._busy[message["id"]] = keeper
        if keeper.channel:
            keeper.channel.send(message, files)
        elif keeper.local:
            keeper.local.start(message, files)

    def pass_on(self, order: StepOrder) -> None:
        """Give the order to whoever has the step. It is dropped if the step is over."""
        if keeper := self._busy.get(order["id"]):
            if order["type"] == "stop":
                self.cut_off.add([keeper], order["grace"])
            keeper.order(order)

    def tell_all(self, message: JobControl | Signalled) -> None:
        """Pass a signal of the runner's or of ours on to every step's keeper."""
        for keeper in self._busy.values():
            keeper.send(message)

    def stop_all(
        self, reason: str, grace: float | None, signal: str | None, why: CauseKind
    ) -> None:
        """Begin to end every step, or shorten their grace periods. It returns at once.

        `signal` is the one that cancelled the run.
        """
        is_first, self._is_stopping = not self._is_stopping, True
        if is_first:
            self._reactor.start(self._kill_stuck_keepers(grace))
        steps = self.steps()
        # One look at the process table for all: a look for each would grow with their square.
        survey = Survey(steps, signal) if steps and system.can_fork else None
        self.cut_off.on_run_end(self._busy.values(), grace, why, survey.table if survey else None)
        for keeper in list(self._busy.values()):
            scan, doomed = None, list[Process]()
            if survey and keeper.step:
                may_be_quick = is_first and grace_of(keeper.step, grace) > 0
                scan, doomed = survey.of(keeper.step, keeper.pid, may_be_quick)
            order: StopWithRun = {
                "type": "stop-with-run",
                "reason": reason,
                "grace": grace,
                "signal": signal,
                "scan": scan,
                "doomed": doomed,
            }
            keeper.quick_order = order if doomed else keeper.quick_order
            keeper.order(order)
        while self._idle:
            keeper = self._idle.pop()
            keeper.send_signal("SIGCONT")
            keeper.retire()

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

    def _take(self) -> KeeperHandle:
        attributes = self.attributes
        if attributes.get("user") != self._user:  # The tool would get privileges that were dropped.
            why = "the runner's user or groups have changed since its scope opened"
            raise PermissionError(errno.EPERM, f"{why}; open the scope afterwards")
        while self._idle:
            keeper = self._idle.pop()
            if keeper.attributes == attributes:
                return keeper
            keeper.retire()  # It would pass on a stale umask or limit.
        self._count += 1
        keeper = KeeperHandle(self._count, attributes, self._reactor.helpers)
        on_message = functools.partial(self._on_message, keeper)
        if not system.can_fork:
            keeper.local = Keeper(self._reactor, self._folder, keeper.number, on_message)
            return keeper
        keeper.pid, sock = forked.fork(self._config, keeper.number, attributes)
        self._reactor.helpers.add(keeper.pid)
        self._pids = self._pids & self._reactor.helpers | {keeper.pid}
        keeper.channel = Channel(self._reactor, sock, on_message, lambda: self._on_death(keeper))
        return keeper

    async def _kill_stuck_keepers(self, grace: float | None) -> None:
        steps = self.steps()
        seconds = max((allowance(step, grace) for step in steps), default=0)
        if not await self._reactor.until(
            lambda: self.is_idle, self._reactor.after(limits.keeper_reports_within(seconds))
        ):
            for keeper in self._busy.values():
                keeper.send_signal("SIGKILL")  # Its step then falls to us.

    def _on_message(self, keeper: KeeperHandle, message: KeeperToWarden) -> bool:
        match message["type"]:
            case "call":
                self._calls.add(message, keeper.send, alone=len(self._busy) == 1)
            case "changed":
                if keeper.step:
                    keeper.step = message["step"]
                    self.cut_off.on_change(keeper.step)
            case "started":
                if keeper.step and message["process"]:
                    keeper.step["processes"] = [list(message["process"])]
                    keeper.step["group"] = message["group"]
                self._forward(message)
            case "ended" | "refused":
                self._on_step_over(keeper, message)
            case "died":
                assert keeper.step and keeper.quick_order
                ended = quick.ended(keeper.step, keeper.quick_order, message, self._host)
                self._on_step_over(keeper, ended)
                self._folder.remove(f"keeper-{keeper.number}")
            case "warning" | "signalled" | "unrecorded":
                self._forward(message)
            case _:
                unhandled(message)
        return True

    def _on_step_over(self, keeper: KeeperHandle, message: Ended | Refused) -> None:
        keeper.step = keeper.launch = None
        close_all(keeper.locks)
        del self._busy[message["id"]]
        retired = False
        if message["type"] == "ended":
            self._left_alone.update((pid, start) for pid, start in message["left"])
            self._inheritance.has_strangers = bool(self._left_alone)
            self._findings.add(message["findings"])
            retired = message["retired"]
        if retired or self._is_stopping or len(self._idle) >= _MOST_IDLE:
            keeper.retire()
        else:
            self._idle.append(keeper)
        self.cut_off.on_end(message)

    def _on_death(self, keeper: KeeperHandle) -> None:
        # It has closed its socket, so it is of no more use even if it has not exited.
        if keeper.pid in self._reactor.helpers and (process := system.process(keeper.pid)):
            system.send_signal(process, "SIGKILL")
        if keeper in self._idle:
            self._idle.remove(keeper)
            self._folder.remove(f"keeper-{keeper.number}")
        if (step := keeper.step) and keeper.launch:
            grace = grace_of(step, keeper.requested_grace)
            keeper.rescue = Rescue(
                self._reactor,
                self._folder,
                keeper.number,
                step,
                tool_environment(keeper.launch),
                grace,
                self._inheritance,
            )
            self._reactor.start(self._rescue(keeper, keeper.rescue))
            self.cut_off.add([keeper], keeper.requested_grace)

    async def _rescue(self, keeper: KeeperHandle, rescue: Rescue) -> None:
        self._on_step_over(keeper, await rescue.run(keeper.pid))

    def _knows_of_every_death(self) -> bool:
        waiting = (keeper for keeper in self._busy.values() if not keeper.rescue)
        return all(system.process(keeper.pid) for keeper in waiting)
