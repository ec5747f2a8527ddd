"""`enable()`: the runner exits, and exits last."""

import os
import signal
import sys

import pytest
from support import READY, RUN, STUBBORN, ended, python, reports, shell, terminated

BLOCKED_IN = {
    "a lock": "lock = threading.Lock(); lock.acquire(); lock.acquire()",
    "a loop that swallows everything": (
        "while True:\n  try: time.sleep(1000)\n  except BaseException: pass"
    ),
    "joining a thread at exit": "threading.Thread(target=time.sleep, args=[1000]).start()",
    "a C call that never returns": (
        "m = ctypes.create_string_buffer(64); "
        "[ctypes.CDLL(None).pthread_mutex_lock(m) for _ in 'ab']"
    ),
}
PROGRAM = """
import ctypes, threading, time, cwl_cleanup
cwl_cleanup.enable()
with cwl_cleanup.Scope() if {inner} else __import__("contextlib").nullcontext():
 from cwl_cleanup.client import context
 from cwl_cleanup.core.steps import StepSpec
 run = context.current()
 run.spawn(StepSpec.tool(run.settings), ["sleep", "1000"])
 open("mark.ready.1", "w").close()
 {block}
"""


@pytest.mark.parametrize("where", BLOCKED_IN)
def test_a_cancel_works_whatever_the_runner_is_blocked_in(trial, where):
    run = python(trial, PROGRAM.format(block=BLOCKED_IN[where], inner=False))
    run.wait_ready()
    terminated(run)


def test_a_signal_ends_the_scopes_inside_an_enabled_process_too(trial):
    run = python(trial, PROGRAM.format(block=BLOCKED_IN["a C call that never returns"], inner=True))
    run.wait_ready()
    terminated(run)


def test_a_runner_that_holds_the_gil_for_ever_is_killed_after_its_steps(trial):
    run = python(trial, PROGRAM.format(block="sum(range(10**15))", inner=False))
    run.wait_ready()
    run.wait_until(lambda: run.processes()[0].cpu > 1, "a busy runner")
    run.signal(signal.SIGTERM)
    outcome = run.wait()
    assert outcome.status == -signal.SIGKILL
    assert "sleep" not in [process.name for process in outcome.left]
    assert not run.wait_empty()


def test_finally_blocks_run_and_shutdown_is_idempotent(trial):
    source = """
        import time, cwl_cleanup
        cwl_cleanup.enable(name="mine")
        cwl_cleanup.enable()
        try:
            open("mark.ready.1", "w").close()
            time.sleep(1000)
        finally:
            report = cwl_cleanup.shutdown()
            print(report is cwl_cleanup.shutdown(), report.cause.kind, report.cause.signal)
    """
    run = python(trial, source)
    run.wait_ready()
    outcome = terminated(run, signal.SIGHUP)
    assert outcome.stdout == "True signal 1\n"
    assert "Traceback" not in outcome.stderr


def test_an_exception_ends_what_was_started(trial):
    outcome = ended(python(trial, PROGRAM.format(block="1 / 0", inner=False)), 1)
    assert "ZeroDivisionError" in outcome.stderr
    assert reports(trial)[0]["cause"]["kind"] == "exception"


def test_a_second_signal_shortens_the_grace_and_aborts_nothing(trial):
    run = shell(trial, STUBBORN, "--grace=1h")
    run.wait_ready()
    run.signal(signal.SIGTERM)
    run.wait_until(lambda: "waiting up to 3600 s for 1 step (sh)" in run.stderr, "the message")
    while not run.exited(within=0.1):
        run.signal(signal.SIGINT)
    assert "cleared 2 processes" in ended(run, 128 + signal.SIGTERM).stderr


def test_a_signal_is_heard_while_the_main_thread_waits_as_on_a_hung_file_system(trial):
    # Only a fatal signal ends the wait for a child of `vfork`, as it does a wait for NFS.
    source = """
        import ctypes, signal, cwl_cleanup
        cwl_cleanup.enable()
        libc, stack, vfork = ctypes.CDLL(None), ctypes.create_string_buffer(1 << 16), 0x4000
        top = ctypes.c_void_p((ctypes.addressof(stack) + len(stack)) & ~63)
        libc.clone(libc.sleep, top, vfork | signal.SIGCHLD, 1000)
    """
    run = python(trial, source)

    def is_stuck():
        processes = run.processes()
        has_clone = sum(process.parent == run.pid for process in processes) == 2
        return has_clone and any(p.pid == run.pid and p.state == "D" for p in processes)

    run.wait_until(is_stuck, "the wait")
    run.signal(signal.SIGTERM)
    assert run.wait().status == 128 + signal.SIGTERM


def test_one_signal_sent_twice_keeps_the_grace(trial):
    script = f"trap 'sleep 1; touch saved; exit' TERM; sleep 1000 & {READY}; wait"
    run = trial.start(["timeout", "1000", *RUN, "sh", "-c", script])
    run.wait_ready()
    run.signal(signal.SIGTERM)  # `timeout` passes it to its child, and then to its whole group
    assert not run.wait().left
    assert (trial.directory / "saved").exists()


def test_nohup_is_respected(trial):
    run = trial.start(["nohup", *RUN, "sh", "-c", f"mkfifo gate; {READY}; read word <gate"])
    run.wait_ready()
    for process in run.processes():
        run.signal_descendant(process, signal.SIGHUP)
    (trial.directory / "gate").write_text("go\n")
    ended(run, 0)


def test_timeout_exits_124(trial):
    outcome = ended(shell(trial, "sleep 1000", "--timeout=0.5"), 124)
    assert "timeout of 0.5 s" in outcome.stderr


FINISHED_WHILE_THE_WARDEN_WAS_STOPPED = """
    import time, psutil, cwl_cleanup

    with cwl_cleanup.Scope(timeout=3) as scope:
        due = time.monotonic() + 3
        (warden,) = psutil.Process().children()
        while warden.status() != "sleeping":
            pass
        warden.suspend()
        time.sleep(max(0, due + 0.1 - time.monotonic()))
    print(scope.report.to_json()["cause"]["kind"])
"""


def test_a_warden_that_wakes_late_does_not_time_out_a_run_that_has_finished(trial):
    assert ended(python(trial, FINISHED_WHILE_THE_WARDEN_WAS_STOPPED)).stdout == "finished\n"


@pytest.mark.skipif(os.geteuid() != 0, reason="a pid namespace needs root")
def test_as_pid_1_there_are_no_zombies_and_the_exit_code_tells_the_signal(trial):
    script = f"for i in 1 2 3; do (true &); done; {READY}; exec sleep 1000"
    alone = ["unshare", "--pid", "--fork", "--mount-proc", sys.executable, "-m", "cwl_cleanup"]
    run = trial.start([*alone, "run", "sh", "-c", script])
    run.wait_ready()
    run.wait_until(lambda: len(run.processes()) == 5, "the orphans being reaped")
    run.signal_descendant(run.processes()[1], signal.SIGHUP)
    ended(run, 128 + signal.SIGHUP)


def test_a_stdout_that_nobody_reads_does_not_hold_up_the_exit(trial):
    source = """
        import atexit, contextlib, os, time, cwl_cleanup
        cwl_cleanup.enable()
        _, pipe = os.pipe2(os.O_NONBLOCK)
        with contextlib.suppress(BlockingIOError):
            while os.write(pipe, b"x" * 4096): pass
        os.set_blocking(pipe, True)
        os.dup2(pipe, 1)
        atexit.register(print, "this stays in the buffer")
        open("mark.ready.1", "w").close()
        time.sleep(1000)
    """
    run = python(trial, source)
    run.wait_ready()
    terminated(run)


def test_enable_after_shutdown_begins_a_new_run(trial):
    source = """
        import cwl_cleanup
        for name in "ab":
            cwl_cleanup.enable(name=name)
            print(cwl_cleanup.shutdown().to_json()["run"]["name"])
    """
    assert ended(python(trial, source)).stdout == "a\nb\n"


def test_the_exit_needs_no_import(trial):
    source = """
        import _imp, time, cwl_cleanup
        cwl_cleanup.enable()
        _imp.acquire_lock()
        open("mark.ready.1", "w").close()
        while True:
            try: time.sleep(1000)
            except BaseException: pass
    """
    run = python(trial, source)
    run.wait_ready()
    run.signal(signal.SIGTERM)
    assert run.wait(30).status == 128 + signal.SIGTERM


def test_no_exception_is_raised_inside_the_import_machinery(trial):
    trial.write(
        "slow.py", "import threading, __main__\n__main__.began.set(); threading.Event().wait()"
    )
    source = """
        import threading, cwl_cleanup
        cwl_cleanup.enable()
        began = threading.Event()
        threading.Thread(target=__import__, args=["slow"], daemon=True).start()
        began.wait()
        open("mark.ready.1", "w").close()
        try:
            import slow
        finally:
            print("interrupted", flush=True)
    """
    run = python(trial, source)
    run.wait_ready()
    run.wait_until(lambda: run.processes()[0].state == "S", "its wait for the module's lock")
    assert terminated(run).stdout == ""
