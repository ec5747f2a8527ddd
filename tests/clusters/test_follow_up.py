"""A scheduler kills a job with our warden and keepers in it, and no site epilog helps."""

import json
import re
import shlex
import shutil

import pytest

from conformance.clusters import Leader, Workload, latest_report, leftovers, toil_command, within
from conformance.clusters.leftovers import FILE
from conformance.engines.cluster import HEAD, UID
from conformance.engines.waiting import wait_for

pytestmark = [pytest.mark.xdist_group("slurm"), pytest.mark.timeout(900), pytest.mark.slow]
RUN = ["cwl-cleanup", "run"]


def submit(bed, argv, prefix="", options=()):
    """The script that users write, whose shell dies of Slurm's TERM at once."""
    line = prefix + shlex.join(map(str, argv))
    script = bed.write("job.sh", f"#!/bin/bash\n{line}\nexit $?\n")
    return bed.run(HEAD, "sbatch", "--parsable", "-o", "job.log", *options, script).stdout.strip()


def follow_ups(bed):
    return [job for job in bed.jobs() if re.fullmatch(r"cwl-cleanup-reap-\w+", job.name)]


def timers(bed):
    return [job for job in bed.jobs() if job.name.endswith("-timer")]


def lose_registries(bed):
    """As happens to a /tmp that is private to the job."""
    for host in bed.nodes:
        shutil.rmtree(bed.tmp(host) / f"cwl-cleanup-{UID}", ignore_errors=True)


def is_cleared(bed, but=()):
    def left():
        return [item for item in leftovers(bed) if item.kind not in but]

    within(120, lambda: not left(), every=0.5)
    assert not left()
    return True


@pytest.mark.parametrize("tmp", ["shared", pytest.param("private", marks=pytest.mark.in_ci)])
def test_scancel_of_cwltools_job_leaves_no_container_and_spares_a_bystander(start_bed, tmp):
    bed = start_bed("site-slurm", DOCKER="1")
    work = Workload(bed, 1)
    job = submit(bed, [*RUN, "cwltool", "--disable-pull", work.document])
    wait_for(lambda: work.notices() and follow_ups(bed), "the container and the follow-up")
    (node,) = bed.containers()
    image = bed.run(node, "docker", "ps", "--format={{.Image}}").stdout.strip()
    bed.run(node, "docker", "run", "--detach", "--name=bystander", image, "sleep", "1000")
    if tmp == "private":
        lose_registries(bed)
    # Slurm may give the warden a moment. Here it gets none.
    bed.run(HEAD, "scancel", "--signal=KILL", "--full", job)
    wait_for(lambda: not bed.jobs(), "the follow-up's end")
    assert bed.containers() == {node: ["bystander"]}
    assert not work.running()


@pytest.mark.parametrize("tmp", ["shared", "private"])
def test_scancel_of_a_leaders_job_ends_its_workers(start_bed, tmp):
    bed = start_bed("site-slurm", DOCKER="1")
    work = Workload(bed, 5)
    job = submit(bed, [*RUN, *toil_command(bed, bed.job_store(), work.document)])
    wait_for(lambda: len(work.notices()) == 3 and len(bed.jobs()) == 8, "a full queue")
    assert len(follow_ups(bed)) == 1
    bystander = bed.run(HEAD, "sbatch", "--parsable", "-H", "-J", "toil_job_1_x", "--wrap=true")
    if tmp == "private":
        lose_registries(bed)
    bed.run(HEAD, "scancel", job)
    wait_for(lambda: [job.id for job in bed.jobs()] == bystander.stdout.split(), "an empty queue")
    bed.remove_jobs(bed.jobs())
    assert is_cleared(bed)
    assert set(work.notices().values()) == {1}


@pytest.mark.parametrize("ending", ["qdel", "success"])
def test_a_leader_in_a_grid_engine_job_is_followed_up_only_if_it_is_killed(start_bed, ending):
    bed = start_bed("gridengine")
    work = Workload(bed, 1)
    line = shlex.join([*RUN, *toil_command(bed, bed.job_store(), work.document)])
    script = bed.write("job.sh", f"{line}\n")
    job = bed.run(HEAD, "qsub", "-terse", "-V", "-cwd", "-j", "y", script).stdout.strip()
    wait_for(lambda: work.notices() and follow_ups(bed), "the tool and the follow-up")
    (follow_up,) = follow_ups(bed)
    if ending == "qdel":
        lose_registries(bed)
        bed.run(HEAD, "qdel", job)
    else:
        work.finish()
    assert is_cleared(bed)
    assert work.notices() == {"nap01": int(ending == "qdel")}
    has_run = bed.run(HEAD, "qacct", "-j", follow_up.id, check=False).returncode == 0
    assert has_run == (ending == "qdel")


def test_a_grid_engine_task_is_followed_up_while_its_array_goes_on(start_bed):
    bed = start_bed("gridengine", DOCKER="1")
    work = Workload(bed, 1)
    line = shlex.join([*RUN, "cwltool", "--disable-pull", str(work.document)])
    script = bed.write("job.sh", f'[ "$SGE_TASK_ID" = 1 ] || exec sleep 1000\n{line}\n')
    printed = bed.run(HEAD, "qsub", "-terse", "-t", "1-2", "-V", "-cwd", "-j", "y", script).stdout
    job = printed.partition(".")[0]
    (timer,) = wait_for(lambda: work.notices() and timers(bed), "the container and the timer")

    def start_time():
        return re.findall("execution_time.*", bed.run(HEAD, "qstat", "-j", timer.id).stdout)

    first = start_time()
    wait_for(lambda: start_time() != first, "the timer to be put off")
    bed.run(HEAD, "qdel", f"{job}.1")
    wait_for(lambda: not (bed.containers() or work.running()), "the follow-up's work")
    assert job in [each.id for each in bed.jobs()]


@pytest.mark.parametrize("flags", [[], ["--no-follow-up"]], ids=["on", "off"])
def test_a_run_that_clears_up_by_itself_leaves_no_follow_up(start_bed, flags):
    bed = start_bed("site-slurm", DOCKER="1")
    work = Workload(bed, 1)
    job = submit(bed, [*RUN, *flags, "cwltool", "--disable-pull", work.document], "exec ")
    wait_for(lambda: work.notices() and (flags or timers(bed)), "the container")
    bed.run(HEAD, "scancel", job)
    assert is_cleared(bed, but=[FILE])
    listing = bed.run(HEAD, "squeue", "-h", "-t", "all", "-o", "%A %T %N %j").stdout.splitlines()
    rows = (line.split() for line in listing if "cwl-cleanup-reap" in line)
    ours = [row[1:-1] for row in rows if int(row[0]) > int(job)]  # The rest are earlier tests'.
    assert ours == ([] if flags else [["CANCELLED"]] * 2)
    assert work.notices() == {"nap01": 1}


def test_a_follow_up_that_is_refused_does_not_fail_the_run(start_bed):
    bed = start_bed("site-slurm", DOCKER="1")
    work = Workload(bed, 1)
    bed.mkdir("bin")
    bed.write("bin/sbatch", "#!/bin/sh\necho not from a node >&2; exit 1\n", 0o755)
    argv = [*RUN, "--report=report.json", "cwltool", "--disable-pull", work.document]
    job = submit(bed, argv, f"PATH={bed.home}/bin:$PATH exec ")
    wait_for(work.notices, "the container")
    bed.run(HEAD, "scancel", job)
    assert is_cleared(bed, but=[FILE])
    assert "no follow-up job could be submitted (not from" in (bed.home / "job.log").read_text()
    assert json.loads((bed.home / "report.json").read_text())["unconfirmed"] == []


@pytest.mark.parametrize(
    ("name", "kill"), [("gridengine", ["qdel"]), ("site-slurm", ["scancel", "-s", "KILL", "-f"])]
)
def test_a_worker_that_is_killed_outright_is_followed_up(start_bed, name, kill):
    bed = start_bed(name, DOCKER="1")
    work = Workload(bed, 1)
    leader = Leader(bed, [*RUN, *toil_command(bed, bed.job_store(), work.document)])
    leader.wait_until(work.notices, "the container")
    (job,) = bed.jobs()
    bed.run(HEAD, *kill, job.id)
    assert leader.wait() == 1, leader.log
    assert not bed.containers()
    assert latest_report(bed)["unconfirmed"] == [], leader.log
    assert is_cleared(bed)
