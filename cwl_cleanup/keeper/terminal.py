"""In a keeper: a step's use of the terminal.

Only the foreground process group may use it. A tool that ignores or catches TTIN never stops to
tell us that it wants to, so a tool shares the runner's group from the start. A step that must have
a group of its own, such as an engine's client, is lent the terminal when it stops for it.
"""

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
_INPUT, _OUTPUT, _LOCAL = 0, 1, 3
"""Where `tcgetattr` has those flags."""


class Terminal:
    """Used by one keeper, for each of its steps in turn."""

    def __init__(
        self, reactor: Reactor, runner: Process | None, tool: Callable[[], Process | None]
    ) -> None:
        self._reactor = reactor
        self._runner = runner
        self._tool = tool
        self._lent: tuple[int, int, list[Any]] | None = None
        self._asking = self._is_shared = False
        self.group: int | None = None
        """The process group that we have shared with this step, and whose signals we both get."""
        self._modes: list[Any] | None = None
        reactor.on_stop = self._on_stop

    def forget_step(self) -> None:
        """A new step is about to start."""
        self._is_shared, self._modes, self.group = False, None, None

    def share(self) -> bool:
        """Join the runner's group if it has a terminal, so that the step is born into it.

        We stay there while the tool runs, to get Ctrl-C when it does. Otherwise the tool could
        answer with exit status 0, and be reported as a success before the runner has reacted.
        """
        if self._runner and system.adopts_orphans:
            with contextlib.suppress(OSError, termios.error), _open_terminal() as tty:
                group = os.getpgid(self._runner.pid)
                os.setpgid(0, group)
                self._is_shared, self.group = True, group
                if os.tcgetpgrp(tty) == group:
                    self._modes = termios.tcgetattr(tty)
        return self._is_shared

    def restore_modes(self) -> None:
        """Turn on again what a tool that was cut short had turned off, such as the echo.

        Nothing is turned off: another step may have been at its prompt when this one started.
        """
        if self._modes and self._runner:
            with contextlib.suppress(OSError, termios.error), _open_terminal() as tty:
                if os.tcgetpgrp(tty) == os.getpgid(self._runner.pid):
                    modes = termios.tcgetattr(tty)
                    for flags in (_INPUT, _OUTPUT, _LOCAL):
                        modes[flags] |= self._modes[flags]
                    with _ttou_blocked():
                        termios.tcsetattr(tty, termios.TCSANOW, modes)

    def follow_runner(self, name: str) -> None:
        """Ctrl-Z and `fg` reach the runner's group alone."""
        if not self._is_shared and (tool := self._tool()):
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
        if (tool := self._tool()) and not (self._asking or self._lent or self._is_shared):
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
        with contextlib.suppress(OSError), _open_terminal() as tty:
            # A keeper that lends the terminal is in the group that has it.
            holder = os.tcgetpgrp(tty)
            return any(p.group == holder and p.parent == os.getppid() for p in system.processes())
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
                self.group = tool.group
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
        if self._is_shared:
            os.setpgid(0, 0)
        if self._lent and self._runner:
            (tty, group, modes), self._lent = self._lent, None
            os.setpgid(0, 0)
            with _ttou_blocked(), contextlib.suppress(OSError, termios.error):
                if os.tcgetpgrp(tty) == group:  # if the runner died, the shell has taken it back
                    termios.tcsetattr(tty, termios.TCSANOW, modes)
                    os.tcsetpgrp(tty, self._runner.group)
            os.close(tty)


@contextlib.contextmanager
def _open_terminal() -> Iterator[int]:
    tty = os.open("/dev/tty", os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
    try:
        yield tty
    finally:
        os.close(tty)


@contextlib.contextmanager
def _ttou_blocked() -> Iterator[None]:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
