"""Linux, for every process.

A subreaper inherits every orphan, so a keeper with no children proves that its step is over.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import time
from collections.abc import Callable, Sequence
from typing import IO

from ...core.messages import ProcessAttributes
from ...core.records import HostIdentity
from ..interface import EventLoop, Inheritance, Process, Tree
from ..posix import HERITABLE, Posix
from ..posix_trees import AdoptingTree, InheritedTree, RememberedTree
from . import procfs

_PR_SET_NAME, _PR_SET_CHILD_SUBREAPER = 15, 36


class Linux(Posix):
    """The back end that gives the full guarantee. It works with or without pidfd."""

    name = "Linux"
    guarantee = "full: no process can leave its step, and the kernel confirms that all are gone"

    process = staticmethod(procfs.process)
    processes = staticmethod(procfs.processes)
    command_line = staticmethod(procfs.command_line)
    surroundings = staticmethod(procfs.surroundings)
    files_open_for_writing = staticmethod(procfs.files_open_for_writing)
    memory_holds = staticmethod(procfs.memory_holds)

    def __init__(self, use_pidfd: bool, use_newest_pid: bool) -> None:
        self._use_pidfd = (
            use_pidfd and hasattr(os, "pidfd_open") and hasattr(signal, "pidfd_send_signal")
        )
        self._use_newest_pid = use_newest_pid

    def started_at(self, process: Process) -> float:
        age = time.clock_gettime(time.CLOCK_BOOTTIME) - process.start / procfs.TICKS
        return time.time() - age

    def newest_pid(self) -> int | None:
        return procfs.newest_pid() if self._use_newest_pid else None

    def open_exit_watch(self, process: Process) -> int | None:
        if not self._use_pidfd:
            return None
        try:
            pidfd = os.pidfd_open(process.pid)
        except OSError:  # gone; or an old kernel, a seccomp filter, no descriptor to spare
            return None
        # The process may have exited, and a stranger taken its pid, just before the open. So the
        # check comes afterwards: from then on the descriptor names this process and no other.
        if self.find(process.identity):
            return pidfd
        os.close(pidfd)
        return None

    def _deliver(self, process: Process, number: int, group: bool) -> None:
        pidfd = None if group else self.open_exit_watch(process)
        if pidfd is None:
            super()._deliver(process, number, group)
            return
        try:
            signal.pidfd_send_signal(pidfd, number)
        finally:
            os.close(pidfd)

    def become(self, role: str, reactor: EventLoop, on_signal: Callable[[str], None]) -> None:
        super().become(role, reactor, on_signal)
        prctl = ctypes.CDLL(None, use_errno=True).prctl
        zero = ctypes.c_ulong(0)
        if prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), zero, zero, zero):
            raise OSError(ctypes.get_errno(), "this kernel refuses PR_SET_CHILD_SUBREAPER")
        prctl(_PR_SET_NAME, f"cwl-{role}".encode(), zero, zero, zero)

    def has_children(self) -> bool:
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return False
        return True

    def new_tree(self, reactor: EventLoop) -> Tree:
        return AdoptingTree(self, reactor)

    def orphaned_tree(self, reactor: EventLoop, known: Sequence[Sequence[int]]) -> Tree:
        return RememberedTree(self, reactor, known)

    def inherited_tree(
        self, reactor: EventLoop, known: Sequence[Sequence[int]], inheritance: Inheritance
    ) -> Tree:
        return InheritedTree(self, reactor, known, inheritance)

    def process_attributes(self) -> ProcessAttributes:
        return {**super().process_attributes(), "cpus": sorted(os.sched_getaffinity(0))}

    def _umask_and_ignored_signals(self) -> tuple[int, list[int]]:
        mask, ignored = procfs.own_status(b"Umask", b"SigIgn")
        if mask is None or ignored is None:  # before Linux 4.7
            return super()._umask_and_ignored_signals()
        bits = int(ignored, 16)
        return int(mask, 8), [number for number in HERITABLE if bits >> (number - 1) & 1]

    def adopt_attributes(self, attributes: ProcessAttributes) -> None:
        super().adopt_attributes(attributes)
        with contextlib.suppress(OSError):
            os.sched_setaffinity(0, attributes["cpus"])

    def scratch_file(self) -> IO[bytes]:
        try:
            return open(os.memfd_create("cwl-cleanup"), "w+b")  # works when the disk is full
        except (AttributeError, OSError):
            return super().scratch_file()

    def host_identity(self) -> HostIdentity:
        with open("/proc/sys/kernel/random/boot_id") as boot:
            return {
                "host": os.uname().nodename,
                "boot": boot.read().strip(),
                "namespace": str(os.stat("/proc/self/ns/pid").st_ino),
            }
