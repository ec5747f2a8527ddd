"""Reads /proc, in every process. `Platform` documents the functions that it has too.

psutil would do, but costs a keeper more time and memory than all the rest.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from ...core.cause import signal_name
from ..interface import Pipe, Process

TICKS = os.sysconf("SC_CLK_TCK")
_PAGE = os.sysconf("SC_PAGE_SIZE")
_GONE_OR_HIDDEN = (FileNotFoundError, ProcessLookupError, PermissionError)
_CHUNK = 1 << 20
_LISTENING = b"00010000"


def _read(path: str) -> bytes:
    # Other errors, such as EMFILE, go up: they must not pass for "gone".
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except _GONE_OR_HIDDEN:
        return b""


def _read_page(path: str) -> bytes:
    """The file's beginning, in half the time."""
    try:
        fd = os.open(path, os.O_RDONLY)
        try:
            return os.read(fd, _PAGE)
        finally:
            os.close(fd)
    except _GONE_OR_HIDDEN:
        return b""


def process(pid: int) -> Process | None:
    line = _read_page(f"/proc/{pid}/stat")
    head, _, tail = line.rpartition(b") ")  # the name may hold anything, brackets included
    fields = tail.split()
    if len(fields) < 36 or fields[35] == b"-1":  # a thread: not listed, but readable by its id
        return None
    # A main thread that has exited shows as a zombie while its other threads run on.
    if fields[0] in b"ZX" and int(fields[17]) <= 1:
        return None
    return Process(
        pid=pid,
        start=int(fields[19]),
        parent=int(fields[1]),
        group=int(fields[2]),
        name=os.fsdecode(head.partition(b"(")[2]),
        cpu=(int(fields[11]) + int(fields[12])) / TICKS,
        memory=int(fields[21]) * _PAGE,
        stopped_by=signal_name(int(fields[49])) if fields[0] == b"T" and fields[49:] else None,
        is_active=fields[0] in b"RD",
        session=int(fields[3]),
        caught=int(fields[29]) | int(fields[31]),
        ignored=int(fields[30]),
    )


def processes() -> list[Process]:
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
    return [found for pid in pids if (found := process(pid))]


def newest_pid() -> int | None:
    try:
        if os.stat("/proc/loadavg").st_dev != os.stat("/proc").st_dev:  # lxcfs makes one up
            return None
        return int(_read_page("/proc/loadavg").split()[-1]) or None
    except (OSError, IndexError, ValueError):
        return None


def own_status(*fields: bytes) -> list[bytes | None]:
    """The first word of each of these fields in /proc/self/status, if it is on the first page."""
    status = _read_page("/proc/self/status").rpartition(b"\n")[0]
    rests = (status.partition(b"\n" + field + b":")[2] for field in fields)
    return [rest.split(None, 1)[0] if rest else None for rest in rests]


def user(pid: int) -> int | None:
    """The real user id, which a setuid program keeps."""
    rest = _read(f"/proc/{pid}/status").partition(b"\nUid:")[2]
    return int(rest.split(None, 1)[0]) if rest else None


def pids_since(first: int) -> Iterator[int]:
    """The pids given out from that one on, if they have not come round to it again."""
    most = int(_read("/proc/sys/kernel/pid_max") or 1 << 22)
    newest = newest_pid() or most
    yield from range(first, (newest if newest >= first else most) + 1)
    yield from range(2, newest + 1) if newest < first else ()


def _strings(path: str) -> list[str]:
    data = _read(path).rstrip(b"\0")
    return os.fsdecode(data).split("\0") if data else []


def command_line(process: Process) -> list[str]:
    return _strings(f"/proc/{process.pid}/cmdline")


def surroundings(process: Process) -> tuple[dict[str, str], str] | None:
    try:
        directory = os.readlink(f"/proc/{process.pid}/cwd")
    except _GONE_OR_HIDDEN:
        return None
    pairs = (item.partition("=") for item in _strings(f"/proc/{process.pid}/environ"))
    return {name: value for name, _, value in pairs if name}, directory


def executable(process: Process) -> str | None:
    try:
        return os.readlink(f"/proc/{process.pid}/exe").removesuffix(" (deleted)")
    except _GONE_OR_HIDDEN:
        return None


def _descriptors(process: Process) -> Iterator[tuple[int, str, bool]]:
    """Each one's number, what it leads to, and whether it is open for writing."""
    directory = f"/proc/{process.pid}/fd"
    with contextlib.suppress(*_GONE_OR_HIDDEN):
        for fd in os.listdir(directory):
            with contextlib.suppress(*_GONE_OR_HIDDEN):
                mode = os.lstat(f"{directory}/{fd}").st_mode  # The link's mode is the open mode.
                yield int(fd), os.readlink(f"{directory}/{fd}"), bool(mode & 0o200)


def files_open_for_writing(process: Process) -> list[str]:
    return [path for _, path, is_written in _descriptors(process) if is_written]


def pipes(process: Process) -> list[Pipe]:
    return [
        Pipe(fd, int(path[6:-1]), is_written)
        for fd, path, is_written in _descriptors(process)
        if path.startswith("pipe:[")
    ]


def listens_at(process: Process | None = None) -> list[str]:
    if process is None:
        return list(_listening("self").values())
    held = {path[8:-1].encode() for _, path, _ in _descriptors(process) if path[:8] == "socket:["}
    sockets = _listening(str(process.pid)) if held else {}
    return [address for inode, address in sockets.items() if inode in held]


def _listening(pid: str) -> dict[bytes, str]:
    """By inode, in the network namespace of that process."""
    rows = (line.split(maxsplit=7) for line in _read(f"/proc/{pid}/net/unix").splitlines())
    return {row[6]: os.fsdecode(row[-1]) for row in rows if row[3:4] == [_LISTENING]}


def may_have_forked(process: Process) -> bool:
    """A child that was reaped has added its page faults to its parent's account."""
    # The children come first, zombies too. In the other order, one could be reaped in between.
    parents = (_stat(pid)[1:2] for pid in os.listdir("/proc") if pid.isdigit())
    if process.ignores("SIGCHLD") or [b"%d" % process.pid] in parents:
        return True
    return _stat(str(process.pid))[8:9] != [b"0"]


def _stat(pid: str) -> list[bytes]:
    """The fields after the name."""
    return _read_page(f"/proc/{pid}/stat").rpartition(b") ")[2].split()


def memory_holds(process: Process, needles: list[bytes], span: int) -> set[bytes] | None:
    found: set[bytes] = set()
    overlap = max(map(len, needles), default=0) + span
    try:
        memory = os.open(f"/proc/{process.pid}/mem", os.O_RDONLY)
    except _GONE_OR_HIDDEN:
        return None
    try:
        for line in _read(f"/proc/{process.pid}/maps").splitlines():
            addresses, access, _, _, inode = line.split()[:5]
            if access.startswith(b"rw") and inode == b"0":
                low, high = (int(address, 16) for address in addresses.split(b"-"))
                for at in range(low, high, _CHUNK):
                    try:
                        chunk = os.pread(memory, min(_CHUNK + overlap, high - at), at)
                    except OSError:  # unmapped since
                        break
                    found.update(*(_occurrences(chunk, needle, span) for needle in needles))
    finally:
        os.close(memory)
    return found


def _occurrences(data: bytes, needle: bytes, span: int) -> Iterator[bytes]:
    at = -1
    while (at := data.find(needle, at + 1)) >= 0:
        yield data[at : at + len(needle) + span]
