"""What may have come from a spared daemon is not ours, and the rest still is."""

import os
import signal
import sys

import pytest
from support import (
    READY,
    RUN,
    command,
    ended,
    kill_all_of_ours,
    needs,
    reports,
    shell,
    tool,
    wait_after_exit,
)

from conformance.harness import Trial

TMUX = "tmux -S {home}/sock -f /dev/null"
GATE = "touch {home}/mark.ready.1; read word <{home}/gate"
TWO_STEPS = """
import subprocess, sys, cwl_cleanup
with cwl_cleanup.Scope(linger=0) as scope:
    for script in sys.argv[1:]:
        scope.spawn(["sh", "-c", script]).wait()
"""


def users_job(trial, run):
    """The user starts a job in a window of their own, and closes that window."""
    tmux = TMUX.format(home=trial.directory).split()
    job = (
        "set -m; nohup tail -f /dev/null >/dev/null 2>&1 & until [ -e close ]; do sleep 0.02; done"
    )
    ended(trial.start([*tmux, "new", "-d", "-s", "mine", job], {"SHELL": "/bin/bash"}))
    (process,) = wait_after_exit(run, lambda: run.processes("tail"))
    trial.write("close", "")
    # tmux can miss a SIGCHLD, and then leaves the shell a zombie.
    wait_after_exit(run, lambda: all(shell.zombie for shell in run.processes("bash")))
    return process.pid


@pytest.mark.parametrize("server", ["stays", "exits"])
@pytest.mark.parametrize("ending", ["success", "later step", "cancel", "keeper killed", "reap"])
def test_the_users_job_outlives_the_run(trial, ending, server):
    needs("tmux")
    os.mkfifo(trial.directory / "gate")
    tmux, gate = (text.format(home=trial.directory) for text in (TMUX, GATE))
    start = f"{tmux} new -d -s monitor 'exec cat'"
    own = f"sleep 1000 & {gate}"
    scripts = [start, own] if ending in ("later step", "keeper killed") else [f"{start}; {own}"]
    run = trial.start([sys.executable, "-c", TWO_STEPS, *scripts], {"SHELL": "/bin/bash"})
    run.wait_ready()
    job = users_job(trial, run)
    if server == "exits":
        if len(scripts) == 1:
            entries = lambda: trial.registry.glob("live/*/keeper-*.json")  # noqa: E731
            run.wait_until(lambda: any("daemons" in e.read_text() for e in entries()), "a look")
        ended(trial.start([*tmux.split(), "kill-server"]))
        run.wait_until(lambda: not run.processes("tmux: server"), "the server's exit")
    if ending == "cancel":
        run.signal(signal.SIGKILL)
    elif ending == "keeper killed":
        run.signal_descendant(run.processes("cwl-keeper")[0], signal.SIGKILL)
    elif ending == "reap":
        kill_all_of_ours(run)
        command(trial, "reap")
    else:
        (trial.directory / "gate").write_text("go\n")
    wait_after_exit(run, lambda: reports(trial) and not run.processes("cwl-warden"))
    assert [process.pid for process in run.processes("tail")] == [job]
    assert not run.processes("sleep"), "the step's own process is in its session, so it is proved"
    (report,) = reports(trial)
    assert "tail" in [spared["name"] for spared in report["spared"]]
    assert not report["unconfirmed"]


def test_a_daemon_that_never_had_a_child_casts_no_doubt(trial):
    os.mkfifo(trial.directory / "gate")
    detached = "setsid -f {} </dev/null >/dev/null 2>&1; "
    script = detached.format("tail -f /dev/null") + detached.format("sleep 1000")
    run = shell(trial, f"{script}{READY}; read word <gate", "--spare=tail")
    run.wait_until(lambda: run.processes("tail") and run.processes("sleep"), "both")
    run.signal(signal.SIGTERM)
    assert [process.name for process in run.wait().left] == ["tail"]


# As ssh does with ControlPersist: it starts a proxy, forks the master, and exits.
MASTER = """
import os, subprocess, time
proxy = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
reader, writer = os.pipe()
if os.fork() == 0:
    os.setsid()
    with open("/proc/self/comm", "w") as name:
        name.write("master")
    os.close(writer)
    time.sleep(1000)
os.close(writer)
os.read(reader, 1)
os._exit(0)
"""


@pytest.mark.parametrize("ending", ["success", "cancel"])
def test_a_daemon_keeps_its_proxy(trial, ending):
    script = f"{sys.executable} {trial.write('master.py', MASTER)}; sleep 1000 & {READY}"
    run = shell(trial, script + "; wait" * (ending == "cancel"), "--spare=master", "--linger=0")
    run.wait_ready()
    if ending == "cancel":
        run.signal(signal.SIGTERM)
    assert sorted(process.name for process in run.wait().left) == ["cat", "master"]


OUT = {"out": {"type": "File", "outputBinding": {"glob": "out.txt"}}}
WRITERS = {
    "finishes": ("sleep 0.3; echo whole >>out.txt", "success"),
    "goes on": ("while :; do echo more >>out.txt; sleep 0.05; done", "permanentFail"),
    "only logs": ("while :; do echo more >>server.log; sleep 0.05; done", "success"),
}


# The second is the first as a busy machine runs it: the step exits before the job has begun.
STARTS = {
    "at once": "new -d '{job}'",
    "after the step": "start \\; set -g exit-empty off \\; run -b -d 0.5 '{job}'",
}


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize("writer", WRITERS)
def test_sparing_does_not_hide_a_writer(trial, writer, start):
    needs("tmux")
    job, status = WRITERS[writer]
    tmux = f"{TMUX.format(home=trial.directory)} {STARTS[start].format(job=job)}"
    document = tool(trial, f"touch out.txt; {tmux}", outputs=OUT)
    run = trial.start([*RUN, "--grace=1", "cwltool", "--cachedir=cache", document])
    assert run.wait().status == int(status != "success")
    assert next(trial.directory.glob("cache/*.status")).read_text() == status
    if writer == "finishes":
        assert (trial.directory / "out.txt").read_text() == "whole\n"
    else:
        assert run.processes("tmux: server")


GPG = "echo text | gpg --batch --symmetric --passphrase example -o sealed"
AGENTS = {
    "gpg in the step's home": (GPG, [], False),
    "ssh in its temporary directory": ('ssh-agent -a "$TMPDIR/agent"', [], False),
    "gpg in the user's home": (f"export GNUPGHOME={{shared}}; {GPG}", [], True),
    "ssh in the user's home": ("ssh-agent -a {shared}/agent", [], True),
    "one that the user spares": (GPG, ["--spare=gpg-agent"], True),
}


@pytest.mark.parametrize("agent", AGENTS)
def test_an_agent_is_spared_only_if_it_could_be_shared(trial, agent):
    needs("gpg-agent", "ssh-agent")
    script, flags, stays = AGENTS[agent]
    document = tool(trial, script.format(shared=trial.env["HOME"]))
    # The cache keeps the step's home. Without its home, gpg-agent would exit by itself.
    outcome = trial.start([*RUN, *flags, "cwltool", "--cachedir=cache", document]).wait()
    assert outcome.status == 0, outcome.stderr
    assert [process.name.endswith("-agent") for process in outcome.left] == [True] * stays
    assert next(trial.directory.glob("cache/*.status")).read_text() == "success"


@pytest.mark.parametrize("is_shared", [False, True])
def test_an_ssh_agent_that_hides_its_socket_from_its_user(ordinary_user, is_shared):
    needs("ssh-agent")
    with Trial(ordinary_user) as trial:
        # Debian's is setgid, so it never sees TMPDIR. A copy is as conda's build would be.
        script = 'cat "$(command -v ssh-agent)" >ssh-agent; chmod +x ssh-agent; '
        script += f"TMPDIR={trial.env['HOME']} " * is_shared + "./ssh-agent"
        outcome = trial.start([*RUN, "cwltool", tool(trial, script)]).wait()
        assert outcome.status == 0, outcome.stderr
        assert [process.name for process in outcome.left] == ["ssh-agent"] * is_shared
