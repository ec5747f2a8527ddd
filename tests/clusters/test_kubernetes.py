"""Toil's pods on a real kubelet."""

import json
import signal

import pytest

from conformance.clusters import Leader, Workload, latest_report, leftovers, toil_command
from conformance.engines.cluster import HEAD
from conformance.engines.waiting import wait_for

pytestmark = [pytest.mark.xdist_group("slurm"), pytest.mark.timeout(900), pytest.mark.slow]


def lead(bed, work, *ours):
    toil = toil_command(bed, bed.job_store(), work.document)
    leader = Leader(bed, ["cwl-cleanup", "run", *ours, *toil])
    leader.wait_until(work.notices, "the tool")
    return leader


def test_a_deleted_pods_tool_gets_its_notice_within_the_pods_grace_period(start_bed):
    bed = start_bed("kubernetes")
    work = Workload(bed, 1)
    leader = lead(bed, work, "--grace=40")
    (pod,) = json.loads(bed.run(HEAD, "kubectl", "get", "pods", "-o", "json").stdout)["items"]
    assert pod["spec"]["terminationGracePeriodSeconds"] == 60
    bed.run(HEAD, "kubectl", "delete", "pod", pod["metadata"]["name"], "--wait=false")
    assert leader.wait() == 1, leader.log
    assert work.notices() == {"nap01": 1}
    assert latest_report(bed)["unconfirmed"] == []
    wait_for(lambda: not leftovers(bed), "an empty cluster")


def test_ps_shows_the_pod_and_a_cancel_spares_another_runs(start_bed):
    bed = start_bed("kubernetes")
    work = Workload(bed, 1)
    leader = lead(bed, work)
    (ours,) = bed.jobs()
    runs = json.loads(bed.run(HEAD, "cwl-cleanup", "ps", "--json").stdout)["runs"]
    (shown,) = (job for run in runs for job in run["batch_jobs"])
    assert (shown["scheduler"], shown["id"]) == ("kubernetes", ours.name)
    assert "nap01" in shown["step"]
    pause = ["--image=localhost/pause:1", "--labels=toil_run=toil-another"]
    bed.run(HEAD, "kubectl", "run", "bystander", *pause)
    leader.signal(signal.SIGTERM)
    assert leader.wait() == 128 + signal.SIGTERM
    assert [job.id for job in bed.jobs()] == ["bystander"]
    assert latest_report(bed)["unconfirmed"] == []


def test_a_run_that_is_not_cancelled_succeeds(start_bed):
    bed = start_bed("kubernetes")
    work = Workload(bed, 1)
    leader = lead(bed, work)
    work.finish()
    assert leader.wait() == 0, leader.log
    assert (work.notices(), latest_report(bed)["unconfirmed"]) == ({"nap01": 0}, [])
    wait_for(lambda: not leftovers(bed), "an empty cluster")
