"""In the runner: sockets that lead straight to keepers, so that a step need not pass the warden.

A line is handed to a keeper with an ordinary start. From then on that keeper takes its steps from
the line, tells the warden of each before it starts, and answers on the line unless something
happened that the warden must order among its own messages.
"""

from __future__ import annotations

import contextlib
import os
import selectors
import socket
import threading
from collections.abc import Sequence

from ..core.messages import KeeperToRunner, ProcessAttributes, Start
from ..system import system
from ..system.channel import Receiver, encode
from .step import StepHandle

_MOST_LINES = 4
_LONGEST_START = 64 << 10
# With fewer, a line could take the descriptor that the workflow would have managed with.
_FEWEST_DESCRIPTORS = 256


class Line:
    """The runner's end of one keeper's socket. It is known by the id of its first step."""

    def __init__(self, sock: socket.socket, step: StepHandle, attributes: ProcessAttributes):
        self.number = step.id
        self.socket = sock
        self.attributes = attributes
        self.step: StepHandle | None = step
        self.receiver: Receiver[KeeperToRunner] = Receiver(sock)


class DirectLines:
    """Any thread may call `send` and `open`. The rest is for the connection's reading thread."""

    def __init__(self, selector: selectors.BaseSelector) -> None:
        """The reading thread waits on `selector`, in which each line is the data of its key."""
        self._selector = selector
        self._lines: dict[int, Line] = {}
        self._free: list[Line] = []
        self._watched: set[Line] = set()
        self._is_closed = False
        # Without it, the reading thread could close a socket that another is about to write to,
        # and the write would go to whatever file took that descriptor.
        self._lock = threading.Lock()

    def send(self, step: StepHandle, start: Start, stdio: Sequence[int]) -> bool:
        """Give the step to an idle keeper, without blocking. False if none has got it."""
        if not self._free:
            return False
        # The keeper has the other attributes already.
        attributes = start["attributes"]
        data = memoryview(encode({**start, "attributes": {"blocked": attributes["blocked"]}}))
        with self._lock:
            while self._free and len(data) <= _LONGEST_START:
                line = self._free.pop()
                with contextlib.suppress(OSError):
                    # A keeper with other attributes would pass on a stale umask or limit.
                    if line.attributes == attributes:
                        line.step = step
                        # One call, so that no exception can come between two parts.
                        if system.send_files(line.socket, data, stdio) == len(data):
                            return True
                line.step = None
                with contextlib.suppress(OSError):
                    line.socket.shutdown(socket.SHUT_WR)  # The keeper exits when it reads this.
        return False

    def open(self, step: StepHandle, attributes: ProcessAttributes) -> int | None:
        """The keeper's end of a new line, to attach to this step's start; or None."""
        with self._lock, contextlib.suppress(OSError):
            has_room = not self._is_closed and len(self._lines) < _MOST_LINES
            if has_room and system.can_fork and os.sysconf("SC_OPEN_MAX") >= _FEWEST_DESCRIPTORS:
                ours, theirs = socket.socketpair()
                ours.setblocking(False)
                self._lines[step.id] = Line(ours, step, attributes)
                return theirs.detach()
        return None

    def of(self, step_id: int) -> Line | None:
        """The line whose keeper has this step."""
        lines = list(self._lines.values())
        return next((line for line in lines if (step := line.step) and step.id == step_id), None)

    def receive(self, line: Line) -> list[KeeperToRunner]:
        """What has arrived on it. A line that has ended stays known until `remove`."""
        if line not in self._watched:
            return []
        try:
            messages = line.receiver.receive()
        except BlockingIOError:
            return []
        if messages is None:
            self._stop_using(line)
        return messages or []

    def release(self, line: Line, is_reusable: bool) -> None:
        """Its step is over."""
        line.step = None
        if not is_reusable:
            self.remove(line.number)
        elif line.socket.fileno() >= 0:
            if line not in self._watched:
                self._watched.add(line)
                self._selector.register(line.socket, selectors.EVENT_READ, line)
            self._free.append(line)

    def remove(self, number: int) -> StepHandle | None:
        """Close the line. Returns the step that was sent on it and is not over."""
        if (line := self._lines.pop(number, None)) is None:
            return None
        self._stop_using(line)
        return line.step

    def close(self) -> None:
        """Close them all, and open no more."""
        with self._lock:
            self._is_closed = True
        for number in list(self._lines):
            self.remove(number)

    def disown(self) -> None:
        """In a forked child, where another thread may have held the lock at the fork."""
        self._lock = threading.Lock()
        self.close()

    def _stop_using(self, line: Line) -> None:
        if line in self._watched:
            self._watched.remove(line)
            self._selector.unregister(line.socket)
        with self._lock:
            if line in self._free:
                self._free.remove(line)
            line.socket.close()
