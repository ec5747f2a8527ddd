"""What must hold on Linux, macOS and Windows alike, judged by the process table.

Under Wine: conformance/wine.sh
"""

import json
import os
import subprocess
import sys

import psutil
import pytest

from cwl_cleanup import Scope

ROOT = os.path.abspath(os.path.join(os.path.dirname(__file__), "..", "..", ".."))
CLI = [sys.executable, "-m", "cwl_cleanup"]
WINDOWS = sys.platform == "win32"
windows_only = pytest.mark.skipif(not WINDOWS, reason="the Windows back end")

# It ignores the notify signal, and so does a grandchild that has left its group and its console.
STUBBORN = """
import os, signal, subprocess, sys, time
signal.signal(getattr(signal, "SIGBREAK", signal.SIGTERM), signal.SIG_IGN)
apart = {"creationflags": 0x208} if os.name == "nt" else {"start_new_session": True}
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], stdout=-3, **apart)
print(os.getpid(), child.pid, flush=True)
time.sleep(600)
"""
LISTENS = """
import ctypes, os, signal, sys, time
if sys.argv[1] == "SIGINT":
    ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)
signal.signal(getattr(signal, sys.argv[1]), lambda *_: os._exit(7))
print(os.getpid(), flush=True)
while True:
    time.sleep(0.05)
"""


def is_wine():
    import ctypes

    return WINDOWS and hasattr(ctypes.windll.ntdll, "wine_get_version")


def alive(processes, patience=0):
    def is_alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    for _ in range(patience * 10):
        if not (processes := list(filter(is_alive, psutil.wait_procs(processes, 0.1)[1]))):
            break
    return list(filter(is_alive, processes))


@pytest.fixture
def start():
    started = []

    def start(*argv, **options):
        popen = subprocess.Popen(
            argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, cwd=ROOT, **options
        )
        with popen.stdout:
            tools = [psutil.Process(int(pid)) for pid in popen.stdout.readline().split()]
        assert tools
        started.append((popen, tools))
        return popen, tools

    yield start
    for popen, tools in started:
        popen.kill()
        popen.wait()
        for process in alive(tools):
            process.kill()


def cli(*words):
    done = subprocess.run(
        [*CLI, *words], stdin=subprocess.DEVNULL, capture_output=True, text=True, cwd=ROOT
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_status_and_output_are_passed_on_and_no_runner_is_imported():
    tool = [sys.executable, "-c", "print(input()); raise SystemExit(5)"]
    argv = [sys.executable, "-X", "importtime", *CLI[1:], "run", *tool]
    done = subprocess.run(argv, input="hello\n", capture_output=True, text=True, cwd=ROOT)
    assert (done.returncode, done.stdout) == (5, "hello\n"), done.stderr[-2000:]
    assert not {"cwltool", "cwl_utils", "toil"} & set(done.stderr.split())


def test_ps_cancel_and_report_with_a_detached_grandchild(start):
    runner, tools = start(*CLI, "run", "--name=mine", "--grace=1", sys.executable, "-c", STUBBORN)
    (run,) = cli("ps", "--json")["runs"]
    assert tools[0].pid in [process["pid"] for process in run["steps"][0]["processes"]]
    report = cli("cancel", "mine", "--json")
    assert not alive(tools)
    assert runner.wait() != 0
    assert report == cli("report", "--json")
    assert report["resources"][0]["ended_by"] == "kill"
    assert cli("ps", "--json")["runs"] == []


def test_a_killed_runner(start):
    _, tools = start(*CLI, "run", "--grace=0.5", sys.executable, "-c", STUBBORN)
    psutil.Process(cli("ps", "--json")["runs"][0]["pid"]).kill()
    assert not alive(tools, patience=30)


def test_without_the_plugin_the_grandchild_stays(start):
    _, tools = start(sys.executable, "-c", STUBBORN)
    tools[0].kill()
    assert alive(tools, patience=1) == tools[1:]


def test_a_relative_program_is_found_and_no_entry_stays(monkeypatch, own_registry):
    above, name = os.path.split(os.path.dirname(sys.executable))
    monkeypatch.chdir(above)
    with Scope() as scope:
        program = os.path.join(name, os.path.basename(sys.executable))
        assert scope.spawn([program, "-c", "raise SystemExit(5)"]).wait() == 5
    assert not list(own_registry.glob("live/*"))


def test_scope_spawn():
    with Scope(grace=0.5) as scope:
        process = scope.spawn([sys.executable, "-c", STUBBORN], stdout=subprocess.PIPE)
        with process.stdout:
            tools = [psutil.Process(int(pid)) for pid in process.stdout.readline().split()]
    assert not alive(tools)
    assert not scope.report.unconfirmed


@windows_only
def test_the_job_dies_with_the_warden(start, own_registry):
    _, tools = start(*CLI, "run", sys.executable, "-c", STUBBORN)
    run = json.loads(next(own_registry.glob("live/*/run.json")).read_text())
    for pid in (run["warden"][0], run["owner"][0]):
        psutil.Process(pid).kill()
    assert not alive(tools, patience=30)


def send(event, group, pid, **options):
    from cwl_cleanup.system.windows.job import SENDER

    argv = [sys.executable, SENDER, event, str(group), str(pid)]
    return subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)


@windows_only
@pytest.mark.parametrize("sender_has", ["DETACHED_PROCESS", "CREATE_NO_WINDOW"])
def test_the_sender_attaches_to_the_targets_console(start, sender_has):
    target, (tool,) = start(
        sys.executable, "-c", LISTENS, "SIGINT", creationflags=subprocess.CREATE_NO_WINDOW
    )
    done = send("CTRL_C_EVENT", 0, tool.pid, creationflags=getattr(subprocess, sender_has))
    assert done.returncode == 0, done.stderr
    assert target.wait(30) == 7


@windows_only
def test_a_failed_notify_is_reported_with_its_error_and_termination_follows():
    leaves_console = (
        "import ctypes, time; ctypes.windll.kernel32.FreeConsole(); "
        "print(flush=True); time.sleep(600)"
    )
    with Scope(grace="1h") as scope:
        process = scope.spawn(
            [vars(sys)["_base_executable"], "-c", leaves_console], stdout=subprocess.PIPE
        )
        with process.stdout:
            process.stdout.readline()
    (outcome,) = scope.report.resources
    assert (
        "notify failed: CTRL_BREAK_EVENT was not sent: AttachConsole failed"
        in outcome["events"][0]["action"]
    )
    assert outcome["ended_by"] == "kill"


@windows_only
@pytest.mark.skipif(is_wine(), reason="Wine cannot deliver CTRL_BREAK")
@pytest.mark.parametrize("runner_has", ["DETACHED_PROCESS", "CREATE_NO_WINDOW"])
def test_ctrl_break_is_delivered_with_or_without_a_console(start, runner_has):
    flags = {"creationflags": getattr(subprocess, runner_has)}
    start(
        *CLI, "run", "--name=mine", "--grace=60", sys.executable, "-c", LISTENS, "SIGBREAK", **flags
    )
    assert cli("cancel", "mine", "--json")["resources"][0]["ended_by"] == "notify"
