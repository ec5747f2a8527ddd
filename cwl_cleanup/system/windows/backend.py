"""Windows, for every process: each step is a Job Object, which dies with the warden's handle."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import contextlib
import msvcrt
import os
import shutil
import signal
import socket
import stat
import subprocess
import tempfile
import threading
from collections.abc import Callable, Sequence
from typing import IO, Any

import pywintypes
import win32api
import win32con
import win32event
import win32file
import win32process
import win32security

from ...core.messages import Handles
from ..by_psutil import ByPsutil
from ..interface import DENIED, GONE, SENT, Child, EventLoop, Process, Traces, Tree

_ACCESS_DENIED = 5
_EXCLUSIVE, _FAIL_AT_ONCE = 2, 1
_ADMINISTRATORS, _LOCAL_SYSTEM = "S-1-5-32-544", "S-1-5-18"
_EVERYBODY = ("S-1-1-0", "S-1-5-11", "S-1-5-32-545")
_ADD_FILE = 2


def _event_name(process: Process, name: str) -> str:
    """An event stands in for a signal to a warden. Global, since a service has its own session."""
    return f"Global\\cwl-cleanup-{process.pid}-{process.start}-{name}"


class Windows(ByPsutil):
    """The back end with no fork and no signals. Its keepers are tasks in the warden."""

    name = "Windows"
    guarantee = "full for processes: none can leave its Job Object; no runner works here natively"
    cancel_signals = (signal.SIGINT, signal.SIGTERM, signal.SIGBREAK)

    def send_signal(self, process: Process, name: str, group: bool = False) -> str:
        if process.pid <= 1:
            return DENIED
        try:
            if name == "SIGKILL":
                # The open handle keeps the pid from being reused after the check.
                handle = win32api.OpenProcess(win32con.PROCESS_TERMINATE, False, process.pid)
                if not self.find(process.identity):
                    return GONE
                win32api.TerminateProcess(handle, 1)
            elif name == "SIGURG":
                event = win32event.OpenEvent(
                    win32event.EVENT_MODIFY_STATE, False, _event_name(process, name)
                )
                win32event.SetEvent(event)
        except pywintypes.error as error:
            return DENIED if error.winerror == _ACCESS_DENIED else GONE
        return SENT

    def start(self, argv: Sequence[Any], group: int | None = 0, **popen: Any) -> Child:
        flags = popen.pop("creationflags", 0) | subprocess.CREATE_NEW_PROCESS_GROUP
        return subprocess.Popen(argv, creationflags=flags, **popen)

    def locate(self, program: str) -> str | None:
        # CreateProcess searches from its caller's directory and PATH, not from the child's.
        path = shutil.which(program) or shutil.which(f"{program}.exe")
        return path and os.path.abspath(path)

    def new_tree(self, reactor: EventLoop) -> Tree:
        from .job import JobTree

        return JobTree(self, reactor)

    def orphaned_tree(self, reactor: EventLoop, traces: Traces) -> Tree:
        from .job import ClosedJob

        return ClosedJob(self, traces.known)

    def python(self) -> list[str]:
        return [sys.executable, "-I", f"-Xutf8={sys.flags.utf8_mode}"]  # pywin32 needs `site`

    def start_warden(
        self, argv: list[str], sockets: list[socket.socket], inherit: list[int], errors: IO[bytes]
    ) -> Child:
        # Steps share the warden's console, and cannot be notified without one. So if we have none,
        # as in a service, the warden gets one with no window.
        flags = 0 if _has_console() else subprocess.CREATE_NO_WINDOW
        # Not through a virtual environment's launcher, whose own job would die with it.
        executable = getattr(sys, "_base_executable", sys.executable)
        warden = self.start(
            [executable, *argv[1:]],
            env={**os.environ, "__PYVENV_LAUNCHER__": sys.executable},
            creationflags=flags,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=errors,
            cwd=os.path.dirname(executable),
        )
        assert warden.stdin
        with warden.stdin:
            warden.stdin.write(" ".join(sock.share(warden.pid).hex() for sock in sockets).encode())
        return warden

    def warden_sockets(self, arguments: Sequence[str]) -> list[socket.socket]:
        return [socket.fromshare(bytes.fromhex(word)) for word in sys.stdin.read().split()]

    def become(self, role: str, reactor: EventLoop, on_signal: Callable[[str], None]) -> None:
        for number in self.cancel_signals:
            signal.signal(number, lambda number, frame: None)
        reactor.receive_signals(on_signal)
        myself = self.process(os.getpid())
        assert myself
        event = win32event.CreateEvent(None, False, False, _event_name(myself, "SIGURG"))

        def listen() -> None:
            while win32event.WaitForSingleObject(event, win32event.INFINITE) == 0:
                reactor.wake("SIGURG")

        threading.Thread(target=listen, daemon=True).start()

    def watch_child(self, child: Child, wake: Callable[[], None]) -> None:
        def wait() -> None:
            child.wait()
            wake()

        threading.Thread(target=wait, daemon=True).start()

    def send_files(self, sock: socket.socket, data: memoryview, files: Sequence[int]) -> int:
        return sock.send(data)

    def receive_files(self, sock: socket.socket, size: int) -> tuple[bytes, list[int]]:
        return sock.recv(size), []

    def as_popen_handle(self, fd: int) -> int:
        return msvcrt.get_osfhandle(fd)

    def name_files(self, files: Sequence[int]) -> Handles:
        # Popen gives handles, which are multiples of four; the standard streams are descriptors.
        handles = [msvcrt.get_osfhandle(file) if file < 3 else file for file in files]
        return {"pid": os.getpid(), "handles": handles}

    def fetch_files(self, names: Handles) -> list[int]:
        files = []
        with contextlib.suppress(pywintypes.error):  # the runner has died
            runner = win32api.OpenProcess(win32con.PROCESS_DUP_HANDLE, False, names["pid"])
            for handle in names["handles"]:
                here = win32api.GetCurrentProcess()
                copy: Any = win32api.DuplicateHandle(
                    runner, handle, here, 0, False, win32con.DUPLICATE_SAME_ACCESS
                )
                files.append(msvcrt.open_osfhandle(copy.Detach(), os.O_NOINHERIT))
        return files

    def scratch_file(self) -> IO[bytes]:
        return tempfile.TemporaryFile()

    def user(self) -> str:
        token = win32security.OpenProcessToken(
            win32process.GetCurrentProcess(), win32con.TOKEN_QUERY
        )
        sid, _ = win32security.GetTokenInformation(token, win32security.TokenUser)
        return str(win32security.ConvertSidToStringSid(sid))

    def registry_root(self) -> str:
        return os.path.join(
            os.environ.get("LOCALAPPDATA") or os.path.expanduser("~"), "cwl-cleanup"
        )

    def check_private(self, directory: str) -> str | None:
        status = os.lstat(directory)
        if status.st_file_attributes & stat.FILE_ATTRIBUTE_REPARSE_POINT:
            return "is a link"
        if not stat.S_ISDIR(status.st_mode):
            return "is not a directory"
        wanted = win32security.OWNER_SECURITY_INFORMATION | win32security.DACL_SECURITY_INFORMATION
        security: Any = win32security.GetFileSecurity(directory, wanted)
        as_text = win32security.ConvertSidToStringSid
        if as_text(security.GetSecurityDescriptorOwner()) not in (
            self.user(),
            _ADMINISTRATORS,
            _LOCAL_SYSTEM,
        ):
            return "belongs to another user"
        rules = security.GetSecurityDescriptorDacl()
        for (kind, _), rights, *_, sid in (
            map(rules.GetAce, range(rules.GetAceCount())) if rules else ()
        ):
            if (
                kind == win32security.ACCESS_ALLOWED_ACE_TYPE
                and rights & _ADD_FILE
                and as_text(sid) in _EVERYBODY
            ):
                return "can be written by other users"
        return None if rules else "can be written by other users"

    def lock(self, fd: int, wait: bool) -> bool:
        mode = _EXCLUSIVE | (0 if wait else _FAIL_AT_ONCE)
        try:
            win32file.LockFileEx(msvcrt.get_osfhandle(fd), mode, 1, 0, pywintypes.OVERLAPPED())
        except pywintypes.error:
            return False
        return True


def _has_console() -> bool:
    try:
        os.close(os.open("CONOUT$", os.O_WRONLY))
    except OSError:
        return False
    return True
