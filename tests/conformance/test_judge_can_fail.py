"""With the plugin off, each part of the judge must find what stock cwltool does wrong."""

import json
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import pytest

from conformance.cancellation import ENGINE_CELLS, MATRIX, judge
from conformance.chaos import Plan, Stage, run_plan
from conformance.chaos.plan import Moment
from conformance.chaos.workflow import ENDLESS, Step, Workflow
from conformance.create_race import Shot, race
from conformance.endings import KILL, TERM, Ending
from conformance.engines import Engine
from conformance.engines.containers import DockerLike
from conformance.harness import CASES, Trial
from conformance.runner import Runner

STOCK = Runner.parse("env -u CWL_CLEANUP cwltool")
CELLS = {str(cell): cell for cells in [MATRIX, *ENGINE_CELLS.values()] for cell in cells}

Engines = Callable[[str], Engine]


def command(trial: Trial, module: str, *arguments: str | Path) -> tuple[int | None, str]:
    argv = [sys.executable, "-m", f"conformance.{module}", *arguments]
    outcome = trial.start(argv, {"PYTHONPATH": str(CASES.parents[1])}).wait()
    return outcome.status, outcome.stdout + outcome.stderr


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("daemon/KILL-group", "left sleep"),
        ("js-loop/HUP", "left node"),
        ("checkpoint/KILL", "state not saved"),
        ("stubborn/TERM", "no exit"),
        ("docker/KILL-group", "container"),
        ("podman/KILL-group", "container"),
        ("udocker/KILL-group", "container"),
        ("node-docker/KILL-group", "container"),
        ("compose/KILL-group", "container"),
    ],
)
def test_a_stock_cell_is_unclean(name: str, problem: str, testbed: Engines) -> None:
    cell = CELLS[name]
    engine = testbed(cell.workload.engine) if cell.workload.engine else None
    assert problem in "; ".join(judge(cell, STOCK, engine, patience=2).problems)


def test_a_runner_that_starts_nothing_is_not_clean() -> None:
    assert not judge(CELLS["wrapper-crash/alone"], Runner(["false"])).clean


def test_the_command_exits_1_for_a_leak(trial: Trial) -> None:
    status, output = command(trial, "cancellation", "--only=straggler/*", "--", *STOCK.command)
    assert status == 1
    assert "left sleep" in output


def test_the_create_race_sees_a_stock_leak(testbed: Engines) -> None:
    docker = testbed("docker")
    assert isinstance(docker, DockerLike)
    assert race(STOCK, docker, [Shot(2, KILL)], patience=2)


def stock_violations(antics: tuple[str, ...], ending: Ending) -> str:
    workflow = Workflow((Step("tool", ENDLESS, antics),), chained=True)
    plan = Plan(0, "cwltool", workflow, ending, Moment("ready", 1, 0), cached=True)
    with Stage() as stage:
        return "; ".join(run_plan(plan, stage, plugin=False, patience=2).violations)


def test_chaos_sees_a_stock_leak() -> None:
    assert "the run left" in stock_violations((), KILL)


def test_chaos_sees_a_partial_result() -> None:
    # The tool gives up as if it had been told to, before the runner is signalled.
    assert "wrong outputs" in stock_violations(("exit 0",), TERM)


@pytest.mark.parametrize("flags", [[], ["--warm"]], ids=["command", "warm"])
def test_the_cwl_suite_reports_leaks_and_broken_tests(trial: Trial, flags: list[str]) -> None:
    suite = trial.mkdir("suite")
    shutil.copy(CASES / "straggler.cwl", suite)
    (suite / "job.json").write_text(json.dumps({"mark": "mark"}))
    entry = {"tool": "straggler.cwl", "job": "job.json", "tags": ["required"]}
    tests = [
        {**entry, "id": "lacking", "doc": "Not run.", "output": {}},
        {**entry, "id": "right", "doc": "Passes.", "output": {}},
        {**entry, "id": "wrong", "doc": "Fails.", "output": {"missing": 1}},
    ]
    (suite / "conformance_tests.yaml").write_text(json.dumps(tests))
    (suite / "needs-scripts.txt").write_text("lacking\n")
    baseline = trial.directory / "baseline.json"

    _, output = command(trial, "cwl_suite", suite, *flags, "--save-baseline", baseline)
    assert "straggler.cwl job.json: left" in output
    assert json.loads(baseline.read_text()) == {"right": "passed", "wrong": "failed"}

    baseline.write_text(json.dumps({"wrong": "passed"}))
    status, output = command(trial, "cwl_suite", suite, *flags, "--baseline", baseline)
    assert status == 1
    assert "1 pass on stock but not with the plugin\n  wrong" in output
