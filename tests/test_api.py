"""`Scope` in a service."""

import json
import os
import subprocess
import threading

import psutil
import pytest
from support import ended, python, tool

import cwl_cleanup
from cwl_cleanup import Cancelled, CleanupError, Scope


def test_the_public_surface():
    assert dir(cwl_cleanup) == [
        "Cancelled",
        "CleanupError",
        "Report",
        "Scope",
        "enable",
        "shutdown",
    ]
    assert cwl_cleanup.shutdown().resources == []


def test_a_scope_ends_what_it_spawned_and_not_the_callers_own():
    with subprocess.Popen(["sleep", "1000"]) as bystander:
        with Scope() as scope:
            process = scope.spawn(["sleep", "1000"])
            seen = psutil.Process(process.pid)
        alive = bystander.poll() is None
        bystander.kill()
    assert alive
    assert not seen.is_running()
    assert process.wait() == -15
    assert scope.report.cause.kind == "finished"
    assert [(r["name"], r["ended_by"]) for r in scope.report.resources] == [("sleep", "notify")]


def test_a_cancelled_process_is_no_success_though_it_exits_0():
    with pytest.raises(Cancelled), Scope() as scope:
        process = scope.spawn(
            ["sh", "-c", "trap 'exit 0' TERM; sleep 1000 & echo; wait"], stdout=-1
        )
        with process.stdout:
            process.stdout.readline()
        threading.Thread(target=scope.cancel).start()
        process.wait()
    assert scope.report.cause.kind == "request"


def test_no_start_races_past_a_cancel():
    started = []

    def keep_spawning():
        with pytest.raises(Cancelled):
            while True:
                started.append(scope.spawn(["sleep", "1000"]))
                enough.release()

    enough = threading.Semaphore(0)
    with Scope() as scope:
        threads = [threading.Thread(target=keep_spawning) for _ in range(4)]
        for thread in threads:
            thread.start()
        for _ in range(12):
            enough.acquire()
        scope.cancel()
        for thread in threads:
            thread.join()
    assert {process.wait() for process in started} == {-15}


def test_kill_applies_to_the_whole_tree():
    with Scope() as scope:
        process = scope.spawn(
            ["sh", "-c", "trap '' TERM; setsid sleep 1000 & echo $!; wait"], stdout=-1
        )
        child = psutil.Process(int(process.stdout.readline()))
        process.kill()
        process.communicate()
        assert not child.is_running()


def test_misuse_gets_a_clear_error():
    scope = Scope()
    with pytest.raises(CleanupError, match="not open"):
        scope.spawn(["true"])
    with scope, pytest.raises(ValueError, match="start_new_session is not supported"):
        scope.spawn(["true"], start_new_session=True)
    with pytest.raises(CleanupError, match="one run"), scope:
        pass
    with Scope() as scope, pytest.raises(ValueError, match="process_group is not supported"):
        scope.spawn(["true"], process_group=0)


SERVICE = """
import gc, json, os, sys, threading, psutil, cwl_cleanup
from concurrent.futures import ThreadPoolExecutor
from cwltool.context import RuntimeContext
from cwltool.executors import MultithreadedJobExecutor
from cwltool.factory import Factory

def make(path):
    executor, context = MultithreadedJobExecutor(2), RuntimeContext()
    context.select_resources = executor.select_resources
    return Factory(executor, runtime_context=context).make(path)
"""


def test_cancelling_one_scope_spares_the_other(trial):
    source = """
tools = [make(sys.argv[1]), make(sys.argv[1])]
scopes = [cwl_cleanup.Scope(), cwl_cleanup.Scope()]
def work(index):
    with scopes[index]:
        return tools[index](marks=[os.path.abspath(f"m{index}{n}") for n in "ab"])
with ThreadPoolExecutor() as pool:
    results = [pool.submit(work, index) for index in (0, 1)]
    for scope, result in zip(scopes, results):
        open("gate").read()
        scope.cancel()
        raised = type(result.exception()).__name__
        print(raised, sum(r["kind"] == "process" for r in scope.report.resources), flush=True)
"""
    os.mkfifo(trial.directory / "gate")
    run = python(trial, SERVICE + source, trial.case("scatter"))
    run.wait_ready(4)
    (trial.directory / "gate").write_text("")
    run.wait_line("Cancelled 2")
    assert sorted(p.command.rpartition("/")[2] for p in run.processes("sh")) == ["m1a", "m1b"]
    (trial.directory / "gate").write_text("")
    assert ended(run).stdout == "Cancelled 2\n" * 2


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_counts_are_flat_after_200_runs(trial):
    source = """
with cwl_cleanup.Scope():
    tool = make(sys.argv[1])
def run(times):
    for _ in range(times):
        with cwl_cleanup.Scope():
            assert tool(width=2) == {"doubled": [0, 2]}
    me = psutil.Process()
    return [len(me.children(recursive=True)), me.num_fds(), threading.active_count()]
gc.disable()  # nothing may depend on it
print(json.dumps([run(2), run(200)]))
"""
    run = python(trial, SERVICE + source, trial.case("js-scatter"))
    assert run.exited(within=880)
    before, after = json.loads(ended(run).stdout)
    assert after == before
    assert (after[0], after[2]) == (0, 1)


def test_a_thread_that_outlives_its_scope_starts_nothing_more(trial):
    source = """
import contextvars
with cwl_cleanup.Scope():
    tool, inside = make(sys.argv[1]), contextvars.copy_context()
try:
    inside.run(tool)
except cwl_cleanup.Cancelled as error:
    print(error)
"""
    outcome = ended(python(trial, SERVICE + source, tool(trial, f"touch {trial.mark}")))
    assert (outcome.stdout, trial.mark.exists()) == ("the run is over\n", False)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root has privileges to drop")
def test_no_tool_gets_privileges_that_the_runner_has_dropped(trial):
    source = """
        import os, cwl_cleanup
        with cwl_cleanup.Scope() as scope:
            os.setegid(65534)
            scope.spawn(["touch", "mark"])
    """
    assert "user or groups have changed" in ended(python(trial, source), 1).stderr
    assert not trial.mark.exists()


def test_a_daemon_that_has_closed_its_standard_streams(trial):
    source = """
        import os, cwl_cleanup
        os.close(0), os.close(1)
        with cwl_cleanup.Scope() as scope:
            assert scope.spawn(["echo"]).wait() == 0
    """
    assert ended(python(trial, source)).stderr == ""
