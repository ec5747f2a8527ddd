"""Each process gets one notify signal, at a moment when it can use it."""

import ctypes
import functools
import json
import os
import signal
import sys

import pytest
from support import RUN, ended, kill_all_of_ours, no_engines, python, reports, terminated, tool

# A tree of processes, each of which writes down every signal that it gets, and when. The argument
# says how each of them, from the top down, answers: it `stays`, or `leaves` when the file `go` is
# there, or `dies` as it has no handler, or is `deaf` to INT.
TREE = """
import os, signal, sys, time
def log(text):
    with open("signals", "a") as file:
        file.write(f"{depth} {text} {time.monotonic()}\\n")
manners, depth = sys.argv[1].split(), 0
while depth + 1 < len(manners) and os.fork() == 0:
    depth += 1
manner, heard = manners[depth], []
for number in (signal.SIGINT, signal.SIGTERM):
    handler = lambda number, _: (log(signal.Signals(number).name), heard.append(number))
    signal.signal(number, signal.SIG_DFL if manner == "dies" else handler)
if manner == "deaf":
    signal.signal(signal.SIGINT, signal.SIG_IGN)
open(f"mark.ready.{depth}", "w")
while manner == "stays" or not (heard and os.path.exists("go")):
    time.sleep(0.01)
log("exit")
"""


def tree(trial, manners, *flags):
    run = trial.start([*RUN, *flags, sys.executable, "-S", trial.write("tree.py", TREE), manners])
    run.wait_ready(len(manners.split()))
    return run


def log(trial):
    path = trial.directory / "signals"
    return [line.split() for line in path.read_text().splitlines()] if path.exists() else []


def events(trial):
    return [f"{depth} {what}" for depth, what, _ in log(trial)]


# The keeper's own code. Its look at the tree is out of date by the time that it sends the signal,
# as when it was stopped or starved in between.
AFTER_A_STALE_LOOK = """
    import os, subprocess, sys
    from cwl_cleanup.core.settings import Settings
    from cwl_cleanup.core.states import Grace
    from cwl_cleanup.core.steps import StepSpec
    from cwl_cleanup.system import system
    from cwl_cleanup.system.reactor import Reactor
    from cwl_cleanup.teardown.step import StepTeardown

    async def keep():
        tree = system.new_tree(reactor)
        script = 'read _; exec "$0" -S tree.py "dies stays"'
        child = tree.spawn(["sh", "-c", script, sys.executable], None, True, stdin=subprocess.PIPE)
        seen = tree.members()
        child.stdin.close()
        await reactor.until(lambda: os.path.exists("mark.ready.1"), every=0.01)
        await tree.notify(seen, [], "SIGTERM")
        await reactor.until(lambda: os.path.exists("signals") and child.returncode, every=0.01)
        step = StepSpec.tool(Settings()).to_record(1, "tool")
        teardown = StepTeardown(reactor, tree, step, None, lambda findings: None)
        teardown.notified = seen
        await teardown.run(Grace(reactor.clock, 1), unfinished=True)

    if os.fork():  # A keeper changes its group, which the leader of a session may not.
        sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
    reactor = Reactor()
    system.become("keeper", reactor, lambda name: None)
    reactor.run(keep())
"""


def test_a_child_that_was_born_between_the_look_and_the_signal_is_notified_once(trial):
    trial.write("tree.py", TREE)
    ended(python(trial, AFTER_A_STALE_LOOK))
    assert events(trial) == ["1 SIGTERM"]


SAVED_BEFORE_THE_SIGNAL = """
    import os, sys, time
    from cwl_cleanup.core.settings import Settings
    from cwl_cleanup.core.states import Grace
    from cwl_cleanup.core.steps import StepSpec
    from cwl_cleanup.system import system
    from cwl_cleanup.system.reactor import Reactor
    from cwl_cleanup.teardown.step import StepTeardown

    async def keep():
        tree = system.new_tree(reactor)
        daemon = tree.spawn(["tail", "-f", "/dev/null"], None, True)
        tree.spawn(["sleep", "1000"], None, True)
        step = StepSpec.tool(Settings())._replace(spare=["tail"]).to_record(1, "tool")

        def save(findings):  # The first time, it is because the daemon has been found.
            print(round((step["notice"]["until"] - time.time()) / 3600))

        await StepTeardown(reactor, tree, step, None, save).run(Grace(reactor.clock, 3600), True)
        daemon.kill()
        daemon.wait()

    if os.fork():
        sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
    reactor = Reactor()
    system.become("keeper", reactor, lambda name: None)
    reactor.run(keep())
"""


def test_every_record_that_a_successor_could_find_has_the_whole_grace_period(trial):
    hours_left = ended(python(trial, SAVED_BEFORE_THE_SIGNAL)).stdout.split()
    assert len(hours_left) > 1 and set(hours_left) == {"1"}


def test_a_handlers_descendants_wait_until_it_has_gone(trial):
    run = tree(trial, "leaves dies leaves", "--grace=1h")
    run.signal(signal.SIGTERM)
    run.wait_until(lambda: events(trial), "the first signal")
    assert len([p for p in run.processes() if p.name.startswith("python")]) == 3
    trial.write("go", "")
    ended(run, 143)
    assert events(trial) == ["0 SIGTERM", "0 exit", "2 SIGTERM", "2 exit"]


def test_they_are_notified_at_half_of_the_grace_period_if_it_stays(trial):
    trial.write("go", "")
    terminated(tree(trial, "stays leaves", "--grace=3"))
    assert events(trial) == ["0 SIGTERM", "1 SIGTERM", "1 exit"]
    (outcome,) = reports(trial)[0]["resources"]
    first, second, kill, _ = (event["at"] for event in outcome["events"])
    assert first + 1 < second < kill


@pytest.mark.parametrize("parent", ["trap 'exit 1' TERM; {}; :", "{}; :"])
def test_a_shell_holds_nobody_up(trial, parent):
    trial.write("go", "")
    child = f"{sys.executable} -S {trial.write('tree.py', TREE)} leaves"
    run = trial.start([*RUN, "--grace=1h", "bash", "-c", parent.format(child)])
    run.wait_ready()
    terminated(run)
    assert events(trial) == ["0 SIGTERM", "0 exit"]


def test_what_a_handler_starts_in_order_to_save_is_not_notified(trial):
    source = """import signal, subprocess, sys
worker = subprocess.Popen(["sleep", "1000"])
save = f"while grep -qs '^State:.[^Z]' /proc/{worker.pid}/status; do sleep 0.05; done; touch saved"
signal.signal(signal.SIGTERM, lambda *_: sys.exit(subprocess.call(["sh", "-c", save])))
print("ready", flush=True)
signal.pause()
"""
    run = trial.start([*RUN, "--grace=4", sys.executable, "-c", source])
    run.wait_line("ready")
    terminated(run)
    assert (trial.directory / "saved").exists()


def test_ctrl_c_is_the_notify_signal_of_all_but_those_that_ignore_it(trial, terminal):
    trial.write("go", "")
    script = trial.write("tree.py", TREE)
    terminal.type(f"cwl-cleanup run --grace=1h {sys.executable} {script} 'dies leaves deaf'\n")
    terminal.run.wait_ready(3)
    terminal.type("\x03")
    assert terminal.status() == 130
    assert events(trial) == ["1 SIGINT", "1 exit", "2 SIGTERM", "2 exit"]


def test_a_signal_to_every_process_is_not_followed_by_ours(trial):
    run = tree(trial, "stays stays", "--grace=1")
    pids = " ".join(str(process.pid) for process in run.processes())
    # They are stopped meanwhile, so that a busy machine cannot stretch the sender's one moment.
    script = f"kill -STOP {pids}; kill -TERM {pids}; kill -CONT {' '.join(pids.split()[::-1])}"
    ended(trial.start(["sh", "-c", script]))
    ended(run, 143)
    assert sorted(events(trial)) == ["0 SIGTERM", "1 SIGTERM"]


# While it saves it has no handler, so it looks like a program that simply dies. It blocks the
# signals only so that it can write down a second one.
DROPS_ITS_HANDLERS = """
import signal
both = (signal.SIGINT, signal.SIGTERM)
def save(number, frame):
    signal.pthread_sigmask(signal.SIG_BLOCK, both)
    for each in both:
        signal.signal(each, signal.SIG_DFL)
    while True:
        with open("signals", "a") as file:
            file.write(f"0 {signal.Signals(number).name} 0\\n")
        number = signal.sigwait(both)
for each in both:
    signal.signal(each, save)
open("mark.ready.0", "w")
while True:
    signal.pause()
"""


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
def test_a_late_keeper_does_not_notify_a_tool_that_has_dropped_its_handlers(trial, terminal, name):
    script = trial.write("saver.py", DROPS_ITS_HANDLERS)
    terminal.type(f"cwl-cleanup run --grace=1 {sys.executable} -S {script}\n")
    run = terminal.run
    run.wait_ready()
    (keeper,), (warden,) = run.processes("cwl-keeper"), run.processes("cwl-warden")
    (saver,) = (process for process in run.processes() if process.parent == keeper.pid)
    (entry,) = trial.registry.glob("live/*/keeper-*.json")
    run.wait_until(lambda: f"[{saver.pid}," in entry.read_text(), "the tool in its step's record")
    # Both wait as on a busy node. The warden continues the keeper once it has sent its order.
    for ours in (keeper, warden):
        run.signal_descendant(ours, signal.SIGSTOP)
        run.wait_until(lambda: run.processes(ours.name)[0].state == "T", "a stop")  # noqa: B023
    if name == "SIGINT":
        terminal.type("\x03")
    else:
        for process in (saver, keeper, warden):
            run.signal_descendant(process, signal.SIGTERM)
    run.wait_until(lambda: events(trial), "the first signal")
    run.signal_descendant(warden, signal.SIGCONT)
    assert terminal.status() == 128 + signal.Signals[name]
    assert events(trial) == [f"0 {name}"]


@pytest.mark.parametrize("victim", ["cwl-keeper", "cwl-warden"])
def test_a_signal_to_just_one_of_ours_has_not_reached_the_tool(trial, victim):
    trial.write("go", "")
    run = tree(trial, "leaves", "--grace=1h")
    run.signal_descendant(run.processes(victim)[0], signal.SIGTERM)
    ended(run, 143)
    assert events(trial) == ["0 SIGTERM", "0 exit"]


def test_a_tool_that_saves_only_on_an_interrupt_gets_the_runners_interrupt(trial):
    source = """import signal
try:
    print("ready", flush=True)
    signal.pause()
except KeyboardInterrupt:
    open("saved", "w")
"""
    run = trial.start([*RUN, sys.executable, "-c", source])
    run.wait_line("ready")
    run.signal(signal.SIGINT, group=True)
    ended(run, -signal.SIGINT)
    assert (trial.directory / "saved").exists()


@pytest.mark.parametrize("victim", ["cwl-keeper", "cwl-warden", "all of ours"])
def test_a_successor_goes_on_with_the_same_grace_period(trial, victim):
    run = tree(trial, "stays stays", "--grace=4")
    run.signal(signal.SIGTERM)
    run.wait_until(lambda: events(trial), "the first signal")
    (entry,) = trial.registry.glob("live/*/keeper-*.json")
    until = json.loads(entry.read_text())["step"]["notice"]["until"]
    if victim == "all of ours":
        kill_all_of_ours(run)
        ended(trial.start(["cwl-cleanup", "reap", "--grace=1h"], no_engines(trial)))
    else:
        run.signal_descendant(run.processes(victim)[0], signal.SIGKILL)
    assert not run.wait_empty()
    assert events(trial) == ["0 SIGTERM", "1 SIGTERM"]
    (outcome,) = reports(trial)[0]["resources"]
    assert next(e["at"] for e in outcome["events"] if e["action"] == "kill") > until - 0.1


def test_a_detached_helper_gets_to_tidy_up_after_its_client(trial):
    source = """import os, signal, socket
server = socket.socket(socket.AF_UNIX)
server.bind("socket")
server.listen()
if os.fork() == 0:
    os.setsid()
    client = server.accept()[0]
    print("ready", flush=True)
    client.recv(1)
    open("tidied", "w")
    os._exit(0)
server.close()
client = socket.socket(socket.AF_UNIX)
client.connect("socket")
signal.pause()
"""
    run = trial.start([*RUN, sys.executable, "-c", source])
    run.wait_line("ready")
    terminated(run)
    assert (trial.directory / "tidied").exists()


def announced_entry(trial, run):
    """The keeper's entry, once it names the tool. Only then does a cancel take the quick path."""

    def entries():
        paths = trial.registry.glob("live/*/keeper-*.json")
        return [path for path in paths if json.loads(path.read_text())["step"]["processes"]]

    (entry,) = run.wait_until(entries, "the keeper's entry")
    return entry


def test_who_was_notified_is_on_record_even_if_all_were_expected_to_die(trial):
    # The first process of a pid namespace has no handler, and yet outlives the signal.
    source = """import ctypes, os
assert ctypes.CDLL(None).unshare(0x10000000 | 0x20000000) == 0  # new user and pid namespaces
command = ["tail", "-f", "/dev/null"] if os.fork() else ["sleep", "1000"]
os.execvp(command[0], command)
"""
    run = trial.start([*RUN, "--grace=1h", sys.executable, "-c", source])
    (sleep,) = run.wait_until(lambda: run.processes("tail") and run.processes("sleep"), "the tool")
    entry = announced_entry(trial, run)
    run.signal(signal.SIGTERM)
    run.wait_until(lambda: not run.processes("tail"), "the signal")
    assert sleep.pid in dict(json.loads(entry.read_text())["step"]["notice"]["notified"])
    run.signal_descendant(sleep, signal.SIGKILL)
    assert not run.wait().left


def test_a_tool_that_simply_dies_is_reported_as_fully_as_one_that_handles_the_signal(trial):
    scripts = {"simple": "", "handling": "trap 'trap - TERM; kill $$' TERM; "}
    found = {}
    for name, prefix in scripts.items():
        document = tool(trial, f"{prefix}touch half; sleep 1000 & echo ready >&2; wait")
        run = trial.start([*RUN, f"--report={name}.json", "cwltool", document])
        run.wait_line("ready")
        run.wait_until(functools.partial(run.processes, "sleep"), "the child")
        terminated(run)
        report = json.loads((trial.directory / f"{name}.json").read_text())
        (row,), (kept,) = report["steps"], report["kept_outputs"]
        (outcome,) = (each for each in report["resources"] if each["kind"] == "process")
        assert row["peak_memory"] > 0 and os.listdir(kept["path"]) == ["half"]
        found[name] = (
            [row[field] for field in ("state", "detail", "exit_status", "signal")],
            [outcome[field] for field in ("kind", "name", "count", "state", "ended_by")],
            [event["action"] for event in outcome["events"]][-2:],
            kept["finished"],
        )
    assert found["simple"] == found["handling"]
    assert found["simple"][0] == ["cancelled", "received SIGTERM", None, signal.SIGTERM]
    assert not list(trial.registry.glob("live/*"))


def test_a_process_that_is_stopped_just_before_its_signal_still_dies_of_it(trial):
    run = trial.start([*RUN, "--grace=1h", "sleep", "1000"])
    (sleep,) = run.wait_until(lambda: run.processes("sleep"), "the tool")
    (keeper,) = run.processes("cwl-keeper")
    announced_entry(trial, run)
    (entry,) = trial.registry.glob("live/*/run.json")
    # A tracer's hold on the keeper is one that the warden's CONT does not lift.
    libc, seize, interrupt, detach = ctypes.CDLL(None), 0x4206, 0x4207, 17
    assert libc.ptrace(seize, keeper.pid, 0, 0) == libc.ptrace(interrupt, keeper.pid, 0, 0) == 0
    os.waitpid(keeper.pid, 0)
    run.signal(signal.SIGTERM)
    run.wait_until(lambda: json.loads(entry.read_text())["cause"], "the warden's look")
    run.signal_descendant(sleep, signal.SIGSTOP)
    run.wait_until(lambda: run.processes("sleep")[0].state == "T", "its stop")
    assert libc.ptrace(detach, keeper.pid, 0, 0) == 0
    ended(run, 128 + signal.SIGTERM)
    assert [outcome["ended_by"] for outcome in reports(trial)[0]["resources"]] == ["notify"]
