"""The follow-up job under the rules that sites set. A held job of Toil's is what it has to end."""

import shlex
import signal

import pytest

from conformance.clusters import Workload, toil_command, wait_for, within
from conformance.engines import host_processes
from conformance.engines.cluster import HEAD

pytestmark = [pytest.mark.xdist_group("slurm"), pytest.mark.timeout(600), pytest.mark.slow]

PARTITIONS = """PartitionName=short Nodes=ALL MaxTime=5 PriorityTier=1
NodeName=DEFAULT Features=big"""
DEMANDS = """function slurm_job_submit(job)
  if not (job.comment or ""):find("project=7") or job.features ~= "big" then return slurm.ERROR end
  return slurm.SUCCESS
end
function slurm_job_modify() return slurm.SUCCESS end"""
# A real limit needs Slurm's database. This gives the same error.
LIMIT = """#!/bin/sh
exec 9>>~/lock; flock 9
[ "$(squeue -h | wc -l)" -lt %d ] && exec /usr/bin/sbatch "$@"
echo "sbatch: error: Job violates accounting/QOS policy (job submit limit, ...)" >&2; exit 1
"""


@pytest.fixture
def bed(start_bed):
    return start_bed("site-slurm", SLURM_EXTRA=PARTITIONS)


def lead_in_a_job(bed, *options, jobs=1, toil_options=""):
    """Only the first execution leads, and in an array only the task that has the array's id."""
    toil = toil_command(bed, bed.job_store(), Workload(bed, jobs).document)
    script = f"""#!/bin/sh
        [ $SLURM_JOB_ID = ${{SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}} ] && mkdir once || exec sleep 600
        PATH=~/bin:$PATH
        TOIL_SLURM_ARGS='--hold {toil_options}' exec cwl-cleanup run {shlex.join(toil)} 2>run.log"""
    argv = ["sbatch", "--parsable", "-J", "leader", "-o", "/dev/null", *options]
    return bed.run(HEAD, *argv, bed.write("job.sh", script)).stdout.strip()


def named(bed, part):
    return [job for job in bed.jobs() if part in job.name]


def wait_until_covered(bed):
    wait_for(lambda: named(bed, "toil_job") and named(bed, "-timer"), "the follow-up and its timer")


def shown(bed, job, columns):
    return bed.run(HEAD, "squeue", "-h", "-t", "all", "-j", job.id, "-o", columns).stdout.strip()


def ours(bed):
    found = (process for processes in bed.processes().values() for process in processes)
    return [p for p in found if p.name.startswith(("cwl-", "toil-", "python"))]


def kill_outright(bed, between=lambda: None):
    processes = ours(bed)
    host_processes.send(processes, signal.SIGSTOP)
    between()
    host_processes.send(processes, signal.SIGKILL)


def wait_until_followed_up(bed):
    wait_for(lambda: not named(bed, "toil_job"), "the end of Toil's job")


def wait_for_warning(bed, text):
    log = bed.home / "run.log"
    within(120, lambda: log.exists() and text in log.read_text())
    assert text in log.read_text(), bed.jobs()


@pytest.mark.in_ci
def test_it_waits_only_for_its_own_task_and_fits_the_partition(bed):
    lead_in_a_job(bed, "--array=1-2", "--partition=short")
    wait_until_covered(bed)
    (follow_up,) = set(named(bed, "cwl-cleanup-reap")) - set(named(bed, "-timer"))
    assert "Deadline=N/A" not in bed.run(HEAD, "scontrol", "show", "job", follow_up.id).stdout
    kill_outright(bed)
    wait_for(lambda: len(bed.jobs()) == 1, "the end of all but the other task")
    assert [job.id.endswith("_1") for job in bed.jobs()] == [True]
    assert shown(bed, follow_up, "%T") in ("COMPLETING", "COMPLETED")


def test_its_timer_is_put_off_while_the_run_lives_and_goes_off_after_a_requeue(bed):
    job = lead_in_a_job(bed)
    wait_until_covered(bed)
    (timer,) = named(bed, "-timer")
    first = shown(bed, timer, "%S")
    wait_for(lambda: shown(bed, timer, "%S") > first, "a later start")
    assert shown(bed, timer, "%T") == "PENDING"
    kill_outright(bed, lambda: bed.run(HEAD, "scontrol", "requeuehold", job, root=True))
    wait_until_followed_up(bed)
    assert [job.state for job in named(bed, "leader")] == ["PENDING"]


def test_a_timer_that_goes_off_under_a_live_run_ends_nothing(bed):
    lead_in_a_job(bed, "--nodelist=n1")
    wait_until_covered(bed)
    (timer,) = named(bed, "-timer")
    script = bed.run(HEAD, "scontrol", "write", "batch_script", timer.id, "-").stdout
    # From another host, as from another pid namespace, the run's processes cannot be seen.
    bed.run("n2", "sh", "-c", script)
    assert named(bed, "toil_job")
    bed.run(HEAD, "scontrol", "update", f"JobId={timer.id}", "StartTime=now")
    wait_for_warning(bed, "no follow-up job covers a requeue")
    assert named(bed, "toil_job")


def test_a_job_that_cannot_be_requeued_gets_no_timer(bed):
    job = lead_in_a_job(bed, "--no-requeue")
    wait_for(lambda: named(bed, "toil_job") and named(bed, "cwl-cleanup-reap"), "the follow-up")
    kill_outright(bed)
    wait_until_followed_up(bed)
    listing = bed.run(HEAD, "squeue", "-h", "-t", "all", "-o", "%A %j").stdout.splitlines()
    assert not [row for row in listing if "-timer" in row and int(row.split()[0]) > int(job)]


def test_it_preempts_nobody(bed):
    lead_in_a_job(bed, "--partition=urgent")
    wait_until_covered(bed)
    assert "urgent" not in {shown(bed, job, "%P") for job in named(bed, "cwl-cleanup-reap")}
    kill_outright(bed)
    wait_until_followed_up(bed)


def test_one_that_could_never_start_is_withdrawn_and_the_run_says_so(start_bed):
    bed = start_bed("site-slurm", SLURM_EXTRA="PartitionName=DEFAULT MinNodes=2")
    lead_in_a_job(bed, "--nodes=2")
    wait_for_warning(bed, "no follow-up job could be submitted")
    assert not named(bed, "cwl-cleanup-reap")


def test_it_has_what_the_site_demands_of_every_job(start_bed):
    bed = start_bed("site-slurm", SLURM_EXTRA=PARTITIONS, JOB_SUBMIT=DEMANDS)
    demanded = "--comment=project=7 --constraint=big"
    lead_in_a_job(bed, *demanded.split(), toil_options=demanded)
    wait_until_covered(bed)
    kill_outright(bed)
    wait_until_followed_up(bed)


@pytest.mark.parametrize("jobs", [1, 4])
def test_under_a_submit_limit_the_workflow_gets_every_slot(bed, jobs):
    bed.mkdir("bin")
    bed.write("bin/sbatch", LIMIT % (jobs + 1), 0o755)
    lead_in_a_job(bed, jobs=jobs)
    wait_for(lambda: len(named(bed, "toil_job")) == jobs, "all of Toil's jobs")
    wait_for_warning(bed, "no follow-up job")
