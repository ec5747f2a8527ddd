"""What the user still has on a bed, by the bed's own listings."""

import textwrap
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from ..engines import Cluster, host_processes
from .workload import SCRATCH, files

JOB, PROCESS, CONTAINER, FILE = "job", "process", "container", "scratch file"
CONTAINED = "process in a container"


class Leftover(NamedTuple):
    kind: str
    name: str
    host: str | None


def on_hosts(bed: Cluster) -> list[Leftover]:
    """All but the jobs, so this works while the controller is away."""
    # The processes come first, since they are the quickest to go once the leader has exited.
    left = [
        Leftover(CONTAINED if host_processes.is_contained(process) else PROCESS, process.name, host)
        for host, processes in bed.processes().items()
        for process in processes
    ]
    for host in bed.hosts():
        left += [Leftover(FILE, path.name, host) for path in files(bed.scratch(host), SCRATCH)]
    for host, names in bed.containers().items():
        left += [Leftover(CONTAINER, name, host) for name in names]
    return left


def in_queue(bed: Cluster) -> list[Leftover]:
    return [Leftover(JOB, job.id, job.host) for job in bed.jobs()]


def leftovers(bed: Cluster) -> list[Leftover]:
    """Processes, the workload's scratch files, containers and jobs."""
    return [*on_hosts(bed), *in_queue(bed)]


def summary(left: Iterable[Leftover]) -> str:
    """Such as "job x2 (70001, 70002); process x2 on n1 (sh, sleep)"."""
    found = list(left)
    parts = []
    for (kind, host), count in Counter((item.kind, item.host) for item in found).items():
        names = sorted({item.name for item in found if (item.kind, item.host) == (kind, host)})
        shown = textwrap.shorten(", ".join(names), 70, placeholder=" ...")
        parts.append(f"{kind} x{count}{f' on {host}' if host else ''} ({shown})")
    return "; ".join(parts)
