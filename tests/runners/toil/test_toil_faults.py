"""Real Toil on one machine, with a fault put in at one exact moment."""

import os
import signal
import textwrap

import pytest
from support import RUN, ended, reports, terminated, tool

SMALL = ["--jobStore=store", "--defaultMemory=10M", "--defaultDisk=1M"]
SET_UP = "deferred.DeferredFunctionManager.__init__"
UPLOAD_OF_THE_LOG = "jobStores.fileJobStore.FileJobStore.update_file_stream"


def injected(trial, program, source):
    """The environment in which that source runs first in each Python that is the program."""
    guard = f"import sys\nif any(word.endswith({program!r}) for word in sys.orig_argv):\n"
    folder = trial.mkdir("injected")
    (folder / "sitecustomize.py").write_text(guard + textwrap.indent(textwrap.dedent(source), " "))
    return {"PYTHONPATH": str(folder)}


@pytest.mark.parametrize(
    ("moment", "method", "flags", "left"),
    [
        ("before its job", SET_UP, [], []),
        ("after its job", UPLOAD_OF_THE_LOG, [], ["out.txt"]),
        ("before its job", SET_UP, ["--cleanWorkDir=never"], ["worker_log.txt"]),
    ],
)
def test_a_worker_that_loses_its_leader_removes_its_directory_as_toil_would(
    trial, toil, moment, method, flags, left
):
    hold = f"""
        import threading, toil.deferred, toil.jobStores.fileJobStore
        def hold(*args, **kwargs):
            open("{trial.mark}.held", "w").close()
            threading.Event().wait()
        toil.{method} = hold
    """
    script = f"echo half >out.txt; touch {trial.mark}.ready.1; sleep 1000"
    argv = [*RUN, toil, *SMALL, *flags, tool(trial, script)]
    run = trial.start(argv, injected(trial, "/_toil_worker", hold))
    if moment == "after its job":
        run.wait_ready()
        run.signal_descendant(run.processes("_toil_worker")[0], signal.SIGTERM)
    run.wait_until((trial.directory / "mark.held").exists, "the hold")
    run.signal(signal.SIGKILL)
    assert not run.wait_empty()
    assert [path.name for path in trial.tmp.rglob("*") if path.is_file()] == left
    assert len(list(trial.tmp.iterdir())) == len(left)


def with_failing_reads(trial, count):
    """The leader's first reads of the record of its first job's worker fail."""
    source = f"""
        import re
        from toil.jobStores.fileJobStore import FileJobStore
        read, failures = FileJobStore.read_shared_file_stream, iter(range({count}))
        def flaky(store, name, *args, **kwargs):
            if re.fullmatch(r"cwl-cleanup[.]\\w+[.]1", name) and next(failures, None) is not None:
                raise OSError("the store is away")
            return read(store, name, *args, **kwargs)
        FileJobStore.read_shared_file_stream = flaky
    """
    return injected(trial, "toil-cwl-runner", source)


def test_one_failed_read_does_not_let_a_dead_workers_retry_start(trial, toil):
    first = f"echo $$ >{trial.mark}.pid; trap '' TERM; touch {trial.mark}.ready.1; sleep 1000"
    script = f"if [ -e {trial.mark}.pid ]; then ! kill -0 $(cat {trial.mark}.pid); else {first}; fi"
    argv = [*RUN, "--grace=15", toil, *SMALL, "--retryCount=1", tool(trial, script)]
    run = trial.start(argv, with_failing_reads(trial, 1))
    run.wait_ready()
    run.signal_descendant(run.processes("_toil_worker")[0], signal.SIGKILL)
    outcome = run.wait()
    assert outcome.status == 0, outcome.stderr
    assert "was cancelled: the runner died" in outcome.stderr
    assert not run.wait_empty()


def test_one_failed_read_does_not_let_a_restart_overtake_the_earlier_attempt(trial, toil):
    gate = trial.directory / "gate"
    os.mkfifo(gate)
    first = f"trap 'read _ <{gate}; exit' TERM; sleep 1000 & touch {trial.mark}.ready.1; wait"
    script = f"[ -e {trial.mark}.ready.1 ] || {{ {first}; }}"
    argv = [*RUN, "--grace=1000", toil, *SMALL, tool(trial, script)]
    earlier = trial.start(argv)
    earlier.wait_ready()
    earlier.signal(signal.SIGSTOP)
    restart = trial.start([*argv[:-1], "--restart", argv[-1]], with_failing_reads(trial, 1))
    restart.wait_until(lambda: "1 worker of the earlier attempt" in restart.stderr, "the wait")
    assert "Issued job" not in restart.stderr
    gate.write_text("\n")
    ended(restart)


def test_a_job_whose_record_is_never_read_is_unconfirmed(trial, toil):
    argv = [*RUN, "--grace=0", toil, *SMALL, "--retryCount=0", tool(trial, "exit 3")]
    outcome = trial.start(argv, with_failing_reads(trial, 10**9)).wait()
    assert outcome.status == 1, outcome.stderr
    (doubt,) = reports(trial)[-1]["unconfirmed"]
    assert doubt["kind"] == "job"
    assert "could not be read" in doubt["detail"]
    assert "UNCONFIRMED" in outcome.stderr


def test_a_cancel_does_not_wait_for_toils_threads_to_finish_their_sleep(trial, toil):
    """Each sleeps for an hour here, in place of a second or less, whichever way it sleeps."""
    source = f"""
        import os, threading, time, traceback
        def stretched(seconds):
            files = {{os.path.basename(frame.filename) for frame in traceback.extract_stack()}}
            for name in files & {{"serviceManager.py", "statsAndLogging.py"}}:
                if seconds and seconds > 0.1 and threading.current_thread().name != "MainThread":
                    open("{trial.mark}.asleep." + name, "w").close()
                    return 3600
            return seconds
        sleep, wait = time.sleep, threading.Event.wait
        time.sleep = lambda seconds: sleep(stretched(seconds))
        threading.Event.wait = lambda event, timeout=None: wait(event, stretched(timeout))
    """
    script = f"touch {trial.mark}.ready.1; sleep 1000"
    argv = [*RUN, toil, *SMALL, "--clean=always", tool(trial, script)]
    run = trial.start(argv, injected(trial, "toil-cwl-runner", source))
    run.wait_ready()
    run.wait_until(lambda: len(list(trial.directory.glob("mark.asleep.*"))) == 2, "both asleep")
    terminated(run)
    assert not (trial.directory / "store").exists(), "the leader had to be forced out"


@pytest.mark.parametrize("program", ["_toil_worker", "toil-cwl-runner"])
def test_a_job_pays_for_no_leaders_modules_and_garbage_is_collected_as_usual(trial, toil, program):
    source = f"""
        import atexit, gc, os
        usual = gc.get_threshold()

        @atexit.register
        def tell():
            with open("{trial.directory}/told", "a") as told:
                print("toil.leader" in sys.modules, gc.get_threshold() == usual, file=told)
    """
    env = injected(trial, program, source)
    ended(trial.start([*RUN, toil, *SMALL, tool(trial, "true")], env=env))
    told = (trial.directory / "told").read_text().splitlines()
    assert told[-1] == f"{program == 'toil-cwl-runner'} True"
