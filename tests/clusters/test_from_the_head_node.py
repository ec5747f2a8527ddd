"""Runs in batch jobs, on nodes with a /tmp of their own, as the head node sees them."""

import json

import pytest

from conformance.clusters import Leader, Workload, toil_command
from conformance.clusters.workload import files
from conformance.engines.cluster import HEAD
from conformance.engines.waiting import wait_for

pytestmark = [pytest.mark.xdist_group("slurm"), pytest.mark.timeout(900), pytest.mark.slow]

TOOL = {
    "cwlVersion": "v1.2",
    "class": "CommandLineTool",
    "baseCommand": ["sh", "-c", "echo part >part.bam; sleep 1000"],
    "inputs": [],
    "outputs": [],
}


def submit(bed, name, node, prefix):
    line = f"{prefix} cwl-cleanup run --name={name} cwltool {bed.write('t.cwl', json.dumps(TOOL))}"
    script = bed.write(f"{name}.sh", f"#!/bin/bash\n{line}\nexit $?\n")
    argv = ["sbatch", "--parsable", "--mem=200M", "-w", node, "-o", f"{name}.log", script]
    return bed.run(HEAD, *argv).stdout.strip()


def ask(bed, *words):
    return json.loads(bed.run(HEAD, "cwl-cleanup", *words, "--json", check=False).stdout)


def parts(bed, node):
    return files(bed.scratch(node), "part.bam")


@pytest.mark.in_ci
def test_one_run_is_cancelled_and_pruned_and_another_is_lost_with_its_job(start_bed):
    bed = start_bed("site-slurm")
    alpha, beta = submit(bed, "alpha", "n1", "exec"), submit(bed, "beta", "n2", "")
    wait_for(lambda: parts(bed, "n1") and parts(bed, "n2"), "both tools")
    wait_for(lambda: len(ask(bed, "ps")["runs"]) == 2, "both records")
    shown = {(r["name"], r["host"], r["job"]["id"], r["state"]) for r in ask(bed, "ps")["runs"]}
    assert shown == {("alpha", "n1", alpha, "live"), ("beta", "n2", beta, "live")}
    warnings = [
        (bed.home / f"{name}.log").read_text().count("`exec`") for name in ("alpha", "beta")
    ]
    assert warnings == [0, 1]

    assert ask(bed, "cancel", "alpha")["unconfirmed"] == []
    assert [other["is_queued"] for other in ask(bed, "prune", "alpha", "--yes")["other_hosts"]] == [
        True
    ]
    wait_for(lambda: [job.id for job in bed.jobs()] == [beta], "the end of prune's job")
    assert (len(parts(bed, "n1")), len(parts(bed, "n2"))) == (0, 1)
    assert [row["kept_bytes"] for row in ask(bed, "log")["runs"]] == [0]

    bed.run(HEAD, "scancel", "--signal=KILL", "--full", beta)
    wait_for(lambda: not bed.jobs(), "the end of the job")
    assert [row["state"] for row in ask(bed, "ps")["runs"]] == ["lost"]
    assert f"its job {beta} ended as" in ask(bed, "report", "beta")["cause"]["detail"]


def test_ps_shows_the_step_state_and_node_of_each_toil_job(start_bed):
    bed = start_bed("site-slurm")
    work = Workload(bed, 6)
    leader = Leader(bed, ["cwl-cleanup", "run", *toil_command(bed, bed.job_store(), work.document)])
    leader.wait_until(lambda: len(bed.jobs()) == 6 and len(work.running()) == 4, "a full queue")
    (run,) = ask(bed, "ps")["runs"]
    jobs = {job["step"]: (job["state"], job["node"]) for job in run["batch_jobs"]}
    running = work.running()
    assert sorted(jobs.values(), key=str) == sorted(
        [("running", node) for node in running.values()] + [("pending", None)] * 2, key=str
    )
    assert all(any(step in name for name in jobs) for step in work.steps)
