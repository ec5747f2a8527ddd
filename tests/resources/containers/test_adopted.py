"""Containers that a tool starts itself. Judged by the engine's own listing."""

import json
import re
import shlex
import signal

import pytest
from containers import STUBBORN, bystander, docker_only, hangable, podman_only, states
from support import RUN, ended, reports, shell, terminated

from conformance.engines.containers import IMAGE

each_compose = pytest.mark.parametrize(
    ("engine", "compose"),
    [("compose", ["docker-compose"]), ("compose-plugin", ["docker", "compose"])],
    indirect=["engine"],
)


def echoing(trial, image, **options):
    """A tool's own container, and a way to put a second wait request in its client's memory."""
    ended(trial.start(["mkfifo", "lines"]))
    # Nothing follows the line: later output would overwrite it in the client's buffer.
    script = shlex.quote("trap '' TERM; echo ready; read line; echo $line; sleep 1000")
    line = f"docker run -i --net=none {image} sh -c {script} <>lines; true"
    run = shell(trial, line, "--grace=0.5", **options)
    run.wait_line("ready")

    def mention(container):
        (trial.directory / "lines").write_text(f"/containers/{container}/wait\n")
        run.wait_line(f"/containers/{container}/wait")

    return run, mention


@pytest.mark.parametrize("options", ["", "--rm --name=NAME"])
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_container_that_the_tool_started_goes_and_its_lookalike_stays(
    engine, trial, options, ending
):
    options = options.replace("NAME", trial.name)
    line = f'{engine.name} run --net=none {options} {IMAGE} sh -c "{STUBBORN}"; true'
    run = trial.start([*RUN, "--grace=1", "sh", "-c", line])
    run.wait_line("ready")
    lookalike = bystander(engine, trial)
    run.signal(ending)
    assert not run.wait_empty(60)
    assert states(engine, trial) == {lookalike: "running"}


@docker_only
def test_an_attachment_to_someone_elses_container_leaves_it(engine, trial):
    theirs = bystander(engine, trial)
    run = trial.start(
        [*RUN, "--grace=1", "docker", "exec", theirs, "sh", "-c", "echo ready; sleep 1000"]
    )
    run.wait_line("ready")
    terminated(run)
    assert states(engine, trial) == {theirs: "running"}


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("with_older", [False, True])
@each_compose
def test_compose_takes_what_it_made_but_no_volume_and_nothing_older(
    engine, trial, compose, with_older, ending
):
    service = {
        "image": IMAGE,
        "volumes": ["data:/data"],
        "command": ["sh", "-c", STUBBORN],
    }
    project = {
        "version": "2.4",
        "volumes": {"data": {}},
        "services": {"old": {**service, "network_mode": "none"}, "new": service},
    }
    trial.write(
        "docker-compose.yml", json.dumps({**project, "networks": {"default": {"internal": True}}})
    )
    name = trial.name.lower()
    trial.defer(
        lambda: (
            engine.remove(trial)
            or engine.call("docker", "volume", "rm", f"{name}_data", check=False)
        )
    )
    trial.defer(lambda: engine.call("docker", "network", "rm", f"{name}_default", check=False))
    if with_older:
        ended(trial.start([*compose, "up", "--detach", "old"]))
        engine.call("docker", "network", "rm", f"{name}_default", check=False)  # version 1 made it
    older = states(engine, trial)
    run = trial.start([*RUN, "--grace=1", *compose, "up"])
    run.wait_until(lambda: re.search(r"new.1 .*ready", run.stdout + run.stderr), "its new service")
    assert name in engine.call("docker", "network", "ls").stdout
    run.signal(ending)
    assert not run.wait_empty(60)
    assert states(engine, trial) == older
    assert name not in engine.call("docker", "network", "ls").stdout
    assert name in engine.call("docker", "volume", "ls").stdout
    spared = [spared["name"].replace("_", "-") for spared in reports(trial)[0]["spared"]]
    assert spared == [f"{name}-old-1".replace("_", "-")] * with_older


@pytest.mark.parametrize(
    "line", ["{run} | cat >/dev/null", "{run} >/dev/null & trap 'kill -9 $!' TERM; wait"]
)
def test_the_container_goes_though_the_notify_signal_ends_its_client(engine, trial, line):
    chatty = "trap '' TERM; echo ready >&2; while :; do echo more; sleep 0.01; done"
    run = shell(
        trial,
        line.format(run=f'{engine.name} run --net=none {IMAGE} sh -c "{chatty}"'),
        "--grace=1",
    )
    run.wait_line("ready")
    terminated(run)
    assert not engine.leftovers(trial)


@docker_only
@pytest.mark.parametrize("their_tag", ["other", "mine-and-more", "mine"])
def test_an_id_that_passes_through_the_client_proves_nothing(engine, trial, their_tag):
    images = [f"{trial.name.lower()}:{tag}" for tag in ("mine", their_tag)]
    for image in images:
        engine.call("docker", "tag", IMAGE, image)
    trial.defer(lambda: engine.call("docker", "rmi", "--force", *images, check=False))
    run, mention = echoing(trial, images[0])
    (mine,) = states(engine, trial)
    mention(theirs := bystander(engine, trial, image=images[1]))
    terminated(run)
    left = states(engine, trial)
    assert left[theirs] == "running"
    if their_tag == "mine":  # nothing tells the two apart, so both stay and both are reported
        assert len(reports(trial)[0]["spared"]) == 2
    else:
        assert mine not in left


@docker_only
def test_reap_finishes_what_a_hung_engine_left(engine, trial, reap):
    line = f'docker run --net=none {IMAGE} sh -c "{STUBBORN}"; true'
    run = shell(trial, line, "--grace=0.5", env=hangable(trial))
    run.wait_line("ready")
    hung = trial.write("mark.hung", "")
    assert "UNCONFIRMED: container" in terminated(run).stderr
    hung.unlink()
    reap("--grace=0")
    assert not engine.leftovers(trial)


@docker_only
def test_a_container_that_a_hung_engine_kept_us_from_judging_is_reported(engine, trial, reap):
    older = bystander(engine, trial)
    run, mention = echoing(trial, IMAGE, env=hangable(trial))
    mention(older)  # so that it takes the engine to tell which is the client's
    hung = trial.write("mark.hung", "")
    terminated(run)
    hung.unlink()
    (report,) = json.loads(reap("--grace=0", "--json").stdout)["runs"]
    spared = {spared["name"] for spared in report["spared"]}
    names = {c["Id"] == older: c["Name"].lstrip("/") for c in engine.containers(trial)}
    assert names[False] in spared
    assert names[True] not in spared


@each_compose
def test_compose_with_its_file_elsewhere_leaves_a_network_that_a_stranger_uses(
    engine, trial, compose
):
    project = {
        "version": "2.4",
        "services": {"mine": {"image": IMAGE, "command": ["sh", "-c", STUBBORN]}},
        "networks": {"default": {"internal": True}},
    }
    name = f"{trial.name.lower()}-below"
    (file := trial.mkdir(name) / "project.yml").write_text(json.dumps(project))
    network = f"{name}_default"
    trial.defer(
        lambda: engine.remove(trial) or engine.call("docker", "network", "rm", network, check=False)
    )
    run = trial.start([*RUN, "--grace=1", *compose, "up"], {"COMPOSE_FILE": str(file)})
    run.wait_until(lambda: re.search(r"mine.1 .*ready", run.stdout + run.stderr), "its service")
    theirs = bystander(engine, trial, network=network)
    terminated(run)
    assert states(engine, trial) == {theirs: "running"}
    assert network in engine.call("docker", "network", "ls").stdout
    assert not reports(trial)[0]["unconfirmed"]


@each_compose
def test_compose_leaves_what_someone_else_starts_in_its_project(engine, trial, compose):
    service = {"image": IMAGE, "network_mode": "none", "command": ["sh", "-c", STUBBORN]}
    services = {"mine": {**service, "depends_on": ["needed"]}, "needed": service, "theirs": service}
    trial.write("docker-compose.yml", json.dumps({"version": "2.4", "services": services}))
    trial.mkdir("below")
    run = shell(trial, f"cd below; {' '.join(compose)} up -t 1 mine; true", "--grace=1")
    run.wait_until(lambda: re.search(r"mine.1 .*ready", run.stdout + run.stderr), "its service")
    mine = states(engine, trial)
    ended(trial.start([*compose, "up", "--detach", "theirs"]))
    ended(trial.start([*compose, "run", "--detach", "--no-deps", "mine"]))
    theirs = {id: state for id, state in states(engine, trial).items() if id not in mine}
    terminated(run)
    assert (len(mine), len(theirs), len(reports(trial)[0]["spared"])) == (2, 2, 2)
    assert states(engine, trial) == theirs


@podman_only
@pytest.mark.parametrize("made_by", ["the step", "someone else"])
def test_a_pod_goes_with_the_containers_that_the_step_made_it_for(engine, trial, made_by):
    """These are the commands that podman-compose runs."""
    create = f"podman pod create --name={trial.name} --infra=false --share="
    trial.defer(lambda: engine.call("podman", "pod", "rm", "--force", trial.name, check=False))
    if made_by == "someone else":
        engine.call(*create.split())
    start = f"podman run --detach --pod={trial.name} {IMAGE} sleep 1000"
    run = shell(trial, f"{create}; {start} && {start} && echo ready; sleep 1000", "--grace=0.2")
    run.wait_line("ready")
    terminated(run)
    assert not engine.leftovers(trial)
    assert (trial.name in engine.call("podman", "pod", "ps").stdout) == (made_by != "the step")
    assert not reports(trial)[0]["unconfirmed"]


@docker_only
@pytest.mark.parametrize("option", ["--name={name}", "--cidfile={directory}/id"])
def test_a_name_or_a_shared_cidfile_only_names_a_container(engine, trial, option):
    """The step's client is still pulling when a second run of the workflow makes its own."""
    option = option.format(name=trial.name, directory=trial.directory)
    pull = "import signal; print('ready', flush=True); signal.pause()"
    trial.write("run", pull)  # Called as `docker run ...`, Python takes this file for its script.
    line = f"(exec -a docker /usr/bin/python3 run {option} {IMAGE}); true"
    run = trial.start([*RUN, "--grace=0", "bash", "-c", line])
    run.wait_line("ready")
    start = ["docker", "run", "--detach", "--net=none", option, IMAGE, "sleep", "1000"]
    theirs = ended(trial.start(start)).stdout.strip()
    terminated(run)
    assert states(engine, trial) == {theirs: "running"}
    (name,) = (container["Name"].lstrip("/") for container in engine.containers(trial))
    assert name in [spared["name"] for spared in reports(trial)[0]["spared"]]
