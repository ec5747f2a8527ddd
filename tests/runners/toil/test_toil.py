"""Real Toil on one machine. The 30 cells and the engine cells are in the cancellation suite."""

import json
import shutil
import signal
import sys

import pytest
from support import RUN, command, ended, hint, python, reports, stand_in, tool, workflow

SMALL = ["--jobStore=store", "--defaultMemory=10M", "--defaultDisk=1M"]
TINY = {"ResourceRequirement": {"coresMin": 0.1, "ramMin": 1, "tmpdirMin": 1, "outdirMin": 1}}
TEXT = {"out": {"type": "File", "outputBinding": {"glob": "out.txt"}}}


@pytest.fixture
def start(trial, toil):
    return lambda *words, ours=(), env=None: trial.start([*RUN, *ours, toil, *SMALL, *words], env)


def waits_once(trial):
    """Saves half a result and exits 0 when it is notified; finishes on any later run."""
    wait = f"trap 'exit 0' TERM; sleep 1000 & touch {trial.mark}.ready.1; wait"
    return (
        f"echo partial >out.txt; [ -e {trial.mark}.ready.1 ] || {{ {wait}; }}; echo whole >out.txt"
    )


def test_a_cancel_is_acknowledged_and_restart_finishes_the_rest(trial, start):
    burn = f"{sys.executable} -c 'import time\nwhile time.process_time() < 2: b\"x\" * 2**27'"
    first = tool(
        trial, f"echo ran >>{trial.mark}.first; {burn}; touch out.txt", "first.cwl", outputs=TEXT
    )
    second = tool(trial, waits_once(trial), "second.cwl", inputs={"after": "File"}, outputs=TEXT)
    steps = {
        "first": {"run": str(first), "in": [], "out": ["out"]},
        "second": {"run": str(second), "in": {"after": "first/out"}, "out": ["out"]},
    }
    argv = [
        "--stats",
        "--retryCount=0",
        workflow(
            trial,
            steps,
            requirements=TINY,
            outputs={"out": {"type": "File", "outputSource": "second/out"}},
        ),
    ]
    run = start(*argv)
    run.wait_ready()
    command(trial, "cancel", "./store")
    stderr = ended(run, 128 + signal.SIGTERM).stderr
    assert "was cancelled: the leader is cancelling the workflow" in stderr
    assert "1 job on 1 node confirmed" in stderr.splitlines()[-1]
    assert "Got exit code" not in stderr
    (kept,) = reports(trial)[-1]["kept"]
    with open(f"{kept}/out.txt") as checkpoint:
        assert checkpoint.read() == "partial\n"

    ended(start("--restart", *argv))
    assert (trial.directory / "out.txt").read_text() == "whole\n"
    assert (trial.directory / "mark.first").read_text() == "ran\n"
    stats = json.loads(ended(trial.start(["toil", "stats", "--raw", "store"])).stdout)
    assert stats["jobs"]["max_clock"] >= 2
    assert stats["jobs"]["max_memory"] >= 128 * 1024


def test_a_worker_that_stops_before_the_others_is_not_logged_as_a_failure(trial, start):
    # Above a tool are its keeper, its warden, and then its worker.
    worker = f"ps -o ppid= $(ps -o ppid= $PPID) >{trial.mark}.worker"
    quick = f"{worker}; touch {trial.mark}.ready.1; sleep 1000"
    outlast = f"while kill -0 `cat {trial.mark}.worker`; do sleep 0.05; done; exit"
    slow = f"trap '{outlast}' TERM; sleep 1000 & touch {trial.mark}.ready.2; wait"
    steps = {
        name: {"run": str(tool(trial, script, f"{name}.cwl")), "in": [], "out": []}
        for name, script in {"quick": quick, "slow": slow}.items()
    }
    run = start(workflow(trial, steps, requirements=TINY))
    run.wait_until(lambda: len(run.marks()) == 2, "both steps")
    run.signal(signal.SIGTERM)
    stderr = ended(run, 128 + signal.SIGTERM).stderr
    assert "2 jobs on 1 node confirmed" in stderr.splitlines()[-1]
    assert "Got exit code" not in stderr


def test_each_job_of_a_chain_has_its_own_scope(trial, start):
    # A tool's parent is its keeper. Above that are its scope's warden, and then the worker.
    script = f"w=`ps -o ppid= $PPID`; echo $w `ps -o ppid= $w` >>{trial.mark}; touch out.txt"
    step = {"run": str(tool(trial, script, inputs={"after": "File?"}, outputs=TEXT))}
    steps = {
        "first": {**step, "in": [], "out": ["out"]},
        "second": {**step, "in": {"after": "first/out"}, "out": []},
    }
    ended(start(workflow(trial, steps, requirements=TINY)))
    wardens, workers = zip(*map(str.split, trial.mark.read_text().splitlines()), strict=True)
    assert (len(set(wardens)), len(set(workers))) == (2, 1)


def test_a_step_that_exits_0_at_its_time_limit_fails(trial, start):
    outcome = ended(start("--retryCount=0", trial.case("timelimit-exit-zero")), 1)
    assert "exceeded its time limit" in outcome.stderr


def test_a_long_non_ascii_result(trial, start):
    assert json.loads(ended(start(trial.case("js-non-ascii"))).stdout) == {"text": "é€" * 4999}


@pytest.mark.parametrize("how", ["local", "remote"])
def test_toil_kill(trial, start, how):
    run = start(tool(trial, waits_once(trial)), "--clean=always")
    run.wait_ready()
    if how == "remote":
        (trial.directory / "store/shared/leader_node_id.log").write_text("another node")
    ended(trial.start(["toil", "kill", "store"]))
    assert "1 job on 1 node confirmed" in ended(run, 128 + signal.SIGTERM).stderr
    assert not (trial.directory / "store").exists()


@pytest.mark.parametrize(
    ("ours", "toils"), [(["--fail-fast"], []), ([], ["--stopOnFirstFailure=true"])]
)
def test_the_first_failure_cancels_its_sibling_gracefully(trial, start, ours, toils):
    saves = tool(
        trial,
        f"trap 'touch {trial.mark}.saved; exit' TERM; sleep 1000 & touch {trial.mark}.up; wait",
        "a.cwl",
    )
    fails = tool(trial, f"until [ -e {trial.mark}.up ]; do sleep 0.05; done; exit 3", "b.cwl")
    steps = {path.stem: {"run": str(path), "in": [], "out": []} for path in (saves, fails)}
    outcome = ended(
        start("--retryCount=0", *toils, workflow(trial, steps, requirements=TINY), ours=ours), 1
    )
    assert "1 job on 1 node confirmed" in outcome.stderr
    assert (trial.directory / "mark.saved").exists()


def test_timeout(trial, start):
    outcome = ended(start(tool(trial, "sleep 1000"), ours=["--timeout=15"]), 124)
    assert "timeout of 15 s" in outcome.stderr


def test_an_overlong_job_gets_its_grace(trial, start):
    script = f"trap 'sleep 0.5; touch {trial.mark}.saved; exit' TERM; sleep 1000 & wait"
    limits = ["--maxJobDuration=15", "--rescueJobsFrequency=1", "--retryCount=0"]
    assert "Toil is killing this job" in ended(start(*limits, tool(trial, script)), 1).stderr
    assert (trial.directory / "mark.saved").exists()


def test_the_retry_of_a_killed_worker_waits_for_its_leftovers(trial, start):
    first = f"echo $$ >{trial.mark}.pid; trap '' TERM; touch {trial.mark}.ready.1; sleep 1000"
    script = f"if [ -e {trial.mark}.pid ]; then ! kill -0 $(cat {trial.mark}.pid); else {first}; fi"
    run = start("--retryCount=1", tool(trial, script), ours=["--grace=15"])
    run.wait_ready()
    run.signal_descendant(run.processes("_toil_worker")[0], signal.SIGKILL)
    outcome = run.wait()
    assert outcome.status == 0, outcome.stderr
    assert "was cancelled: the runner died" in outcome.stderr
    assert not run.wait_empty()


def test_a_second_signal_reaches_the_workers(trial, start):
    run = start(
        tool(trial, f"trap '' TERM; touch {trial.mark}.ready.1; sleep 1000"), ours=["--grace=1h"]
    )
    run.wait_ready()
    run.signal(signal.SIGINT)
    run.wait_until(lambda: "for 1 job to stop" in run.stderr, "the message")
    while not run.exited(within=0.5):
        run.signal(signal.SIGINT)
    assert "1 job on 1 node confirmed" in ended(run, -signal.SIGINT).stderr


def test_a_vanished_job_store_still_ends_the_workers(trial, start):
    run = start(
        tool(
            trial,
            (
                f"trap 'touch {trial.mark}.saved; exit' TERM; "
                f"sleep 1000 & touch {trial.mark}.ready.1; wait"
            ),
        )
    )
    run.wait_ready()
    shutil.rmtree(trial.directory / "store")
    run.signal(signal.SIGTERM)
    outcome = run.wait()
    assert outcome.status
    assert not [process for process in outcome.left if not process.zombie]
    assert (trial.directory / "mark.saved").exists()
    assert "UNCONFIRMED: job" in outcome.stderr


def test_a_worker_without_the_package_says_so(trial, toil):
    from cwl_cleanup.runners.toil.worker_config import attach

    load = "import base64, pickle, sys; pickle.loads(base64.b64decode(sys.argv[1]))"
    outcome = ended(
        trial.start([sys.executable, "-I", "-S", "-c", load, attach("", {}).split()[-1]]), 1
    )
    assert "the leader runs with cwl-cleanup, but" in outcome.stderr


def test_a_python_workflow_is_unaffected(trial, toil):
    source = """
        import sys
        from toil.common import Toil
        from toil.job import Job

        def look(job):
            from cwl_cleanup.client import context
            return context.current(), sum("context" in word for word in sys.argv)

        if __name__ == "__main__":
            with Toil(Job.Runner.getDefaultOptions("store")) as toil:
                print(toil.start(Job.wrapJobFn(look, cores=0.1, memory="10M", disk="1M")))
    """
    assert ended(python(trial, source, env={"CWL_CLEANUP": "1"})).stdout == "(None, 0)\n"
    assert not trial.registry.exists()


def test_a_hints_grace_holds_when_the_leader_is_killed(trial, start):
    saves_slowly = f"sleep 10; touch {trial.mark}.saved; exit"
    script = f"trap '{saves_slowly}' TERM; sleep 1000 & touch {trial.mark}.ready.1; wait"
    run = start(tool(trial, script, **hint(grace="1m")), ours=["--grace=0"])
    run.wait_ready()
    run.signal(signal.SIGKILL)
    assert not run.wait_empty(60)
    assert (trial.directory / "mark.saved").exists()


def test_a_workers_warning_reaches_the_leader(trial, start):
    document = tool(trial, "true", **hint(teardown=["sh", "-c", "echo it failed >&2; exit 1"]))
    assert "said: it failed" in ended(start(document)).stderr


def test_the_leader_waits_for_a_worker_whose_engine_hangs_as_its_container_exits(trial, start):
    # The listing runs out of time and then the removal does, which is a container's slowest end.
    engine = f"""case $1 in
        run) touch {trial.mark}.ran ;;
        ps | rm) [ ! -e {trial.mark}.ran ] || {{ touch {trial.mark}.ready.1; exec sleep 1000; }} ;;
        inspect) case $* in *Config*) echo '{{}}' ;; *) echo '[{{}}]' ;; esac ;;
    esac"""
    stand_in(trial, "cwl-docker-extract", "true")
    document = tool(trial, "true", requirements={"DockerRequirement": {"dockerPull": "any"}})
    run = start(document, ours=["--grace=0.1"], env=stand_in(trial, "docker", engine))
    run.wait_ready()
    run.signal(signal.SIGTERM)
    assert not run.wait().left
    (report,) = (each for each in reports(trial) if each["run"]["job_store"])
    assert [each["state"] for each in report["acknowledgements"]] == ["acknowledged"]
    assert [each["kind"] for each in report["unconfirmed"]] == ["container"]


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_the_leaders_prepull_is_ended(trial, start, ending):
    # A stand-in: the real engine cannot be made to hang in a pull on demand.
    env = stand_in(trial, "cwl-docker-extract", f"touch {trial.mark}.ready.1; sleep 1000")
    run = start(tool(trial, "true"), env=env)
    run.wait_ready()
    run.signal(ending)
    assert not run.wait_empty()
