"""The kernel's shared memory, System V and POSIX, for whichever process ends or shows a step.

Where there is no /proc or /dev/shm, there is none to list.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import stat
import sys
from typing import NamedTuple

from .birth import birth_time

DIRECTORY = "/dev/shm"

_IPC_RMID, _SHM_DEST = 0, 0o1000


class Segment(NamedTuple):
    """A System V segment. `changed` is in whole seconds, and is its birth unless it was altered."""

    id: int
    creator: int
    changed: int
    attached: int


def segments() -> list[Segment]:
    """This user's, without those that are already marked to go with their last user."""
    try:
        with open("/proc/sysvipc/shm", "rb", buffering=0) as table:
            heading, *lines = (line.split() for line in table.readall().decode().splitlines())
    except OSError:
        return []
    return [
        Segment(int(row["shmid"]), int(row["cpid"]), int(row["ctime"]), int(row["nattch"]))
        for row in (dict(zip(heading, line, strict=False)) for line in lines)
        if row["cuid"] == str(os.geteuid()) and not int(row["perms"], 8) & _SHM_DEST
    ]


def remove_segment(segment: Segment) -> None:
    """Whether it worked is for `segments` to say."""
    ctypes.CDLL(None).shmctl(segment.id, _IPC_RMID, None)


def files(since: float) -> list[str]:
    """The names of this user's files that were made since then.

    Before Linux 5.18 they have no time of birth, and the time of the last change has to do.
    """
    found = []
    with contextlib.suppress(OSError), os.scandir(DIRECTORY) as entries:
        for entry in entries if sys.platform == "linux" else ():
            with contextlib.suppress(FileNotFoundError):
                s = entry.stat(follow_symlinks=False)
                is_mine = stat.S_ISREG(s.st_mode) and s.st_uid == os.geteuid()
                if is_mine and s.st_ctime >= since and (birth_time(entry.path) or since) >= since:
                    found.append(entry.name)
    return found


def may_be_abandoned(name: str) -> bool:
    """False if that file is gone, or some process has it open or mapped.

    The kernel refuses a write lease just then, which covers processes that /proc hides from us.
    """
    assert sys.platform == "linux"
    import fcntl

    try:
        with contextlib.ExitStack() as stack:
            fd = os.open(os.path.join(DIRECTORY, name), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            stack.callback(os.close, fd)
            # Another's `open` signals the holder of a lease, and the default, SIGIO, would end us.
            fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGCHLD)
            fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_WRLCK)
    except OSError as error:
        return not isinstance(error, (FileNotFoundError, BlockingIOError))
    return True
