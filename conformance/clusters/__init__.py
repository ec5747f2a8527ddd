"""End a Toil workflow on a real scheduler, and judge from outside what is left and what is said.

    with Testbed().cluster("site-slurm").use() as bed:
        verdict = judge(bed, CELLS["TERM"], jobs=6)
    assert not verdict.violations, verdict.log

`Workload`, `Leader` and `leftovers`, with the bed's own methods, serve for other cases.
"""

from ..engines.waiting import wait_for, within
from .cells import CELLS, Cell
from .judge import Moment, Verdict, judge
from .leader import Leader, latest_report, toil_command
from .leftovers import Leftover, leftovers
from .workload import Workload

__all__ = [
    "CELLS",
    "Cell",
    "Leader",
    "Leftover",
    "Moment",
    "Verdict",
    "Workload",
    "judge",
    "latest_report",
    "leftovers",
    "toil_command",
    "wait_for",
    "within",
]
