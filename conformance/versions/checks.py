"""What is tried in a row. Each check returns what is wrong, or None."""

import functools
import json
import signal
from collections.abc import Callable
from pathlib import Path

from ..cancellation import MATRIX, Cell, judge
from ..harness import Trial
from ..mutation.workflow import FELL_BACK, judge_cancel
from ..runner import Runner
from .rows import TOIL, Row

Check = Callable[[Runner], str | None]

_PATIENCE = 60
_FALLS_BACK = "For now it runs under one keeper"
_FIRST = ("daemon/TERM", "js-loop/KILL", "checkpoint/TERM", "straggler/alone")


def checks_of(row: Row) -> dict[str, Check]:
    """Those that show the most come first, in case the run is cut short."""
    if not row.is_supported:
        return {"fallback": _falls_back, "finishes": _finishes}
    cells = {str(cell): functools.partial(_cell, cell) for cell in MATRIX}
    checks: dict[str, Check] = {name: cells[name] for name in _FIRST[:1]}
    if row.environment.name != "toil-8.0":  # It has no --cachedir.
        checks["cached rerun"] = functools.partial(_rerun, option="--cachedir")
    if row.runner == TOIL:
        checks["restart"] = functools.partial(_rerun, option="--jobStore")
        checks["fail-fast"] = _fails_fast
    return checks | {name: cells[name] for name in _FIRST} | cells


def _cell(cell: Cell, runner: Runner) -> str | None:
    verdict = judge(cell, runner, patience=_PATIENCE)
    fell_back = ["it ran unpatched"] * (_FALLS_BACK in verdict.log)
    return "; ".join(verdict.problems + fell_back) or None


def _step(script: str, **fields: object) -> dict[str, object]:
    tool = {"class": "CommandLineTool", "inputs": [], "outputs": {"out": "stdout"}, **fields}
    return {"run": {**tool, "baseCommand": ["sh", "-c", script]}, "in": [], "out": ["out"]}


def _workflow(trial: Trial, **steps: dict[str, object]) -> Path:
    outputs = {"result": {"type": "File", "outputSource": f"{list(steps)[-1]}/out"}}
    document = {"cwlVersion": "v1.2", "class": "Workflow", "inputs": [], "outputs": outputs}
    return trial.write("workflow.cwl", json.dumps({**document, "steps": steps}))


def _rerun(runner: Runner, option: str) -> str | None:
    """The second step answers the cancel with half of its output, and exit status 0."""
    with Trial() as trial:
        mark = trial.mark
        first = _step(f"echo ran >>{mark}.count", stdout="first")
        wait = f"trap 'exit 0' TERM; sleep 1000 & touch {mark}.ready.1; wait"
        script = f"echo half; test -e {mark}.go || {{ {wait}; }}; echo whole"
        second = _step(script, inputs={"after": "File"}, stdout="second")
        path = _workflow(trial, first=first, second=second | {"in": {"after": "first/out"}})
        argv = [*runner.command, option, str(trial.directory / "kept"), "--outdir", "out"]
        run = runner.start(trial, [*argv, str(path)], {})
        run.wait_ready()
        run.signal(signal.SIGTERM)
        what, is_right = judge_cancel(run.wait())
        if not is_right or what == FELL_BACK:
            return what
        trial.write("mark.go", "")
        again = [*argv, *["--restart"] * (option == "--jobStore"), str(path)]
        outcome = runner.start(trial, again, {}).wait()
        if outcome.status != 0 or outcome.left:
            return f"the rerun's status is {outcome.status}, and it left {outcome.left}"
        if (result := (trial.directory / "out/second").read_text()) != "half\nwhole\n":
            return f"the rerun's output is {result!r}"
        return None if Path(f"{mark}.count").read_text() == "ran\n" else "a finished step ran again"


def _fails_fast(runner: Runner) -> str | None:
    with Trial() as trial:
        small = {"requirements": {"ResourceRequirement": {"coresMin": 0.5}}}
        ready = f"{trial.mark}.ready.1"
        path = _workflow(
            trial,
            fails=_step(f"until test -e {ready}; do sleep 0.1; done; exit 3", **small),
            sleeps=_step(f"touch {ready}; exec sleep 1000", **small),
        )
        run = runner.start(trial, [*runner.command, str(path)], {"CWL_CLEANUP_FAIL_FAST": "1"})
        run.wait_ready()
        outcome = run.wait()
        if outcome.status != 1 or outcome.left:
            return f"its status is {outcome.status}, and it left {outcome.left}"
        return None


def _falls_back(runner: Runner) -> str | None:
    with Trial() as trial:
        argv = runner.argv(trial, trial.case("daemon"), {"mark": trial.mark})
        run = runner.start(trial, argv, {})
        run.wait_ready()
        run.signal(signal.SIGTERM)
        what, _ = judge_cancel(run.wait())
        return None if what == FELL_BACK else what


def _finishes(runner: Runner) -> str | None:
    with Trial() as trial:
        path = _workflow(trial, only=_step("echo whole", stdout="result"))
        outcome = runner.start(trial, [*runner.command, str(path)], {}).wait()
        if outcome.status != 0 or outcome.stderr.count(_FALLS_BACK) != 1:
            return f"its status is {outcome.status}: {outcome.stderr[-300:]}"
        return None if (trial.directory / "result").read_text() == "whole\n" else "wrong output"
