"""The subreaper: the parent of one command, and of every orphan that the command makes.

Nothing can leave its tree, so having no children is the kernel's word that nothing is left.
When its channel closes, however that comes about, it ends its descendants and exits.
"""

import contextlib
import ctypes
import os
import pwd
import resource
import select
import signal
import socket
import time
import traceback
from collections.abc import Callable
from typing import Any, NoReturn, TypedDict

from . import proctable
from .channel import Channel

_PR_SET_CHILD_SUBREAPER = 36


class Request(TypedDict):
    argv: list[str]
    env: dict[str, str]
    cwd: str
    user: str | None
    max_files: int | None
    stdout: str
    stderr: str


def execute(request: Request) -> NoReturn:
    os.execvpe(request["argv"][0], request["argv"], request["env"])


def serve(sock: socket.socket, become: Callable[[Request], NoReturn] = execute) -> NoReturn:
    """Start the command that `sock` asks for, by calling `become` in a child, and watch it."""
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    channel = Channel(sock)
    request: Request = channel.receive()
    prepared, preparing = os.pipe()
    if (pid := os.fork()) == 0:
        sock.close()
        os.close(prepared)
        try:
            _prepare(request)
            os.close(preparing)
            become(request)
        except OSError:
            traceback.print_exc()
            os._exit(127)
    os.close(preparing)
    os.read(prepared, 1)  # Until the child has its session, there is no group to signal.
    try:
        with contextlib.suppress(EOFError, ConnectionError):
            channel.send(pid)
            Reaper(pid).answer(channel)
    finally:
        _end_descendants()
    os._exit(0)


def _prepare(request: Request) -> None:
    """Give this process the clean slate that a login shell would."""
    os.setsid()
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if name := request["user"]:
        user = pwd.getpwnam(name)
        if user.pw_uid != os.getuid():
            os.setgroups([])
            os.setgid(user.pw_gid)
            os.setuid(user.pw_uid)
    for target, path in enumerate([os.devnull, request["stdout"], request["stderr"]]):
        source = os.open(path, os.O_WRONLY | os.O_APPEND if target else os.O_RDONLY)
        os.dup2(source, target)
        os.close(source)
    os.chdir(request["cwd"])
    if limit := request["max_files"]:
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))


def _descendants() -> list[proctable.Process]:
    """Reading the process table is dear, and needless if the kernel says we have no child."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return []
    return proctable.descendants(os.getpid())


def _end_descendants() -> None:
    """Kill children only, whose pids cannot be reused; their children then become ours."""
    me = os.getpid()
    while children := [p.pid for p in _descendants() if p.parent == me]:
        for pid in children:
            os.kill(pid, signal.SIGKILL)
        for pid in children:
            os.waitpid(pid, 0)


class Reaper:
    """Each public method but `answer` is a request that the channel can make."""

    def __init__(self, command: int) -> None:
        self._command = command
        self._exit: dict[str, Any] | None = None
        self._childless = False
        self._woken, wake = os.pipe2(os.O_NONBLOCK)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def answer(self, channel: Channel) -> NoReturn:
        self._socket = channel.socket.fileno()
        while True:
            self._reap()
            if self._block(None):
                method, *arguments = channel.receive()
                channel.send(getattr(self, method)(*arguments))

    def processes(self) -> list[proctable.Process]:
        self._reap()
        return _descendants()

    def signal_command(self, number: int, group: bool) -> float | None:
        """When the signal was sent, or None if the command had already exited."""
        self._reap()
        if self._exit:
            return None
        now = time.monotonic()
        (os.killpg if group else os.kill)(self._command, number)
        return now

    def signal_descendant(self, number: int, pid: int, started: int) -> bool:
        if not any((p.pid, p.started) == (pid, started) for p in self.processes() if not p.zombie):
            return False
        try:
            os.kill(pid, number)
        except ProcessLookupError:
            return False
        return True

    def wait_exit(self, timeout: float) -> dict[str, Any] | None:
        self._wait(lambda: self._exit is not None, timeout)
        return self._exit

    def wait_empty(self, timeout: float) -> list[proctable.Process]:
        self._wait(lambda: self._childless, timeout)
        return [] if self._childless else self.processes()

    def _wait(self, done: Callable[[], bool], timeout: float) -> None:
        deadline = time.monotonic() + timeout
        self._reap()
        while not done() and (remaining := deadline - time.monotonic()) > 0:
            if self._block(remaining):
                raise EOFError  # No request comes before our reply, so this is a hang-up.
            self._reap()

    def _block(self, timeout: float | None) -> bool:
        """Sleep until a child exits or the channel is readable; True for the channel."""
        readable, _, _ = select.select([self._woken, self._socket], [], [], timeout)
        if self._woken in readable:
            os.read(self._woken, 1 << 16)
        return self._socket in readable

    def _reap(self) -> None:
        try:
            while dead := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                # The command goes first. Its exit hands us all that it left, and while we reap
                # none of that, even a leftover that dies a moment later is still in the table.
                if not self._note_exit():
                    os.waitpid(dead.si_pid, 0)
        except ChildProcessError:
            self._childless = True

    def _note_exit(self) -> bool:
        if self._exit:
            return False
        pid, status = os.waitpid(self._command, os.WNOHANG)
        if pid:
            self._exit = {
                "at": time.monotonic(),
                "status": os.waitstatus_to_exitcode(status),
                "left": _descendants(),
            }
        return bool(pid)
