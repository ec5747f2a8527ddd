"""The process table, read straight from /proc."""

import os
import signal
from collections import defaultdict
from typing import NamedTuple

_TICKS = os.sysconf("SC_CLK_TCK")
_PF_EXITING = 4


class Process(NamedTuple):
    pid: int
    parent: int
    name: str
    state: str
    started: int
    """Clock ticks since boot: with the pid, this identifies the process."""
    cpu: float
    command: str = ""

    @property
    def zombie(self) -> bool:
        return self.state == "Z"

    def __str__(self) -> str:
        return f"{self.name}[{self.pid}{', zombie' if self.zombie else ''}]"


def _read(pid: int, name: str) -> str:
    try:
        with open(f"/proc/{pid}/{name}", "rb") as file:
            return file.read().decode(errors="replace")
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return ""


def look_up(pid: int) -> Process | None:
    """The process with this pid, without its command line."""
    if not (stat := _read(pid, "stat")):
        return None
    head, _, tail = stat.rpartition(")")
    fields = tail.split()
    return Process(
        pid=pid,
        parent=int(fields[1]),
        name=head.partition("(")[2],
        state=fields[0],
        started=int(fields[19]),
        cpu=(int(fields[11]) + int(fields[12])) / _TICKS,
    )


def is_dying(pid: int) -> bool:
    """Whether it will never run again, and only waits for the kernel to let it go.

    Any fatal signal, and an exit too, shows as a pending KILL in the process's other threads.
    """
    threads = (_read(pid, f"task/{name}/stat") for name in os.listdir(f"/proc/{pid}/task"))
    stats = [stat.rpartition(")")[2].split() for stat in threads if stat]
    has_kill = any(int(fields[28]) >> (signal.SIGKILL - 1) & 1 for fields in stats)
    return has_kill or all(int(fields[6]) & _PF_EXITING for fields in stats)


def descendants(root: int) -> list[Process]:
    """Everything below `root`, zombies included, parents first."""
    children = defaultdict(list)
    for entry in os.listdir("/proc"):
        if entry.isdigit() and (process := look_up(int(entry))):
            children[process.parent].append(process)
    found = children.pop(root, [])
    for process in found:
        found.extend(children.pop(process.pid, []))
    return [p._replace(command=_read(p.pid, "cmdline").replace("\0", " ").strip()) for p in found]
