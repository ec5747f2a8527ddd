"""Ending containers that ignore TERM, against what the engine itself needs."""

import signal
import statistics
from collections.abc import Iterator
from functools import partial

from conformance.engines import Engine
from conformance.engines.containers import IMAGE
from conformance.harness import Run, Trial
from conformance.runner import Runner

from ..bench import Bench, Failed
from ..figures import Row, Target
from ..runs import (
    CASES,
    EXIT_BOUND,
    PLUGIN,
    STOCK,
    marks,
    new_trial,
    scatter,
    side_by_side,
    succeed,
    time_command,
    time_term,
)

_GRACE = 2.0


def _start(trial: Trial, docker: Engine, runner: Runner, count: int) -> Run:
    workflow = scatter(trial, CASES / "stubborn-container.cwl")
    argv = runner.argv(trial, workflow, marks(trial, count), docker, side_by_side(count))
    run = trial.start(argv, {"CWL_CLEANUP_GRACE": str(_GRACE)})
    run.wait_until(
        lambda: len(list(trial.tmp.rglob("mark.ready.*"))) >= count,
        f"a mark from {count} containers",
        every=0.1,
    )
    return run


def _term(docker: Engine, runner: Runner, count: int) -> float:
    with new_trial(docker) as trial:
        took = time_term(_start(trial, docker, runner, count), stock=runner is STOCK)
        if runner is STOCK:
            return took
        if left := docker.leftovers(trial):
            raise Failed(f"left {', '.join(left)}")
        if took < _GRACE:
            raise Failed("the containers were not given their grace period")
        return took - _GRACE


def _remove(docker: Engine, count: int) -> float:
    with new_trial(docker) as trial:
        argv = ["docker", "run", "--detach", "--network=none", IMAGE, "sleep", "1000"]
        starting = [trial.start(argv) for _ in range(count)]
        ids = [succeed(run).stdout.strip() for run in starting]
        return time_command(trial, ["docker", "rm", "--force", *ids])[0]


def _remove_steps(docker: Engine, count: int) -> float:
    """The engine's part of a cancel: it removes, lists what is left, and says which engine it is.

    A step's container also has mounts, `--rm` and an attached client.
    """
    with new_trial(docker) as trial:
        run = _start(trial, docker, PLUGIN, count)
        for process in run.processes():  # so that nothing but the engine and its clients takes part
            if " stats " in process.command:
                run.signal_descendant(process, signal.SIGKILL)
            elif process.name != "docker":
                run.signal_descendant(process, signal.SIGSTOP)
        ids = [leftover.split()[1] for leftover in docker.leftovers(trial)]
        script = 'docker rm --force --volumes "$@" && docker ps --all && docker info -f {{.ID}}'
        return time_command(trial, ["sh", "-c", script, "sh", *ids])[0]


def term_containers(bench: Bench) -> Iterator[Row]:
    docker, count = bench.testbed.up("docker"), bench.size(20, 2)
    stock, plugin, floor, alike = bench.alternate(
        (partial(_term, docker, STOCK, count), 1),
        (partial(_term, docker, PLUGIN, count), 7),
        (partial(_remove, docker, count), 7),
        (partial(_remove_steps, docker, count), 7),
    )
    target = Target("times", 1.25, statistics.median(floor), "one `docker rm -f` of as many")
    label = f"{count} containers, end of the grace period to runner exit"
    yield Row(label, plugin, target, stock, bound=EXIT_BOUND)
    yield Row(f"Docker alone: remove {count} steps' containers, list, and identify itself", alike)
