"""The event loop of a warden, a keeper or a command, wired to descriptors, signals and children."""

from __future__ import annotations

import contextlib
import os
import selectors
import signal
import socket
import subprocess
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..core.cause import signal_name
from ..core.loop import Deadline, Loop
from . import system
from .interface import Child, Process, Result, Usage
from .process_table import ProcessTable

_LONGEST_BLOCK = 86400.0
_MOST_STDERR = 2000


class Reactor(Loop):
    """One to a process, on its main thread: it reaps every child that the process has."""

    def __init__(self) -> None:
        super().__init__(self._wait_for_events)
        self.helpers: set[int] = set()
        """Children that are ours, not the step's."""
        self.helper_mark: int | None = None
        """What `call` marks its commands with, so that `reap` can find them if we are killed."""
        self.exits = 0
        """How many of the other children have been reaped."""
        self.usage = Usage()
        """What those have used. A keeper starts it afresh for each step."""
        self.on_stop: Callable[[int, str], None] = lambda pid, name: None
        self._on_signal: Callable[[str], None] = lambda name: None
        self._children: dict[int, Child] = {}
        self._simulated: list[str] = []
        self._selector = selectors.DefaultSelector()
        self._wakeup_reader, self._wakeup_writer = socket.socketpair()
        self._wakeup_reader.setblocking(False)
        self._wakeup_writer.setblocking(False)
        signal.set_wakeup_fd(self._wakeup_writer.fileno(), warn_on_full_buffer=False)
        self.watch(self._wakeup_reader.fileno(), self.handle_signals)

    def watch(self, fd: int, callback: Callable[[], None], writing: bool = False) -> None:
        """Call back whenever the descriptor can be read, or with `writing` also written."""
        events = selectors.EVENT_READ | (selectors.EVENT_WRITE if writing else 0)
        is_watched = fd in self._selector.get_map()
        (self._selector.modify if is_watched else self._selector.register)(fd, events, callback)

    def forget(self, fd: int) -> None:
        """Stop watching the descriptor. Call this before closing it."""
        if fd in self._selector.get_map():
            self._selector.unregister(fd)

    def _wait_for_events(self, seconds: float) -> None:
        for key, _ in self._selector.select(min(seconds, _LONGEST_BLOCK)):
            # An earlier callback may have closed it.
            if self._selector.get_map().get(key.fd) is key:
                key.data()

    def receive_signals(self, callback: Callable[[str], None]) -> None:
        """The callback gets each signal's name, on the loop and not in a signal handler."""
        self._on_signal = callback

    def wake(self, name: str | None = None) -> None:
        """From any thread. With a name, as if that signal had come."""
        if name:
            self._simulated.append(name)
        with contextlib.suppress(OSError):
            self._wakeup_writer.send(b"\0")

    def handle_signals(self) -> None:
        """Deal with the signals that have arrived, without waiting for the loop's next turn."""
        with contextlib.suppress(BlockingIOError):
            for number in dict.fromkeys(self._wakeup_reader.recv(4096)):
                self._on_signal(signal_name(number))
        while self._simulated:
            self._on_signal(self._simulated.pop())
        self.reap()

    def reap(self) -> None:
        """Collect every child that has exited."""
        for pid, status, stop_signal, usage in system.reap():
            if stop_signal:
                self.on_stop(pid, stop_signal)
                continue
            if pid not in self.helpers:
                self.exits += 1
                peak = max(self.usage.peak_memory, usage.peak_memory)
                self.usage = Usage(self.usage.cpu + usage.cpu, peak)
            self.helpers.discard(pid)
            if pid in self._children:
                self._children[pid].returncode = status
        for pid in [pid for pid, child in self._children.items() if child.returncode is not None]:
            self.helpers.discard(pid)
            del self._children[pid]

    def start_child(self, argv: Sequence[Any], **popen: Any) -> Child:
        """`Platform.start`. Its `returncode` is set when it exits."""
        child = system.start(argv, **popen)
        self._children[child.pid] = child
        system.watch_child(child, self.wake)
        return child

    async def wait_exit(self, process: Process, deadline: Deadline) -> bool:
        """Whether the process exited in time. It need not be our child."""
        fd = system.open_exit_watch(process)
        if fd is None:
            return await self.until(lambda: not system.find(process.identity), deadline, every=0.05)
        self.watch(fd, lambda: self.forget(fd))
        try:
            return await self.until(lambda: fd not in self._selector.get_map(), deadline)
        finally:
            self.forget(fd)
            os.close(fd)

    async def call(
        self,
        argv: Sequence[str],
        deadline: Deadline,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        feed: bytes = b"",
        keep_output: bool = True,
    ) -> Result:
        """Run a helper command. Raises OSError if it cannot start.

        At the deadline, this kills the command and its descendants, and raises TimeoutError.
        """
        # Files, not pipes: a daemon that the helper leaves behind could hold a pipe open for ever.
        with system.scratch_file() as given, system.scratch_file() as out:
            with system.scratch_file() as errors:
                given.write(feed)
                given.seek(0)
                stdout = out if keep_output else subprocess.DEVNULL
                with system.marking(self.helper_mark):
                    child = self.start_child(
                        argv, env=env, cwd=cwd, stdin=given, stdout=stdout, stderr=errors
                    )
                self.helpers.add(child.pid)
                if not await self.until(lambda: child.returncode is not None, deadline):
                    await self._kill_helper(child)
                    raise TimeoutError(f"`{' '.join(argv[:2])}` did not finish in time")
                errors.seek(max(0, errors.seek(0, os.SEEK_END) - _MOST_STDERR))
                tail = errors.read().decode(errors="replace").strip()
            out.seek(0)
            return Result(child.returncode, out.read().decode(errors="replace"), tail)

    async def _kill_helper(self, child: Child) -> None:
        if process := system.process(child.pid):
            # Once it is stopped, it starts no command of its own that our look could miss.
            system.send_signal(process, "SIGSTOP")
            family = ProcessTable(system.processes()).families([process])
            for member in family:
                system.send_signal(member, "SIGKILL", group=member.pid == member.group)
            for member in family:
                await self.wait_exit(member, self.after(1))
        await self.until(lambda: child.returncode is not None, self.after(1))
