"""Steps that go straight from the runner to a keeper, once that keeper has run one."""

import signal

import pytest
from support import ended, python, reports, terminated

WITH_A_LINE = """
    import os, signal, sys, cwl_cleanup
    cwl_cleanup.enable(grace=1)
    with cwl_cleanup.Scope(grace=1) as scope:
        def say(script):
            return scope.spawn(["sh", "-c", script], stdout=-1).communicate()[0].decode().strip()
        keeper = int(say("echo $PPID"))
        warden = int(open(f"/proc/{keeper}/stat").read().split()[3])
"""


def with_a_line(trial, *lines):
    return python(trial, WITH_A_LINE + "".join(f"        {line}\n" for line in lines))


def find(run, pid):
    return next(process for process in run.processes() if process.pid == pid)


def test_steps_run_while_the_warden_is_stopped_and_all_reach_the_report(trial):
    run = with_a_line(
        trial,
        "os.kill(warden, signal.SIGSTOP)",
        "assert [say(f'echo {n} $PPID') for n in range(9)] == [f'{n} {keeper}' for n in range(9)]",
        "say('exit 7')",
    )
    ended(run)
    (steps,) = (report["steps"] for report in reports(trial) if report["steps"])
    assert [step["exit_status"] for step in steps] == [0] * 10 + [7]


def test_a_keeper_waits_for_a_warden_that_is_behind(trial):
    run = with_a_line(
        trial,
        "os.kill(warden, signal.SIGSTOP)",
        "print(warden, flush=True)",
        "for _ in range(50): say(': ' + 'x' * 30_000)",
    )
    warden = int(run.wait_until(lambda: run.stdout, "the stop"))
    assert not run.exited(within=1)
    run.signal_descendant(find(run, warden), signal.SIGCONT)
    ended(run)
    assert sum(len(report["steps"]) for report in reports(trial)) == 51


def test_a_changed_umask_reaches_the_next_step(trial):
    run = with_a_line(trial, "for mask in (0o77, 0o27, 0o27): os.umask(mask); print(say('umask'))")
    assert ended(run).stdout.split() == ["0077", "0027", "0027"]


def test_a_step_that_is_too_large_for_the_line_starts_once(trial):
    run = with_a_line(trial, "scope.spawn(['sh', '-c', 'echo once', *['x' * 100_000] * 10]).wait()")
    assert ended(run).stdout.split() == ["once"]


@pytest.mark.parametrize("victim", ["keeper", "warden"])
def test_what_a_step_started_is_ended_if_one_of_ours_is_killed(trial, victim):
    run = with_a_line(
        trial,
        f"print({victim}, flush=True)",
        'try: say("(setsid sleep 1000 &); touch mark.ready.$PPID; exec sleep 1000")',
        "except cwl_cleanup.Cancelled: pass",
    )
    run.wait_ready()
    run.signal_descendant(find(run, int(run.stdout)), signal.SIGKILL)
    assert not [process for process in run.wait().left if not process.zombie]
    assert not any(report["unconfirmed"] for report in reports(trial))


@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, 0), (None, 128 + signal.SIGTERM)])
def test_a_step_that_a_stopped_keeper_has_not_read_never_starts(trial, number, status):
    run = with_a_line(
        trial,
        "os.kill(keeper, signal.SIGSTOP)",
        "print(keeper, flush=True)",
        "try: say('touch started')",
        "except OSError as error: print(error)",
    )
    keeper = int(run.wait_until(lambda: run.stdout, "the stop"))
    assert not run.exited(within=0.5)
    run.signal_descendant(find(run, keeper), number) if number else run.signal(signal.SIGTERM)
    assert ("did not start" in ended(run, status).stdout) == bool(number)
    assert not (trial.directory / "started").exists()


def test_each_step_has_a_group_of_its_own_and_an_idle_keeper_has_no_zombie(trial):
    run = with_a_line(
        trial,
        "print(*(say('cut -d \" \" -f 1,5 /proc/$$/stat') for _ in range(5)), flush=True)",
        "signal.pause()",
    )
    pids_and_groups = run.wait_until(lambda: run.stdout.endswith("\n") and run.stdout, "five")
    assert len(set(pids_and_groups.split())) == 10
    run.wait_until(lambda: not any(process.zombie for process in run.processes()), "no zombie")
    terminated(run)
