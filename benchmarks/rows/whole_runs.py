"""Runs that nobody cancels, from the command's start to its exit."""

from collections.abc import Iterator
from functools import partial

from conformance.engines import Engine
from conformance.runner import Runner

from ..bench import Bench, Failed
from ..figures import Row, Target
from ..runs import CASES, PLUGIN, STOCK, marks, new_trial, scatter, time_command
from .expressions import require_node


def _run(runner: Runner, case: str, steps: int, engine: Engine | None = None) -> float:
    with new_trial(engine) as trial:
        workflow = scatter(trial, CASES / f"{case}.cwl")
        took, outcome = time_command(
            trial, runner.argv(trial, workflow, marks(trial, steps), engine)
        )
        lines = outcome.stderr.splitlines()
        done = sum("[job " in line and "completed success" in line for line in lines)
        if done != steps:
            raise Failed(f"{done} of {steps} steps ran")
        return took


def _both(
    bench: Bench, repeats: int, case: str, steps: int, engine: Engine | None = None
) -> list[list[float]]:
    return bench.alternate(
        *((partial(_run, runner, case, steps, engine), repeats) for runner in (STOCK, PLUGIN))
    )


def plain_steps(bench: Bench) -> Iterator[Row]:
    steps = bench.size(500, 5)
    stock, plugin = _both(bench, 41, "true", steps)
    yield Row(f"A scatter of {steps} `true` steps, whole run", plugin, Target("times", 1.1), stock)


def container_steps(bench: Bench) -> Iterator[Row]:
    steps = bench.size(10, 2)
    stock, plugin = _both(bench, 3, "true-in-container", steps, bench.testbed.up("docker"))
    yield Row(f"{steps} container steps, whole run", plugin, Target("times", 0.55), stock)


def expression_steps(bench: Bench) -> Iterator[Row]:
    require_node()
    steps = bench.size(500, 5)
    stock, plugin = _both(bench, 7, "three-expressions", steps)
    label = f"{steps} steps with three expressions each, whole run"
    yield Row(label, plugin, None, stock)


def start_up(bench: Bench) -> Iterator[Row]:
    # All three go through `env`, so that its exec is not charged to one of them.
    commands = ["env cwltool", "env cwl-cleanup run cwltool", "env CWL_CLEANUP=1 cwltool"]
    stock, by_command, by_variable = bench.alternate(
        *((partial(_run, Runner.parse(command), "true", 1), 41) for command in commands)
    )
    target = Target("times", 1)
    yield Row("Start-up: a one-step run, `cwl-cleanup run`", by_command, target, stock)
    yield Row("Start-up: a one-step run, `CWL_CLEANUP=1`", by_variable, target, stock)
