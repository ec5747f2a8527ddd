"""Whether a step costs more, in time or in memory, when a run has ten times as many."""

import json
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from ..bench import Bench
from ..figures import Row, Target, linear
from ..runs import CASES, PROBES, new_trial, scatter, time_command

_ALLOCATOR_SLACK = 1.25
"""A process holds more pages than its objects fill."""


def many_steps(bench: Bench) -> Iterator[Row]:
    few, many = bench.size((500, 5000), (2, 20))
    found: dict[tuple[str, int, str], list[float]] = defaultdict(list)

    def measure(side: str, steps: int) -> float:
        with new_trial() as trial:
            workflow = scatter(trial, CASES / "true.cwl")
            argv = [sys.executable, str(PROBES / "long_run.py"), side, str(workflow), str(steps)]
            took, outcome = time_command(trial, argv)
        for name, value in json.loads(outcome.stdout).items():
            found[side, steps, name].append(value)
        return took

    def growth(side: str, name: str) -> list[float]:
        before = statistics.median(found[side, few, name])
        return [after - before for after in found[side, many, name]]

    bench.alternate(
        (partial(measure, "stock", few), 1),
        (partial(measure, "stock", many), 1),
        (partial(measure, "plugin", many), 1),
        (partial(measure, "plugin", few), 3),
    )
    label = "{:,} `true` steps: time for each".format
    base = found["plugin", few, "step"]
    yield Row(label(few), base, stock=found["stock", few, "step"], plotted=False)
    target = linear(base, 1, f"{few} steps")
    yield Row(label(many), found["plugin", many, "step"], target, found["stock", many, "step"])
    rows = growth("plugin", "rows")
    label_growth = f"From {few} to {many:,} steps: growth of {{}}".format
    yield Row(label_growth("the report's rows"), rows, unit="MB")
    yield Row(
        label_growth("private memory, the runner's included"),
        growth("plugin", "memory"),
        Target("more", _ALLOCATOR_SLACK * statistics.median(rows)),
        growth("stock", "memory"),
        unit="MB",
    )
