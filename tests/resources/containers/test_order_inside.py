"""Inside a container too, a program that handles the notify signal gets to stop its own workers."""

import shlex
import signal

import pytest
from containers import bystander, docker_only
from support import RUN, reports, shell, terminated, tool

from conformance.engines.containers import NODE_IMAGE

# It logs each notify signal. If it is given a command, it is the parent of that.
PROGRAM = """
const [name, onSignal, child] = process.argv.slice(1);
const wanted = name == "interruptible" ? "SIGINT" : "SIGTERM";
const log = (text) => require("fs").appendFileSync("log", `${name} ${text}\\n`);
const save = () => setTimeout(() => { log("saved"); process.exit(1); }, 700);
process.on(wanted, () => { log("notified"); eval(onSignal); });
setInterval(() => {}, 1e6);
if (child) {
    const worker = require("child_process").spawn("sh", ["-c", child], {stdio: "inherit"});
    worker.on("exit", () => process.exit(1));
} else console.error("ready");
"""


def program(name, on_signal, child=None):
    return shlex.join(["node", "-e", PROGRAM, name, on_signal, *[f"exec {child}"] * bool(child)])


def start(engine, trial, script, grace):
    document = tool(trial, script, requirements={"DockerRequirement": {"dockerPull": NODE_IMAGE}})
    run = trial.start([*RUN, f"--grace={grace}", "cwltool", *engine.flags("cwltool"), document])
    run.wait_line("ready")
    return run


def logged(trial):
    return [line for log in trial.tmp.glob("*/log") for line in log.read_text().splitlines()]


def test_workers_are_notified_when_their_handler_has_gone(engine, trial):
    parent = program("parent", "save()", program("worker", "save()"))
    # The shell keeps the container alive for as long as either holds the pipe.
    terminated(start(engine, trial, f"{parent} | (trap '' TERM; cat)", grace="1h"))
    assert logged(trial) == ["parent notified", "parent saved", "worker notified", "worker saved"]
    assert not engine.leftovers(trial)


@docker_only
@pytest.mark.parametrize("keeper", ["lives", "is killed"])
def test_a_handler_that_passes_nothing_on_holds_its_child_for_half_the_time(engine, trial, keeper):
    run = start(engine, trial, "exec " + program("parent", "", program("child", "save()")), grace=8)
    run.signal(signal.SIGTERM)
    run.wait_until(lambda: logged(trial), "a notified parent")
    if keeper == "is killed":
        for process in run.processes("cwl-keeper"):
            run.signal_descendant(process, signal.SIGKILL)
    assert not run.exited(within=1)
    assert logged(trial) == ["parent notified"]
    assert not run.wait().left
    assert logged(trial) == ["parent notified", "child notified", "child saved"]
    assert not engine.leftovers(trial)


@docker_only
def test_a_shell_with_a_trap_is_no_handler(engine, trial):
    script = f"trap 'echo shell saved >>log; exit 1' TERM; {program('child', 'save()')}; true"
    terminated(start(engine, trial, script, grace="1h"))
    assert logged(trial) == ["child notified", "child saved", "shell saved"]
    (container,) = (r for r in reports(trial)[0]["resources"] if r["kind"] == "container")
    assert container["ended_by"] == "notify"


@docker_only
def test_after_int_a_program_that_handles_only_int_gets_that(engine, trial):
    # Node itself has a handler for TERM, until a script has added one and removed it again.
    only_int = "const f = () => {}; process.on('SIGTERM', f).off('SIGTERM', f);" + PROGRAM
    script = shlex.join(["exec", "node", "-e", only_int, "interruptible", "save()"])
    terminated(start(engine, trial, script, grace="1h"), signal.SIGINT)
    assert logged(trial) == ["interruptible notified", "interruptible saved"]


def test_the_command_of_an_exec_is_notified_before_its_worker(engine, trial):
    container = bystander(engine, trial, NODE_IMAGE)
    parent = program("parent", "save()", program("worker", "save()"))
    run = shell(trial, f"{engine.name} exec --workdir=/tmp {container} {parent}", "--grace=1h")
    run.wait_line("ready")
    terminated(run)
    log = engine.call(engine.name, "exec", container, "cat", "/tmp/log").stdout.splitlines()
    assert log == ["parent notified", "parent saved", "worker notified", "worker saved"]
