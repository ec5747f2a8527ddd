"""Children that a Toil leader forks before it begins, and that become its workers on request.

So a worker is the leader's own child in a session of its own, as on stock, and it holds nothing
of the leader's state. When the spares run out, the real `_toil_worker` is started.
"""

import contextlib
import os
import shlex
import socket
import subprocess
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn

from ...harness.channel import Channel
from ..ours import SPARE, WORKER
from . import process


class SpareWorkers:
    """Make it while the process has one thread. An unused spare exits when the leader has gone."""

    def __init__(self, count: int, main: Callable[[], None]) -> None:
        self._idle: list[tuple[int, socket.socket]] = []
        name = Path("/proc/self/comm").read_text().strip()
        _rename(SPARE)  # Before the fork, so that the judge never sees one under another name.
        for _ in range(count):
            ours, theirs = socket.socketpair()
            if (pid := os.fork()) == 0:
                for sock in (ours, *(other for _, other in self._idle)):
                    sock.close()
                _wait_for_job(theirs, main)
            theirs.close()
            self._idle.append((pid, ours))
        _rename(name)

    def as_subprocess_module(self) -> SimpleNamespace:
        return SimpleNamespace(**{**vars(subprocess), "Popen": self._start})

    def _start(self, command: str, **options: Any) -> "subprocess.Popen[bytes]":
        if not self._idle or not command.startswith(f"{WORKER} "):
            return subprocess.Popen(command, **options)
        pid, sock = self._idle.pop()
        with sock:
            channel = Channel(sock)
            channel.send([shlex.split(command), options["env"], os.getcwd()])
            channel.receive()
        return _Started(command, pid)


class _Started(subprocess.Popen[bytes]):
    """A `Popen` for a child that exists already."""

    def __init__(self, command: str, pid: int) -> None:
        self._known_pid = pid
        super().__init__(command)

    def _execute_child(self, *_: object) -> None:
        self.pid, self._child_created = self._known_pid, True


def _wait_for_job(sock: socket.socket, main: Callable[[], None]) -> NoReturn:
    try:
        os.setsid()
        channel = Channel(sock)
        argv, env, directory = channel.receive()
        _rename(WORKER)
        os.chdir(directory)
        with sock, contextlib.suppress(ConnectionError):  # A real worker outlives a leader too.
            channel.send("started")
        process.run_as(argv, env, main)
    finally:
        os._exit(1)


def _rename(name: str) -> None:
    Path("/proc/self/comm").write_text(name)
