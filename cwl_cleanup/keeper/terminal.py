"""In a keeper: job control for a tool that is not in the runner's process group."""

from __future__ import annotations

import contextlib
import os
import signal
import termios
from collections.abc import Callable, Iterator
from typing import Any

from ..system import system
from ..system.interface import TERMINAL_STOPS, Process
from ..system.reactor import Reactor

_ASK_AGAIN_AFTER = 0.2


class Terminal:
    """Lends the terminal to the step's process group when it needs it, and takes it back."""

    def __init__(
        self, reactor: Reactor, runner: Process | None, tool: Callable[[], Process | None]
    ) -> None:
        self._reactor = reactor
        self._runner = runner
        self._tool = tool
        self._lent: tuple[int, int, list[Any]] | None = None
        self._asking = False
        reactor.on_stop = self._on_stop

    def follow_runner(self, name: str) -> None:
        """Ctrl-Z and `fg` reach the runner's group alone."""
        if tool := self._tool():
            system.send_signal(tool, name, group=True)

    def suspend_runner(self) -> None:
        """Ctrl-Z while the terminal is lent reaches the tool's group alone."""
        if self._lent and self._runner:
            self.give_back()
            system.send_signal(self._runner, "SIGTSTP", group=True)

    def _on_stop(self, pid: int, name: str) -> None:
        tool = self._tool()
        if tool and tool.pid == pid and name in TERMINAL_STOPS:
            self.offer(name)

    def offer(self, name: str) -> None:
        """The named signal has stopped a process in the tool's group."""
        if (tool := self._tool()) and not (self._asking or self._lent):
            self._asking = True
            self._reactor.start(self._lend_when_free(tool, name))

    async def _lend_when_free(self, tool: Process, name: str) -> None:
        def is_decided() -> bool:
            return not self._asking or self._lend(tool)

        if not is_decided():
            if self._runner and not self._lent_to_sibling():
                system.send_signal(self._runner, name, group=True)  # as any background job stops
            await self._reactor.until(is_decided, every=_ASK_AGAIN_AFTER)
        self._asking = False

    def _lent_to_sibling(self) -> bool:
        with contextlib.suppress(OSError), open("/dev/tty", "rb", buffering=0) as tty:
            holder = system.process(os.tcgetpgrp(tty.fileno()))
            its_keeper = holder and system.process(holder.parent)
            return bool(its_keeper and its_keeper.parent == os.getppid())
        return False

    def _lend(self, tool: Process) -> bool:
        try:
            tty = os.open("/dev/tty", os.O_RDWR | os.O_NOCTTY)
        except OSError:
            return True  # there is no terminal, so someone stopped the tool on purpose
        try:
            if self._runner and os.tcgetpgrp(tty) == self._runner.group:
                self._lent = (tty, tool.group, termios.tcgetattr(tty))
                # In the tool's group we hear Ctrl-C too. Otherwise a tool that answered it with
                # exit 0 would pass for a success.
                os.setpgid(0, tool.group)
                with _ttou_blocked():
                    os.tcsetpgrp(tty, tool.group)
                system.send_signal(tool, "SIGCONT", group=True)
                return True
        except (OSError, termios.error):
            if self._lent:
                self.give_back()
                return True
        os.close(tty)
        return False

    def give_back(self) -> None:
        """Return the terminal to the runner, with the modes that it had when it was lent."""
        self._asking = False
        if self._lent and self._runner:
            (tty, group, modes), self._lent = self._lent, None
            os.setpgid(0, 0)
            with _ttou_blocked(), contextlib.suppress(OSError, termios.error):
                if os.tcgetpgrp(tty) == group:  # if the runner died, the shell has taken it back
                    termios.tcsetattr(tty, termios.TCSANOW, modes)
                    os.tcsetpgrp(tty, self._runner.group)
            os.close(tty)


@contextlib.contextmanager
def _ttou_blocked() -> Iterator[None]:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
