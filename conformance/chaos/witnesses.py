"""Processes in a tool's tree that survive every signal but KILL, and tell the judge of each.

Load can only hide a fault from these checks, and never make one up: the judge takes the earliest
time at which a grace period could have begun, and hears of a death only after it has happened.
"""

import contextlib
import math
import selectors
import shlex
import socket
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

# It closes its stdout when it is ready, and the tool waits for that. With no judge, it exits.
_PROGRAM = """\
import _signal as signal, _socket as socket, os, sys, time
notify = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}
signal.pthread_sigmask(signal.SIG_BLOCK, notify)
for number in notify:
    signal.signal(number, print)
if sys.argv[3] == "pair":
    os.fork()
judge = socket.socket(socket.AF_UNIX)
judge.connect("\\0" + sys.argv[1])
judge.send(f"{sys.argv[2]} {time.monotonic()}".encode())
os.close(1)
while True:
    got = signal.sigwaitinfo(notify)
    judge.send(f" {got.si_signo}-from-{got.si_pid}".encode())
"""


@dataclass(frozen=True)
class Witness:
    launch: str = "{} &"
    """A shell line that starts the command in the braces in the background."""
    has_child: bool = False
    """Whether it is a handler with a descendant, which is a witness too."""

    def script(self, directory: Path, index: int) -> str:
        """A shell line that returns once it is ready, in step `index` of that trial."""
        words = [directory.name, str(index), "pair" if self.has_child else "alone"]
        command = shlex.join([sys.executable, "-IS", "-c", _PROGRAM, *words])
        return f"ready=$( {self.launch.format(command + ' </dev/null 2>/dev/null')} )"


@dataclass
class Testimony:
    """What one witness has said. Times are those of `time.monotonic`."""

    said: str = ""
    died: float = math.inf

    @property
    def step(self) -> int:
        return int(self.said.split()[0])

    @property
    def began(self) -> float:
        return float(self.said.split()[1])

    @property
    def signals(self) -> list[str]:
        return self.said.split()[2:]


@dataclass
class Hearing:
    """Listens to a trial's witnesses on a thread, so that it notes each death when it happens."""

    _heard: list[Testimony] = field(default_factory=list)

    @property
    def testimonies(self) -> list[Testimony]:
        return [testimony for testimony in self._heard if testimony.said]

    @contextlib.contextmanager
    def listening(self, directory: Path) -> Iterator[None]:
        """What was said before the block ends has been heard after it."""
        stop, stopped = socket.socketpair()
        with socket.socket(socket.AF_UNIX) as server, stopped:
            server.bind("\0" + directory.name)
            server.listen()
            thread = threading.Thread(target=self._listen, args=[server, stopped])
            thread.start()
            try:
                yield
            finally:
                stop.close()
                thread.join()

    def _listen(self, server: socket.socket, stopped: socket.socket) -> None:
        with selectors.DefaultSelector() as selector, contextlib.ExitStack() as connections:
            selector.register(server, selectors.EVENT_READ)
            selector.register(stopped, selectors.EVENT_READ)
            while ready := [key for key, _ in selector.select() if key.fileobj is not stopped]:
                for key in ready:
                    if key.fileobj is server:
                        connection = connections.enter_context(server.accept()[0])
                        self._heard.append(Testimony())
                        selector.register(
                            connection, selectors.EVENT_READ, (connection, self._heard[-1])
                        )
                    elif text := key.data[0].recv(4096):
                        key.data[1].said += text.decode()
                    else:
                        key.data[1].died = time.monotonic()
                        selector.unregister(key.fileobj)


def notified_twice(testimonies: list[Testimony]) -> list[str]:
    return [
        f"sent a process of step{each.step} the signals {', '.join(each.signals)}"
        for each in testimonies
        if len(each.signals) > 1
    ]


def killed_early(
    testimonies: list[Testimony], disturbed: float, holds: list[float], grace: float
) -> list[str]:
    """Nothing had cause to end a step before it was `disturbed`, or had run for its `holds`."""
    waits = ((t.step, t.died - min(disturbed, t.began + holds[t.step])) for t in testimonies)
    return [
        f"killed a process of step{step} {waited:.2f} s into a grace period of {grace:g} s"
        for step, waited in waits
        if waited < grace
    ]
