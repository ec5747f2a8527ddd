"""A step's `srun` or `salloc` is cut off. Judged by the queue, the nodes and the tasks' own log."""

import json
import shlex
import signal

import pytest

from conformance.clusters import Leader, latest_report, wait_for
from conformance.engines import host_processes
from conformance.engines.cluster import HEAD

pytestmark = [pytest.mark.xdist_group("slurm"), pytest.mark.timeout(300), pytest.mark.slow]

# A task stays for a moment after its first notice, so that a second one would be logged too.
TASK = """trap 'echo notice >>"$1"; noticed=1' TERM INT HUP
echo started >>"$1"
until [ "$noticed" ] && [ "$2" != stubborn ]; do sleep 600 & wait $!; done
sleep 0.5 & wait $!
echo saved >>"$1"
"""
SAVED = ["started", "notice", "saved"]
FORMS = {
    "srun": "srun {task}",
    "a shell's srun": "srun {task}; sleep 600",
    "salloc": "salloc srun {task}",
    "salloc's shell": "salloc sh -c 'srun {task}; sleep 600'",
}


@pytest.fixture
def bed(slurm):
    slurm.write("task.sh", TASK)
    return slurm


def log(bed, name):
    path = bed.home / name
    return path.read_text().split() if path.exists() else []


def beside_a_lookalike(bed, step, grace, options=""):
    """The same user runs the same thing, from the same session and directory, at the same time."""
    theirs = f"srun -J theirs {options} sh task.sh theirs"
    ours = ["cwl-cleanup", "run", f"--grace={grace}", "sh", "-c", step]
    return Leader(bed, ["sh", "-c", f'{theirs} & exec "$@"', "-", *ours])


def says_all_is_gone(text):
    """The lookalike may be named beside that, since it appeared while the step ran."""
    return "nothing is left running" in text or "nothing else is left" in text


def cancel(bed, run):
    run.signal(signal.SIGTERM)
    assert run.wait() is not None and says_all_is_gone(run.log), run.log
    return [each for each in latest_report(bed)["resources"] if each["kind"] == "batch-job"]


def tasks(bed):
    """The log that each task on a node writes."""
    found = (p for node in bed.nodes for p in bed.processes().get(node, ()))
    return [p.command.split()[2] for p in found if p.command.startswith("/usr/bin/sh task.sh")]


def assert_only_the_lookalike_is_left(bed):
    assert [job.name for job in bed.jobs()] == ["theirs"]
    assert (tasks(bed), log(bed, "theirs")) == (["theirs"], ["started"])


@pytest.mark.parametrize(
    "form", [pytest.param(f, marks=[pytest.mark.in_ci] * ("shell" in f)) for f in FORMS]
)
def test_the_tasks_get_one_notice_and_time_to_save(bed, form):
    run = beside_a_lookalike(bed, FORMS[form].format(task="sh task.sh ours"), grace=600)
    run.wait_until(lambda: log(bed, "ours") and log(bed, "theirs"), "both tasks")
    assert cancel(bed, run)
    assert log(bed, "ours") == SAVED
    assert_only_the_lookalike_is_left(bed)


@pytest.mark.parametrize(
    ("form", "grace"),
    [
        pytest.param("srun", 0, marks=pytest.mark.in_ci),
        pytest.param("salloc's shell", 2, marks=pytest.mark.in_ci),
        ("srun", 2),
        ("salloc's shell", 0),
    ],
)
def test_a_task_that_stays_is_killed_and_its_job_cancelled(bed, form, grace):
    run = beside_a_lookalike(bed, FORMS[form].format(task="sh task.sh ours stubborn"), grace)
    run.wait_until(lambda: log(bed, "ours") and log(bed, "theirs"), "both tasks")
    (ours,) = (job.id for job in bed.jobs() if job.name != "theirs")
    assert ours in [each["name"] for each in cancel(bed, run)]
    assert log(bed, "ours") == ["started", "notice"][: 2 if grace else 1]
    assert_only_the_lookalike_is_left(bed)


@pytest.mark.parametrize(
    ("program", "grace"),
    [
        pytest.param("srun", 0, marks=pytest.mark.in_ci),
        ("srun", 600),
        ("salloc", 0),
        ("salloc", 600),
    ],
)
def test_a_job_that_still_waits_is_withdrawn(bed, program, grace):
    run = beside_a_lookalike(bed, f"{program} --hold true", grace, "--hold")
    run.wait_until(lambda: run.log.count("queued and waiting") == 2, "both jobs")
    assert cancel(bed, run)
    assert [job.name for job in bed.jobs()] == ["theirs"]


@pytest.mark.parametrize(
    ("way", "grace"),
    [pytest.param("variable", 0, marks=pytest.mark.in_ci), ("variable", 600), ("option", 0)],
)
def test_the_job_that_the_runner_is_in_keeps_its_other_tasks(bed, grace, way):
    srun = {"variable": "srun", "option": "env -i /usr/bin/srun --jobid $SLURM_JOB_ID"}[way]
    ours = ["cwl-cleanup", "run", f"--grace={grace}", "sh", "-c"]
    ours.append(f"{srun} --overlap -n1 /usr/bin/sh task.sh ours")
    script = f"""srun --overlap -n1 sh task.sh theirs &
        {shlex.join(ours)} 2>run.log & echo $! >pid; wait $!; touch over; wait"""
    around = Leader(bed, ["salloc", "-J", "theirs", "sh", "-c", script])
    around.wait_until(lambda: log(bed, "ours") and log(bed, "theirs"), "both tasks")
    bed.run(HEAD, "kill", *log(bed, "pid"))
    around.wait_until((bed.home / "over").exists, "the runner's exit")
    assert says_all_is_gone((bed.home / "run.log").read_text())
    assert log(bed, "ours") == (SAVED if grace else ["started"])
    assert_only_the_lookalike_is_left(bed)


def test_tasks_that_cannot_be_reached_are_named_and_reap_ends_them(bed):
    run = beside_a_lookalike(bed, "srun sh task.sh ours stubborn", grace=0)
    run.wait_until(lambda: log(bed, "ours") and log(bed, "theirs"), "both tasks")
    assert "slurm job of the tool's srun" in bed.run(HEAD, "cwl-cleanup", "ps").stdout
    with bed.controller_away():
        run.signal(signal.SIGTERM)
        assert run.wait() is not None and "UNCONFIRMED: batch-job" in run.log, run.log
    bed.run(HEAD, "cwl-cleanup", "reap", "--grace=0", check=False)
    wait_for(lambda: "ours" not in tasks(bed), "the end of our task")
    bed.run(HEAD, "cwl-cleanup", "reap")
    assert_only_the_lookalike_is_left(bed)


def test_a_program_that_handles_the_signal_has_its_tasks_until_it_has_gone(bed):
    program = """import signal, subprocess, sys, time
def save(*_):
    time.sleep(1)
    print("parent", file=open("ours", "a"), flush=True)
    sys.exit(1)
signal.signal(signal.SIGTERM, save)
subprocess.Popen(["srun", "sh", "task.sh", "ours"]).wait()"""
    run = beside_a_lookalike(bed, f"exec python {bed.write('parent.py', program)}", grace=600)
    run.wait_until(lambda: log(bed, "ours") and log(bed, "theirs"), "both tasks")
    assert cancel(bed, run)
    assert log(bed, "ours") == ["started", "parent", "notice", "saved"]


def test_a_killed_keeper_costs_the_tasks_no_second_notice(bed):
    run = beside_a_lookalike(bed, "srun sh task.sh ours stubborn", grace=5)
    run.wait_until(lambda: log(bed, "ours") and log(bed, "theirs"), "both tasks")
    run.signal(signal.SIGTERM)
    run.wait_until(lambda: "notice" in log(bed, "ours"), "the notice")
    keepers = [process for process in bed.processes()[HEAD] if process.name == "cwl-keeper"]
    host_processes.send(keepers, signal.SIGKILL)
    assert run.wait() is not None and says_all_is_gone(run.log), run.log
    assert log(bed, "ours") == ["started", "notice"]
    assert_only_the_lookalike_is_left(bed)


def test_a_job_in_the_steps_directory_is_not_also_cancelled_as_detached_work(bed):
    command = ["srun", "sh", f"{bed.home}/task.sh", f"{bed.home}/ours", "stubborn"]
    tool = {"cwlVersion": "v1.2", "class": "CommandLineTool", "inputs": [], "outputs": []}
    document = bed.write("tool.cwl", json.dumps({**tool, "baseCommand": command}))
    run = Leader(bed, ["cwl-cleanup", "run", "--grace=4", "cwltool", document])
    run.wait_until(lambda: log(bed, "ours"), "the task")
    assert len(cancel(bed, run)) == 1
    assert (log(bed, "ours"), bed.jobs()) == (["started", "notice"], [])


def test_an_option_of_the_command_is_not_taken_for_a_cluster(bed):
    run = beside_a_lookalike(bed, "srun -n 1 --unbuffered sh task.sh ours -M ref.fa", grace=600)
    run.wait_until(lambda: log(bed, "ours") and log(bed, "theirs"), "both tasks")
    assert cancel(bed, run)
    assert log(bed, "ours") == SAVED
