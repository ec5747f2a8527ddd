"""A tool's own `sbatch` on a real Slurm. Judged by the queue."""

import contextlib
import fcntl
import signal

import pytest
from support import RUN, ended, kill_all_of_ours, no_engines, reports

pytestmark = pytest.mark.xdist_group("slurm")


@pytest.fixture
def slurm(testbed, trial):
    engine = testbed("slurm")
    with (engine.state / "slurm-tests.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Other tests count what runs on the nodes.
        engine.attach(trial)
        yield engine
        engine.remove(trial)


def sbatch(name, *options):
    return " ".join(["sbatch -o /dev/null -J", name, *options, "--wrap 'sleep 1000'"])


def queued(slurm, trial):
    rows = slurm.call("squeue", "--noheader", "--format=%j %F %Z").stdout.splitlines()
    return dict(row.split()[:2] for row in rows if trial.name in row)


def submit(slurm, trial, *options):
    """The step's job has a look-alike: the same user's, from the same session, at the same time."""
    script = f'(read _ <go; {sbatch("theirs", "--hold")}) & exec "$@"'
    step = f"echo >go; {sbatch('ours', '--wait', *options)}"
    ended(trial.start(["mkfifo", "go"]))
    run = trial.start(
        [*slurm.prefix, "sh", "-c", script, "-", *RUN, "--grace=20", "sh", "-c", step]
    )
    run.wait_until(lambda: len(queued(slurm, trial)) == 2, "both jobs", every=0.2)
    if "--quiet" not in options:
        run.wait_until(lambda: any(map(is_between_polls, run.processes("sbatch"))), "its answer")
    return run, queued(slurm, trial)


def is_between_polls(process):
    """It has then printed the id, though perhaps only into its buffer."""
    with contextlib.suppress(OSError), open(f"/proc/{process.pid}/wchan") as waiting_in:
        return "nanosleep" in waiting_in.read()
    return False


def ours(slurm, trial, *words):
    return trial.start([*slurm.prefix, "cwl-cleanup", *words], no_engines(trial, but="squeue"))


def cancelled(run):
    """The look-alike's shell is a child of the runner, so the tree need not be empty."""
    run.signal(signal.SIGTERM)
    outcome = run.wait()
    assert outcome.status == 128 + signal.SIGTERM, outcome.stderr
    return outcome.stderr


@pytest.mark.parametrize("options", [[], ["--parsable"], ["--array=1-2", "--hold"]], ids=" ".join)
def test_its_job_is_cancelled_and_a_lookalike_is_not(slurm, trial, options):
    run, jobs = submit(slurm, trial, *options)
    assert f"slurm job {jobs['ours']} of" in ended(ours(slurm, trial, "ps")).stdout
    assert "nothing is left running" in cancelled(run)
    assert list(queued(slurm, trial)) == ["theirs"]
    named = [r["name"] for r in reports(trial)[0]["resources"] if r["kind"] == "batch-job"]
    assert named == [jobs["ours"]]


def test_a_job_whose_id_was_never_printed_is_named_and_left(slurm, trial):
    run, jobs = submit(slurm, trial, "--quiet", "--hold")
    (doubt,) = (line for line in cancelled(run).splitlines() if "UNCONFIRMED: batch-job" in line)
    assert jobs["ours"] in doubt
    assert queued(slurm, trial) == jobs
    slurm.remove(trial)
    ended(ours(slurm, trial, "reap"))
    assert not list(trial.registry.glob("live/*"))


def test_reap_cancels_the_job_of_a_dead_run(slurm, trial):
    run, jobs = submit(slurm, trial, "--hold")
    kill_all_of_ours(run)
    assert f"slurm job {jobs['ours']} of" in ended(ours(slurm, trial, "reap", "--dry-run")).stdout
    ended(ours(slurm, trial, "reap"))
    assert list(queued(slurm, trial)) == ["theirs"]
