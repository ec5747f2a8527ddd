"""Where the time of a step, a cancel, an expression and start-up goes. No row has a target."""

import json
import shutil
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

from conformance.runner import Runner

from ..bench import Bench, Failed
from ..figures import Row
from ..runs import CASES, PROBES, marks, new_trial, scatter, succeed, time_command
from .expressions import require_node

_STEPS = {"true": "A `true` step", "three-expressions": "A step with three expressions"}
_PARTS = {
    "wall": "time",
    "runner": "CPU of the runner",
    "node": "CPU of node",
    "cwl-warden": "CPU of the warden",
    "cwl-keeper": "CPU of the keeper",
}


def _printed(*argv: Any) -> Any:
    with new_trial() as trial:
        return json.loads(succeed(trial.start(argv)).stdout)


def _outside_steps(case: str, steps: int, plugin: bool) -> float:
    """No saving in a step can take a whole run below this."""
    with new_trial() as trial:
        runner = Runner((sys.executable, str(PROBES / "step_span.py")))
        argv = runner.argv(trial, scatter(trial, CASES / f"{case}.cwl"), marks(trial, steps))
        took, outcome = time_command(trial, argv, {"CWL_CLEANUP": "1"} if plugin else None)
        if trial.registry.exists() != plugin:
            raise Failed(f"the plugin was {'off' if plugin else 'on'}")
        return took - float(outcome.stdout.splitlines()[-1])


def profile(bench: Bench) -> Iterator[Row]:
    require_node()
    rounds = bench.repeat or bench.size(15, 1)
    for case, step in _STEPS.items():
        with new_trial() as trial:
            workflow = scatter(trial, CASES / f"{case}.cwl")
            found = _printed(sys.executable, PROBES / "steps.py", workflow, str(rounds))
        for part, what in _PARTS.items():
            if part in found["plugin"]:
                stock = [] if part.startswith("cwl-") else found["stock"][part]
                yield Row(f"{step}: {what}", found["plugin"][part], stock=stock, plotted=False)
        if case == "true":
            for kind in ("bare", "minimal"):
                label, stock = f"{step}: time with a {kind} keeper", found["stock"]["wall"]
                yield Row(label, found[kind]["wall"], stock=stock, plotted=False)
        steps = bench.size(500, 5)
        stock, plugin = bench.alternate(
            *((partial(_outside_steps, case, steps, on), 3) for on in (False, True))
        )
        label = f"{step}: a whole run of {steps}, before the first and after the last"
        yield Row(label, plugin, stock=stock, plotted=False)

    repeats = range(bench.repeat or bench.size(9, 1))
    node = shutil.which("nodejs") or "node"
    yield Row("node making one context", [_printed(node, PROBES / "context.js") for _ in repeats])
    starts = [_printed(sys.executable, PROBES / "start_up.py") for _ in repeats]
    yield Row("Start-up and exit: time in the runner", [start["runner"] for start in starts])
    yield Row("Start-up: CPU of the warden, meanwhile", [start["warden"] for start in starts])
