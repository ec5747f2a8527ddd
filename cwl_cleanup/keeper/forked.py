"""A keeper as a process of its own. `fork` runs in the warden, and the rest in the new process."""

from __future__ import annotations

import contextlib
import gc
import os
import signal
import socket
import time
import traceback
from collections.abc import Callable
from typing import NoReturn

from ..core.cause import WARDEN_DIED
from ..core.loop import Deadline
from ..core.messages import (
    Called,
    Died,
    EngineCall,
    KeeperToWarden,
    ProcessAttributes,
    StopWithRun,
    WardenToKeeper,
    Warn,
    unhandled,
)
from ..core.steps import grace_of
from ..resources import notice
from ..resources.notice import OutsideSignal
from ..system import system
from ..system.channel import Channel, encode
from ..system.interface import Process, Result, Tree
from ..system.reactor import Reactor
from ..system.registry import RunFolder
from ..teardown import quick
from .config import KeeperConfig
from .keeper import Keeper
from .terminal import Terminal

_DESCRIPTORS_IN_RESERVE = 12
# A scheduler signals one process after another, and the runner may be the first.
_SENDER_REACHES_ALL_WITHIN = 0.05
_WARDEN_ANSWERS_WITHIN = 1.0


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
        keeper = _ForkedKeeper(reactor, config, number, sock, attributes["blocked"])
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


def _wait_until_empty(tree: Tree, seconds: float) -> bool:
    """It blocks, because the event loop would be more code for a cold keeper to run."""
    due = time.monotonic() + seconds
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
    try:
        while not tree.is_empty():
            if (left := due - time.monotonic()) <= 0:
                return False
            signal.sigtimedwait([signal.SIGCHLD], left)
        return True
    finally:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])


class _ForkedKeeper(Keeper):
    """Adds what needs a process: sockets, signals, and the terminal."""

    def __init__(
        self,
        reactor: Reactor,
        config: KeeperConfig,
        number: int,
        sock: socket.socket,
        blocked: list[int],
    ) -> None:
        self._blocked = blocked
        self._channel: Channel[WardenToKeeper, KeeperToWarden] = Channel(
            reactor, sock, self._on_message, lambda: self._stop(str(WARDEN_DIED))
        )
        folder = RunFolder(config.folder, self._on_registry_error)
        super().__init__(reactor, folder, number, self._channel.send)
        self.share = self._ask_warden
        self._cancel_signals = config.cancel_signals
        self._terminal = Terminal(reactor, config.runner, self._main_process)
        self._signalled: str | None = None
        self._warden_was_signalled = False
        self._answers: dict[int, Called] = {}
        self._questions = 0

    async def serve(self) -> None:
        """Returns when there is no step, and there will be no other."""
        await self._reactor.until(
            lambda: self.step is None and (self.retired or not self._channel.is_open)
        )
        await self._reactor.until(lambda: self._channel.is_flushed)
        self.close()

    def on_signal(self, name: str) -> None:
        """A signal that would cancel the run does so here too: schedulers signal every process."""
        if name in self._cancel_signals:
            self._signalled = name
            self._send({"type": "signalled", "name": name})
            self._stop(f"received {name}")
        elif name == "SIGTSTP":
            self._terminal.suspend_runner()

    def _on_message(self, message: WardenToKeeper) -> None:
        match message["type"]:
            case "start":
                self.start(message, self._channel.take_files(message))
                if self._signalled:  # The warden sent this start before it heard of our signal.
                    self._stop(f"received {self._signalled}")
            case "stop-with-run":
                if message["doomed"]:
                    self._exit_if_they_die(message)
                self.obey(message)
            case "stop" | "signal" | "look" | "wants-terminal":
                self.obey(message)
            case "signalled":
                self._warden_was_signalled = True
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

    def _exit_if_they_die(self, order: StopWithRun) -> None:
        """The keeper's part in `teardown.quick`. It returns if there is more to do."""
        # A signal to us or to the warden may have reached the tool too. If the tool has dropped its
        # handler while it saves, it only looks as if it would simply die. Ours may still be unread.
        self._reactor.handle_signals()
        if self._stopped or self._warden_was_signalled:
            return
        step, tree, child = self.step, self._tree, self._child
        if not (step and step["signal"] and tree and child and child.returncode is None):
            return
        if not step["processes"]:  # It has yet to be announced, which would undo the record below.
            return
        self._before_teardown()
        self._notified = doomed = [Process(*fields) for fields in order["doomed"]]
        # One of them may have installed a handler since the warden looked, and outlive us. Our own
        # copy of the step stays as it is, or we would take ourselves for a successor.
        record = notice.new_record(grace_of(step, order["grace"]))
        record["notified"] = [list(process.identity) for process in doomed]
        self._save(None, {**step, "notice": record})
        tree.notify_running(doomed, [], step["signal"])
        if _wait_until_empty(tree, quick.DIE_WITHIN):
            self._terminal.restore_modes()
            died: Died = {
                "type": "died",
                "pid": child.pid,
                "status": child.returncode,
                "notified_at": record["since"],
                "cpu": self._reactor.usage.cpu,
                "peak_memory": self._reactor.usage.peak_memory,
            }
            # If the message is lost, our entry stays, and the step is ended as a dead keeper's is.
            if self._send(died):
                os._exit(0)

    def _on_registry_error(self, text: str) -> None:
        self._send({"type": "unrecorded", "text": text})

    def _before_spawn(self) -> Callable[[], object]:
        self._terminal.forget_step()
        before = signal.pthread_sigmask(signal.SIG_SETMASK, self._blocked)
        return lambda: signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def _join_runners_group(self) -> bool:
        return self._terminal.share()

    async def _outside_signal(self, tree: Tree) -> OutsideSignal | None:
        """Nothing tells who else got a signal, so we go by who of our own did.

        The warden is in no group with us. A signal that reaches us both was sent to every process.
        """

        def is_known() -> object:
            self._reactor.handle_signals()
            is_shared = self._warden_was_signalled or self._terminal.group
            return (self._signalled and is_shared) or tree.is_empty()

        until, after = self._reactor.until, self._reactor.after
        name = self._signalled or self._run_signal
        if name and self.step and not self.step["container"]:
            # The warden answers our word of a signal with its order to stop.
            await until(lambda: self._run_signal or is_known(), after(_WARDEN_ANSWERS_WITHIN))
            await until(is_known, after(_SENDER_REACHES_ALL_WITHIN))
        if self._signalled:
            return OutsideSignal(self._signalled, self._terminal.group, self._warden_was_signalled)
        return OutsideSignal(name) if name else None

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
