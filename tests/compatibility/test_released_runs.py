"""Today's commands on real runs that an earlier release began, once the package is upgraded."""

import shutil
import signal
from pathlib import Path

import pytest
import releases
import scenarios
from support import RUN, as_json, ended, kill_all_of_ours, tool

import cwl_cleanup

STUBBORN = "trap '' TERM; echo half >out.txt; sleep 1000 & touch {mark}.ready.1; wait"


@pytest.fixture
def installed(trial, released):
    """The environment in which a process imports the trial's own copy of the release."""
    shutil.copytree(released["PYTHONPATH"], trial.directory / "installed")
    return {"PYTHONPATH": str(trial.directory / "installed")}


def upgrade(trial, run):
    """As pip does it: the old files are gone, and today's are at the same path."""
    package = trial.directory / "installed/cwl_cleanup"
    assert str(package.parent) in run.processes("cwl-warden")[0].command, "this is not the release"
    shutil.rmtree(package)
    shutil.copytree(Path(cwl_cleanup.__file__).parent, package)


def begin(trial, installed, runner):
    """A run of the release, with a long grace period and a tool that only KILL ends."""
    script = STUBBORN.format(mark=trial.mark)
    argv = ["cwltool", tool(trial, script)] if runner == "cwltool" else ["sh", "-c", script]
    run = trial.start([*RUN, "--grace=1000", "--name=old", *argv], installed)
    run.wait_ready()
    return run


def check(trial, report, cause):
    assert (report["run"]["name"], report["cause"]["kind"]) == ("old", cause)
    assert report["unconfirmed"] == []
    assert [r["ended_by"] for r in report["resources"] if r["kind"] == "process"] == ["kill"]
    assert not any(trial.registry.glob("live/*"))


@pytest.mark.parametrize("runner", ["sh", "cwltool"])
def test_a_live_run_is_shown_left_by_reap_and_cancelled(trial, installed, runner):
    run = begin(trial, installed, runner)
    upgrade(trial, run)
    (shown,) = as_json(trial, "ps")["runs"]
    assert (shown["name"], shown["state"]) == ("old", "live")
    assert "sleep" in {process["name"] for process in shown["steps"][0]["processes"]}
    assert as_json(trial, "reap")["runs"] == []
    check(trial, as_json(trial, "cancel", "--grace=0.1", "old"), "request")
    ended(run, -signal.SIGTERM)


@pytest.mark.parametrize(("runner", "by"), [("sh", "cancel"), ("cwltool", "reap")])
def test_a_dead_run_is_shown_and_ended(trial, installed, runner, by):
    run = begin(trial, installed, runner)
    run.wait_until(lambda: scenarios.mentions(trial, "seen.json", "processes"), "a sample")
    upgrade(trial, run)
    kill_all_of_ours(run)
    assert run.processes("sleep")
    assert [shown["state"] for shown in as_json(trial, "ps")["runs"]] == ["orphaned"]
    if by == "cancel":
        check(trial, as_json(trial, "cancel", "--grace=0.1", "old"), "runner-died")
    else:
        (report,) = as_json(trial, "reap", "--grace=0.1")["runs"]
        check(trial, report, "runner-died")
        assert [(Path(path) / "out.txt").read_text() for path in report["kept"]] == ["half\n"]
    assert not [process for process in run.processes() if not process.zombie]


def test_prune_removes_what_the_release_kept_if_it_has_a_proof(trial, release, installed):
    run = begin(trial, installed, "cwltool")
    (kept,) = as_json(trial, "cancel", "--grace=0", "old")["kept"]
    run.wait()
    has_proof = release != releases.FIRST
    (row,) = as_json(trial, "prune", "old", "--yes")["directories"]
    assert (row["path"], row["state"]) == (kept, "removed" if has_proof else "left")
    assert Path(kept).exists() != has_proof


def test_a_toil_leader_is_cancelled_by_its_job_store(trial, toil, installed):
    env = scenarios.stand_ins(trial)
    run = scenarios.toil_leader(trial, env | installed)
    run.wait_ready()
    report = as_json(trial, "cancel", "./store", env=env)
    assert [each["state"] for each in report["acknowledgements"]] == ["acknowledged"]
    ended(run, -signal.SIGTERM)
