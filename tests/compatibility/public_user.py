"""A program written for the release: it uses every public name, flag, variable and JSON field.

It runs in an empty directory with a registry of its own. Later releases must run it unchanged.
"""

import json
import logging
import os
import shutil
import signal
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

from cwl_cleanup import Cancelled, CleanupError, Report, Scope, enable, shutdown

COMMAND = shutil.which("cwl-cleanup")
SETTINGS = {
    "grace": "1m30s",
    "signal": "INT",
    "linger": "250ms",
    "spare": "a-daemon,another*",
    "fail_fast": "yes",
    "timeout": "1h",
    "name": "everything",
    "lease": "off",
    "host_teardown": "on",
    "report": "report.json",
}
SLEEPER = ["sh", "-c", "echo ready; exec sleep 1000"]
STUBBORN = ["sh", "-c", "trap '' INT TERM; echo ready; exec sleep 1000"]
NUMBER, TEXT_OR_NULL = int | float, str | None
FIGURES = {"age": NUMBER, "cpu": NUMBER, "memory": int}


def has(record, **fields):
    """Each field is there, and is of that type or has that value."""
    for name, wanted in fields.items():
        is_type = isinstance(wanted, type | type(NUMBER))
        assert isinstance(record[name], wanted) if is_type else record[name] == wanted, (
            name,
            record,
        )


def raises(kind, action):
    try:
        action()
    except kind:
        return True
    return False


def command(*words, status=0, **env):
    done = subprocess.run([COMMAND, *words], capture_output=True, text=True, env=os.environ | env)
    assert done.returncode == status, (words, done)
    return done.stdout


def as_json(*words, **options):
    return json.loads(command(*words, "--json", **options))


def started(start, argv, **options):
    process = start(argv, stdout=subprocess.PIPE, **options)
    assert process.stdout.readline() == b"ready\n"
    return process


def check_report(report, name, cause, ended_by, sent):
    has(report, version=1, unconfirmed=[], kept=[], acknowledgements=[])
    assert [each for each in report["spared"] if "memory" not in each["kind"]] == []
    has(report["run"], id=str, name=name, host=os.uname().nodename, started=NUMBER, ended=NUMBER)
    has(report["run"], job_store=None, leader=None)
    has(report["cause"], kind=cause, detail=str, signal=int | None, at=NUMBER)
    (ended,) = report["resources"]
    has(ended, kind="process", name=str, count=1, step="sh", host=os.uname().nodename)
    has(ended, state="gone", ended_by=ended_by, detail=TEXT_OR_NULL)
    for event in ended["events"]:
        has(event, at=NUMBER, action=str)
    assert sent in ended["events"][0]["action"] and ended["events"][-1]["action"] == "gone", ended


def use_a_scope():
    messages = []
    handler = logging.Handler(logging.WARNING)
    handler.emit = messages.append
    logging.getLogger("cwl_cleanup").addHandler(handler)
    with Scope(**SETTINGS | {"timeout": timedelta(hours=1), "spare": ["a-daemon"]}) as scope:
        finished = scope.spawn(["sh", "-c", "cat; echo out; exit 5"], stdout=subprocess.PIPE)
        assert isinstance(finished, subprocess.Popen)
        assert (finished.communicate()[0], finished.returncode) == (b"out\n", 5)
        process = started(scope.spawn, SLEEPER)
        assert scope.report is None
        scope.cancel()
        assert raises(Cancelled, process.wait)
    report = scope.report
    assert isinstance(report, Report) and str(report)
    assert (report.cause.kind, report.cause.signal) == ("request", None) and report.cause.detail
    # Another test's shared memory may have appeared meanwhile, and is then named.
    assert report.unconfirmed == [s for s in report.spared if "memory" not in s["kind"]] == []
    assert type(report.resources[0]) is dict and report.resources == report.to_json()["resources"]
    check_report(report.to_json(), "everything", "request", "notify", "INT")
    assert json.loads(Path("report.json").read_text()) == report.to_json()
    assert {message.name for message in messages} == {"cwl_cleanup"}

    with Scope() as scope:
        for stop, number in [
            (lambda process: process.terminate(), signal.SIGTERM),
            (lambda process: process.kill(), signal.SIGKILL),
            (lambda process: process.send_signal(signal.SIGUSR1), signal.SIGUSR1),
        ]:
            stop(process := started(scope.spawn, SLEEPER))
            assert process.wait() == -number
    assert issubclass(Cancelled, BaseException) and not issubclass(Cancelled, Exception)
    assert issubclass(CleanupError, Exception) and raises(CleanupError, lambda: Scope(grace=-1))


def use_the_commands():
    flags = ["--no-fail-fast", "--no-host-teardown", "--fail-fast", "--host-teardown"]
    for name in SETTINGS.keys() - {"fail_fast", "host_teardown"}:
        flags += [f"--{name}", SETTINGS[name]]
    run = started(subprocess.Popen, [COMMAND, "run", *flags, "--", *STUBBORN])
    listing = as_json("ps")
    has(listing, skipped=[])
    (shown,) = listing["runs"]
    has(shown, id=str, name="everything", host=os.uname().nodename, pid=run.pid, started=NUMBER)
    has(shown, job_store=None, leader=None, batch_jobs=[], state="live", **FIGURES)
    (step,) = shown["steps"]
    has(step, name="sh", role="tool", containers=[], **FIGURES)
    has(step["processes"][0], pid=int, parent=int, name="sleep", command=["sleep", "1000"])
    has(step["processes"][0], **FIGURES)

    nothing = {"runs": [], "containers": [], "unconfirmed": [], "skipped": []}
    has(as_json("reap", "--dry-run"), dry_run=True, directories=[], **nothing)
    has(as_json("reap", "--grace", "0"), dry_run=False, **nothing)

    report = as_json("cancel", "--grace", "0.2", shown["id"][:6])
    assert run.wait() == 128 + signal.SIGTERM
    check_report(report, "everything", "request", "kill", "INT")
    assert report == as_json("report", "everything") == json.loads(Path("report.json").read_text())
    assert command("--version").startswith("cwl-cleanup ")

    # With no runner or engine on PATH, the checks are quick and ask nothing of this machine.
    Path("bare").mkdir()
    for name in ("sh", "sleep"):
        Path("bare", name).symlink_to(shutil.which(name))
    checks = as_json("doctor", status=1, PATH=os.path.abspath("bare"), CWL_CLEANUP_LEASE="soon")
    for check in checks["checks"]:
        has(check, name=str, detail=str, remedy=TEXT_OR_NULL)
    assert {check["status"] for check in checks["checks"]} == {"ok", "note", "failed"}


def use_the_variables():
    variables = {f"CWL_CLEANUP_{name.upper()}": value for name, value in SETTINGS.items()}
    run = started(subprocess.Popen, [COMMAND, "run", *SLEEPER], env=os.environ | variables)
    run.send_signal(signal.SIGHUP)
    assert run.wait() == -signal.SIGHUP
    report = json.loads(Path("report.json").read_text())
    check_report(report, "everything", "signal", "notify", "INT")
    has(report["cause"], signal=signal.SIGHUP)
    # A variable that was no longer read would not be refused.
    for name in ("GRACE", "LINGER", "FAIL_FAST", "TIMEOUT", "LEASE", "HOST_TEARDOWN"):
        os.environ[f"CWL_CLEANUP_{name}"] = "nonsense"
        assert raises(CleanupError, Scope), name
        del os.environ[f"CWL_CLEANUP_{name}"]


def use_the_exit_codes():
    command("run", "sh", "-c", "exit 7", status=7)
    command("run", "--timeout", "100ms", "sleep", "1000", status=124)
    command("run", "./missing", status=127)
    command("run", "./report.json", status=126)
    command("run", "--grace", "soon", "true", status=2)
    command("cancel", "no-such-run", status=2)


def use_the_whole_process():
    enable(name="whole", grace=1)
    report = shutdown()
    assert isinstance(report, Report) and report.cause.kind == "finished"
    assert report.to_json()["run"]["name"] == "whole" and shutdown().to_json() == report.to_json()


if __name__ == "__main__":
    use_a_scope()
    use_the_commands()
    use_the_variables()
    use_the_exit_codes()
    use_the_whole_process()
    sys.stdout.write("everything works\n")
