"""Containers that a tool starts itself. Judged by the engine's own listing."""

import json
import re
import shlex
import signal

import pytest
from containers import STUBBORN, bystander, docker_only, hangable, podman_only, states
from support import RUN, ended, reports, shell, terminated, tool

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


def named(engine, trial):
    """Those of the trial's containers that its report names. Others' come and go."""
    names = {container["Name"].lstrip("/") for container in engine.containers(trial)}
    return names.intersection(spared["name"] for spared in reports(trial)[0]["spared"])


@pytest.mark.parametrize("with_older", [False, True])
@each_compose
def test_compose_outside_the_steps_directories_is_only_told_to_stop(
    engine, trial, compose, with_older
):
    """Anyone may be at work in such a project. Compose would stop what was there before it too."""
    command = ["sh", "-c", "trap exit TERM; echo ready; sleep 1000 & wait"]
    service = {"image": IMAGE, "network_mode": "none", "command": command}
    project = {"version": "2.4", "services": {"old": service, "new": service}}
    trial.write("docker-compose.yml", json.dumps(project))
    if with_older:
        ended(trial.start([*compose, "up", "--detach", "old"]))
    run = trial.start([*RUN, "--grace=60", *compose, "up"])
    for service in ["new"] if with_older else ["new", "old"]:
        run.wait_until(lambda: re.search(rf"{service}.1 .*ready", run.stdout + run.stderr), service)  # noqa: B023
    terminated(run)
    assert list(states(engine, trial).values()) == ["running" if with_older else "exited"] * 2
    assert len(named(engine, trial)) == 2 * with_older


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
        assert len(named(engine, trial)) == 2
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
def test_compose_in_the_steps_directory_leaves_a_network_that_a_stranger_uses(
    engine, trial, compose
):
    project = {
        "version": "2.4",
        "services": {"mine": {"image": IMAGE, "command": ["sh", "-c", STUBBORN]}},
        "networks": {"default": {"internal": True}},
    }
    file, network = trial.write("project.yml", json.dumps(project)), f"{trial.name}_default"
    trial.defer(
        lambda: engine.remove(trial) or engine.call("docker", "network", "rm", network, check=False)
    )
    up = f"{' '.join(compose)} -p {trial.name} -f below/project.yml up"
    document = tool(trial, f"mkdir below; cp {file} below; {up}")
    run = trial.start([*RUN, "--grace=1", "cwltool", "--preserve-entire-environment", document])
    run.wait_until(lambda: re.search(r"mine.1 .*ready", run.stdout + run.stderr), "its service")
    theirs = bystander(engine, trial, network=network)
    terminated(run)
    assert states(engine, trial) == {theirs: "running"}
    assert network in engine.call("docker", "network", "ls").stdout
    assert not reports(trial)[0]["unconfirmed"]


@podman_only
@pytest.mark.parametrize(
    ("made_by", "options"),
    [
        ("the step", "--infra=false --share="),  # As podman-compose makes it.
        ("the step", f"--network=none --infra-image={IMAGE} --infra-command='sleep 1000'"),
        ("someone else", "--infra=false --share="),
    ],
)
def test_a_pod_goes_with_the_containers_that_the_step_made_it_for(engine, trial, made_by, options):
    create = f"podman pod create --name={trial.name} {options}"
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
