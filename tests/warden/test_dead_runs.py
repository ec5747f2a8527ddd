"""What a new run does about a run whose runner, warden and keepers were killed together."""

import json
import os

import pytest
from support import (
    READY,
    RUN,
    command,
    ended,
    hint,
    kill_all_of_ours,
    orphaned,
    shell,
    started,
    terminated,
    tool,
)

# The first run's tool needs the word to go. A later one fails if that tool is still there.
SLOW_TO_END = """
cd {home}
if mkdir first 2>/dev/null; then
  echo $$ >pid; trap 'touch notified; read word <gate; exit 1' TERM
  sleep 1000 & touch mark.ready.1; wait
fi
! grep -qs '^State:.[^Z]' /proc/$(cat pid)/status
"""


def dead_run(trial, *runner, **fields):
    os.mkfifo(trial.directory / "gate")
    argv = [
        *RUN,
        "--grace=1h",
        *runner,
        tool(trial, SLOW_TO_END.format(home=trial.directory), **fields),
    ]
    run = trial.start(argv)
    run.wait_ready()
    kill_all_of_ours(run, "_toil_worker")
    return run, argv


def let_it_end(trial, new, why):
    new.wait_until(lambda: f"which {why}" in new.stderr, "the message")
    new.wait_until((trial.directory / "notified").exists, "the notify signal")
    (trial.directory / "gate").write_text("go\n")


def test_one_with_the_same_cache_is_reaped_before_the_first_step(trial):
    old, argv = dead_run(trial, "cwltool", "--cachedir=cache")
    new = trial.start(argv)
    let_it_end(trial, new, "has the same cache")
    assert "reaped the dead run" in ended(new).stderr
    assert not old.wait_empty()


def test_a_teardown_command_runs_before_any_new_step(trial):
    old, _ = dead_run(trial, "cwltool", **hint(teardown=["touch", str(trial.directory / "down")]))
    new = shell(trial, "test -e down")
    let_it_end(trial, new, "has a teardown command")
    ended(new)
    assert not old.wait_empty()


def test_one_with_the_same_job_store_is_reaped_before_the_restart(trial, toil):
    old, argv = dead_run(trial, toil, "--jobStore=store", "--retryCount=0")
    new = trial.start([*argv[:-1], "--restart", argv[-1]])
    let_it_end(trial, new, "has the same job store")
    ended(new)
    assert not old.wait_empty()


@pytest.mark.parametrize("ending", ["TERM", "timeout"])
def test_the_wait_for_it_can_be_cancelled(trial, ending):
    dead_run(trial, "cwltool", **hint(teardown=["true"]))
    new = shell(trial, "touch ran", *(["--timeout=3"] if ending == "timeout" else []))
    if ending == "TERM":
        new.wait_until((trial.directory / "notified").exists, "the notify signal")
    outcome = terminated(new) if ending == "TERM" else ended(new, 124)
    assert "UNCONFIRMED" not in outcome.stderr
    assert not (trial.directory / "ran").exists()


def test_any_other_is_reaped_beside_the_run(trial):
    ((old, folder),) = orphaned(trial, 1, "--name=old")
    new = started(trial, f"sleep 1000 & {READY}; wait")
    new.wait_until(lambda: "reaped the dead run old: cleared 3" in new.stderr, "the message")
    assert not old.wait_empty()
    assert not folder.exists()
    terminated(new)


def test_any_other_neither_delays_the_run_nor_shows_in_its_verdict(trial):
    old, _ = dead_run(trial, "cwltool", "--cachedir=another")
    script = "until [ -e notified ]; do sleep 0.02; done"
    assert not ended(shell(trial, script, "--report=new.json")).stderr
    assert not json.loads((trial.directory / "new.json").read_text())["resources"]
    assert old.processes("sh"), "its tool still has most of an hour"


def test_the_next_reaper_goes_on_without_notifying_again(trial):
    script = f"trap 'echo got >>signals' TERM; {READY}; while :; do sleep 0.05; done"
    old = started(trial, script, "--grace=1h")
    kill_all_of_ours(old)
    ended(shell(trial, "until [ -e signals ]; do sleep 0.02; done"))
    command(trial, "reap", "--grace=0.5")
    assert not old.wait_empty()
    assert (trial.directory / "signals").read_text() == "got\n"
