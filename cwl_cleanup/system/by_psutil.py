"""Looking at processes where there is no /proc, in every process."""

from __future__ import annotations

import contextlib
import os
import socket
import sys

import psutil

from ..core.records import HostIdentity
from .interface import Platform, Process

_UNSEEN = (psutil.Error, OSError)


def _name(process: psutil.Process) -> str:
    try:
        return process.name()
    except (psutil.AccessDenied, OSError):  # Wine lacks the call
        pass
    try:
        return os.path.basename(process.cmdline()[0])
    except (psutil.AccessDenied, OSError, IndexError):
        return "?"


def _start(process: psutil.Process) -> float:
    if sys.platform == "darwin":
        # Newer psutil shifts the public value whenever the clock is set, which would change the
        # identity of every process. Only its platform object offers the kernel's own value.
        with contextlib.suppress(TypeError, KeyError):
            return float(vars(process)["_proc"].create_time(monotonic=True))
    return process.create_time()


class ByPsutil(Platform):
    """The part of a back end that psutil can provide."""

    def _group(self, pid: int) -> int:
        return pid

    def _session(self, pid: int) -> int:
        return 0

    def process(self, pid: int) -> Process | None:
        try:
            found = psutil.Process(pid)
            with found.oneshot():
                if (status := found.status()) == psutil.STATUS_ZOMBIE:
                    return None
                try:
                    cpu, memory = sum(found.cpu_times()[:2]), found.memory_info().rss
                except psutil.AccessDenied:  # denied is not gone
                    cpu, memory = 0.0, 0
                start = round(_start(found) * 1000)
                group, name = self._group(pid), _name(found)
                # macOS and Windows call every process running, so only CPU time tells there.
                is_active = status == psutil.STATUS_DISK_SLEEP
                stop = "a signal" if status == psutil.STATUS_STOPPED else None
                process = Process(pid, start, found.ppid(), group, name, cpu, memory, stop)
                return process._replace(is_active=is_active, session=self._session(pid))
        except _UNSEEN:
            return None

    def processes(self) -> list[Process]:
        # Pid 0 is the kernel, and to `getpgid` it means the caller.
        return [found for pid in psutil.pids() if pid and (found := self.process(pid))]

    def command_line(self, process: Process) -> list[str]:
        try:
            return psutil.Process(process.pid).cmdline()
        except _UNSEEN:
            return []

    def started_at(self, process: Process) -> float:
        return process.start / 1000

    def surroundings(self, process: Process) -> tuple[dict[str, str], str] | None:
        try:
            found = psutil.Process(process.pid)
            return found.environ(), found.cwd()
        except _UNSEEN:
            return None

    def files_open_for_writing(self, process: Process) -> list[str]:
        try:
            files = psutil.Process(process.pid).open_files()
        except _UNSEEN:
            return []
        # Only Linux tells the mode. Elsewhere a reader is waited for as if it wrote.
        return [file.path for file in files if getattr(file, "mode", "w") != "r"]

    def host_identity(self) -> HostIdentity:
        # Start times here count from the epoch, so they tell the boots apart by themselves.
        return {"host": socket.gethostname(), "boot": "", "namespace": ""}
