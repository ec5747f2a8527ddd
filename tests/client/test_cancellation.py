"""A cancel from a signal handler, and what a forked child may do to a scope."""

import pytest
from support import ended, python

from cwl_cleanup.client.cancellation import Cancellation
from cwl_cleanup.core.cause import Cause
from cwl_cleanup.core.errors import Cancelled


def test_the_first_cause_and_the_shortest_grace_stay():
    cancellation, heard = Cancellation(), []
    cancellation.subscribe(lambda: heard.append(cancellation.grace))
    for detail, grace in [("first", None), ("again", None), ("a", 5), ("b", 9), ("c", 0)]:
        cancellation.request(Cause("request", detail), grace)
        cancellation.deliver()
    cancellation.subscribe(lambda: heard.append("late"))
    cancellation.deliver()
    assert heard == [None, 5, 0, "late"]
    with pytest.raises(Cancelled, match="first"):
        cancellation.check()


@pytest.mark.parametrize("handler", ["scope.cancel()", "process.kill()"])
@pytest.mark.parametrize("call", ["process.send_signal(signal.SIGCONT)", "scope.cancel()"])
def test_a_signal_handler_may_interrupt_any_point_of_a_call(trial, call, handler):
    # Python runs a handler when a function is entered or a C call returns.
    source = f"""
        import itertools, signal, sys, cwl_cleanup
        for point in itertools.count():
            count, fired = itertools.count(), []
            def hook(frame, event, argument):
                if event in ("call", "c_return") and next(count) == point:
                    fired.append(signal.raise_signal(signal.SIGUSR1))
            with cwl_cleanup.Scope() as scope:
                process = scope.spawn(["sleep", "1000"], stdout=-1)
                signal.signal(signal.SIGUSR1, lambda *_: {handler})
                sys.setprofile(hook)
                {call}
                sys.setprofile(None)
                if not fired:
                    break
                process.stdout.read()
        print(point)
    """
    assert int(ended(python(trial, source)).stdout) > 3


@pytest.mark.parametrize(
    ("child", "status"),
    [
        ("sys.exit(0)", 0),
        ("raise KeyboardInterrupt", -2),
        ("scope.cancel(); process.kill(); cwl_cleanup.shutdown(); sys.exit(3)", 3),
        ("sys.exit(process.wait())", 0),
        ("scope.spawn(['true'])", 1),
    ],
)
@pytest.mark.parametrize("setup", ["pass", "cwl_cleanup.enable()"])
def test_a_forked_child_leaves_the_scope_and_ends_nothing(trial, setup, child, status):
    source = f"""
        import os, sys, cwl_cleanup
        {setup}
        with cwl_cleanup.Scope() as scope:
            process = scope.spawn(["cat"], stdin=-1, stdout=-1)
            if os.fork() == 0:
                {child}
            print(os.waitstatus_to_exitcode(os.wait()[1]), process.communicate(b"alive")[0])
    """
    outcome = ended(python(trial, source))
    assert outcome.stdout == f"{status} b'alive'\n"
    assert ("the parent process's" in outcome.stderr) == (status == 1)
