"""Real Toil on a real three-node Slurm: judged by the queue, each node's processes, and Docker."""

import fcntl
import os
import shutil
import signal
import sys

import psutil
import pytest
from support import (
    RUN,
    ended,
    kill_all_of_ours,
    no_engines,
    stand_in,
    tool,
    wait_after_exit,
    workflow,
)

from conformance.endings import status_after
from conformance.engines.containers import IMAGE
from conformance.harness import Trial

NODES = ("n1", "n2", "n3")
DAEMONS = ("slurmd", "slurmstepd", "bash")
TINY = {"ResourceRequirement": {"coresMin": 1, "ramMin": 1, "tmpdirMin": 1, "outdirMin": 1}}
SAVES = (
    "trap 'sleep 0.5; touch {0}.saved; exit 0' TERM; "
    "setsid sleep 1000 & touch {0}.ready.$(hostname); wait"
)

pytestmark = [pytest.mark.xdist_group("slurm"), pytest.mark.timeout(600)]


class Cluster:
    def __init__(self, slurm, trial):
        self.slurm, self.trial = slurm, trial

    def start(self, document, *flags, ours=(), env=None, prefix=()):
        toil = [
            "toil-cwl-runner",
            "--batchSystem=slurm",
            "--jobStore=store",
            "--no-prepull",
            "--retryCount=0",
        ]
        toil += ["--defaultMemory=100M", "--defaultDisk=1M"]
        return self.trial.start(
            [*self.slurm.prefix, *prefix, *RUN, *ours, *toil, *flags, document], env
        )

    def work(self, nodes=NODES):
        found = (p for node in nodes for p in self.slurm.node_processes(node))
        return [p for p in found if p.name not in DAEMONS and not p.zombie]

    def left(self):
        return [*self.slurm.jobs(self.trial), *self.work()]

    def saver(self, name="saver.cwl"):
        return tool(self.trial, SAVES.format(self.trial.mark), name, requirements=TINY)

    def saved(self):
        return (self.trial.directory / "mark.saved").exists()


@pytest.fixture
def cluster(testbed, toil):
    slurm = testbed("slurm")
    with (slurm.state / "slurm-tests.lock").open("w") as lock, Trial() as trial:
        fcntl.flock(lock, fcntl.LOCK_EX)  # each test looks at whole nodes
        slurm.attach(trial)
        cluster = Cluster(slurm, trial)
        for _ in range(1200):
            if not cluster.work():
                break
            signal.sigtimedwait([], 0.05)
        yield cluster


def mixed_scatter(cluster, docker):
    """A checkpointing tool, a busy node and a container, one to a node."""
    trial = cluster.trial
    docker.attach(trial)
    in_docker = {**TINY, "DockerRequirement": {"dockerPull": IMAGE}}
    saves_inside = (
        "trap 'sleep 0.5; touch saved-inside; exit 0' TERM; sleep 1000 & touch inside; wait"
    )
    documents = [
        cluster.saver(),
        tool(
            trial,
            "true",
            "busy.cwl",
            arguments=["${ for (;;) {} }"],
            requirements={**TINY, "InlineJavascriptRequirement": {}},
        ),
        tool(trial, saves_inside, "boxed.cwl", requirements=in_docker),
    ]
    steps = {path.stem: {"run": str(path), "in": [], "out": []} for path in documents}
    return workflow(trial, steps)


@pytest.mark.parametrize(
    "ending", ["TERM", "INT", "HUP", "KILL", "toil kill", "scancel", "wall time"]
)
def test_every_node_is_cleared(cluster, testbed, ending):
    trial, docker = cluster.trial, testbed("docker")
    run = cluster.start(mixed_scatter(cluster, docker), "--eval-timeout=1000")

    def all_are_running():
        busy = any(p.name.startswith("node") and p.cpu > 0.3 for p in cluster.work())
        return run.marks() and busy and list(trial.tmp.rglob("inside"))

    run.wait_until(all_are_running, "three running steps", timeout=400, every=0.5)
    assert all(cluster.work([node]) for node in NODES)
    jobs = cluster.slurm.jobs(trial)
    if ending == "toil kill":
        ended(trial.start([*cluster.slurm.prefix, "toil", "kill", "store"]))
    elif ending == "scancel":
        cluster.slurm.call("scancel", *jobs)
    elif ending == "wall time":
        # The limit moves to just ahead of the warning, which Slurm itself then sends.
        for job in jobs:
            cluster.slurm.call("scontrol", "update", f"JobId={job}", "EndTime=now+50")
    else:
        run.signal(signal.Signals[f"SIG{ending}"])
    outcome = run.wait(300)
    if ending == "KILL":
        assert not run.wait_empty(60)
    elif ending in ("scancel", "wall time"):
        assert (outcome.status, outcome.left) == (1, [])
        assert (
            "wall time is running out" if ending == "wall time" else "received SIGTERM"
        ) in outcome.stderr
        assert ending != "wall time" or "exit value 77" in outcome.stderr
    else:
        assert outcome.status == status_after(
            signal.Signals[f"SIG{ending.replace('toil kill', 'TERM')}"]
        )
        assert "3 jobs on 3 nodes confirmed" in outcome.stderr.splitlines()[-1]
        assert list(trial.tmp.rglob("saved-inside"))
    assert not cluster.left()
    assert not docker.leftovers(trial)
    assert cluster.saved()


def test_without_the_plugin_a_killed_leader_leaves_its_job(cluster):
    toil = ["toil-cwl-runner", "--batchSystem=slurm", "--jobStore=store", "--defaultMemory=100M"]
    run = cluster.trial.start([*cluster.slurm.prefix, *toil, cluster.saver()])
    run.wait_ready()
    run.signal(signal.SIGKILL)
    assert not run.wait_empty()
    assert cluster.slurm.jobs(cluster.trial)
    for process in cluster.work():
        psutil.Process(process.pid).kill()


def test_queued_jobs_are_withdrawn_and_none_starts(cluster):
    trial = cluster.trial
    whole_node = {"ResourceRequirement": {**TINY["ResourceRequirement"], "coresMin": 2}}
    step = {
        "run": str(
            tool(trial, f"mktemp {trial.mark}.ready.XXXX; sleep 1000", requirements=whole_node)
        ),
        "in": [],
        "out": [],
    }
    document = workflow(trial, {f"s{n}": step for n in range(5)})
    run = cluster.start(document, env={"SBATCH_EXPORT": "PATH"})
    run.wait_until(
        lambda: len(run.marks()) == 3 and len(cluster.slurm.jobs(trial)) == 5, "a queue", 400, 0.5
    )
    run.signal(signal.SIGTERM)
    assert "3 jobs on 3 nodes confirmed, 2 withdrawn" in ended(run, 128 + signal.SIGTERM).stderr
    assert not cluster.left()
    assert len(run.marks()) == 3


def test_a_submission_in_flight_when_the_leader_is_killed(cluster):
    trial = cluster.trial
    os.mkfifo(trial.directory / "gate")
    slow = (
        f"touch {trial.mark}.ready.1; read go <{trial.directory}/gate\n"
        f'exec {shutil.which("sbatch")} --hold "$@"'
    )
    before = int(
        cluster.slurm.call("sbatch", "--parsable", "--output=/dev/null", "--wrap=true").stdout
    )
    run = cluster.start(cluster.saver(), env=stand_in(trial, "sbatch", slow))
    run.wait_ready()
    run.signal(signal.SIGKILL)
    run.wait()
    (trial.directory / "gate").write_text("go\n")
    assert not run.wait_empty(60)
    assert (
        "JobState=CANCELLED"
        in cluster.slurm.call("scontrol", "show", "job", str(before + 1)).stdout
    )


def test_a_submit_command_that_hangs_is_cut_off_and_its_job_found_by_label(cluster):
    trial = cluster.trial
    taken = f'{shutil.which("sbatch")} --hold "$@" >/dev/null'
    hung = f"{taken}; touch {trial.mark}.ready.1; exec sleep 1000"
    run = cluster.start(cluster.saver(), env=stand_in(trial, "sbatch", hung))
    run.wait_ready()
    run.signal(signal.SIGTERM)
    outcome = run.wait()
    assert (outcome.status, outcome.left) == (128 + signal.SIGTERM, [])
    assert "1 withdrawn" in outcome.stderr and "UNCONFIRMED" not in outcome.stderr
    assert not cluster.left()


def test_a_frozen_node_is_named_and_does_not_hold_the_leader(cluster):
    run = cluster.start(cluster.saver(), ours=["--grace=1", "--no-follow-up"])
    run.wait_ready()
    node = run.marks()[0].suffix[1:]
    run.wait_until(lambda: "touch" not in [p.name for p in cluster.work()], "a tool at rest")
    frozen = [psutil.Process(process.pid) for process in cluster.slurm.node_processes(node)]
    try:
        for process in frozen:
            process.suspend()
        run.signal(signal.SIGTERM)
        outcome = run.wait(60)
    finally:
        for process in frozen:
            process.resume()
    assert (outcome.status, outcome.left) == (128 + signal.SIGTERM, [])
    assert f"UNCONFIRMED: job saver.cwl on {node}" in outcome.stderr
    wait_after_exit(run, lambda: not cluster.left())


@pytest.mark.parametrize("rescue", ["lease", "restart", "reap"])
def test_when_the_leaders_host_is_lost(cluster, rescue):
    trial = cluster.trial
    once = (
        f"[ -e {trial.mark}.ready.1 ] || {{ trap 'touch {trial.mark}.saved; "
        f"exit' TERM; sleep 1000 & touch {trial.mark}.ready.1; wait; }}"
    )
    document = tool(trial, once, requirements=TINY)
    run = cluster.start(document, ours=["--lease=5" if rescue == "lease" else "--lease=off"])
    run.wait_ready()
    assert not run.exited(within=7), "a live leader renews its lease"
    assert not cluster.saved()
    kill_all_of_ours(run)
    if rescue == "restart":
        shutil.rmtree(trial.registry / "live")  # the new leader is on another host
        said = ended(cluster.start(document, "--restart")).stderr
        assert "going on without a word" not in said
    elif rescue == "reap":
        reap = [*cluster.slurm.prefix, "cwl-cleanup", "reap"]
        ended(trial.start(reap, no_engines(trial, but="squeue")))
    wait_after_exit(run, lambda: not cluster.left())
    assert cluster.saved()
    logs = "".join(path.read_text() for path in trial.directory.glob("batch-logs/*"))
    assert {
        "lease": "lease of 5 s has run out",
        "restart": "under a new leader",
        "reap": "the leader died",
    }[rescue] in logs


def test_the_documented_epilog_reaps_after_a_job_is_killed_outright(cluster, testbed):
    trial, slurm, docker = cluster.trial, cluster.slurm, testbed("docker")
    docker.attach(trial)
    with open(os.path.join(os.path.dirname(__file__), "../../../docs/sites.md")) as page:
        documented = page.read().partition("```sh\n#!/bin/sh\n")[2].partition("```")[0]
    variables = {name: trial.env[name] for name in ("CWL_CLEANUP_DIR", "DOCKER_HOST")}
    prelude = "".join(f"export {name}={value}\n" for name, value in variables.items())
    command = documented.replace("/opt/cwl/bin", os.path.dirname(sys.executable))
    stubs = no_engines(trial, but="docker")["PATH"].partition(":")[0]
    command = command.replace("export PATH=", f"export PATH={stubs}:")
    epilog = trial.write("epilog", f"#!/bin/sh\n{prelude}{command}")
    epilog.chmod(0o755)
    configuration = slurm.state / "slurm/slurm.conf"
    original = configuration.read_text()
    configuration.write_text(f"{original}Epilog={epilog}\n")
    try:
        slurm.call("scontrol", "reconfigure")
        document = tool(
            trial,
            "touch inside; sleep 1000",
            requirements={"DockerRequirement": {"dockerPull": IMAGE}},
        )
        job = f"--wrap=exec cwl-cleanup run --no-follow-up cwltool --disable-pull {document}"
        run = trial.start([*slurm.prefix, "sbatch", "--wait", job])
        run.wait_until(lambda: list(trial.tmp.rglob("inside")), "the container", every=0.2)
        everything = [psutil.Process(process.pid) for process in cluster.work()]
        for action in (psutil.Process.suspend, psutil.Process.kill):
            for process in reversed(everything):
                action(process)
        wait_after_exit(run, lambda: not cluster.left())
        assert not docker.leftovers(trial)
    finally:
        configuration.write_text(original)
        slurm.call("scontrol", "reconfigure")
