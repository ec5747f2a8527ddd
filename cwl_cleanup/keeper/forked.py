"""A keeper as a process of its own, forked from the warden."""

from __future__ import annotations

import contextlib
import gc
import os
import signal
import socket
import traceback
from collections.abc import Callable
from typing import NamedTuple, NoReturn

from ..core.cause import WARDEN_DIED
from ..core.loop import Deadline
from ..core.registry import RunFolder
from ..core.validation import Json
from ..system import system
from ..system.channel import Channel
from ..system.interface import Process
from ..system.reactor import Reactor, Result
from .keeper import Keeper
from .terminal import Terminal

_DESCRIPTORS_IN_RESERVE = 12


class Birthright(NamedTuple):
    folder: str | None
    owner: Process | None
    cancel_signals: list[str]
    open_files: list[int]
    """The registry's lock, and descriptors that steps are to inherit."""


def fork(birthright: Birthright, number: int, heritage: Json) -> tuple[int, Channel]:
    # Refuse the step rather than take the descriptors that ending the others will need.
    with contextlib.ExitStack() as reserve:
        for _ in range(_DESCRIPTORS_IN_RESERVE):
            reserve.callback(os.close, os.dup(0))
    ours, theirs = socket.socketpair()
    # Until the child has its own wake-up socket, a signal to it would be written to the warden's.
    with theirs, system.shielded():
        try:
            pid = os.fork()
        except OSError:
            ours.close()
            raise
        if pid == 0:
            _live(birthright, number, heritage, theirs)
    return pid, Channel(ours)


def _live(birthright: Birthright, number: int, heritage: Json, sock: socket.socket) -> NoReturn:
    channel = Channel(sock)
    try:
        gc.freeze()  # the warden's objects must never be collected: their descriptors get reused
        edges = sorted({2, sock.fileno(), *birthright.open_files})
        for low, high in zip(edges, [*edges[1:], _highest_descriptor() + 1], strict=True):
            os.closerange(low + 1, high)
        reactor = Reactor()
        keeper = _ForkedKeeper(reactor, birthright, number, channel)
        system.become("keeper", reactor, keeper.on_signal)
        system.inherit(heritage)
        reactor.run(keeper.serve())
    except BaseException:
        with contextlib.suppress(Exception):
            channel.send({"type": "warning", "text": f"a keeper failed:\n{traceback.format_exc()}"})
        os._exit(1)
    os._exit(0)


def _highest_descriptor() -> int:
    return max(map(int, os.listdir("/dev/fd")))


class _ForkedKeeper(Keeper):
    def __init__(
        self, reactor: Reactor, birthright: Birthright, number: int, channel: Channel
    ) -> None:
        def complain(text: str) -> None:
            channel.send({"type": "unrecorded", "text": text})

        super().__init__(reactor, RunFolder(birthright.folder, complain), number, channel.send)
        self.share = self._ask_warden
        self._channel = channel
        self._cancel_signals = birthright.cancel_signals
        self._terminal = Terminal(reactor, birthright.owner, self.main_process)
        self._alone = False
        self._signalled: str | None = None
        self._answers: dict[int, Json] = {}
        self._questions = 0
        reactor.watch(channel.socket.fileno(), self._listen)

    async def serve(self) -> None:
        await self._reactor.until(lambda: self.step is None and (self._alone or self.retired))
        self.close()

    def _listen(self) -> None:
        messages = self._channel.receive()
        if messages is None:
            self._alone = True
            self._reactor.forget(self._channel.socket.fileno())
            self.stop(str(WARDEN_DIED))
        for message in messages or ():
            if message["type"] == "job-control":
                # A cancel wakes the runner, which looks like `fg`. Passed on, that CONT could beat
                # the notice to a stopped tool. And Ctrl-Z would use up the tool's grace period.
                if not self._stopped:
                    self._terminal.follow_runner(message["name"])
            elif message["type"] == "wants-terminal":
                self._terminal.offer(message["name"])
            elif message["type"] == "called":
                self._answers[message["id"]] = message
            elif message["type"] == "start":
                self.handle(message, self._channel.take_stdio(message))
                if self._signalled:
                    self.stop(self._signalled)
            else:
                self.handle(message, [])

    def on_signal(self, name: str) -> None:
        if name in self._cancel_signals:
            self._signalled = f"received {name}"
            self._send({"type": "signalled", "name": name})
            self.stop(self._signalled)
        elif name == "SIGTSTP":
            self._terminal.suspend_runner()

    def before_spawn(self, heritage: Json) -> Callable[[], object]:
        before = signal.pthread_sigmask(signal.SIG_SETMASK, heritage["blocked"])
        return lambda: signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def before_ending(self) -> None:
        self._terminal.give_back()

    async def _ask_warden(self, call: Json, deadline: Deadline) -> Result | None:
        self._questions += 1
        number = self._questions
        if not self._send({"type": "call", "id": number, **call}):
            return None
        if not await self._reactor.until(lambda: number in self._answers or self._alone, deadline):
            raise TimeoutError(f"`{' '.join(call['argv'][:2])}` did not finish in time")
        result = self._answers.pop(number, {}).get("result")
        return Result(*result) if result else None
