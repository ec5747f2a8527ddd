"""Under Toil, the finished steps' outputs are in the job store."""

import signal

import pytest
from support import RUN, as_json, ended, reports, tool

SMALL = ["--defaultMemory=10M", "--defaultDisk=1M"]


def cancelled(trial, toil, ending, *flags, ours=()):
    script = f"echo half >out.txt; touch {trial.mark}.ready.1; sleep 1000"
    run = trial.start([*RUN, *ours, toil, *SMALL, "--jobStore=store", *flags, tool(trial, script)])
    run.wait_ready()
    run.signal(ending)
    assert not run.wait_empty()
    return run


def test_the_leader_names_what_its_worker_kept_and_says_how_to_resume(trial, toil):
    stderr = cancelled(trial, toil, signal.SIGTERM).stderr
    (entry,) = reports(trial)[-1]["kept_outputs"]
    assert entry["host"] == reports(trial)[-1]["run"]["host"]
    assert f"step {entry['step']}: {entry['path']} (" in stderr
    assert f"{trial.directory}/store --restart" in stderr
    (row,) = as_json(trial, "prune", "./store", "--yes")["directories"]
    assert (row["path"], row["state"]) == (entry["path"], "removed")
    assert list(trial.tmp.iterdir()) == []


@pytest.mark.parametrize("flags", [[], ["--no-keep-outputs"]])
def test_a_killed_leader_leaves_only_what_is_kept(trial, toil, flags):
    cancelled(trial, toil, signal.SIGKILL, ours=flags)
    left = [[file.name for file in path.iterdir()] for path in trial.tmp.iterdir()]
    assert left == ([] if flags else [["out.txt"]])


def test_a_hang_up_leaves_the_job_store_as_stock_does(trial, toil):
    cancelled(trial, toil, signal.SIGHUP, "--clean=always")
    assert (trial.directory / "store").exists()


def test_a_finished_run_leaves_no_scratch(trial, toil):
    ended(trial.start([*RUN, toil, *SMALL, tool(trial, "true")]))
    assert list(trial.tmp.iterdir()) == []
