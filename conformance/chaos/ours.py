"""Which of a run's processes are the product's, as seen from outside."""

from collections.abc import Iterable

from ..harness import Process

WARDEN, KEEPER, WORKER = "cwl-warden", "cwl-keeper", "_toil_worker"
SPARE = "chaos-spare"
"""A fork that waits to become a Toil worker. Until then it is the harness's, and not the run's."""


def without_spares(processes: Iterable[Process]) -> list[Process]:
    return [process for process in processes if process.name != SPARE]


def helpers(processes: Iterable[Process]) -> list[Process]:
    """Wardens, keepers and their forks. A warden that is starting has only its command line."""
    return [
        p for p in processes if not p.zombie and (p.name in (WARDEN, KEEPER) or WARDEN in p.command)
    ]


def workers(processes: Iterable[Process]) -> list[Process]:
    return [p for p in processes if p.name == WORKER and not p.zombie]


def named(processes: list[Process], name: str) -> list[Process]:
    """The wardens or the keepers, without their forks, which bear the same name for a moment."""
    names = {process.pid: process.name for process in processes}
    return [p for p in processes if p.name == name != names.get(p.parent) and not p.zombie]
