"""Containers that a tool starts and lets go of. Judged by the engine's own listing.

Other tests' containers come and go on the same engine, so a report may name those too.
"""

import json
import os
import re
import shlex
import signal
import socket
from pathlib import Path

import pytest
from containers import bystander, docker_only, faulty, hangable, states
from support import RUN, ended, hint, kill_all_of_ours, reports, shell, terminated, tool, workflow

from conformance.engines.containers import IMAGE

pytestmark = docker_only

KEEP = "--preserve-entire-environment"
# It writes to its mount when it is notified.
SAVER = shlex.quote("trap 'echo >/w/saved; exit' TERM; echo >/w/up; sleep 1000 & wait")


def detach(place, options="", command="sleep 1000"):
    return f'docker run --detach --net=none {options} -v "{place}:/w" {IMAGE} {command} >&2'


def saver(place):
    return (
        f'{detach(place, command=f"sh -c {SAVER}")}; until [ -e "{place}/up" ]; do sleep 0.02; done'
    )


def working(trial):
    return f'echo "$PWD" "$TMPDIR" >{trial.directory}/places; echo ready >&2; sleep 1000 & wait'


def places(trial):
    return [Path(word) for word in (trial.directory / "places").read_text().split()]


def start(trial, document, *flags, runner="cwltool", grace=0.2, env=None):
    run = trial.start([*RUN, f"--grace={grace}", runner, KEEP, *flags, document], env)
    if runner == "cwltool":
        run.wait_line("ready")
    else:
        run.wait_until((trial.directory / "places").exists, "its step")
    return run


def names(engine, trial):
    return {container["Name"].lstrip("/") for container in engine.containers(trial)}


def named(trial):
    return {each["name"]: each for report in reports(trial) for each in report["spared"]}


def test_what_is_tied_to_the_step_goes_and_the_rest_is_named(engine, trial):
    older = bystander(engine, trial)
    run = start(
        trial, tool(trial, f"{saver('$PWD')}; {saver('$TMPDIR')}; {working(trial)}"), grace=60
    )
    ours, (outdir, tmpdir) = states(engine, trial).keys() - {older}, places(trial)
    others = {
        "terminal": (outdir, "--tty"),
        "label": (outdir, "--label=cwl-cleanup.run=another"),
        "beside": (trial.mkdir(f"tmp/{outdir.name}-too"), ""),
    }
    for name, (place, options) in others.items():
        ended(trial.start(["sh", "-c", detach(place, f"--name={trial.name}-{name} {options}")]))
    look = ["docker", "run", "--net=none", f"--name={trial.name}-client", f"-v{tmpdir}:/w", IMAGE]
    trial.start([*look, "sh", "-c", "echo ready; sleep 1000"]).wait_line("ready")
    before = states(engine, trial)
    said = terminated(run).stderr
    assert states(engine, trial) == dict.fromkeys(before.keys() - ours, "running")
    assert (outdir / "saved").exists(), "it was notified first"
    assert (tmpdir / "saved").exists(), "a directory stays while a container has it mounted"
    whys = {n.rpartition("-")[2]: s["why"] for n, s in named(trial).items() if trial.name in n}
    assert {name: name in why for name, why in whys.items()} == {
        **dict.fromkeys(["terminal", "label", "client"], True),
        "beside": False,
    }
    assert len(names(engine, trial) - named(trial).keys()) == 1, "the older one is not named"
    assert not reports(trial)[0]["unconfirmed"]
    assert "nothing is left running" not in said


@pytest.mark.parametrize("compose", ["docker-compose -p NAME up -d", "docker-compose -p NAME up &"])
def test_a_compose_project_goes_with_its_network_and_keeps_its_volume(
    testbed, engine, trial, compose
):
    testbed("compose")
    service = {"image": IMAGE, "command": ["sleep", "1000"], "volumes": ["data:/data"]}
    project = {"version": "2.4", "services": {"db": service}, "volumes": {"data": {}}}
    project["networks"] = {"default": {"internal": True}}
    trial.defer(lambda: engine.call("docker", "volume", "rm", f"{trial.name}_data", check=False))
    trial.defer(
        lambda: engine.call("docker", "network", "rm", f"{trial.name}_default", check=False)
    )
    trial.defer(lambda: engine.remove(trial))
    file = trial.write("project.yml", json.dumps(project))
    up = compose.replace("NAME", trial.name)
    run = start(trial, tool(trial, f"cp {file} docker-compose.yml; {up}\n{working(trial)}"))
    run.wait_until(lambda: "running" in states(engine, trial).values(), "its service", every=0.2)
    terminated(run)
    assert not engine.leftovers(trial)
    assert trial.name not in engine.call("docker", "network", "ls").stdout
    assert trial.name in engine.call("docker", "volume", "ls").stdout


@pytest.mark.parametrize("killed", ["runner", "keeper", "warden", "all"])
def test_it_goes_whichever_of_ours_is_killed(engine, trial, reap, killed):
    run = start(trial, tool(trial, f"{detach('$TMPDIR')}; {working(trial)}"))
    if killed == "all":
        kill_all_of_ours(run)
        reap()
    elif killed == "runner":
        run.signal(signal.SIGKILL)
    else:
        run.signal_descendant(run.processes(f"cwl-{killed}")[0], signal.SIGKILL)
    assert not run.wait_empty(120)
    assert not engine.leftovers(trial)
    assert not places(trial)[1].exists()
    assert not list(trial.registry.glob("live/*"))


def test_it_goes_under_toil_and_a_finished_jobs_is_named(engine, trial, toil):
    run = start(trial, two_steps(trial), runner=toil)
    terminated(run)
    assert names(engine, trial) == {trial.name}
    assert "had finished" in named(trial)[trial.name]["why"]


def two_steps(trial):
    output = {"done": {"type": "string", "outputBinding": {"outputEval": "$(runtime.outdir)"}}}
    first = tool(trial, detach("$PWD", f"--name={trial.name}"), "first.cwl", outputs=output)
    script = f"{detach('$PWD')}; {working(trial)}"
    second = tool(trial, script, "second.cwl", inputs={"after": "string"})
    steps = {
        "first": {"run": str(first), "in": {}, "out": ["done"]},
        "second": {"run": str(second), "in": {"after": "first/done"}, "out": []},
    }
    return workflow(trial, steps)


@pytest.mark.parametrize("ending", ["cancel", "reap"])
def test_a_finished_steps_container_is_named_with_the_command_that_ends_it(
    engine, trial, reap, ending
):
    run = start(trial, two_steps(trial))
    if ending == "reap":
        kill_all_of_ours(run)
    said = reap().stdout if ending == "reap" else terminated(run).stderr
    assert names(engine, trial) == {trial.name}
    assert "nothing is left running" not in said
    assert named(trial)[trial.name]["step"] == "first"
    assert "; to end it: docker rm --force " in said
    ended(trial.start(shlex.split(named(trial)[trial.name]["command"])))
    assert not engine.leftovers(trial)


def test_a_run_that_succeeds_leaves_it_and_asks_nothing(engine, trial):
    env = faulty(trial, f'echo "$1" >>{trial.directory}/calls')
    ended(trial.start([*RUN, "cwltool", KEEP, tool(trial, detach("$PWD"))], env))
    assert list(states(engine, trial).values()) == ["running"]
    assert (trial.directory / "calls").read_text() == "run\n"


def test_fail_fast_ends_it_before_the_runner_goes_on(engine, trial):
    os.mkfifo(gate := trial.directory / "gate")
    scripts = {"works": f"{detach('$TMPDIR')}; {working(trial)}", "fails": f"cat {gate}; false"}
    steps = {n: {"run": str(tool(trial, s, n)), "in": {}, "out": []} for n, s in scripts.items()}
    for name in scripts:  # They must run side by side, even on one core.
        document = json.loads((trial.directory / name).read_text())
        trial.write(
            name, json.dumps({**document, "hints": {"ResourceRequirement": {"coresMin": 0.25}}})
        )
    run = start(trial, workflow(trial, steps), "--parallel", env={"CWL_CLEANUP_FAIL_FAST": "1"})
    gate.write_text("")
    assert "1 container" in ended(run, 1).stderr
    assert not engine.leftovers(trial)


def test_a_time_limit_ends_even_what_the_tool_starts_as_it_dies(engine, trial):
    script = f"trap {shlex.quote(detach('$TMPDIR') + '; exit')} TERM; {working(trial)}"
    document = tool(trial, script, requirements={"ToolTimeLimit": {"timelimit": 2}})
    said = ended(start(trial, document, grace=6), 1).stderr
    assert re.search("^[0-9a-f]{64}$", said, re.M), "the tool started one"
    assert not engine.leftovers(trial)


def test_the_tool_and_its_teardown_command_can_still_use_it(engine, trial):
    dump = f"docker exec {trial.name} echo state >{trial.directory}/dump; exit"
    script = f"{detach('$PWD', f'--name={trial.name}')}; trap '{dump}' TERM; {working(trial)}"
    stop = ["sh", "-c", f"docker kill {trial.name}"]
    terminated(start(trial, tool(trial, script, **hint(teardown=stop)), grace=60))
    assert (trial.directory / "dump").read_text() == "state\n"
    assert not (engine.leftovers(trial) or reports(trial)[0]["unconfirmed"])


def test_other_runs_containers_in_the_same_cache_entry_stay(engine, trial, reap):
    document = tool(trial, f"{detach('$PWD')}; {working(trial)}")

    def stock():
        run = trial.start(["cwltool", KEEP, "--cachedir=cache", document])
        run.wait_line("ready")
        run.close()

    stock()
    earlier = states(engine, trial)
    kill_all_of_ours(start(trial, document, "--cachedir=cache"))
    (ours,) = states(engine, trial).keys() - earlier.keys()
    stock()
    theirs = states(engine, trial).keys() - {ours}
    reap()
    assert [states(engine, trial)[container] for container in theirs] == ["running"] * 2
    assert not reports(trial)[0]["unconfirmed"]


def test_a_command_has_no_directory_so_its_container_is_only_named(engine, trial):
    run = shell(trial, f"{detach('$PWD', f'--name={trial.name}')}; {working(trial)}")
    run.wait_line("ready")
    assert "nothing is left running" not in terminated(run).stderr
    assert names(engine, trial) == {trial.name}
    assert "may be the step's" in named(trial)[trial.name]["why"]


def test_an_engine_that_hangs_is_named_and_not_unconfirmed(trial):
    trial.write("mark.hung", "")
    run = shell(trial, working(trial), env=hangable(trial))
    run.wait_line("ready")
    said = terminated(run).stderr
    assert "whatever `docker` would list" in said and "nothing else is left" in said
    assert not list(trial.registry.glob("live/*"))


def test_an_engine_whose_socket_is_stale_is_not_asked(trial):
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(trial.directory / "sock"))
    env = faulty(trial, f"touch {trial.directory}/asked")
    run = shell(trial, working(trial), env={**env, "DOCKER_HOST": f"unix://{trial.directory}/sock"})
    run.wait_line("ready")
    assert "nothing is left running" in terminated(run).stderr
    assert not (trial.directory / "asked").exists()


def test_the_engine_of_a_context_that_the_tool_exports_is_asked(engine, trial):
    host = f"--docker=host={trial.env.pop('DOCKER_HOST')}"
    ended(trial.start(["docker", "context", "create", "bed", host]))
    script = f"export DOCKER_CONTEXT=bed; {detach('$PWD')}; sh -c {shlex.quote(working(trial))}; :"
    terminated(start(trial, tool(trial, script)))
    (removed,) = (each for each in reports(trial)[0]["resources"] if each["kind"] == "container")
    assert removed["state"] == "gone"
    assert not engine.leftovers(trial)
