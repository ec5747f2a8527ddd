"""What the engine cells of the cancellation suite leave out. Judged by the engine's own listing."""

import json
import re
import shutil
import signal

import pytest
from containers import IN_IMAGE, STUBBORN, bystander, cwltool, docker_only, faulty, hangable, states
from support import (
    RUN,
    as_json,
    ended,
    hint,
    kill_all_of_ours,
    reports,
    terminated,
    tool,
)

from conformance.engines.containers import IMAGE


def test_the_notify_signal_reaches_a_tool_behind_a_shell_that_is_pid_1(engine, trial):
    inner = 'trap "sleep 0.5; touch saved; exit" TERM; sleep 1000 & echo ready >&2; wait'
    run = cwltool(engine, trial, f"sh -c '{inner}'; true", ours=["--grace=60"])
    run.wait_line("ready")
    (container,) = engine.containers(trial)
    assert {"run", "step", "user", "host"} <= {
        k.removeprefix("cwl-cleanup.") for k in container["Config"]["Labels"]
    }
    assert as_json(trial, "ps")["runs"][0]["steps"][0]["containers"][0]["name"] == container[
        "Name"
    ].lstrip("/")
    terminated(run)
    assert not engine.leftovers(trial)
    assert list(trial.tmp.glob("*/saved"))
    resources = reports(trial)[0]["resources"]  # with `docker stats`, if the step lasted a second
    assert [r["ended_by"] for r in resources if r["kind"] == "container"] == ["notify"]


def test_a_shell_in_a_container_is_notified_before_the_child_that_it_waits_for(engine, trial):
    # Sorted as text, the child (100) comes first, then a crowd, and the shell (90) comes last.
    skip_to = "until [ ${{!:-0}} -ge {} ]; do : & wait; done".format
    crowd = "until [ $! -ge 400 ]; do sleep 1000 & done"
    inner = f'trap "touch saved; exit" TERM; {skip_to(99)}; sleep 1000 & child=$!; {crowd}'
    rename = 'printf "a\\nPPid: 90" >/proc/self/comm'  # a name must not mislead the ordering
    script = f"{skip_to(89)}; sh -c '{inner}; {rename}; echo ready >&2; wait $child'; true"
    run = cwltool(engine, trial, script, ours=["--grace=60"])
    run.wait_line("ready")
    terminated(run)
    assert list(trial.tmp.glob("*/saved"))


def test_a_pid_1_that_cannot_hear_is_not_waited_for(engine, trial):
    run = cwltool(engine, trial, "echo ready >&2; exec sleep 1000", ours=["--grace=1h"])
    run.wait_line("ready")
    terminated(run)
    assert not engine.leftovers(trial)


def test_leave_container_and_the_cidfile_options(engine, trial, reap):
    flags = ["--leave-container", f"--cidfile-dir={trial.mkdir('cids')}", "--cidfile-prefix=mine"]
    run = cwltool(engine, trial, STUBBORN, *flags, ours=["--grace=0.5"])
    run.wait_line("ready")
    terminated(run)
    shutil.rmtree(trial.registry)
    reap()
    (cidfile,) = trial.directory.glob("cids/mine-*")
    assert states(engine, trial) == {cidfile.read_text().strip(): "exited"}


@docker_only
def test_a_finished_step_logs_its_memory_and_leaves_no_stats(engine, trial):
    outcome = ended(cwltool(engine, trial, "dd if=/dev/zero bs=60M count=1 | sleep 8"))
    assert 50 <= int(outcome.stderr.partition("Max memory used: ")[2].partition("MiB")[0]) <= 80
    assert "cwl-cleanup:" not in outcome.stderr
    assert not engine.leftovers(trial)


@docker_only
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_container_behind_a_job_script(engine, trial, ending):
    run = cwltool(
        engine, trial, STUBBORN, ours=["--grace=1"], env={"CWLTOOL_FORCE_SHELL_POPEN": "1"}
    )
    run.wait_line("ready")
    assert run.processes("bash")
    run.signal(ending)
    assert not run.wait_empty(60)
    assert not engine.leftovers(trial)


@docker_only
@pytest.mark.parametrize("victim", ["docker", "cwl-keeper", "cwl-warden"])
def test_the_container_goes_when_its_client_or_one_of_ours_is_killed(engine, trial, victim):
    run = cwltool(engine, trial, STUBBORN, ours=["--grace=1"])
    run.wait_line("ready")
    client = next(p for p in run.processes("docker") if " run " in p.command)
    keeper = next(p for p in run.processes() if p.pid == client.parent)
    run.signal_descendant(
        {"docker": client, "cwl-keeper": keeper}.get(victim) or run.processes(victim)[0],
        signal.SIGKILL,
    )
    assert run.wait().status == 1
    assert not engine.leftovers(trial)


@pytest.mark.parametrize("registry", ["kept", "gone"])
def test_reap_removes_a_dead_runs_container_and_no_other(engine, trial, registry, reap):
    document = tool(trial, STUBBORN, requirements=IN_IMAGE)
    argv = [*RUN, "--grace=0.5", "cwltool", *engine.flags("cwltool"), document]
    live = trial.start(argv)
    live.wait_line("ready")
    bystander(engine, trial)
    before = states(engine, trial)
    run = trial.start(argv)
    run.wait_line("ready")
    kill_all_of_ours(run)
    if registry == "gone":
        shutil.rmtree(trial.registry)
    reap("--dry-run")
    assert len(states(engine, trial)) == 3
    reap("--grace=0.5")
    assert states(engine, trial) == before
    assert set(before.values()) == {"running"}
    assert not [p for p in run.wait_empty(10) if " stats " not in p.command]


@docker_only
def test_a_hung_engine_is_unconfirmed_and_reap_finishes_later(engine, trial, reap):
    run = cwltool(engine, trial, STUBBORN, ours=["--grace=0.5"], env=hangable(trial))
    run.wait_line("ready")
    hung = trial.write("mark.hung", "")
    assert "UNCONFIRMED: container cwl-cleanup-" in terminated(run).stderr
    assert engine.leftovers(trial)
    hung.unlink()
    assert as_json(trial, "ps")["runs"][0]["state"] == "orphaned"
    reap("--grace=0")
    assert not engine.leftovers(trial)
    assert not list(trial.registry.glob("live/*"))


@docker_only
def test_scratch_that_can_neither_go_nor_wait_for_reap_is_named(engine, trial, reap):
    refused = trial.mkdir("open-to-all")
    refused.chmod(0o777)
    env = {**hangable(trial), "CWL_CLEANUP_DIR": str(refused)}
    ours = ["--grace=0.5", "--report=report.json"]
    run = cwltool(engine, trial, f"touch /tmp/scratch; {STUBBORN}", ours=ours, env=env)
    run.wait_line("ready")
    hung = trial.write("mark.hung", "")
    assert "UNCONFIRMED: container" in terminated(run).stderr
    hung.unlink()
    reap("--grace=0")
    assert not engine.leftovers(trial)
    (scratch,) = trial.tmp.glob("*/scratch")
    kept = json.loads((trial.directory / "report.json").read_text())["kept"]
    assert str(scratch.parent) in kept


@docker_only
def test_an_engine_that_is_restarting_is_asked_again(engine, trial):
    down = f"""if [ -e {trial.mark}.down ] && [ $1 != stats ]; then
        [ $1 = ps ] && echo >>{trial.mark}.down
        [ `wc -l <{trial.mark}.down` -ge 3 ] && rm {trial.mark}.down
        echo 'Cannot connect to the Docker daemon' >&2; exit 1
    fi"""
    run = cwltool(engine, trial, STUBBORN, ours=["--grace=0.5"], env=faulty(trial, down))
    run.wait_line("ready")
    until_the_third_listing = trial.write("mark.down", "")
    assert "UNCONFIRMED" not in terminated(run).stderr
    assert not until_the_third_listing.exists()
    assert not engine.leftovers(trial)


@docker_only
@pytest.mark.parametrize("allowed", [False, True])
def test_a_containerised_step_runs_nothing_on_the_host_unless_allowed(engine, trial, allowed):
    ours = ["--host-teardown"] if allowed else []
    outcome = ended(
        cwltool(engine, trial, "true", ours=ours, **hint(teardown=["touch", str(trial.mark)]))
    )
    assert trial.mark.exists() == allowed
    assert ("allow that with --host-teardown" in outcome.stderr) != allowed


@docker_only
@pytest.mark.parametrize("shell", ["busybox", "bash"])
def test_toils_shell_in_front_of_the_tool_does_not_cut_its_grace_short(engine, trial, toil, shell):
    image = IMAGE
    if shell == "bash":
        image, root = f"{trial.name.lower()}:bash", trial.mkdir("image")
        libraries = re.findall(r"/\S+", engine.call("ldd", "/bin/bash").stdout)
        for number, path in enumerate(["/bin/bash", *libraries]):
            shutil.copy(path, root / str(number))
        copies = "".join(f"COPY {n} {path}\n" for n, path in enumerate(["/bash", *libraries]))
        (root / "Dockerfile").write_text(f"FROM {IMAGE}\n{copies}RUN ln -sf /bash /bin/sh\n")
        engine.call(
            "env", "DOCKER_BUILDKIT=0", "docker", "build", "--network=none", "-t", image, str(root)
        )
        trial.defer(lambda: engine.call("docker", "rmi", "--force", image, check=False))
    script = "trap 'sleep 1; touch saved; exit' TERM; sleep 1000 & touch ready; wait"
    document = tool(trial, script, requirements={"DockerRequirement": {"dockerPull": image}})
    run = trial.start([*RUN, toil, *engine.flags(toil), "--jobStore=store", document])
    run.wait_until(lambda: list(trial.tmp.glob("**/ready")), "the tool", every=0.2)
    terminated(run)
    assert list(trial.tmp.glob("**/saved"))
    assert not engine.leftovers(trial)
