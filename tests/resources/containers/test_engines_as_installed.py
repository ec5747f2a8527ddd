"""Contexts, restarts, volumes, and Podman under Docker's name. Judged by the engines' listings."""

import json
import os
import re
import select
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from containers import (
    IN_IMAGE,
    STUBBORN,
    bystander,
    cwltool,
    docker_only,
    faulty,
    is_all_clear,
    podman_only,
    states,
)
from support import (
    RUN,
    command,
    ended,
    kill_all_of_ours,
    no_engines,
    reports,
    shell,
    stand_in,
    terminated,
    tool,
    workflow,
)

from conformance.engines.containers import IMAGE, Docker
from conformance.harness.proctable import look_up

PODMANS_STOP_TIMEOUT = 10


@pytest.fixture(scope="module")
def second(testbed):
    """A Docker daemon that no other test uses, so that it can be restarted."""
    shared = testbed("docker")
    state = Path(tempfile.mkdtemp(prefix="d", dir=shared.state))
    for image in ("busybox.tar", "node.tar"):  # The second is never run, and the real one is large.
        (state / image).symlink_to(shared.state / "busybox.tar")
    daemon = Docker(state)
    try:
        daemon.up()
        yield daemon
    finally:
        daemon.down()
        shutil.rmtree(state, ignore_errors=True)


def host_of(daemon):
    return daemon.environment("")["DOCKER_HOST"]


@pytest.fixture
def context(engine, trial, second):
    """Runs `docker context`. The trial starts in `one`, and `two` is the second daemon."""

    def call(*words):
        ended(trial.start(["docker", "context", *words]))

    del trial.env["DOCKER_HOST"]
    call("create", "one", f"--docker=host={host_of(engine)}")
    call("create", "two", f"--docker=host={host_of(second)}")
    call("use", "one")
    return call


def has_exited(container):
    init = look_up(container["State"]["Pid"])
    return not init or init.state == "Z"


def start(engine, trial, whose, *flags, env=None, script=STUBBORN):
    """A container that ignores the notify signal, and is the step's own or its tool's."""
    if whose == "step":
        run = cwltool(engine, trial, script, ours=flags, env=env)
    else:
        line = f'{engine.name} run --net=none {IMAGE} sh -c "{script}"; true'
        run = shell(trial, line, *flags, env=env)
    run.wait_line("ready")
    return run


def test_an_anonymous_volume_goes_only_with_rm_and_a_named_one_never(engine, trial):
    named = trial.name.lower()
    start = f'{engine.name} run --net=none -v /db -v {named}:/kept {{}} {IMAGE} sh -c "{STUBBORN}"'
    run = shell(trial, f"{start.format('--rm')} & {start.format('')}; wait", "--grace=0")
    run.wait_line("ready", 2)
    anonymous = {
        container["HostConfig"]["AutoRemove"]: mount["Name"]
        for container in engine.containers(trial)
        for mount in container["Mounts"]
        if mount["Destination"] == "/db"
    }
    volumes = {named, *anonymous.values()}
    trial.defer(lambda: engine.call(engine.name, "volume", "rm", "-f", *volumes, check=False))
    terminated(run)
    assert not engine.leftovers(trial)
    left = volumes.intersection(engine.call(engine.name, "volume", "ls", "-q").stdout.split())
    assert left == {named, anonymous[False]}


@docker_only
def test_an_exec_is_not_taken_for_gone_in_another_context(engine, trial, context):
    line = f'docker exec {bystander(engine, trial)} sh -c "{STUBBORN}"; true'
    run = shell(trial, line, "--grace=0")
    run.wait_line("ready")
    context("use", "two")
    assert "UNCONFIRMED: process exec" in terminated(run).stderr


@docker_only
@pytest.mark.parametrize("whose", ["step", "tool"])
def test_a_context_that_changes_under_a_run_hides_nothing(engine, trial, context, reap, whose):
    run = start(engine, trial, whose, "--grace=0")
    context("use", "two")
    said = terminated(run).stderr
    if whose == "tool":  # Nothing recorded which context its client had.
        assert "UNCONFIRMED: container" in said
        context("use", "one")
        reap()
    else:
        assert is_all_clear(said)
    assert not engine.leftovers(trial)
    assert not list(trial.registry.glob("live/*"))


@docker_only
def test_reap_believes_only_the_engine_that_held_the_container(engine, trial, second, reap):
    socket = trial.directory / "sock"
    socket.symlink_to(host_of(engine).removeprefix("unix://"))
    env = {"DOCKER_HOST": f"unix://{socket}"}
    kill_all_of_ours(start(engine, trial, "step", "--grace=0", env=env))
    socket.unlink()
    socket.symlink_to(host_of(second).removeprefix("unix://"))
    said = command(trial, "reap", status=3, env={**no_engines(trial, but="docker"), **env}).stdout
    assert "another engine" in said
    assert engine.leftovers(trial)
    reap()  # This reaches the right engine, though by another address than the run's.
    assert not engine.leftovers(trial)


@podman_only
def test_reap_believes_only_the_store_that_held_the_container(engine, trial, reap):
    run = start(engine, trial, "step", "--grace=0")
    kill_all_of_ours(run)
    elsewhere = {
        "XDG_DATA_HOME": str(trial.mkdir("data")),
        "XDG_RUNTIME_DIR": str(trial.mkdir("run")),
    }
    # Asking the other store starts a pause process for it, which goes when the trial does.
    other = trial.start(["cwl-cleanup", "reap"], {**no_engines(trial, but="podman"), **elsewhere})
    assert other.wait().status == 3
    assert "another engine" in other.stdout
    reap()
    assert not engine.leftovers(trial)


@docker_only
def test_the_engine_is_asked_who_it_is_once_however_many_steps_finish(engine, trial):
    step = {"run": tool(trial, "true", requirements=IN_IMAGE).name, "in": [], "out": []}
    document = workflow(trial, dict.fromkeys("abc", step))
    env = faulty(trial, f'echo "$1" >>{trial.mark}')
    ended(trial.start([*RUN, "cwltool", *engine.flags("cwltool"), document], env))
    calls = trial.mark.read_text().split()
    assert (calls.count("run"), calls.count("info")) == (3, 1)


@podman_only
@pytest.mark.parametrize(("form", "whose"), [("script", "step"), ("link", "tool")])
def test_podman_called_docker_does_not_wait_out_its_stop_timeout(engine, trial, form, whose):
    env = stand_in(trial, "docker", 'exec podman "$@"')  # As the podman-docker package has it.
    if form == "link":
        (trial.directory / "bin/docker").unlink()
        (trial.directory / "bin/docker").symlink_to(shutil.which("podman"))
    if whose == "step":
        document = tool(trial, STUBBORN, requirements=IN_IMAGE)
        run = trial.start([*RUN, "--grace=0", "cwltool", "--disable-pull", document], env)
    else:
        line = f'docker run {IMAGE} sh -c "{STUBBORN}"; true'
        run = shell(trial, line, "--grace=0", env=env)
    run.wait_line("ready")
    terminated(run)
    assert not engine.leftovers(trial)
    (removal,) = (r for r in reports(trial)[0]["resources"] if r["kind"] == "container")
    assert removal["state"] == "gone"
    assert removal["events"][-1]["at"] - removal["events"][0]["at"] < PODMANS_STOP_TIMEOUT


@podman_only
def test_a_container_that_podman_is_stopping_is_alive(engine, trial):
    run = cwltool(engine, trial, STUBBORN, "--leave-container", ours=["--grace=0"])
    run.wait_line("ready")
    (container,) = engine.containers(trial)
    kill_all_of_ours(run)  # So that only the listing tells `reap` that it lives.
    for client in run.processes("podman"):
        run.signal_descendant(client, signal.SIGKILL)
    stop = trial.start(["podman", "stop", "--time=1000", container["Id"]])
    stop.wait_until(lambda: "stopping" in states(engine, trial).values(), "the stop", every=0.2)
    command(trial, "reap", env=no_engines(trial))
    assert has_exited(container)


@docker_only
@pytest.mark.parametrize("flags", [[], ["--leave-container"]])
def test_a_paused_container_is_ended(engine, trial, flags):
    run = cwltool(engine, trial, STUBBORN, *flags, ours=["--grace=0.5"])
    run.wait_line("ready")
    engine.call("docker", "pause", *states(engine, trial))
    assert "UNCONFIRMED" not in terminated(run).stderr
    assert list(states(engine, trial).values()) == ["exited"] * len(flags)


def compose_file(trial):
    """Rootless Podman may be unable to join a network. Compose still makes one for `idle`."""
    service = {"image": IMAGE, "command": ["sh", "-c", STUBBORN]}
    project = {
        "version": "2.4",
        "services": {"db": {**service, "network_mode": "none"}, "idle": service},
        "networks": {"default": {"internal": True}},
    }
    trial.write("docker-compose.yml", json.dumps(project))
    return f"{trial.name.lower()}_default"


def compose_up(trial, env):
    """Only a project in the step's own directory is proved to be the step's."""
    up = f"cp {trial.directory}/docker-compose.yml .; docker-compose -p {trial.name} up db"
    argv = [*RUN, "--grace=0.5", "cwltool", "--preserve-entire-environment", tool(trial, up)]
    run = trial.start(argv, env)
    run.wait_until(lambda: re.search(r"db.1 .*ready", run.stdout + run.stderr), "its service")
    return run


@pytest.mark.parametrize("engine", ["compose"], indirect=True)
def test_an_error_about_a_network_does_not_keep_the_container(engine, trial, reap):
    network = compose_file(trial)
    trial.defer(lambda: engine.call("docker", "network", "rm", network, check=False))
    fault = f'[ "$1 $2" = "network inspect" -a -e {trial.mark} ] && echo nonsense && exit'
    trial.mark.touch()
    said = terminated(compose_up(trial, faulty(trial, fault))).stderr
    assert not engine.leftovers(trial)
    assert "its network or pod may not be" in said
    trial.mark.unlink()
    reap()
    assert network not in engine.call("docker", "network", "ls").stdout


@podman_only
@pytest.mark.parametrize("client", ["podman", "docker"])
def test_compose_on_podmans_service(engine, trial, testbed, client):
    testbed("compose")
    network, socket = compose_file(trial), trial.directory / "sock"
    engine.call("podman", "network", "create", theirs := f"{network}-theirs")
    trial.defer(lambda: engine.call("podman", "network", "rm", "-f", network, theirs, check=False))
    service = trial.start(["podman", "system", "service", "--time=0", f"unix://{socket}"])
    service.wait_until(socket.exists, "its socket")
    lookalike = bystander(engine, trial)
    env = stand_in(trial, "docker", 'exec podman "$@"') if client == "podman" else {}
    run = compose_up(trial, {**env, "DOCKER_HOST": f"unix://{socket}"})
    assert network in engine.call("podman", "network", "ls").stdout.split()
    assert is_all_clear(terminated(run).stderr)
    assert not [c for c in engine.containers() if c["Name"].startswith(trial.name.lower())]
    assert states(engine, trial) == {lookalike: "running"}
    networks = engine.call("podman", "network", "ls", "--format={{.Name}}").stdout.split()
    assert (network in networks, theirs in networks) == (False, True)


def stop(daemon, number):
    """Signal the daemon, and wait until it and its containerd have exited."""
    files = [daemon.state / "docker" / name for name in ("pid", "x/containerd/containerd.pid")]
    watches = [os.pidfd_open(int(file.read_text())) for file in files]
    signal.pidfd_send_signal(watches[0], number)
    for watch, file in zip(watches, files, strict=True):
        assert select.select([watch], [], [], 120)[0]
        os.close(watch)
        file.unlink(missing_ok=True)  # The next daemon would take a zombie for a running one.


@docker_only
@pytest.mark.parametrize(
    ("whose", "number"),
    [("step", signal.SIGKILL), ("tool", signal.SIGKILL), ("step", signal.SIGTERM)],
)
def test_a_daemon_that_restarts_in_the_middle_of_a_cancel(engine, trial, second, whose, number):
    second.attach(trial)
    script = "trap 'echo notified >&2' TERM; echo ready >&2; while :; do sleep 0.2; done"
    run = start(second, trial, whose, "--grace=1h", script=script)
    (container,) = second.containers(trial)
    run.signal(signal.SIGTERM)
    run.wait_line("notified")
    stop(second, number)  # After KILL the container runs on, with nobody to answer for it.
    second.up()
    assert is_all_clear(ended(run, 128 + signal.SIGTERM).stderr)
    assert not second.leftovers(trial)
    assert has_exited(container)
