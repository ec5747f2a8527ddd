"""The package's files change under a live run, or two releases meet on one node."""

import signal

import pytest
from support import (
    RUN,
    STUBBORN,
    as_json,
    ended,
    kill_all_of_ours,
    no_engines,
    python,
    reports,
    shell,
    tool,
)

LONG = "--grace=1000"


@pytest.fixture(params=["a command", "cwltool"])
def upgraded_run(request, trial, installation):
    """A run of the release, with a tool that only KILL ends, whose files are now today's."""
    script = STUBBORN.replace("mark", str(trial.mark))
    argv = ["cwltool", tool(trial, script)] if request.param == "cwltool" else ["sh", "-c", script]
    run = trial.start([*RUN, "--grace=0.3", "--name=old", *argv], installation.env)
    run.wait_ready()
    assert str(installation.directory) in run.processes("cwl-warden")[0].command
    installation.upgrade()
    return run


def check(report, cause):
    assert (report["run"]["name"], report["cause"]["kind"]) == ("old", cause)
    assert report["unconfirmed"] == []
    assert [r["ended_by"] for r in report["resources"] if r["kind"] == "process"] == ["kill"]


def test_cancel_after_an_upgrade(trial, upgraded_run):
    assert [run["state"] for run in as_json(trial, "ps")["runs"]] == ["live"]
    check(as_json(trial, "cancel", "old"), "request")
    ended(upgraded_run, 128 + signal.SIGTERM)
    assert not any(trial.registry.glob("live/*"))


def test_the_old_runner_has_the_new_files_take_over_from_its_warden(trial, upgraded_run):
    (warden,) = upgraded_run.processes("cwl-warden")
    upgraded_run.signal_descendant(warden, signal.SIGKILL)
    outcome = upgraded_run.wait()
    assert outcome.status == 1, outcome.stderr
    # A keeper that has lost its warden is the harness's child, and may not be reaped yet.
    assert not [p for p in outcome.left if not p.zombie and p.name != "cwl-keeper"]
    assert not upgraded_run.wait_empty()
    (report,) = reports(trial)
    check(report, "warden-died")
    assert "UNCONFIRMED" not in outcome.stderr, "the runner could not read the report"
    assert not any(trial.registry.glob("live/*"))


def test_reap_after_an_upgrade(trial, upgraded_run):
    kill_all_of_ours(upgraded_run)
    assert upgraded_run.processes("sleep")
    (report,) = as_json(trial, "reap")["runs"]
    assert not [process for process in upgraded_run.processes() if not process.zombie]
    check(report, "runner-died")
    assert not any(trial.registry.glob("live/*"))


def test_a_scope_that_was_open_during_an_upgrade_goes_on(trial, installation):
    source = """
        import signal, cwl_cleanup
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        with cwl_cleanup.Scope() as scope:
            scope.spawn(["sh", "-c", "touch mark.ready.1; exec sleep 1000"])
            signal.sigwait([signal.SIGUSR1])
            status = scope.spawn(["sh", "-c", "exit 7"]).wait()
        print(status, scope.report.cause.kind, len(scope.report.unconfirmed))
    """
    run = python(trial, source, env=installation.env)
    run.wait_ready()
    installation.upgrade()
    run.signal(signal.SIGUSR1)
    assert ended(run).stdout == "7 finished 0\n"


def test_a_scope_that_is_opened_after_an_upgrade_says_to_restart(trial, installation):
    source = """
        import signal, cwl_cleanup
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        with cwl_cleanup.Scope() as scope:
            scope.spawn(["touch", "mark.ready.1"]).wait()
        open("mark.ready.2", "w").close()
        signal.sigwait([signal.SIGUSR1])
        with cwl_cleanup.Scope() as scope:
            scope.spawn(["touch", "started"]).wait()
    """
    run = python(trial, source, env=installation.env)
    run.wait_ready(2)
    installation.upgrade()
    run.signal(signal.SIGUSR1)
    assert "upgraded after this program loaded it; restart it" in ended(run, 1).stderr
    assert not (trial.directory / "started").exists()


@pytest.fixture(params=["the release reaches today's warden", "today reaches the release's warden"])
def two_releases(request, installation):
    """The PYTHONPATH of the one that acts, and that of the one whose warden it reaches."""
    released, today = installation.env, {"PYTHONPATH": ""}
    return (released, today) if request.param.startswith("the release") else (today, released)


def test_a_cancel_request_carries_its_grace_period(trial, two_releases):
    acting, reached = two_releases
    run = shell(trial, STUBBORN, LONG, "--name=old", env=reached)
    run.wait_ready()
    env = no_engines(trial) | acting
    check(as_json(trial, "cancel", "--grace=0.1", "old", env=env), "request")
    ended(run, 128 + signal.SIGTERM)


def test_an_outer_run_hurries_the_warden_of_an_inner_one(trial, two_releases):
    acting, reached = two_releases
    inner = ["env", f"PYTHONPATH={reached['PYTHONPATH']}", *RUN, LONG, "--name=old"]
    run = trial.start([*RUN, "--grace=0.3", *inner, "sh", "-c", STUBBORN], acting)
    run.wait_ready()
    run.signal(signal.SIGTERM)
    ended(run, 128 + signal.SIGTERM)
    # A warden that was killed, or still waiting out its own grace period, would write no report.
    (report,) = (report for report in reports(trial) if report["run"]["name"] == "old")
    check(report, "signal")
