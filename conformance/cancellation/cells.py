"""The table of cells."""

from dataclasses import dataclass

from ..endings import FIVE_ENDINGS, KILL, TERM, Ending, status_after
from .workloads import TIME_LIMIT, Compose, Container, Expression, Ranks, Workload


@dataclass(frozen=True)
class Cell:
    workload: Workload
    ending: Ending | None = None
    """None leaves the run to end by itself."""
    limit: int = 0
    succeeds: bool = False
    willing: bool = False
    """The tool obeys TERM, so the run must end long before the grace period does."""
    saves: bool = False
    """The tool must be given the time to write `MARK.saved`."""

    def __str__(self) -> str:
        return f"{self.workload.name}/{self.ending or ('limit' if self.limit else 'alone')}"

    def accepts(self, status: int) -> bool:
        if self.ending:
            return status == status_after(self.ending.signal)
        return status == 0 if self.succeeds else status > 0


def _case(name: str) -> Workload:
    return Workload(name, name)


def _every_ending(workload: Workload) -> list[Cell]:
    return [*(Cell(workload, ending) for ending in FIVE_ENDINGS), Cell(workload, limit=TIME_LIMIT)]


_WILLING = [_case("plain"), _case("wrapper"), _case("daemon"), Expression("js-loop", "js-loop")]

MATRIX = [
    *(Cell(workload, ending, willing=True) for workload in _WILLING for ending in FIVE_ENDINGS),
    *(Cell(_case("stubborn"), ending) for ending in FIVE_ENDINGS),
    *(Cell(_case("checkpoint"), ending, willing=True, saves=True) for ending in (TERM, KILL)),
    Cell(_case("straggler"), succeeds=True),
    Cell(_case("wrapper-crash")),
    Cell(_case("timelimit")),
]

ENGINE_CELLS = {
    **{
        name: _every_ending(Container(name, "container", name))
        for name in ("docker", "podman", "apptainer", "udocker")
    },
    "mpi": [
        *_every_ending(Ranks("mpi", "mpi", "mpi", marks=2)),
        Cell(Ranks("mpi-crash", "mpi", "mpi", marks=2, mode="crash")),
    ],
    **{
        f"node-{name}": _every_ending(Expression(f"node-{name}", "js-loop", name))
        for name in ("docker", "podman", "apptainer")
    },
    "compose": _every_ending(Compose("compose", "compose", "compose", marks=2)),
}
