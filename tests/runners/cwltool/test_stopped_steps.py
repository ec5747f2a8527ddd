"""A step that we stop fails and is not cached, and its outputs are collected as on stock."""

import json
import signal
from pathlib import Path

import pytest
from support import RUN, command, ended, reports, tool, workflow

LIMIT = {"ToolTimeLimit": {"timelimit": 2}}
OUT = {"out": {"type": "File", "outputBinding": {"glob": "checkpoint"}}}
WRITER = "echo state >checkpoint; while :; do echo >>checkpoint; sleep 0.05; done &"


def saves(status):
    return f"trap 'kill $!; echo state >checkpoint; exit {status}' TERM; sleep 1000 & wait"


def in_workflow(trial, document):
    after = tool(trial, f"touch {trial.mark}.after", "after.cwl", inputs={"f": "File"})
    steps = {
        "saves": {"run": str(document), "in": [], "out": ["out"]},
        "after": {"run": str(after), "in": {"f": "saves/out"}, "out": []},
    }
    return workflow(trial, steps, outputs={"out": {"type": "File", "outputSource": "saves/out"}})


def kept_files(trial):
    """What is in each directory that a report calls kept. It raises if one is not there."""
    paths = {path for report in reports(trial) for path in report["kept"]}
    return [sorted(file.name for file in Path(path).iterdir()) for path in paths]


@pytest.mark.parametrize("is_cached", [False, True])
@pytest.mark.parametrize("is_workflow", [False, True])
def test_a_time_limit_delivers_what_stock_does(trial, is_workflow, is_cached):
    document = tool(trial, saves(1), outputs=OUT, requirements=LIMIT)
    document = in_workflow(trial, document) if is_workflow else document
    runs = {
        name: trial.start(
            [*ours, "cwltool", f"--outdir={name}", *[f"--cachedir=c{name}"] * is_cached, document]
        )
        for name, ours in (("stock", []), ("ours", RUN))
    }
    stock, ours = runs["stock"].wait(), ended(runs["ours"], 1)
    assert (stock.status, stock.stdout.replace("/stock/", "/ours/")) == (1, ours.stdout)
    assert (trial.directory / "ours/checkpoint").read_text() == "state\n"
    assert kept_files(trial) == [["checkpoint"]] * is_cached
    assert not list(trial.tmp.iterdir())


@pytest.mark.parametrize(("status", "codes"), [(0, []), (3, [0, 3])])
def test_no_exit_code_makes_it_a_success(trial, status, codes):
    document = tool(trial, saves(status), outputs=OUT, requirements=LIMIT, successCodes=codes)
    run = trial.start([*RUN, "cwltool", "--cachedir=cache", in_workflow(trial, document)])
    outcome = ended(run, 1)
    assert json.loads(outcome.stdout)["out"]["size"] == len("state\n")
    assert f"[job saves] exited with status: {status}" in outcome.stderr
    assert "completed success" not in outcome.stderr
    assert [path.read_text() for path in trial.directory.glob("cache/*.status")] == [
        "permanentFail"
    ]
    assert not list(trial.directory.glob("*.after"))


@pytest.mark.parametrize("flags", [[], ["--fail-fast", "cwltool", "--parallel"]])
def test_the_output_of_a_writer_that_is_cut_off_is_delivered(trial, flags):
    document = in_workflow(trial, tool(trial, WRITER, outputs=OUT))
    run = trial.start([*RUN, "--linger=0.5", "--grace=1", *(flags or ["cwltool"]), document])
    assert "had to be cut off" in ended(run, 1).stderr
    assert (trial.directory / "checkpoint").read_text().startswith("state\n")
    assert not list(trial.tmp.iterdir())


def test_the_output_of_a_step_whose_keeper_dies_is_delivered(trial):
    script = f"echo state >checkpoint; touch {trial.mark}.ready.$PPID; sleep 1000"
    run = trial.start([*RUN, "cwltool", tool(trial, script, outputs=OUT, successCodes=[-9, -15])])
    run.wait_ready()
    (keeper,) = (p for p in run.processes() if f".{p.pid}" == run.marks()[0].suffix)
    run.signal_descendant(keeper, signal.SIGKILL)
    assert "SIGKILL" not in ended(run, 1).stderr, "the tool got TERM, and nobody saw how it ended"
    assert (trial.directory / "checkpoint").read_text() == "state\n"
    assert kept_files(trial) == []


@pytest.mark.parametrize(("script", "needs"), [(saves(0), LIMIT), (WRITER, {})])
def test_under_toil_the_outputs_are_kept_as_toil_stores_none(trial, toil, script, needs):
    document = tool(trial, script, outputs=OUT, requirements=needs)
    flags = ["--jobStore=store", "--retryCount=0"]
    outcome = ended(trial.start([*RUN, "--linger=0.5", "--grace=1", toil, *flags, document]), 1)
    assert kept_files(trial) == [["checkpoint"]]
    (checkpoint,) = trial.tmp.rglob("checkpoint")
    assert f": {checkpoint.parent} (" in outcome.stderr
    command(trial, "prune", "--yes")
    assert not checkpoint.parent.exists()
