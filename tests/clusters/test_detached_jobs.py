"""Jobs that are tied to a step's directories, on the cluster beds. Judged by the queue."""

import json
import shlex
import signal

import pytest

from conformance.engines import host_processes
from conformance.engines.cluster import HEAD
from conformance.engines.waiting import wait_for

pytestmark = [pytest.mark.xdist_group("slurm"), pytest.mark.timeout(900), pytest.mark.slow]


def qsub(name, *options):
    return " ".join(["qsub -o /dev/null -j y -b y -N", name, *options, "sleep 1000"])


def start(bed, script):
    """The run, and the directory that the script ends in."""
    script += f"; pwd >{bed.home}/place"
    document = {"cwlVersion": "v1.2", "class": "CommandLineTool", "inputs": [], "outputs": []}
    document["baseCommand"] = ["sh", "-c", f"{script}; sleep 1000"]
    flags = ["--preserve-entire-environment", f"--tmpdir-prefix={bed.mkdir('work')}/"]
    argv = ["cwl-cleanup", "run", "cwltool", *flags, bed.write("t.cwl", json.dumps(document))]
    leader = bed.start(HEAD, *argv, log=bed.home / "log")
    place = wait_for(lambda: (p := bed.home / "place").exists() and p.read_text(), "the step")
    return leader, place.strip()


def terminate(bed, leader):
    runners = (p for p in bed.processes()[HEAD] if "t.cwl" in p.command)
    host_processes.send(list(runners)[-1:], signal.SIGTERM)
    leader.wait(120)
    return (bed.home / "log").read_text()


def test_grid_engine_deletes_what_is_tied_to_the_step_and_nothing_else(start_bed):
    bed = start_bed("gridengine")
    leader, place = start(bed, f'{qsub("ours", "-cwd")}; cd "$TMPDIR"; {qsub("held", "-h")}')
    bed.run(HEAD, *qsub("beside", "-h").split())
    bed.run("n1", *qsub("elsewhere", "-h", "-wd", place).split())
    said = terminate(bed, leader)
    left = {job.name: job.id for job in bed.jobs()}
    assert left.keys() == {"beside", "elsewhere"}, said
    assert "2 batch jobs" in said
    assert f"may be the step's; to end it: qdel {left['beside']}" in said
    assert f"submitted from n1; to end it: qdel {left['elsewhere']}" in said
    assert "UNCONFIRMED" not in said


@pytest.mark.parametrize(
    ("name", "submit", "cancel"),
    [
        ("site-slurm", "sbatch --hold -J theirs --wrap true --chdir", "scancel"),
        ("gridengine", "sh -c 'qsub -h -N theirs -b y -wd $0 true'", "qdel"),
    ],
)
def test_another_users_job_in_the_steps_directory_is_only_named(start_bed, name, submit, cancel):
    bed = start_bed(name)
    leader, place = start(bed, "true")
    as_nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "env", "-C", "/"]
    bed.run(HEAD, *as_nobody, *shlex.split(submit), place, root=True)
    said = terminate(bed, leader)
    (job,) = bed.jobs()
    assert f"it is another user's; to end it: {cancel} {job.id}" in said
    assert "UNCONFIRMED" not in said
    assert "nothing is left running" not in said
