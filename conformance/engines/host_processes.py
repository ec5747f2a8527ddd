"""The process table of a bed's host, read from outside that host."""

import contextlib
import os
import signal
from collections.abc import Iterable
from pathlib import Path

from ..harness.proctable import Process, descendants, look_up


def _namespace(pid: int) -> str | None:
    with contextlib.suppress(OSError):
        return os.readlink(f"/proc/{pid}/ns/pid")
    return None


def _status(pid: int | str, field: str) -> list[str]:
    with contextlib.suppress(OSError):
        status = Path(f"/proc/{pid}/status").read_text()
        return status.partition(f"\n{field}:")[2].partition("\n")[0].split()
    return []


def user_of(process: Process) -> int | None:
    return next(map(int, _status(process.pid, "Uid")), None)


def is_contained(process: Process) -> bool:
    """Whether it is in a pid namespace below that of its host, which is one below ours."""
    return len(_status(process.pid, "NSpid")) > len(_status("self", "NSpid")) + 1


def beside(init: int) -> list[Process]:
    """The live processes of the host whose PID 1 is `init`, those in its containers included.

    What `nsenter` started there is no descendant of `init`, so the namespace is what tells.
    """
    if not (namespace := _namespace(init)):
        return []
    found: dict[int, Process] = {}
    for process in descendants(0):
        if process.parent in found or _namespace(process.pid) == namespace:
            found[process.pid] = process
    return [process for process in found.values() if not process.zombie]


def is_alive(process: Process) -> bool:
    now = look_up(process.pid)
    return bool(now and now.started == process.started and not now.zombie)


def send(processes: Iterable[Process], number: signal.Signals) -> None:
    """Signal each in turn, unless it has gone. The descriptor keeps a reused pid from harm."""
    for process in processes:
        with contextlib.suppress(ProcessLookupError):
            descriptor = os.pidfd_open(process.pid)
            try:
                if is_alive(process):
                    signal.pidfd_send_signal(descriptor, number)
            finally:
                os.close(descriptor)
