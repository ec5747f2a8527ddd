"""A signal to a forked child of the runner is the child's alone."""

import sys

import pytest
from support import ended, python, reports

PROGRAM = """
import ctypes, os, signal, subprocess, sys, threading, cwl_cleanup

def python_fork():
    # Hooks run in the order of their registration, so this signal comes before ours has run.
    return os.fork()

def c_fork():
    return ctypes.PyDLL(None).fork()

def child_status(fork):
    if (pid := fork()) == 0:
        if fork is c_fork:
            os.kill(os.getpid(), number)
        os._exit(0)
    statuses.append(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))

way, number, statuses = sys.argv[1], signal.Signals[sys.argv[2]], []
os.register_at_fork(after_in_child=lambda: os.kill(os.getpid(), number))
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGQUIT])
cwl_cleanup.enable()
with cwl_cleanup.Scope() as scope:
    step = scope.spawn(["cat"], stdin=subprocess.PIPE)
    if way == "thread":
        thread = threading.Thread(target=child_status, args=[python_fork])
        thread.start()
        thread.join()
    else:
        child_status(globals()[way])
    step.communicate()
print(*statuses, step.returncode, *map(int, signal.pthread_sigmask(signal.SIG_BLOCK, [])))
"""

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux names a socket's writer")


@pytest.mark.parametrize("way", ["python_fork", "thread", pytest.param("c_fork", marks=on_linux)])
@pytest.mark.parametrize(("name", "number"), [("SIGTERM", 15), ("SIGHUP", 1)])
def test_the_child_dies_of_it_and_the_run_goes_on(trial, way, name, number):
    assert ended(python(trial, PROGRAM, way, name)).stdout == f"-{number} 0 3\n"
    assert {report["cause"]["kind"] for report in reports(trial)} == {"finished"}


def test_a_child_starts_with_the_signal_mask_that_its_parent_had(trial):
    source = """
        import os, signal, cwl_cleanup
        cwl_cleanup.enable()
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
        for generation in range(2):
            if os.fork():
                os.wait()
                break
        print(*map(int, signal.pthread_sigmask(signal.SIG_BLOCK, [])), flush=True)
    """
    assert ended(python(trial, source)).stdout.split() == ["1"] * 3
