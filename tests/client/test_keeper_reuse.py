"""Steps that go to a keeper which has run one before."""

import signal

import pytest
from support import ended, python, reports, terminated

AFTER_A_STEP = """
    import os, signal, sys, cwl_cleanup
    cwl_cleanup.enable(grace=1)
    with cwl_cleanup.Scope(grace=1) as scope:
        def say(script):
            return scope.spawn(["sh", "-c", script], stdout=-1).communicate()[0].decode().strip()
        keeper = int(say("echo $PPID"))
        warden = int(open(f"/proc/{keeper}/stat").read().split()[3])
"""


def after_a_step(trial, *lines):
    return python(trial, AFTER_A_STEP + "".join(f"        {line}\n" for line in lines))


def find(run, pid):
    return next(process for process in run.processes() if process.pid == pid)


def test_one_keeper_takes_step_after_step_and_all_reach_the_report(trial):
    run = after_a_step(
        trial,
        "assert [say(f'echo {n} $PPID') for n in range(9)] == [f'{n} {keeper}' for n in range(9)]",
        "say('exit 7')",
    )
    ended(run)
    (steps,) = (report["steps"] for report in reports(trial) if report["steps"])
    assert [step["exit_status"] for step in steps] == [0] * 10 + [7]


def test_a_changed_umask_reaches_the_next_step(trial):
    run = after_a_step(trial, "for mask in (0o77, 0o27, 0o27): os.umask(mask); print(say('umask'))")
    assert ended(run).stdout.split() == ["0077", "0027", "0027"]


def test_a_step_that_is_too_large_for_one_write_starts_once(trial):
    run = after_a_step(
        trial, "scope.spawn(['sh', '-c', 'echo once', *['x' * 100_000] * 10]).wait()"
    )
    assert ended(run).stdout.split() == ["once"]


@pytest.mark.parametrize("victim", ["keeper", "warden"])
def test_what_a_step_started_is_ended_if_one_of_ours_is_killed(trial, victim):
    run = after_a_step(
        trial,
        f"print({victim}, flush=True)",
        'try: say("(setsid sleep 1000 &); touch mark.ready.$PPID; exec sleep 1000")',
        "except cwl_cleanup.Cancelled: pass",
    )
    run.wait_ready()
    run.signal_descendant(find(run, int(run.stdout)), signal.SIGKILL)
    assert not [process for process in run.wait().left if not process.zombie]
    assert not any(report["unconfirmed"] for report in reports(trial))


def test_each_step_has_a_group_of_its_own_and_an_idle_keeper_has_no_zombie(trial):
    run = after_a_step(
        trial,
        "print(*(say('cut -d \" \" -f 1,5 /proc/$$/stat') for _ in range(5)), flush=True)",
        "signal.pause()",
    )
    pids_and_groups = run.wait_until(lambda: run.stdout.endswith("\n") and run.stdout, "five")
    assert len(set(pids_and_groups.split())) == 10
    run.wait_until(lambda: not any(process.zombie for process in run.processes()), "no zombie")
    terminated(run)
