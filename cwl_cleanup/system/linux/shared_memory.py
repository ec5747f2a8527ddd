"""The kernel's shared memory, System V and POSIX, for whichever process ends or shows a step.

Where there is no /proc or /dev/shm, there is none to list.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import stat
import struct
import sys
from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from ..interface import Process

DIRECTORY = "/dev/shm"

_IPC_RMID, _SHM_DEST = 0, 0o1000
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME = -100, 0x100, 0x800
_STATX_SIZE, _STATX_BTIME_AT = 256, 80


class Segment(NamedTuple):
    """A System V segment. `changed` is in whole seconds, and is its birth unless it was altered."""

    id: int
    creator: int
    changed: int
    attached: int


class File(NamedTuple):
    """A POSIX object. Before Linux 5.18 it has no `born`. `allocated` is in bytes."""

    name: str
    device: int
    inode: int
    born: float | None
    changed: float
    allocated: int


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


def files(changed_since: float) -> list[File]:
    """This user's, of those that were made or changed since then."""
    found = []
    with contextlib.suppress(OSError), os.scandir(DIRECTORY) as entries:
        for entry in entries if sys.platform == "linux" else ():
            with contextlib.suppress(FileNotFoundError):
                s = entry.stat(follow_symlinks=False)
                is_mine = stat.S_ISREG(s.st_mode) and s.st_uid == os.geteuid()
                if is_mine and s.st_ctime >= changed_since:
                    born, size = _birth(entry.path), s.st_blocks * 512
                    found.append(File(entry.name, s.st_dev, s.st_ino, born, s.st_ctime, size))
    return found


def _birth(path: str) -> float | None:
    statx, answer = (
        getattr(ctypes.CDLL(None), "statx", None),
        ctypes.create_string_buffer(_STATX_SIZE),
    )
    if not statx or statx(_AT_FDCWD, os.fsencode(path), _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, answer):
        return None
    seconds, nanoseconds = struct.unpack_from("qI", answer, _STATX_BTIME_AT)
    has_birth = struct.unpack_from("I", answer)[0] & _STATX_BTIME
    return seconds + nanoseconds / 1e9 if has_birth else None


def mapped_for_writing(process: Process, among: Collection[File]) -> dict[File, int]:
    """Those that it has mapped shared and writable, each with the bytes that it has touched."""
    wanted = {
        (b"%02x:%02x" % (os.major(file.device), os.minor(file.device)), b"%d" % file.inode): file
        for file in among
    }
    touched: Counter[File] = Counter()
    with contextlib.suppress(OSError):
        # The second file makes the kernel walk the page tables, which is slow for a large process.
        with open(f"/proc/{process.pid}/maps", "rb") as maps:
            if not any(tuple(line.split()[3:5]) in wanted for line in maps):
                return {}
        with open(f"/proc/{process.pid}/smaps", "rb") as maps:
            file = None
            for words in map(bytes.split, maps):
                if not words[0].endswith(b":"):
                    is_writable = words[1][1::2] == b"ws"
                    file = wanted.get((words[3], words[4])) if is_writable else None
                elif file and words[0] in (b"Rss:", b"Swap:"):
                    touched[file] += int(words[1]) * 1024
    return dict(touched)


@contextlib.contextmanager
def sole_use(file: File) -> Iterator[bool]:
    """Whether no other process has it open or mapped. If so, none can open it within the block.

    The kernel grants a write lease only then, which covers processes that /proc hides from us.
    Raises OSError if it cannot tell, and FileNotFoundError if the name now leads elsewhere.
    """
    assert sys.platform == "linux"
    import fcntl

    fd = os.open(os.path.join(DIRECTORY, file.name), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        if os.fstat(fd).st_ino != file.inode:
            raise FileNotFoundError(file.name)
        # Another's `open` signals the holder of a lease, and the default, SIGIO, would end us.
        fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGCHLD)
        try:
            fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_WRLCK)
            is_alone = True
        except BlockingIOError:
            is_alone = False
        yield is_alone
    finally:
        os.close(fd)
