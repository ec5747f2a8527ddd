"""A cache entry stays locked until its step is gone, and only what stock deletes of it goes."""

import itertools
import os
import signal

import pytest
from support import RUN, ended, tool, wait_after_exit

from conformance.harness import Trial

RESULT = {"r": {"type": "File", "outputBinding": {"glob": "result.txt"}}}
OURS = ("runner", "warden", "keeper")
SUBSETS = [subset for size in (1, 2, 3) for subset in itertools.combinations(OURS, size)]


def waits_for_a_lock(run):
    with open("/proc/locks") as locks:
        return any("->" in line and f" {run.pid} " in line for line in locks)


def flushes_late(trial):
    """On TERM the first run's tool waits for the test's word, and then writes half a result."""
    mark = trial.mark
    flush = (
        f"echo >{mark}.notified; until [ -e {mark}.go ]; do sleep 0.05; done; "
        "echo half >$HOME/result.txt; exit 1"
    )
    first = f"trap '{flush}' TERM; sleep 1000 & touch {mark}.ready.$PPID; wait"
    script = f"if mkdir {mark}.first; then {first}; fi; echo whole >result.txt; touch {mark}.second"
    return tool(trial, script, outputs=RESULT)


def kill(run, names):
    processes = {process.pid: process for process in run.processes()}
    found = {
        "runner": processes[run.pid],
        "warden": run.processes("cwl-warden")[0],
        "keeper": processes[int(run.marks()[0].suffix[1:])],
    }
    # Children go first, because the kernel continues a stopped group whose parent has died.
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for name in reversed(names):
            run.signal_descendant(found[name], number)


@pytest.mark.parametrize(
    ("killed", "prefix"),
    [*((subset, RUN) for subset in SUBSETS), *((subset, []) for subset in SUBSETS[:-1])],
    ids=lambda words: "+".join(words) or "stock",
)
def test_a_waiting_run_starts_only_when_the_killed_ones_step_is_gone(trial, killed, prefix):
    command = ["cwltool", "--cachedir=cache", flushes_late(trial)]
    first = trial.start([*RUN, "--grace=1h", *command])
    first.wait_ready()
    second = trial.start([*prefix, *command])
    second.wait_until(lambda: waits_for_a_lock(second), "a wait for the lock")
    kill(first, killed)
    second.wait_until((trial.directory / "mark.notified").exists, "the first tool's TERM")
    assert killed == OURS or waits_for_a_lock(second)
    assert not (trial.directory / "mark.second").exists()
    trial.write("mark.go", "")
    assert second.wait().status == 0, second.stderr
    wait_after_exit(first, lambda: not first.processes("sh"))
    (result,) = trial.directory.glob("cache/*/result.txt")
    assert result.read_text() == "whole\n"


def finished_entry(trial, script):
    """The command, and its entry, which is no longer a hit."""
    argv = [*RUN, "cwltool", "--cachedir=cache", tool(trial, script)]
    ended(trial.start(argv))
    (status,) = trial.directory.glob("cache/*.status")
    status.write_text("")
    return argv, status.with_suffix("")


def set_aside(trial, outcome):
    (aside,) = trial.directory.glob("cache/*.unremovable-*")
    assert f"could not remove an old cache entry; it is now {aside}" in outcome.stderr
    return aside


def test_a_write_protected_entry_is_set_aside_as_it_is(ordinary_user):
    with Trial(ordinary_user) as trial:
        argv, entry = finished_entry(trial, "mkdir db; echo $$ >db/f")
        before = (entry / "db/f").read_text()
        for path in (entry / "db", entry):
            path.chmod(0o555)
        aside = set_aside(trial, ended(trial.start(argv)))
        assert (aside / "db/f").read_text() == before != (entry / "db/f").read_text()
        assert [path.stat().st_mode & 0o777 for path in (aside, aside / "db")] == [0o555, 0o555]


def test_what_stock_deletes_of_an_entry_goes(ordinary_user):
    with Trial(ordinary_user) as trial:
        argv, _ = finished_entry(trial, "mkdir db; touch plain db/f; chmod 555 db")
        aside = set_aside(trial, ended(trial.start(argv)))
        assert sorted(path.name for path in aside.rglob("*")) == ["db", "f"]


@pytest.mark.skipif(os.geteuid() != 0, reason="this needs a file of another user")
def test_a_rerun_works_though_a_container_left_roots_files(ordinary_user):
    with Trial(ordinary_user) as trial:
        argv, entry = finished_entry(trial, "true")
        (entry / "roots/inner").mkdir(parents=True)
        assert (set_aside(trial, ended(trial.start(argv))) / "roots/inner").exists()
