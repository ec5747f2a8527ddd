"""A whole run of Toil on one machine, where each job has a worker process of its own."""

import json
from collections.abc import Iterator
from functools import partial

from conformance.runner import Runner

from ..bench import Bench, Failed
from ..figures import Row, Target
from ..runs import CASES, TOIL, marks, new_trial, require_toil, scatter, time_command


def _run(runner: Runner, jobs: int) -> float:
    with new_trial() as trial:
        workflow = scatter(trial, CASES / "touch.cwl", cores=1)
        flags = [f"--jobStore={trial.directory}/store", "--retryCount=0", "--no-container"]
        inputs = marks(trial, jobs)
        took, outcome = time_command(trial, runner.argv(trial, workflow, inputs, flags=flags))
        done = len(list(trial.directory.glob(f"{trial.mark.name}*")))
        if done != jobs or json.loads(outcome.stdout) != {}:
            raise Failed(f"{done} of {jobs} jobs ran, and Toil printed {outcome.stdout[:200]}")
        return took


def toil_jobs(bench: Bench) -> Iterator[Row]:
    require_toil()
    jobs = bench.size(100, 1)
    runners = (Runner((TOIL,)), Runner(("cwl-cleanup", "run", TOIL)))
    stock, plugin = bench.alternate(*((partial(_run, runner, jobs), 6) for runner in runners))
    yield Row(f"Toil on one machine, {jobs} jobs, whole run", plugin, Target("times", 1.03), stock)
