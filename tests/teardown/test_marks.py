"""`reap` finds a step's processes by the mark that they inherit, though nobody ever saw them."""

import fcntl
import json
import sys

import pytest
from support import (
    READY,
    RUN,
    command,
    ended,
    kill_all_of_ours,
    no_engines,
    shell,
    started,
    tool,
)

DETACH = "(cd / && env -i setsid sh -c 'exec sleep 1000 >/dev/null 2>&1' &) | cat"
WAITS = f"{READY}; exec sleep 1000"


def kill_unseen(trial, run):
    """As if all of ours had been killed before the runner's first sample."""
    kill_all_of_ours(run)
    for sample in trial.registry.glob("live/*/seen.json"):
        sample.unlink()


def names(run):
    return sorted(process.name for process in run.processes() if not process.zombie)


def test_a_detached_process_goes_and_another_runs_stays(trial):
    other, run = started(trial, f"{DETACH}; {WAITS}"), started(trial, f"{DETACH}; {WAITS}")
    bystander = trial.start(["sleep", "1000"])
    kill_unseen(trial, run)
    assert "cleared 2 processes" in command(trial, "reap").stdout
    assert not run.wait_empty(5)
    assert len(other.processes("sleep")) == 2
    assert not bystander.exited()


def test_without_the_mark_it_would_be_missed(trial):
    run = started(trial, f"{DETACH}; {WAITS}")
    kill_unseen(trial, run)
    (entry,) = trial.registry.glob("live/*/keeper-*.json")
    data = json.loads(entry.read_text())
    del data["step"]["mark"]
    entry.write_text(json.dumps(data))
    command(trial, "reap")
    assert names(run) == ["sleep"]


@pytest.mark.parametrize("life", [0, 0.002, 0.02])
def test_one_that_keeps_forking_is_ended_or_named(trial, life):
    hop = (
        "import os, time\nopen('mark.ready.1', 'w')\nfor _ in range(10**5):\n"
        f" os.fork() and os._exit(0)\n os.setsid()\n time.sleep({life})"
    )
    script = f'exec 9>held; flock 9; {sys.executable} -c "{hop}"; exec sleep 1000 9>&-'
    run = shell(trial, script, "--grace=0.3")
    run.wait_ready()
    kill_unseen(trial, run)
    reap = trial.start(["cwl-cleanup", "reap", "--json"], no_engines(trial)).wait()
    if not json.loads(reap.stdout)["unconfirmed"]:
        with open(trial.directory / "held") as held:  # A scan of ours could miss it just the same.
            fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_the_outer_run_knows_a_nested_runs_processes(trial):
    inner = ["env", f"CWL_CLEANUP_DIR={trial.directory}/inner", *RUN]
    run = trial.start([*RUN, *inner, "sh", "-c", f"{DETACH}; {WAITS}"])
    run.wait_ready()
    kill_unseen(trial, run)
    command(trial, "reap")
    assert not run.wait_empty(5)


def test_a_nested_run_does_not_take_its_outer_steps_processes(trial):
    inner = f"CWL_CLEANUP_DIR=inner cwl-cleanup run sh -c '{WAITS}'"
    run = started(trial, f"{DETACH}; ({inner} &); exec tail -f /dev/null")
    kill_all_of_ours(run)
    env = {"CWL_CLEANUP_DIR": "inner", **no_engines(trial)}
    assert "cleared 1 process" in command(trial, "reap", env=env).stdout
    assert names(run) == ["sleep", "tail"]


def test_a_spared_daemon_stays_though_it_has_the_mark(trial):
    daemon = "cp /bin/sleep ssh-agent; " + DETACH.replace("exec sleep", "exec $0").replace(
        "' &", "' $OLDPWD/ssh-agent &"
    )
    run = started(trial, f"{daemon}; {DETACH}; {WAITS}")
    run.wait_until(lambda: run.processes("ssh-agent"), "the daemon")
    kill_unseen(trial, run)
    assert "spared ssh-agent" in command(trial, "reap").stdout
    assert names(run) == ["ssh-agent"]


@pytest.mark.parametrize("how", ["low hard limit", "reset"])
def test_an_unmarked_process_in_the_steps_directory_is_named_and_left(trial, how):
    reset = "prlimit --pid $$ --locks=unlimited; " * (how == "reset")
    detach = DETACH.replace("cd / && ", "")
    document = tool(trial, f"{reset}{detach}; touch {trial.mark}.ready.1; exec sleep 1000")
    limit = ["prlimit", "--locks=100:100"] * (how != "reset")
    run = trial.start([*limit, *RUN, "cwltool", document])
    run.wait_ready()
    kill_unseen(trial, run)
    assert "not proved ours" in command(trial, "reap", status=3).stdout
    assert names(run) == ["sleep"]


def test_a_tool_sees_the_mark_as_its_soft_limit_and_the_hard_one_as_it_was(trial):
    line = ended(shell(trial, "grep locks /proc/self/limits")).stdout.split()
    assert (int(line[3]) > 2**60, line[4]) == (True, "unlimited")
