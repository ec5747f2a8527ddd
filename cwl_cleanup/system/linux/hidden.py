"""Processes that /proc hides, for any process.

With `hidepid`, even a user's own process is hidden once it is not dumpable: a setuid or
execute-only program, or ssh-agent. The system calls that take a pid still answer.
"""

from __future__ import annotations

import contextlib
import errno
import os
import re
import select

from ..interface import Process
from . import marks

_NOT_A_PROCESS = (errno.ESRCH, errno.EINVAL, errno.ENOENT)


def is_possible() -> bool:
    """Whether /proc may hide a process from us."""
    with contextlib.suppress(OSError), open("/proc/self/mounts") as mounts:
        return bool(os.geteuid() and re.search(r" /proc proc .*hidepid=(?!0|off)", mounts.read()))
    return False


def process(pid: int) -> Process | None:
    """What can be known of it, if it is alive and hidden.

    Its start time is unknown. Its negated mark takes that place, and tells it from a stranger who
    gets its pid later. With no mark that is 0, which proves nothing once it has been stored.
    """
    try:
        group, session = os.getpgid(pid), os.getsid(pid)
    except OSError:
        return None
    if os.access(f"/proc/{pid}/stat", os.R_OK) or not _is_live_process(pid):
        return None
    return Process(
        pid, -(marks.of(pid) or 0), 0, group, "a hidden process", 0.0, 0, session=session
    )


def is_our_child(kind: int, number: int) -> bool:
    """Whether we have a child with this pid (`os.P_PID`), or in this group (`os.P_PGID`)."""
    try:
        os.waitid(kind, number, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _is_live_process(pid: int) -> bool:
    """A thread and a zombie have a group too. Without pidfd we cannot tell them apart."""
    try:
        pidfd = os.pidfd_open(pid)
    except (AttributeError, OSError) as error:
        return getattr(error, "errno", None) not in _NOT_A_PROCESS
    try:
        poller = select.poll()
        poller.register(pidfd)
        return not poller.poll(0)
    finally:
        os.close(pidfd)
