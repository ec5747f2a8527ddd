"""Start a runner under the harness, and time its end. Every timing checks the outcome too."""

import json
import shutil
import signal
import sysconfig
import time
from collections.abc import Sequence
from pathlib import Path

from conformance.endings import describe_status
from conformance.engines import Engine, Unavailable
from conformance.harness import Outcome, Run, Trial
from conformance.runner import Runner

from .bench import Failed
from .figures import NEVER

CASES = Path(__file__).with_name("cases")
PROBES = Path(__file__).with_name("probes")

STOCK = Runner(("cwltool",))
PLUGIN = Runner(("cwl-cleanup", "run", "cwltool"))
TOIL = "toil-cwl-runner"

EXIT_BOUND = 15.0
"""Longer than the 10 s that stock cwltool gives a tool."""


def require_toil() -> None:
    if not shutil.which(TOIL, path=sysconfig.get_path("scripts")):
        raise Unavailable("Toil is not installed: install the toil extra")


def new_trial(engine: Engine | None = None) -> Trial:
    """A trial without the caller's settings, which could turn the plugin on for stock."""
    trial = engine.trial() if engine else Trial()
    for name in [name for name in trial.env if name.startswith("CWL_CLEANUP")]:
        if name != "CWL_CLEANUP_DIR":
            del trial.env[name]
    return trial


def scatter(trial: Trial, tool: Path, cores: float = 0.001) -> Path:
    """A workflow that runs `tool` for each of `marks`; by default, with room for all at once."""
    resources = {"coresMin": cores, "ramMin": 1, "tmpdirMin": 1, "outdirMin": 1}
    step = {"run": str(tool), "scatter": "mark", "in": {"mark": "marks"}, "out": []}
    workflow = {
        "cwlVersion": "v1.2",
        "class": "Workflow",
        "requirements": {"ScatterFeatureRequirement": {}, "ResourceRequirement": resources},
        "inputs": {"marks": "string[]"},
        "outputs": [],
        "steps": {"each": step},
    }
    return trial.write("scatter.cwl", json.dumps(workflow))


def marks(trial: Trial, count: int) -> dict[str, object]:
    return {"marks": [f"{trial.mark}{number}" for number in range(count)]}


def side_by_side(count: int) -> list[str]:
    return ["--parallel", f"--parallel-max={count}"]


def start_sleepers(trial: Trial, runner: Runner, count: int) -> Run:
    """Return once `count` tools that obey TERM are running at once."""
    tool = trial.case("plain")
    if count == 1:
        argv = runner.argv(trial, tool, {"mark": trial.mark})
    else:
        argv = runner.argv(
            trial, scatter(trial, tool), marks(trial, count), flags=side_by_side(count)
        )
    run = trial.start(argv)
    run.wait_until(lambda: len(run.marks()) >= count, f"{count} ready marks", every=0.1)
    return run


def succeed(run: Run) -> Outcome:
    outcome = run.wait()
    if outcome.status != 0:
        raise Failed(f"ended as {describe_status(outcome.status)}\n{outcome.stderr[-2000:]}")
    return outcome


def time_command(
    trial: Trial, argv: Sequence[str], env: dict[str, str] | None = None
) -> tuple[float, Outcome]:
    run = trial.start(argv, env)
    began = time.monotonic()
    run.exited(within=600)
    return time.monotonic() - began, succeed(run)


def time_term(run: Run, *, stock: bool) -> float:
    """From TERM to the exit. Stock may hang or leak; the plugin may do neither."""
    if not run.signal(signal.SIGTERM):
        raise Failed(f"the runner exited before it was cancelled\n{run.stderr[-2000:]}")
    outcome = run.wait(EXIT_BOUND) if stock else run.wait()
    if not stock and (outcome.status != 128 + signal.SIGTERM or outcome.left):
        raise Failed(
            f"after TERM: {describe_status(outcome.status)}, {len(outcome.left)} processes left\n"
            + outcome.stderr[-2000:]
        )
    return NEVER if outcome.latency is None else outcome.latency
