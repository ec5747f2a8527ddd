"""Cancelling Toil with one job on each of three Slurm nodes."""

import json
from collections.abc import Iterator
from functools import partial

from conformance.engines import Engine
from conformance.runner import Runner

from ..bench import Bench, Failed
from ..figures import Row, Target
from ..runs import EXIT_BOUND, TOIL, marks, new_trial, require_toil, scatter, time_term

_NODES = 3
_CORES_PER_NODE = 2


def _term(slurm: Engine, stock: bool) -> float:
    with new_trial(slurm) as trial:
        report = trial.directory / "report.json"
        runner = Runner([TOIL] if stock else ["cwl-cleanup", "run", f"--report={report}", TOIL])
        # A job fills a node, so no two can share one.
        workflow = scatter(trial, trial.case("plain"), cores=_CORES_PER_NODE)
        flags = [f"--jobStore={trial.directory}/store", "--retryCount=0"]
        run = trial.start(runner.argv(trial, workflow, marks(trial, _NODES), slurm, flags))
        run.wait_ready(_NODES)
        took = time_term(run, stock=stock)
        if not stock:
            account = json.loads(report.read_text())
            answers = account["acknowledgements"]
            hosts = {answer["host"] for answer in answers if answer["state"] == "acknowledged"}
            if len(hosts) < _NODES or account["unconfirmed"]:
                raise Failed(f"not every node confirmed: {answers}, {account['unconfirmed']}")
        return took


def term_slurm(bench: Bench) -> Iterator[Row]:
    require_toil()
    slurm = bench.testbed.up("slurm")
    stock, plugin = bench.alternate(
        (partial(_term, slurm, True), 1), (partial(_term, slurm, False), 3)
    )
    label = "Toil, three Slurm nodes: TERM to all acknowledged and the leader gone"
    yield Row(label, plugin, Target("under", 1.5), stock, bound=EXIT_BOUND)
