"""Run the probe tool under a runner, in one of several situations."""

import json
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ..harness import Trial
from ..harness.run import PATIENCE
from .comparison import RUNNERS, Comparison, Observations, compare

_HERE = Path(__file__).resolve().parent
_PYTHON = (sys.executable, "-I", "-S")
_RANDOM_PORT = "environment.TOIL_RT_LOGGING_ADDRESS"


@dataclass(frozen=True)
class Situation:
    start: str | None = None
    """The state in which `start.py` starts the runner."""
    by_variable: bool = False
    """Whether CWL_CLEANUP turns the plugin on, and not `cwl-cleanup run`."""
    flags: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    runners: tuple[str, ...] = tuple(RUNNERS)


SITUATIONS = {
    "plain": Situation(by_variable=True),
    "unusual": Situation("unusual", flags=("--preserve-entire-environment",)),
    "foreground": Situation("foreground"),
    "background": Situation(
        "background",
        flags=("--preserve-environment=PROBE_IN_BACKGROUND",),
        env={"PROBE_IN_BACKGROUND": "1"},
        runners=("cwltool", "parallel"),  # As a background job, stock Toil never finishes.
    ),
    "cache": Situation(flags=("--cachedir=cache",)),
    "job-script": Situation(env={"CWLTOOL_FORCE_SHELL_POPEN": "1"}),
}


def _workflow() -> dict[str, object]:
    first = {
        "class": "CommandLineTool",
        "baseCommand": ["cat", "/proc/self/status"],
        "stdout": "status.txt",
        "inputs": {},
        "outputs": {"status": "stdout"},
    }
    probe = {
        "class": "CommandLineTool",
        "baseCommand": [*_PYTHON, str(_HERE / "probe.py")],
        "inputs": {"status": {"type": "File", "inputBinding": {}}},
        "outputs": {"facts": {"type": "File", "outputBinding": {"glob": "probe.json"}}},
    }
    return {
        "cwlVersion": "v1.2",
        "class": "Workflow",
        "inputs": {},
        "outputs": {"facts": {"type": "File", "outputSource": "probe/facts"}},
        "steps": {
            "first": {"run": first, "in": {}, "out": ["status"]},
            "probe": {"run": probe, "in": {"status": "first/status"}, "out": ["facts"]},
        },
    }


def _observe(
    runner: str, situation: Situation, patience: float, trial: Trial, plugin: bool
) -> Observations:
    workflow = trial.write("probe.cwl", json.dumps(_workflow()))
    argv = [*RUNNERS[runner], *situation.flags, "--outdir=out", str(workflow)]
    if plugin and not situation.by_variable:
        argv = ["cwl-cleanup", "run", *argv]
    if situation.start:
        argv = [*_PYTHON, str(_HERE / "start.py"), situation.start, *argv]
    switch = "1" if plugin and situation.by_variable else None
    status = trial.start(argv, {**situation.env, "CWL_CLEANUP": switch}).wait(patience).status
    result = trial.directory / "out" / "probe.json"
    text = result.read_text() if result.exists() else "{}"
    # The names in these paths are random, so only their lengths can be compared.
    paths = re.escape(str(trial.directory)) + r"[\w./-]*"
    text = re.sub(paths, lambda path: f"(a path of {len(path[0])} characters)", text)
    seen = {**json.loads(text), "exit_status": status}
    if _RANDOM_PORT in seen:
        seen[_RANDOM_PORT] = seen[_RANDOM_PORT].rpartition(":")[0]
    return seen


def compare_probes(
    runner: str, situation: str, patience: float = PATIENCE, keep: bool = False
) -> Comparison:
    comparison = compare(partial(_observe, runner, SITUATIONS[situation], patience), keep)
    if comparison.stock["exit_status"] != 0:
        comparison.faults.append("the probe did not run on stock")
    return comparison
