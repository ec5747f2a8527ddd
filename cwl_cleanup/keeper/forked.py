"""A keeper as a process of its own. `fork` runs in the warden, and the rest in the new process."""

from __future__ import annotations

import contextlib
import gc
import os
import signal
import socket
import traceback
from collections.abc import Callable
from typing import NoReturn

from ..core.cause import WARDEN_DIED
from ..core.loop import Deadline
from ..core.messages import (
    Called,
    EngineCall,
    KeeperToRunner,
    KeeperToWarden,
    ProcessAttributes,
    Start,
    Taken,
    WardenToKeeper,
    Warn,
    is_uneventful,
    unhandled,
)
from ..system import system
from ..system.channel import Channel, close_all, encode
from ..system.interface import Result
from ..system.reactor import Reactor
from ..system.registry import RunFolder
from .config import KeeperConfig
from .keeper import Keeper, tool_environment
from .terminal import Terminal

_DESCRIPTORS_IN_RESERVE = 12
# A group that is kept ready shows in `ps` as a zombie, so it is not kept for long.
_NEXT_STEP_COMES_WITHIN = 0.05


def fork(
    config: KeeperConfig, number: int, attributes: ProcessAttributes
) -> tuple[int, socket.socket]:
    """A new keeper's pid, and the warden's end of its socket. Raises OSError."""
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
            _main(config, number, attributes, theirs)
    return pid, ours


def _main(
    config: KeeperConfig, number: int, attributes: ProcessAttributes, sock: socket.socket
) -> NoReturn:
    try:
        # Collecting one of the warden's objects would close a descriptor that we have reused.
        gc.freeze()
        system.close_files_except([0, 1, 2, sock.fileno(), *config.open_files])
        reactor = Reactor()
        reactor.helper_mark = config.helper_mark
        keeper = _ForkedKeeper(reactor, config, number, sock)
        system.become("keeper", reactor, keeper.on_signal)
        system.adopt_attributes(attributes)
        reactor.run(keeper.serve())
    except BaseException:
        # The warden reads end-of-file next, and ends the step itself.
        with contextlib.suppress(Exception):
            sock.send(
                encode(Warn(type="warning", text=f"a keeper failed:\n{traceback.format_exc()}"))
            )
        os._exit(1)
    os._exit(0)


class _ForkedKeeper(Keeper):
    """Adds what needs a process: sockets, signals, and the terminal."""

    def __init__(
        self, reactor: Reactor, config: KeeperConfig, number: int, sock: socket.socket
    ) -> None:
        self._channel: Channel[WardenToKeeper, KeeperToWarden] = Channel(
            reactor, sock, self._on_message, lambda: self._stop(str(WARDEN_DIED))
        )
        folder = RunFolder(config.folder, self._on_registry_error)
        super().__init__(reactor, folder, number, self._tell)
        self.share = self._ask_warden
        self._cancel_signals = config.cancel_signals
        self._terminal = Terminal(reactor, config.runner, self._main_process)
        self._signalled: str | None = None
        self._answers: dict[int, Called] = {}
        self._questions = 0
        self._line: Channel[Start, KeeperToRunner] | None = None
        self._step_came_on_line = self._is_dismissed = self._is_unrecorded = False

    async def serve(self) -> None:
        """Returns when there is no step, and there will be no other."""
        until = self._reactor.until
        while await until(lambda: self.step is None) and not self._is_finished():
            if self._line:  # In a scatter, the next step is on its way.
                with system.group_at_the_ready():
                    soon = self._reactor.after(_NEXT_STEP_COMES_WITHIN)
                    await until(lambda: self.step or self._is_finished(), soon)
            await until(lambda: self.step or self._is_finished())
        await until(lambda: self._channel.is_flushed)
        self.close()

    def _is_finished(self) -> bool:
        return self.retired or self._is_dismissed or not self._channel.is_open

    def on_signal(self, name: str) -> None:
        """A signal that would cancel the run does so here too: schedulers signal every process."""
        if name in self._cancel_signals:
            self._signalled = f"received {name}"
            self._send({"type": "signalled", "name": name})
            self._stop(self._signalled)
        elif name == "SIGTSTP":
            self._terminal.suspend_runner()

    def _on_message(self, message: WardenToKeeper) -> None:
        match message["type"]:
            case "start":
                files = self._channel.take_stdio(message)
                if len(files) > 3:
                    line = socket.socket(fileno=files.pop())
                    self._line = Channel(self._reactor, line, self._on_line, self._dismiss)
                self._start_or_stop(message, files)
            case "dismiss":
                self._dismiss()
            case "stop" | "signal" | "wants-terminal":
                self.obey(message)
            case "job-control":
                # A cancel sends CONT to the runner, which looks like `fg`. Passed on, that CONT
                # could resume a stopped tool before its notify signal, and let it finish. And
                # Ctrl-Z would use up the tool's grace period.
                if not self._stopped:
                    self._terminal.follow_runner(message["name"])
            case "called":
                self._answers[message["id"]] = message
            case _:
                unhandled(message)

    def _on_line(self, start: Start) -> None:
        assert self._line
        stdio = self._line.take_stdio(start)
        self._channel.read_waiting()  # The run may have been cancelled.
        # The warden must be able to read of the step before it has a process, in case we die.
        taken = Taken(type="taken", step=start["step"], env=tool_environment(start["launch"]))
        if self._is_dismissed or not self._channel.send_and_wait(taken):
            close_all(stdio)
        else:
            self._step_came_on_line = True
            self._start_or_stop(start, stdio)

    def _start_or_stop(self, start: Start, stdio: list[int]) -> None:
        self.start(start, stdio)
        if self._signalled:  # This start was sent before its sender heard of our signal.
            self._stop(self._signalled)

    def _dismiss(self) -> None:
        self._is_dismissed = True

    def _tell(self, message: KeeperToWarden) -> bool:
        if self._line and self._step_came_on_line and self.step:
            if message["type"] == "started":
                self._line.send(message)
                if self._is_unrecorded:
                    self._channel.send({"type": "changed", "step": self.step})
                return True
            if message["type"] == "ended" and is_uneventful(message):
                # The warden first, because the runner's next message to it may be about this step.
                if was_heard := self._channel.send_and_wait(message):
                    self._line.send(message)
                return was_heard
        return self._channel.send(message)

    def _on_registry_error(self, text: str) -> None:
        self._is_unrecorded = True
        self._send({"type": "unrecorded", "text": text})

    def _before_spawn(self, attributes: ProcessAttributes) -> Callable[[], object]:
        self._terminal.forget_step()
        before = signal.pthread_sigmask(signal.SIG_SETMASK, attributes["blocked"])
        return lambda: signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def _join_runners_group(self) -> bool:
        return self._terminal.share()

    def _after_teardown(self) -> None:
        if self._stopped:
            self._terminal.restore_modes()

    def _offer_terminal(self, stopped_by: str) -> None:
        self._terminal.offer(stopped_by)

    def _before_teardown(self) -> None:
        self._terminal.give_back()

    async def _ask_warden(self, call: EngineCall, deadline: Deadline) -> Result | None:
        self._questions += 1
        number = self._questions
        if not self._send({"type": "call", "id": number, **call}):
            return None
        if not await self._reactor.until(
            lambda: number in self._answers or not self._channel.is_open, deadline
        ):
            raise TimeoutError(f"`{' '.join(call['argv'][:2])}` did not finish in time")
        answer = self._answers.pop(number, None)
        return Result(*answer["result"]) if answer and answer["result"] else None
