"""Work that a step hands to an engine without starting a container. Judged by the engine."""

import json
import shlex
import signal

import pytest
from containers import bystander, docker_only, faulty, hangable, is_all_clear, states
from support import (
    RUN,
    as_json,
    ended,
    kill_all_of_ours,
    reports,
    shell,
    stand_in,
    terminated,
    tool,
)

from conformance.engines.containers import IMAGE

# The shell ends at the notify signal, and leaves its stubborn child to the container.
COMMAND = "(trap '' TERM; echo ready; exec sleep 601) & trap 'touch /saved; exit' TERM; wait"


def sleepers(engine, container):
    listing = engine.call(engine.name, "exec", container, "ps", "-o", "stat,args").stdout
    return sum(line.endswith(" sleep 601") for line in listing.splitlines())


def exec_line(engine, container, command=COMMAND):
    return f"{engine.name} exec {container} sh -c {shlex.quote(command)}; true"


def held(runs):
    return [
        row["description"] for run in runs for step in run["steps"] for row in step["resources"]
    ]


def test_the_command_of_an_exec_ends_and_its_lookalike_and_the_container_stay(engine, trial):
    container = bystander(engine, trial)
    run = shell(trial, exec_line(engine, container), "--grace=2")
    run.wait_line("ready")
    trial.start(["sh", "-c", exec_line(engine, container)]).wait_line("ready")
    assert held(as_json(trial, "ps")["runs"]) == [f"exec in container {container}"]
    assert is_all_clear(terminated(run).stderr)
    assert (sleepers(engine, container), states(engine, trial)) == (1, {container: "running"})
    engine.call(engine.name, "exec", container, "test", "-e", "/saved")
    ends = {r["name"]: r["ended_by"] for r in reports(trial)[0]["resources"]}
    assert ends[f"exec in container {container[:12]}"] == "kill"


@docker_only
def test_an_exec_is_ended_from_inside_by_a_user_who_may_not_signal_it(engine, trial):
    container = bystander(engine, trial)
    line = exec_line(engine, f"--user=4321 {container}", COMMAND.replace("/saved", "/tmp/saved"))
    powerless = ["setpriv", "--bounding-set=-kill", "--inh-caps=-kill"]
    run = trial.start([*powerless, *RUN, "--grace=2", "sh", "-c", line])
    run.wait_line("ready")
    assert is_all_clear(terminated(run).stderr)
    assert sleepers(engine, container) == 0
    engine.call("docker", "exec", container, "test", "-e", "/tmp/saved")


@docker_only
def test_reap_ends_the_exec_of_a_dead_run(engine, trial, reap):
    container = bystander(engine, trial)
    run = shell(trial, exec_line(engine, container), "--grace=0")
    run.wait_line("ready")
    kill_all_of_ours(run)
    assert f"exec in container {container}" in reap("--dry-run").stdout
    reap()
    assert (sleepers(engine, container), states(engine, trial)) == (0, {container: "running"})


@docker_only
def test_reap_ends_an_exec_whose_client_went_while_the_engine_hung(engine, trial, reap):
    container = bystander(engine, trial)
    run = shell(trial, exec_line(engine, container), "--grace=0", env=hangable(trial))
    run.wait_line("ready")
    trial.write("mark.hung", "")
    run.signal(signal.SIGTERM)
    entries = trial.registry.glob
    run.wait_until(lambda: any("tails" in e.read_text() for e in entries("live/*/k*.json")), "it")
    kill_all_of_ours(run)
    for process in run.processes():
        run.signal_descendant(process, signal.SIGKILL)
    assert not run.wait_empty()
    assert sleepers(engine, container) == 1
    (trial.directory / "mark.hung").unlink()
    reap()
    assert (sleepers(engine, container), states(engine, trial)) == (0, {container: "running"})


@docker_only
def test_a_dead_keepers_exec_is_ended_at_the_engine_that_the_tool_chose(engine, trial):
    container = bystander(engine, trial)
    chosen = f"export DOCKER_HOST={trial.env['DOCKER_HOST']}; {exec_line(engine, container)}"
    env = {**hangable(trial), "DOCKER_HOST": f"unix://{trial.directory}/no-engine"}
    run = shell(trial, chosen, "--grace=0", env=env)
    run.wait_line("ready")
    trial.write("mark.hung", "")
    run.signal(signal.SIGTERM)
    entries = trial.registry.glob
    run.wait_until(lambda: any("tails" in e.read_text() for e in entries("live/*/k*.json")), "it")
    (trial.directory / "mark.hung").unlink()
    (keeper,) = run.processes("cwl-keeper")
    run.signal_descendant(keeper, signal.SIGKILL)
    assert is_all_clear(ended(run, 128 + signal.SIGTERM).stderr)
    assert sleepers(engine, container) == 0


@docker_only
def test_an_exec_that_cannot_be_told_from_another_is_named_and_left(engine, trial, reap):
    container = bystander(engine, trial)
    command = "cat /quote || echo ready; exec sleep 601"
    trial.start(["sh", "-c", exec_line(engine, container, command)]).wait_line("ready")
    (theirs,) = engine.containers(trial)[0]["ExecIDs"]
    # The step's command prints a request for the other, which its client then holds in memory.
    quote = f"echo /exec/{theirs}/start >/quote"
    engine.call("docker", "exec", container, "sh", "-c", quote)
    run = shell(trial, exec_line(engine, f"--tty {container}", command), "--grace=0")
    run.wait_line(f"/exec/{theirs}/start")
    assert "UNCONFIRMED: process exec" in terminated(run).stderr
    assert sleepers(engine, container) == 2
    engine.remove(trial)
    reap()
    assert not list(trial.registry.glob("live/*"))


@pytest.mark.parametrize("engine", ["compose-plugin"], indirect=True)
def test_the_command_of_a_compose_exec_ends(engine, trial):
    service = {"image": IMAGE, "network_mode": "none", "command": ["sleep", "1000"]}
    trial.write("docker-compose.yml", json.dumps({"services": {"db": service}}))
    ended(trial.start(["docker", "compose", "up", "--detach"]))
    (container,) = states(engine, trial)
    run = shell(trial, f"docker compose exec -T db sh -c {shlex.quote(COMMAND)}; true", "--grace=1")
    run.wait_line("ready")
    assert is_all_clear(terminated(run).stderr)
    assert (sleepers(engine, container), states(engine, trial)) == (0, {container: "running"})


@pytest.mark.parametrize("engine", ["compose-plugin"], indirect=True)
@pytest.mark.parametrize("name", ["compose run", "docker start"])
def test_a_container_that_cannot_be_traced_is_named(engine, trial, name):
    command = ["sh", "-c", "echo ready; exec sleep 1000"]
    service = {"image": IMAGE, "network_mode": "none", "command": command}
    trial.write("docker-compose.yml", json.dumps({"services": {"db": service}}))
    script = "docker compose run -T db; true"
    if name == "docker start":
        script = f"docker start -a $(docker create --net=none {IMAGE} {shlex.join(command)}); true"
    older = trial.start(["docker", "run", f"--name={trial.name}", "--net=none", IMAGE, *command])
    older.wait_line("ready")
    (theirs,) = engine.containers(trial)
    run = shell(trial, script, "--grace=0")
    run.wait_line("ready")
    said = terminated(run).stderr
    assert list(states(engine, trial).values()) == ["running"] * 2
    assert said.endswith("; nothing else is left\n")
    (container,) = (each for each in engine.containers(trial) if each["Id"] != theirs["Id"])
    named = {spared["name"] for spared in reports(trial)[0]["spared"]}
    assert container["Name"].lstrip("/") in named
    assert (f"whatever `{name}` started" in named) == (name == "docker start"), "it may be older"


def without_network(engine, trial):
    """The engine has no network to give a build."""
    if engine.name == "docker":
        return faulty(trial, '[ "$1" = build ] && shift && set -- build --network=none "$@"')
    script = '[ "$1" = build ] && shift && set -- build --network=none "$@"'
    return stand_in(trial, "podman", f'{script}\nexec /usr/bin/podman "$@"')


@pytest.fixture
def builders(engine, trial):
    """The base image of this trial's builds, and a listing of the containers made from it."""
    base = f"localhost/{trial.name.lower().replace('_', '')}x:base"
    (trial.mkdir("base") / "Dockerfile").write_text(f"FROM {IMAGE}\nLABEL trial={trial.name}\n")
    engine.call(engine.name, "build", f"--tag={base}", str(trial.directory / "base"))

    def listing():
        external = ["--external"] * (engine.name == "podman")
        words = ["ps", "--all", *external, "--format={{.ID}} {{.Image}}"]
        rows = [line.split() for line in engine.call(engine.name, *words).stdout.splitlines()]
        return {row[0] for row in rows if row[1] == base or image.startswith(row[1])}

    image = engine.call(engine.name, "inspect", "--format={{.Id}}", base).stdout.split(":")[-1]
    trial.defer(lambda: engine.call(engine.name, "rmi", "--force", base, check=False))
    trial.defer(lambda: engine.remove_containers([{"Id": container} for container in listing()]))
    return base, listing


def build(engine, trial, base, command):
    image = {"dockerImageId": "never-built", "dockerFile": f"FROM {base}\nRUN {command}\n"}
    document = tool(trial, "true", requirements={"DockerRequirement": image})
    argv = [*RUN, "--grace=1", "cwltool", *engine.selector, document]
    return trial.start(argv, without_network(engine, trial))


def test_a_build_that_fails_leaves_no_container(engine, trial, builders):
    base, listing = builders
    outcome = build(engine, trial, base, "echo ready; exit 3").wait()
    assert outcome.status
    assert "ready" in outcome.stderr.splitlines()
    assert not listing()


def test_a_cancelled_build_takes_its_container_and_names_anothers(engine, trial, builders):
    base, listing = builders
    command = "echo ready; sleep 601"
    run = build(engine, trial, base, command)
    run.wait_line("ready")
    (ours,) = listing()
    (trial.mkdir("theirs") / "Dockerfile").write_text(f"FROM {base}\nRUN {command}\n")
    trial.start([engine.name, "build", "--network=none", "theirs"]).wait_line("ready")
    (theirs,) = listing() - {ours}
    assert "containers of an image build" in held(as_json(trial, "ps")["runs"])
    terminated(run)
    assert listing() == {theirs}
    (report,) = reports(trial)
    assert not report["unconfirmed"]
    assert "of an image build" in [resource["name"] for resource in report["resources"]]
    assert theirs in [spared["name"] for spared in report["spared"]]
