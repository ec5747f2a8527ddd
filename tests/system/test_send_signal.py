"""Only our own: the one function that sends signals, and the fallbacks behind it."""

import os
import re
import subprocess
from pathlib import Path

import pytest

import cwl_cleanup
from cwl_cleanup.system.interface import DENIED, GONE, SENT
from cwl_cleanup.system.linux.backend import Linux
from cwl_cleanup.system.portable import Portable

BACK_ENDS = {"pidfd": Linux(True, True), "no pidfd": Linux(False, False), "portable": Portable()}


@pytest.fixture(params=BACK_ENDS)
def system(request):
    return BACK_ENDS[request.param]


@pytest.fixture
def child():
    with subprocess.Popen(["sleep", "1000"], start_new_session=True) as child:
        yield child
        child.kill()


@pytest.mark.parametrize("group", [False, True])
def test_a_reused_pid_is_not_signalled(system, child, group):
    process = system.process(child.pid)
    assert system.send_signal(process._replace(start=process.start - 1), "SIGKILL", group) == GONE
    assert system.send_signal(process, "SIGTERM", group) == SENT
    assert child.wait() == -15


@pytest.mark.parametrize("number", [-1, 0, 1])
def test_pids_and_groups_0_and_1_are_refused(system, child, number, monkeypatch):
    monkeypatch.setattr(type(system), "_deliver", lambda *_: pytest.fail("it got through"))
    process = system.process(child.pid)
    assert system.send_signal(process._replace(pid=number), "SIGCONT") == DENIED
    assert system.send_signal(process._replace(group=number), "SIGCONT", group=True) == DENIED


def test_a_zombie_is_gone(system, child):
    child.kill()
    os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
    assert system.process(child.pid) is None


def test_no_other_code_sends_a_signal_or_uses_select():
    def users(pattern):
        files = Path(cwl_cleanup.__file__).parent.rglob("*.py")
        return sorted(path.name for path in files if re.search(pattern, path.read_text()))

    assert users(r"os\.kill|pidfd_send_signal\(") == ["backend.py", "posix.py"]
    assert users(r"select\.select\(") == []
