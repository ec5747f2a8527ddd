"""What happens to Toil's jobs on a Slurm that is busy, slow, or loses a node."""

import json
import shutil
import signal

import pytest

from conformance.clusters import Leader, Workload, latest_report, leftovers, toil_command
from conformance.engines import Testbed, host_processes
from conformance.engines.cluster import HEAD, UID
from conformance.engines.waiting import wait_for

pytestmark = [pytest.mark.xdist_group("slurm"), pytest.mark.timeout(900), pytest.mark.slow]


def lead(bed, work, *flags, store=None, env=None):
    toil = toil_command(bed, store or bed.job_store(), work.document, *flags)
    return Leader(bed, ["cwl-cleanup", "run", *toil], env)


def terminate(leader):
    leader.signal(signal.SIGTERM)
    assert leader.wait() == 128 + signal.SIGTERM, leader.log


def wrap(bed, command, script):
    """The environment in which the script stands before that command, which it calls as $real."""
    bed.mkdir("bin")
    bed.write(f"bin/{command}", f"#!/bin/sh\nreal={shutil.which(command)}\n{script}\n", 0o755)
    return {"PATH": f"{bed.home}/bin:{bed.bin}:/usr/bin:/bin"}


def release_at_once(bed, job):
    wait_for(lambda: [j for j in bed.jobs() if (j.id, j.state) == (job.id, "PENDING")], "a requeue")
    bed.run(HEAD, "scontrol", "update", f"job={job.id}", "StartTime=now", root=True)


@pytest.mark.in_ci
def test_a_job_whose_submission_timed_out_is_found_by_its_label(start_bed):
    bed = start_bed("site-slurm")
    script = """if mkdir once; then $real --hold "$@" >/dev/null; echo timed out >&2; exit 1; fi
        exec $real --hold "$@" """
    leader = lead(bed, Workload(bed, 1), env=wrap(bed, "sbatch", script))
    leader.wait_until(lambda: len(bed.jobs()) == 2, "the job and its twin")
    terminate(leader)
    assert (leftovers(bed), latest_report(bed)["unconfirmed"]) == ([], [])


def test_a_users_comment_stays_and_the_job_is_known_by_name_and_time(start_bed):
    bed = start_bed("site-slurm")
    leader = lead(bed, Workload(bed, 1), env={"TOIL_SLURM_ARGS": "--comment=mine --hold"})
    leader.wait_until(bed.jobs, "the job")
    assert bed.run(HEAD, "squeue", "-h", "-o", "%k").stdout == "mine\n"
    terminate(leader)
    assert (leftovers(bed), latest_report(bed)["unconfirmed"]) == ([], [])


def test_reap_leaves_alone_the_job_that_has_our_old_id(start_bed):
    bed = start_bed("site-slurm")
    leader = lead(bed, Workload(bed, 1), env={"TOIL_SLURM_ARGS": "--hold"})
    (ours,) = leader.wait_until(bed.jobs, "the job")
    records = bed.tmp(HEAD) / f"cwl-cleanup-{UID}/live"
    wait_for(lambda: any(f'"{ours.id}"' in p.read_text() for p in records.glob("*/*")), "its id")
    leader.kill_with_warden()
    for path in records.glob("*/resource-job-*"):  # It was yesterday.
        entry = json.loads(path.read_text())
        entry["resource"]["submitted"] = entry["resource"].get("submitted", 0) - 86400
        path.write_text(json.dumps(entry))
    host_processes.send(
        [p for p in bed.all_processes(HEAD) if p.name == "slurmctld"], signal.SIGKILL
    )
    wait_for(lambda: all(p.name != "slurmctld" for p in bed.all_processes(HEAD)), "its death")
    for path in (bed.directory / "state").glob("job_state*"):
        path.unlink()
    bed.run(HEAD, "sh", "-c", "slurmctld -c </dev/null >/dev/null 2>&1", root=True)
    submit = ["sbatch", "--parsable", "--hold", "-J", "my-thesis", "--wrap=true"]
    # Earlier tests have used some ids, and the controller now begins again.
    while int(theirs := bed.run(HEAD, *submit).stdout.strip()) < int(ours.id):
        bed.run(HEAD, "scancel", theirs)
    assert theirs == ours.id
    bed.run(HEAD, "cwl-cleanup", "reap")
    assert [job.name for job in bed.jobs()] == ["my-thesis"]


def test_a_rate_limit_leaves_no_job_queued(start_bed):
    """Debian's Slurm is too old to have the limit, so each id is made to wait its turn."""
    bed = start_bed("site-slurm")
    env = wrap(bed, "scancel", 'for id; do sleep 0.5; $real "$id"; done')
    leader = lead(bed, Workload(bed, 60), env={**env, "TOIL_SLURM_ARGS": "--hold"})
    leader.wait_until(lambda: len(bed.jobs()) == 60, "a long queue")
    terminate(leader)
    assert (leftovers(bed), latest_report(bed)["unconfirmed"]) == ([], [])


def test_toils_own_kill_stays_on_for_a_job_that_we_cannot_confirm(start_bed):
    bed = start_bed("site-slurm")
    env = wrap(bed, "squeue", '[ "$1" != --all ] && exec $real "$@"')
    leader = lead(bed, Workload(bed, 1), env={**env, "TOIL_SLURM_ARGS": "--hold"})
    leader.wait_until(bed.jobs, "the job")
    terminate(leader)
    report = latest_report(bed)
    assert (leftovers(bed), report["acknowledgements"][0]["state"]) == ([], "unacknowledged")
    assert "batch-job" in {doubt["kind"] for doubt in report["unconfirmed"]}


def test_a_slow_epilog_is_not_waited_for(start_bed):
    epilog = Testbed().state / "site-slurm/slow-epilog"
    epilog.parent.mkdir(parents=True, exist_ok=True)
    epilog.write_text("#!/bin/sh\nexec /bin/sleep 600\n")
    epilog.chmod(0o755)
    bed = start_bed("site-slurm", EPILOG=str(epilog))
    work = Workload(bed, 1)
    leader = lead(bed, work)
    leader.wait_until(work.notices, "the tool")
    terminate(leader)
    assert (leftovers(bed), latest_report(bed)["unconfirmed"]) == ([], [])
    assert bed.run(HEAD, "squeue", "-h", "-o", "%T").stdout == "COMPLETING\n"


def test_a_requeue_does_not_hide_the_execution_on_the_lost_node(start_bed):
    bed = start_bed("site-slurm")
    work = Workload(bed, 1)
    leader = lead(bed, work)
    leader.wait_until(work.notices, "the tool")
    (job,) = bed.jobs()
    bed.kill_node(job.host)
    bed.run(HEAD, "scontrol", "update", f"node={job.host}", "state=down", "reason=x", root=True)
    release_at_once(bed, job)
    leader.wait_until(work.running, "the second execution")
    terminate(leader)
    doubts = latest_report(bed)["unconfirmed"]
    assert [(doubt["kind"], doubt["host"]) for doubt in doubts] == [("job", job.host)]
    assert {item.host for item in leftovers(bed)} == {job.host}


def test_a_preempted_run_finishes_and_leaves_nothing(start_bed):
    bed = start_bed("site-slurm")
    work = Workload(bed, 1)
    leader = lead(bed, work)
    leader.wait_until(work.notices, "the tool")
    (job,) = bed.jobs()
    bed.run(HEAD, "sbatch", "-p", "urgent", "-w", job.host, "-c", "2", "--wrap=true")
    release_at_once(bed, job)
    work.finish()
    assert leader.wait() == 0, leader.log
    wait_for(lambda: not bed.jobs(), "the urgent job's end")
    assert (leftovers(bed), latest_report(bed)["unconfirmed"]) == ([], [])
    assert work.notices() == {"nap01": 1}


def test_a_restart_waits_for_the_superseded_worker(start_bed):
    bed = start_bed("site-slurm")
    work, store = Workload(bed, 1), bed.job_store()
    slow = work.document.read_text().replace("sleep 1 & wait $!", 'sleep 6; echo over >>\\"$log\\"')
    work.document.write_text(slow)
    leader = lead(bed, work, store=store)
    leader.wait_until(work.notices, "the tool")
    leader.kill_with_warden()
    shutil.rmtree(bed.tmp(HEAD) / f"cwl-cleanup-{UID}")  # The new leader is on another host.
    again, log = lead(bed, work, "--restart", store=store), bed.home / "events/nap01"
    again.wait_until(lambda: log.read_text().count("started") == 2, "the second start")
    work.finish()
    assert again.wait() == 0, again.log
    assert log.read_text().split() == ["started", "notice", "over", "started"]
    assert "for 1 worker of the earlier attempt" in again.log


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=["TERM", "KILL"])
def test_a_job_whose_comment_the_site_has_added_to_is_cancelled(start_bed, ending):
    lua = """function slurm_job_submit(job)
        job.comment = "site:\\n" .. (job.comment or "") .. ";budget=low"; return slurm.SUCCESS end
        function slurm_job_modify() return slurm.SUCCESS end"""
    bed = start_bed("site-slurm", JOB_SUBMIT=lua)
    leader = lead(bed, Workload(bed, 1), env={"TOIL_SLURM_ARGS": "--hold"})
    (ours,) = leader.wait_until(bed.jobs, "the job")
    theirs = bed.run(HEAD, "sbatch", "--parsable", "--hold", "-J", ours.name, "--wrap=true")
    leader.signal(ending)
    wait_for(lambda: not bed.processes(), "the end of the leader and its warden")
    assert [job.id for job in bed.jobs()] == theirs.stdout.split()
    assert latest_report(bed)["unconfirmed"] == []


def test_a_job_that_a_cached_listing_lacks_is_cancelled(start_bed):
    bed = start_bed("site-slurm")
    env = wrap(bed, "squeue", 'exec $real "$@" --name=not-yet-shown')
    leader = lead(bed, Workload(bed, 1), env={**env, "TOIL_SLURM_ARGS": "--hold"})
    leader.wait_until(bed.jobs, "the job")
    terminate(leader)
    assert (leftovers(bed), latest_report(bed)["unconfirmed"]) == ([], [])


@pytest.mark.parametrize("record", ["with the cluster's name", "of an earlier release"])
def test_reap_knows_the_cluster_without_the_variable_that_jobs_have(start_bed, record):
    bed = start_bed("site-slurm")
    as_in_a_job = {"SLURM_CONF": "/etc/slurm/slurm.conf", "TOIL_SLURM_ARGS": "--comment=mine -H"}
    toil = toil_command(bed, bed.job_store(), Workload(bed, 1).document)
    words = [f"{name}={value}" for name, value in as_in_a_job.items()]
    leader = Leader(bed, ["env", *words, "cwl-cleanup", "run", *toil])
    (ours,) = leader.wait_until(bed.jobs, "the job")
    records = bed.tmp(HEAD) / f"cwl-cleanup-{UID}/live"
    wait_for(lambda: any(f'"{ours.id}"' in p.read_text() for p in records.glob("*/*")), "its id")
    leader.kill_with_warden()
    (path,) = records.glob("*/resource-job-*")
    entry = json.loads(path.read_text())
    identity = entry["resource"].pop("identity")
    if record == "with the cluster's name":
        path.write_text(path.read_text().replace(identity, "another at elsewhere"))
        refused = bed.run(HEAD, "cwl-cleanup", "reap", check=False)
        assert "on the cluster another at elsewhere" in refused.stdout + refused.stderr
        assert bed.jobs() == [ours]
        entry["resource"].update(identity=identity, site="00000000")
    path.write_text(json.dumps(entry))
    bed.run(HEAD, "cwl-cleanup", "reap")
    assert not bed.jobs()
