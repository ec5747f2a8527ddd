"""Two things go wrong at once, each to one of our own processes."""

import itertools
import json
import signal
import time

import pytest
from support import DAEMON, ended, python, reports, shell, wait_after_exit

# It logs the time of each TERM, and so does a child that has left its group and lost its parent.
TOOL = """
import os, signal, sys, time
name = sys.argv[1]
if os.fork() == 0:
    os.setsid()
    if os.fork():
        os._exit(0)
    name += "-daemon"
else:
    os.wait()
log = open(name, "w", buffering=1)
signal.signal(signal.SIGTERM, lambda *_: print(time.time(), file=log))
open(f"{name}.ready.{os.getpid()}", "w").close()
while True:
    signal.pause()
"""
TWO_STEPS = """
    import sys, cwl_cleanup
    cwl_cleanup.enable(grace=sys.argv[1])
    with cwl_cleanup.Scope(grace=sys.argv[1]) as scope:
        for process in [scope.spawn([sys.executable, "tool.py", name]) for name in "ab"]:
            process.wait()
"""


class TwoSteps:
    def __init__(self, trial, grace):
        trial.write("tool.py", TOOL)
        self.trial, self.run = trial, python(trial, TWO_STEPS, str(grace))
        self.run.wait_ready(4)
        self.pids = {mark.name.split(".")[0]: int(mark.suffix[1:]) for mark in self.run.marks()}
        by_pid = {process.pid: process for process in self.run.processes()}
        self.ours = {name: by_pid[by_pid[self.pids[name]].parent] for name in "ab"}
        self.ours["warden"] = by_pid[self.ours["a"].parent]
        self.ours["runner"] = by_pid[self.run.pid]

    def send(self, victim, number):
        self.run.signal_descendant(self.ours[victim], number)

    def terms(self, name):
        return [float(line) for line in (self.trial.directory / name).read_text().split()]

    def living(self):
        alive = {process.pid for process in self.run.processes() if not process.zombie}
        return {name for name, pid in self.pids.items() if pid in alive}


def test_each_step_of_two_killed_keepers_gets_one_signal_and_its_own_grace(trial):
    steps = TwoSteps(trial, grace=4)
    steps.send("a", signal.SIGKILL)
    steps.run.wait_until(lambda: steps.terms("a") and steps.terms("a-daemon"), "the first TERM")
    assert not steps.run.exited(within=2)
    assert steps.terms("b") == []
    began = time.time()
    steps.send("b", signal.SIGKILL)
    wait_after_exit(steps.run, lambda: not {"b", "b-daemon"} <= steps.living())
    assert time.time() - began >= 4
    ended(steps.run)
    assert [len(steps.terms(name)) for name in steps.pids] == [1] * 4
    assert not any(report["unconfirmed"] for report in reports(trial))


FAULTS = [(victim, n) for victim in ("a", "b", "warden") for n in ("SIGKILL", "SIGSTOP")]
PAIRS = [pair for pair in itertools.combinations(FAULTS, 2) if pair[0][0] != pair[1][0]]


@pytest.mark.parametrize("pair", PAIRS, ids=lambda pair: ", ".join(map(" ".join, pair)))
def test_a_cancel_leaves_nothing_after_any_two(trial, pair):
    steps = TwoSteps(trial, grace=0.3)

    def is_sampled():
        seen = "".join(path.read_text() for path in trial.registry.glob("live/*/seen.json"))
        return all(f"[{pid}," in seen for pid in steps.pids.values())

    steps.run.wait_until(is_sampled, "a sample")
    for victim, name in pair:
        steps.send(victim, signal.Signals[name])
    steps.run.signal(signal.SIGTERM)
    assert steps.run.wait().status is not None
    assert not steps.living()
    assert not any(report["unconfirmed"] for report in reports(trial))


IDLE_KEEPER = """
    import os, signal, subprocess, sys, threading, cwl_cleanup
    with cwl_cleanup.Scope(grace=1) as scope:
        other = scope.spawn(["sleep", "1000"])
        keeper = int(scope.spawn(["sh", "-c", "echo $PPID"], stdout=-1).communicate()[0])
        warden = int(open(f"/proc/{keeper}/stat").read().split()[3])
        victim = {"keeper": keeper, "warden": warden}[sys.argv[1]]
        os.kill(victim, signal.SIGSTOP)
        signal.signal(signal.SIGUSR1, lambda *_: scope.cancel())
        print(victim, flush=True)
        try:
            scope.spawn(["true", *["x" * 100_000] * 10])
            other.wait()
        except BaseException as error:
            print(repr(error))
"""


def blocked_in_spawn(trial, victim):
    """The command line is more than a socket holds, and its reader is stopped."""
    run = python(trial, IDLE_KEEPER, victim, max_files=200)  # Too few for a direct line.
    pid = int(run.wait_until(lambda: run.stdout, "the stop"))
    assert not run.exited(within=0.5)
    return run, next(process for process in run.processes() if process.pid == pid)


@pytest.mark.parametrize("victim", ["keeper", "warden"])
def test_a_full_socket_does_not_hold_up_a_cancel(trial, victim):
    run, _ = blocked_in_spawn(trial, victim)
    run.signal(signal.SIGUSR1)
    assert "Cancelled" in ended(run).stdout


@pytest.mark.parametrize(("victim", "raised"), [("keeper", "keeper died"), ("warden", "Cancelled")])
def test_spawn_raises_if_its_step_never_starts(trial, victim, raised):
    run, process = blocked_in_spawn(trial, victim)
    run.signal_descendant(process, signal.SIGKILL)
    outcome = run.wait()
    assert raised in outcome.stdout
    assert not [process for process in outcome.left if not process.zombie]


def test_with_neither_warden_nor_registry_the_runner_reports_that_it_cannot_tell(trial):
    refused = trial.mkdir("open-to-all")
    refused.chmod(0o777)
    run = shell(trial, DAEMON, "--report=report.json", env={"CWL_CLEANUP_DIR": str(refused)})
    run.wait_ready()
    (warden,) = run.processes("cwl-warden")
    run.signal_descendant(warden, signal.SIGKILL)
    assert "UNCONFIRMED: run" in run.wait().stderr
    assert not run.wait_empty()
    report = json.loads((trial.directory / "report.json").read_text())
    assert [doubt["kind"] for doubt in report["unconfirmed"]] == ["run"]
