"""A tool's own `sbatch` on a real Slurm. Judged by the queue."""

import contextlib
import fcntl
import signal

import pytest
from support import RUN, ended, kill_all_of_ours, no_engines, reports, stand_in, tool

from cwl_cleanup.resources.detached import routes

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


@pytest.mark.parametrize("options", [[], ["--array=1-2", "--hold"]], ids=" ".join)
def test_its_job_is_cancelled_and_a_lookalike_is_not(slurm, trial, options):
    run, jobs = submit(slurm, trial, *options)
    assert f"slurm job {jobs['ours']} of" in ended(ours(slurm, trial, "ps")).stdout
    assert f"may be the step's; to end it: scancel {jobs['theirs']}" in cancelled(run)
    assert list(queued(slurm, trial)) == ["theirs"]
    named = [r["name"] for r in reports(trial)[0]["resources"] if r["kind"] == "batch-job"]
    assert named == [jobs["ours"]]


def test_a_job_whose_id_was_never_printed_is_named_and_left(slurm, trial):
    run, jobs = submit(slurm, trial, "--quiet", "--hold")
    said = cancelled(run)
    assert f"may be the step's; to end it: scancel {jobs['ours']}" in said
    assert "nothing is left running" not in said
    assert queued(slurm, trial) == jobs


@pytest.mark.parametrize("ending", ["cancel", "reap"])
def test_a_job_in_the_steps_directories_goes_unless_another_session_put_it_there(
    slurm, trial, ending
):
    script = f'{sbatch("running")}; cd "$TMPDIR"; {sbatch("array", "--hold", "--array=1-2")}'
    script += f"; pwd >{trial.directory}/place; echo ready; sleep 1000"
    argv = [*RUN, "--grace=20", "cwltool", "--preserve-environment=SLURM_CONF", tool(trial, script)]
    run = trial.start([*slurm.prefix, *argv])
    run.wait_line("ready")
    place = (trial.directory / "place").read_text().strip()
    for line in (sbatch("visitor", "--hold", f"--chdir={place}"), sbatch("unrelated", "--hold")):
        ended(trial.start([*slurm.prefix, "sh", "-c", line]))
    jobs = queued(slurm, trial)
    if ending == "reap":
        kill_all_of_ours(run)
    said = ended(ours(slurm, trial, "reap")).stdout if ending == "reap" else cancelled(run)
    assert queued(slurm, trial).keys() == {"visitor", "unrelated"}
    assert "2 batch jobs" in said
    named = [each["name"] for each in reports(trial)[0]["spared"] if each["kind"] == "batch-job"]
    assert named == [jobs["visitor"]]


def test_a_job_is_cancelled_while_a_stubborn_tool_still_has_its_grace(slurm, trial):
    """The tool ends only when its job has left the queue."""
    poll = "while squeue -h -n polled | grep -q .; do sleep 0.2; done"
    script = f"{sbatch('polled', '--hold')}; trap '' TERM; echo ready; {poll}"
    script += f"; touch {trial.directory}/saw-it-go"
    argv = [*RUN, "--grace=8", "cwltool", "--preserve-environment=SLURM_CONF", tool(trial, script)]
    run = trial.start([*slurm.prefix, *argv])
    run.wait_line("ready")
    assert "UNCONFIRMED" not in cancelled(run)
    assert (trial.directory / "saw-it-go").exists()


def test_a_slurm_that_is_not_configured_is_not_asked(trial):
    """With no configuration the real client would ask DNS, so these only say that they ran."""
    stand_in(trial, "squeue", f"touch {trial.directory}/asked")
    env = stand_in(trial, "sbatch", "echo ready; sleep 1000")
    run = trial.start([*RUN, "sbatch"], {**env, "SLURM_CONF": str(trial.directory / "absent")})
    run.wait_line("ready")
    assert "whatever `sbatch` submitted" in cancelled(run)
    assert not (trial.directory / "asked").exists()


def test_reap_cancels_the_job_of_a_dead_run(slurm, trial):
    run, jobs = submit(slurm, trial, "--hold")
    kill_all_of_ours(run)
    assert f"slurm job {jobs['ours']} of" in ended(ours(slurm, trial, "reap", "--dry-run")).stdout
    ended(ours(slurm, trial, "reap"))
    assert list(queued(slurm, trial)) == ["theirs"]


@pytest.mark.parametrize(
    ("path", "missing"), [("/etc/slurm/slurm.conf", []), ("/other/slurm.conf", ["SLURM_CONF"])]
)
def test_reap_outside_a_job_knows_the_variable_that_slurm_sets_inside(path, missing):
    step = {"variables": routes.checksums({"SLURM_CONF": path})}
    route, lacking = routes.recover(step, routes.as_in_a_job({}))
    assert (dict(route).get("SLURM_CONF"), lacking) == (None if missing else path, missing)
