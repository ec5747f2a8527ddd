"""The one helper for a blocking call on a thread."""

import threading

import pytest
from support import ended, python

from cwl_cleanup.core.errors import Cancelled
from cwl_cleanup.system.background import Background


def test_it_tells_a_call_that_hangs_from_one_that_has_returned():
    gate = threading.Event()
    call = Background(gate.wait)
    assert (call.wait(0), call.problem(0)) == (False, "it did not answer in time")
    gate.set()
    assert (call.problem(60), call.result()) == (None, True)


@pytest.mark.parametrize("error", [TimeoutError("its own"), Cancelled("its own")])
def test_any_exception_is_the_calls_problem(error):
    def fail():
        raise error

    call = Background(fail)
    assert call.problem(60) == "its own"
    assert call.exception() is error


def test_a_call_that_hangs_does_not_hold_up_the_exit(trial):
    source = """
        import threading
        from cwl_cleanup.system.background import Background
        began = threading.Event()
        call = Background(lambda: began.set() or threading.Event().wait())
        began.wait()
        print(call.done())
    """
    assert ended(python(trial, source)).stdout == "False\n"


def test_the_warden_starts_without_it(trial):
    source = """
        import sys
        before = set(sys.modules)
        import cwl_cleanup.warden.main, cwl_cleanup.warden.warden, cwl_cleanup.teardown.recover
        print(*set(sys.modules) - before)
    """
    loaded = ended(python(trial, source)).stdout.split()
    assert "cwl_cleanup.teardown.recover" in loaded
    assert not {"concurrent.futures", "logging"} & set(loaded)
