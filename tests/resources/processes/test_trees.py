"""Any process tree must go, whatever it does and whichever of our processes is killed."""

import fcntl
import signal
import sys

import pytest
from support import READY, RUN, STUBBORN, ended, python, reports, shell, spared, terminated

# `cat` ends when the daemon closes the pipe, and by then it has left the group.
DETACH = '(cd / && env -i setsid sh -c "exec sleep 1000 >/dev/null 2>&1" </dev/null &) | cat'
THREAD_OUTLIVES_MAIN = (
    "import ctypes, threading, time; threading.Thread(target=time.sleep, args=[1000]).start(); "
    "open('mark.ready.1', 'w'); ctypes.CDLL(None).pthread_exit(0)"
)
HOP = (
    "import os\nopen('mark.ready.1', 'w')\nfor _ in range(10**5):\n"
    " os.fork() and os._exit(0)\n os.setsid()"
)
TREES = {
    "detached": f"{DETACH}; {READY}; exec sleep 1000",
    "stopped": f"sh -c 'kill -STOP $$' & {READY}; kill -STOP $$",
    "respawning": f"trap '' TERM; {READY}; while :; do setsid sleep 1000 & sleep 0.02; done",
    "handler detaches": f"trap '{DETACH}; exit' TERM; sleep 1000 & {READY}; wait",
    "main thread gone": f'{sys.executable} -c "{THREAD_OUTLIVES_MAIN}" & wait',
    "new pid and session all the time": f'{sys.executable} -c "{HOP}"; exec sleep 1000',
}
FALLBACKS = ["", "no-pidfd,no-loadavg"]


@pytest.mark.parametrize("forced", FALLBACKS)
@pytest.mark.parametrize("ending", [signal.SIGQUIT, signal.SIGKILL])
@pytest.mark.parametrize("tree", TREES)
def test_the_tree_goes(trial, tree, ending, forced):
    run = shell(trial, TREES[tree], "--grace=0.3", env={"_CWL_CLEANUP_FORCE": forced})
    run.wait_ready()
    if ending == signal.SIGKILL:
        run.signal(ending, group=True)
        assert not run.wait_empty()
    else:
        terminated(run, ending)
    assert not reports(trial)[0]["unconfirmed"]
    assert not list(trial.registry.glob("live/*"))


def test_without_the_plugin_the_same_tree_stays(trial):
    run = trial.start(["sh", "-c", TREES["detached"]])
    run.wait_ready()
    run.signal(signal.SIGKILL, group=True)
    assert run.wait().left


@pytest.mark.parametrize("victim", ["cwl-keeper", "cwl-warden"])
def test_killing_one_of_ours_ends_the_step_and_fails_it(trial, victim):
    run = shell(trial, f"trap 'exit 0' TERM; {DETACH}; sleep 1000 & {READY}; wait")
    run.wait_ready()
    run.signal_descendant(run.processes(victim)[0], signal.SIGKILL)
    outcome = run.wait()
    assert outcome.status not in (0, None)
    assert not [process for process in outcome.left if not process.zombie]
    assert not list(trial.registry.glob("live/*"))


def test_a_stopped_warden_and_keeper_are_woken(trial):
    run = shell(trial, TREES["detached"])
    run.wait_ready()
    for process in run.processes("cwl-warden") + run.processes("cwl-keeper"):
        run.signal_descendant(process, signal.SIGSTOP)
    terminated(run)


def test_the_notify_signal_comes_once_and_a_handlers_children_finish(trial):
    handler = "echo got >>signals; sleep 0.5 && echo done >saved; exit"
    run = shell(trial, f"trap '{handler}' USR1; sleep 1000 & {READY}; wait", "--signal=usr1")
    run.wait_ready()
    run.signal(signal.SIGINT, group=True)
    ended(run, -signal.SIGINT)
    assert (trial.directory / "signals").read_text() == "got\n"
    assert (trial.directory / "saved").exists()


def test_a_stopped_tool_is_continued_so_that_its_handler_runs(trial):
    run = shell(trial, "trap 'touch saved; exit' TERM; kill -STOP $$")
    run.wait_until(lambda: any(p.state == "T" for p in run.processes("sh")), "a stopped tool")
    terminated(run)
    assert (trial.directory / "saved").exists()


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_helper_is_continued_to_serve_the_tools_handler(trial, ending):
    helper = "cp /bin/sh squashfuse; setsid ./squashfuse -c 'kill -STOP $$; echo data >files' &"
    run = shell(trial, f"mkfifo files; trap 'cat files >saved; exit' TERM; {helper} wait")
    run.wait_until(lambda: [p for p in run.processes("squashfuse") if p.state == "T"], "its stop")
    run.signal(ending)
    assert not run.wait_empty()
    assert (trial.directory / "saved").read_text() == "data\n"


def test_job_control_does_not_reach_a_step_in_its_grace_period(trial):
    source = """import signal
heard = {signal.SIGTERM, signal.SIGCONT, signal.SIGTSTP}
signal.signal(signal.SIGTERM, print)  # Without a handler, it would be expected to simply die.
signal.pthread_sigmask(signal.SIG_BLOCK, heard)
print("ready", flush=True)
while True:
    print(signal.sigwait(heard).name, flush=True)
"""
    run = trial.start([*RUN, "--grace=5", sys.executable, "-c", source])
    run.wait_line("ready")
    run.signal(signal.SIGTERM)
    run.wait_line("SIGCONT")
    run.signal(signal.SIGTSTP)
    assert ended(run, 128 + signal.SIGTERM).stdout.split() == ["ready", "SIGTERM", "SIGCONT"]


def test_a_tools_kill_0_reaches_neither_keeper_nor_runner(trial):
    source = """
        import cwl_cleanup
        with cwl_cleanup.Scope() as scope:
            print(scope.spawn(["sh", "-c", "kill -KILL 0"]).wait(), scope.spawn(["true"]).wait())
    """
    assert ended(python(trial, source)).stdout == "-9 0\n"


def test_a_signal_to_every_process_is_a_cancel_though_the_tool_exits_0(trial):
    run = shell(trial, f"trap 'exit 0' TERM; sleep 1000 & {READY}; wait")
    run.wait_ready()
    for process in run.processes("cwl-keeper") + run.processes("sh"):
        run.signal_descendant(process, signal.SIGTERM)
    ended(run, 128 + signal.SIGTERM)


def test_keepers_survive_usr1_and_usr2(trial):
    run = shell(trial, f"mkfifo gate; {READY}; read word <gate")
    run.wait_ready()
    for process in run.processes("cwl-keeper") + run.processes("cwl-warden"):
        run.signal_descendant(process, signal.SIGUSR1)
        run.signal_descendant(process, signal.SIGUSR2)
    (trial.directory / "gate").write_text("go\n")
    ended(run, 0)


def test_nested_runs_notify_the_tool_once_and_leave_nothing(trial):
    script = f"trap 'echo got >>signals' TERM; {READY}; while :; do sleep 0.05; done"
    run = trial.start([*RUN, "--grace=0.5", *RUN, "--grace=1000", "sh", "-c", script])
    run.wait_ready()
    terminated(run)
    assert (trial.directory / "signals").read_text() == "got\n"
    assert not list(trial.registry.glob("live/*")), "the inner warden must be left to finish"


def test_a_spared_daemon_stays_and_is_reported(trial):
    daemon = (
        "cp /bin/sleep ssh-agent; "
        "./ssh-agent 1000 & until grep -q ssh-agent /proc/$!/comm; do :; done"
    )
    run = shell(trial, f"{daemon}; sleep 1000 & {READY}; wait")
    run.wait_ready()
    run.signal(signal.SIGTERM)
    assert [process.name for process in run.wait().left] == ["ssh-agent"]
    assert spared(trial) == ["ssh-agent"]


def test_a_keeper_does_not_wake_while_its_step_runs(trial):
    run = shell(trial, STUBBORN, "--grace=0")
    run.wait_until(lambda: list(trial.registry.glob("live/*/seen.json")), "a sample")
    (keeper,) = run.processes("cwl-keeper")

    def switches():
        with open(f"/proc/{keeper.pid}/status") as status:
            return [line for line in status if "ctxt_switches" in line]

    run.wait_until(lambda: run.processes("cwl-keeper")[0].state == "S", "a sleeping keeper")
    before = switches()
    assert not run.exited(within=1.5)
    assert switches() == before


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_portable_back_end_remembers_a_child_that_it_has_seen(trial, ending):
    script = f"mkfifo gate; (setsid sleep 1000 & read word <gate); {READY}; exec sleep 1000"
    run = shell(trial, script, env={"_CWL_CLEANUP_FORCE": "portable"})
    sleeper = run.wait_until(lambda: run.processes("sleep"), "the child")[0]

    def is_on_record():
        return any(
            f"[{sleeper.pid}," in p.read_text() for p in trial.registry.glob("live/*/keeper-*.json")
        )

    run.wait_until(is_on_record, "the child being seen")
    (trial.directory / "gate").write_text("go\n")
    run.wait_ready()
    run.signal(ending)
    assert not run.wait_empty()


def test_a_spared_daemon_hides_no_process_that_keeps_forking(trial):
    script = (
        f'setsid tail -f /dev/null & exec 9>held; flock 9; {sys.executable} -c "{HOP}"; sleep 1000'
    )
    run = shell(trial, script, "--grace=0.3", "--spare=tail")
    run.wait_until(lambda: run.marks() and run.processes("tail"), "both")
    run.signal(signal.SIGTERM)
    run.wait()
    with open(trial.directory / "held") as held:  # our own scan would miss it just the same
        fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
    assert [process.name for process in run.processes()] == ["tail"]


def test_a_signal_to_the_group_does_not_stop_the_runner_standing_in_for_its_warden(trial):
    run = shell(trial, STUBBORN, "--grace=2")
    run.wait_ready()
    run.signal_descendant(run.processes("cwl-warden")[0], signal.SIGKILL)
    while not run.exited(within=0.005):
        run.signal(signal.SIGTERM, group=True)
    assert not [process for process in run.wait().left if not process.zombie]
    assert not list(trial.registry.glob("live/*"))
