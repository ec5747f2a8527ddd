"""Runs that any release can make, on stand-ins for Docker and Slurm.

The recordings come from these. Tests run them again, to compare what today's code writes.
"""

import json
import shlex
import sys
from pathlib import Path

from support import RUN, hint, no_engines, stand_in, tool

# Every value differs, so a `site` checksum changes if a variable is added, dropped or moved.
ENDPOINTS = {
    "DOCKER_HOST": "unix:///nonexistent/docker",
    "DOCKER_CONTEXT": "a-context",
    "CONTAINER_HOST": "unix:///nonexistent/podman",
    "CONTAINER_CONNECTION": "a-connection",
    "SLURM_CONF": "/nonexistent/slurm.conf",
    "SLURM_CLUSTERS": "a-cluster",
    "SGE_CELL": "a-cell",
    "PBS_DEFAULT": "a-server",
    "CONDOR_CONFIG": "/nonexistent/condor",
}
JOB_ID = "4101"
TINY = {"ResourceRequirement": {"coresMin": 0.1, "ramMin": 1, "tmpdirMin": 1, "outdirMin": 1}}


def stand_ins(trial):
    """The environment in which every engine and scheduler command is the trial's own."""
    here = trial.directory
    trial.mkdir("containers")
    docker = Path(__file__).with_name("stand_in_docker.py").read_text()
    stand_in(trial, "docker", docker, sys.executable)
    stand_in(trial, "sinfo", "echo PARTITION GRES TIMELIMIT PRIO_TIER CPUS MEMORY")
    for name in ("squeue", "scancel", "sacct", "scontrol"):
        stand_in(trial, name, f"echo {name} >>{here}/scheduler-calls")
    submit = f"""printf '%s\\n' "$@" >{here}/submitted; touch {here}/submitting
        while [ -e {here}/submit-waits ]; do sleep 0.05; done
        echo Submitted batch job {JOB_ID}"""
    stand_in(trial, "sbatch", submit)
    return {**ENDPOINTS, "PATH": f"{here}/bin:{no_engines(trial)['PATH']}"}


def read_files(folder):
    files = {path.name: json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))}
    for path in sorted(folder.glob("*.jsonl")):
        files[path.name] = [json.loads(line) for line in path.read_text().splitlines()]
    return files


def entries(trial):
    """Each live run's files, a leader before its jobs."""
    found = (read_files(path.parent) for path in trial.registry.glob("live/*/run.json"))
    return sorted(found, key=lambda entry: entry["run.json"]["started"])


def mentions(trial, pattern, text):
    return any(text in path.read_text() for path in trial.registry.glob(f"live/*/{pattern}"))


def shared_file(trial, name):
    (folder,) = trial.directory.glob("store/**/shared")  # Its depth depends on Toil's version.
    return folder / name


def read_shared(trial, name):
    return json.loads(shared_file(trial, name).read_text())


def container_step(trial, env):
    """cwltool, in a containerised step that has a secret file and every field of the hint."""
    teardown = ["touch", f"{trial.directory}/torn-down"]
    fields = hint(
        grace=7, signal="INT", linger=3, spare=["a-daemon"], teardown=teardown, teardown_timeout=9
    )
    fields["$namespaces"]["cwltool"] = "http://commonwl.org/cwltool#"
    fields["hints"]["cwltool:Secrets"] = {"secrets": ["password"]}
    listing = [{"entryname": "password.txt", "entry": "$(inputs.password)"}]
    fields["requirements"] = {
        "DockerRequirement": {"dockerPull": "an-image"},
        "InitialWorkDirRequirement": {"listing": listing},
    }
    document = tool(trial, "true", inputs={"password": "string"}, **fields)
    flags = ["--host-teardown", "--report=report.json"]
    run = trial.start([*RUN, *flags, "cwltool", document, "--password=a-secret"], env)
    run.wait_ready()
    run.wait_until(lambda: mentions(trial, "seen.json", "processes"), "a sample of its processes")
    return run


def toil_leader(trial, env, *options):
    script = f"echo partial >out.txt; sleep 1000 & touch {trial.mark}.ready.1; wait"
    small = [f"--jobStore={trial.directory}/store", "--defaultMemory=10M", "--defaultDisk=1M"]
    document = tool(trial, script, requirements=TINY)
    runner = ["toil-cwl-runner", *small, "--clean=never", *options, document]
    return trial.start([*RUN, "--grace=7", *runner], env)


def slurm_leader(trial, env):
    """A Toil leader that has called `sbatch` for its only job. Nothing starts that job."""
    run = toil_leader(trial, env, "--batchSystem=slurm", "--disableCaching")
    run.wait_until((trial.directory / "submitting").exists, "calling sbatch")
    return run


def queued_command(trial, leader):
    """The worker's command line, once the leader has recorded the job's id."""
    leader.wait_until(lambda: mentions(trial, "resource-*.json", f'"{JOB_ID}"'), "the job's id")
    wrapped = (trial.directory / "submitted").read_text().partition("--wrap=")[2]
    return shlex.split(wrapped.removeprefix("exec "))
