"""A job that a tool submits to Grid Engine and polls for. Judged by the queue."""

import json
import signal

from conformance.engines import host_processes
from conformance.engines.cluster import HEAD
from conformance.engines.waiting import wait_for


def qsub(name, *options):
    return " ".join(["qsub -o /dev/null -j y -b y -N", name, *options, "sleep 1000"])


def test_grid_engine_deletes_what_is_tied_to_the_step_and_nothing_else(start_bed):
    bed = start_bed("gridengine")
    script = f'{qsub("ours", "-cwd")}; cd "$TMPDIR"; {qsub("held", "-h")}; pwd >{bed.home}/place'
    document = {"cwlVersion": "v1.2", "class": "CommandLineTool", "inputs": [], "outputs": []}
    document["baseCommand"] = ["sh", "-c", f"{script}; sleep 1000"]
    flags = ["--preserve-entire-environment", f"--tmpdir-prefix={bed.mkdir('work')}/"]
    argv = ["cwl-cleanup", "run", "cwltool", *flags, bed.write("t.cwl", json.dumps(document))]
    leader = bed.start(HEAD, *argv, log=bed.home / "log")
    place = wait_for(lambda: (p := bed.home / "place").exists() and p.read_text(), "the jobs")
    bed.run(HEAD, *qsub("beside", "-h").split())
    bed.run("n1", *qsub("elsewhere", "-h", "-wd", place.strip()).split())
    runners = (p for p in bed.processes()[HEAD] if "t.cwl" in p.command)
    host_processes.send(list(runners)[-1:], signal.SIGTERM)
    leader.wait(120)
    left, said = {job.name: job.id for job in bed.jobs()}, (bed.home / "log").read_text()
    assert left.keys() == {"beside", "elsewhere"}, said
    assert "2 batch jobs" in said
    assert f"may be the step's; to end it: qdel {left['beside']}" in said
    assert f"submitted from n1; to end it: qdel {left['elsewhere']}" in said
    assert "UNCONFIRMED" not in said
