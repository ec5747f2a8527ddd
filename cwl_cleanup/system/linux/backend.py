"""Linux, for every process.

A subreaper inherits every orphan, so a keeper with no children proves that its step is over.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import select
import signal
import time
from collections.abc import Callable
from typing import IO

from ...core.messages import ProcessAttributes
from ...core.records import HostIdentity
from ..interface import EventLoop, Inheritance, Process, Traces, Tree
from ..posix import HERITABLE, Posix
from ..posix_trees import AdoptingTree, InheritedTree, RememberedTree
from . import groups, hidden, marks, procfs

_PR_SET_NAME, _PR_SET_CHILD_SUBREAPER, _PR_GET_CHILD_SUBREAPER = 15, 36, 37
_M_ARENA_MAX = -8
_MASK_WORDS = 32
_MAIN_THREAD_TAKES_WITHIN = 1.0

_libc = ctypes.CDLL(None, use_errno=True)


def _prctl(option: int, value: object) -> bool:
    zero = ctypes.c_ulong(0)
    return bool(_libc.prctl(option, value, zero, zero, zero) == 0)


def _allows_subreapers() -> bool:
    """qemu-user and some sandboxes do not. Setting what is already set changes nothing."""
    now = ctypes.c_int()
    is_known = _prctl(_PR_GET_CHILD_SUBREAPER, ctypes.byref(now))
    return is_known and _prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(now.value))


class Linux(Posix):
    """The back end that gives the full guarantee. It works with or without pidfd."""

    name = "Linux"
    guarantee = "full: no process can leave its step, and the kernel confirms that all are gone"

    new_mark = staticmethod(marks.new)
    is_nested = staticmethod(marks.is_inherited)
    processes = staticmethod(procfs.processes)
    command_line = staticmethod(procfs.command_line)
    surroundings = staticmethod(procfs.surroundings)
    files_open_for_writing = staticmethod(procfs.files_open_for_writing)
    executable = staticmethod(procfs.executable)
    pipes = staticmethod(procfs.pipes)
    listens_at = staticmethod(procfs.listens_at)
    may_have_forked = staticmethod(procfs.may_have_forked)
    memory_holds = staticmethod(procfs.memory_holds)

    def __init__(self, use_pidfd: bool, use_newest_pid: bool) -> None:
        self._use_pidfd = (
            use_pidfd and hasattr(os, "pidfd_open") and hasattr(signal, "pidfd_send_signal")
        )
        self._use_newest_pid = use_newest_pid
        self.hides_processes = hidden.is_possible()
        self.adopts_orphans = _allows_subreapers()
        if not self.adopts_orphans:
            self.name = "portable, on Linux"
            self.guarantee = (
                "weaker: a process that resets its mark and detaches before it is seen may escape"
            )
            self.warning = (
                "this kernel or emulator refuses subreapers, so the portable back end is in use, "
                f"and the guarantee is {self.guarantee}"
            )

    def process(self, pid: int) -> Process | None:
        return procfs.process(pid) or (hidden.process(pid) if self.hides_processes else None)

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
        if self.adopts_orphans and not _prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1)):
            raise OSError(ctypes.get_errno(), "this kernel refuses PR_SET_CHILD_SUBREAPER")
        _prctl(_PR_SET_NAME, f"cwl-{role}".encode())

    def take_stuck_signals(self, on_taken: Callable[[], None]) -> None:
        wanted = set(self.cancel_signals) - signal.pthread_sigmask(signal.SIG_BLOCK, ())
        mask = (ctypes.c_ulong * _MASK_WORDS)(sum(1 << (number - 1) for number in wanted))
        # It is never read. It only wakes us while one of these is waiting for some thread.
        if (pending := _libc.signalfd(-1, mask, os.O_CLOEXEC)) >= 0:
            poller = select.poll()
            poller.register(pending, select.POLLIN)
            while poller.poll() == [(pending, select.POLLIN)]:
                # If we took it from a main thread that is well, that thread's call would go on
                # uninterrupted, and Python's handler would wait for it.
                time.sleep(_MAIN_THREAD_TAKES_WITHIN)
                if poller.poll(0):
                    # A change of mask makes the kernel look again for signals that we could take.
                    signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
                    signal.pthread_sigmask(signal.SIG_UNBLOCK, wanted)
                    on_taken()

    def share_one_heap(self) -> None:
        if mallopt := getattr(_libc, "mallopt", None):  # musl has one heap anyway.
            mallopt(_M_ARENA_MAX, 1)

    def has_children(self) -> bool:
        return self.adopts_orphans and hidden.is_our_child(os.P_ALL, 0)

    def new_group(self) -> contextlib.AbstractContextManager[int]:
        return groups.leaderless()

    def marking(self, mark: int | None) -> contextlib.AbstractContextManager[None]:
        return marks.applied(mark) if mark else contextlib.nullcontext()

    def has_mark(self, process: Process, mark: int) -> bool:
        if process.start < 0:  # It is hidden, and only its own user could have read its mark.
            return marks.covers(mark, -process.start)
        return marks.covers(mark, marks.of(process.pid)) and procfs.user(process.pid) == os.getuid()

    def hidden_members(self, first: int, group: int | None, mark: int | None) -> list[Process]:
        if not (self.hides_processes and first):
            return []
        found = list(filter(None, map(hidden.process, procfs.pids_since(first))))
        # A group's id cannot pass to a stranger while a child of ours is in it.
        is_ours = group and hidden.is_our_child(os.P_PGID, group)
        return [
            process
            for process in found
            if (mark and self.has_mark(process, mark))
            or (is_ours and process.group == group)
            or hidden.is_our_child(os.P_PID, process.pid)
        ]

    def new_tree(self, reactor: EventLoop) -> Tree:
        if self.adopts_orphans:
            return AdoptingTree(self, reactor)
        return RememberedTree(self, reactor, Traces(()))

    def orphaned_tree(self, reactor: EventLoop, traces: Traces) -> Tree:
        return RememberedTree(self, reactor, traces)

    def inherited_tree(self, reactor: EventLoop, traces: Traces, inheritance: Inheritance) -> Tree:
        if self.adopts_orphans:
            return InheritedTree(self, reactor, traces, inheritance)
        return self.orphaned_tree(reactor, traces)

    def _descriptors_end(self) -> int:
        # A listing would leave an entry for each in the kernel's cache, to be freed as we are
        # reaped. A keeper is born with a descriptor for every other, so that cost is quadratic.
        (size,) = procfs.own_status(b"FDSize")
        return int(size or 0) or super()._descriptors_end()

    def process_attributes(self) -> ProcessAttributes:
        attributes = super().process_attributes()
        with contextlib.suppress(OSError):
            attributes["cpus"] = sorted(os.sched_getaffinity(0))
        return attributes

    def _umask_and_ignored_signals(self) -> tuple[int, list[int]]:
        mask, ignored = procfs.own_status(b"Umask", b"SigIgn")
        if mask is None or ignored is None:  # before Linux 4.7
            return super()._umask_and_ignored_signals()
        bits = int(ignored, 16)
        return int(mask, 8), [number for number in HERITABLE if bits >> (number - 1) & 1]

    def adopt_attributes(self, attributes: ProcessAttributes) -> None:
        super().adopt_attributes(attributes)
        with contextlib.suppress(KeyError, OSError):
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
