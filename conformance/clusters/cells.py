"""The ways in which a run is ended, and what is wrong with the cluster when it is."""

import enum
from dataclasses import dataclass

from ..engines import Cluster


class Ending(enum.Enum):
    TERM = enum.auto()
    TOIL_KILL = enum.auto()
    KILL = enum.auto()
    KILL_BOTH_AND_REAP = enum.auto()


class Fault(enum.Enum):
    DEAD_NODE = enum.auto()
    HUNG_STORE = enum.auto()
    CONTROLLER_AWAY = enum.auto()


@dataclass(frozen=True)
class Cell:
    name: str
    ending: Ending
    fault: Fault | None = None

    def applies_to(self, bed: Cluster) -> bool:
        if self.fault is Fault.DEAD_NODE:
            return bool(bed.nodes)
        return self.fault is not Fault.CONTROLLER_AWAY or bool(bed.controller)


# The dead node is last, since the bed has to be started anew after it.
CELLS = {
    cell.name: cell
    for cell in (
        Cell("TERM", Ending.TERM),
        Cell("toil-kill", Ending.TOIL_KILL),
        Cell("KILL", Ending.KILL),
        Cell("reap", Ending.KILL_BOTH_AND_REAP),
        Cell("hung-store", Ending.TERM, Fault.HUNG_STORE),
        Cell("controller-away", Ending.TERM, Fault.CONTROLLER_AWAY),
        Cell("dead-node", Ending.TERM, Fault.DEAD_NODE),
    )
}
