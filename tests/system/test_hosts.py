"""Hosts as administrators set them up."""

import os
import shutil
import signal
import subprocess
import sys
import sysconfig

import pytest
from hanging_file_system import HANGING_FILE_SYSTEM
from support import READY, RUN, as_json, command, ended, needs, reports, started, terminated, tool

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="mounting and tracing need root")
SAVES = "trap 'touch saved.$0; exit' TERM; sleep 1000 & touch $0.ready.1; wait"


@as_root
@pytest.mark.parametrize("hidepid", ["1", "2"])
def test_a_process_that_proc_hides_gets_its_signals(trial, ordinary_user, hidepid):
    # The kernel makes a program that its user cannot read non-dumpable, and /proc then hides it.
    shutil.copy("/bin/sh", trial.directory / "secret")
    (trial.directory / "secret").chmod(0o711)
    trial.directory.chmod(0o777)
    trial.write("saves", SAVES)
    stubborn = "trap '' TERM; touch c.ready.1; read word <gate"
    script = (
        f'mkfifo gate; (setsid ./secret -c ". ./saves" b &); ./secret -c "{stubborn}" & . ./saves'
    )
    mount = f'mount -t proc -o hidepid={hidepid} proc /proc; exec "$@"'
    user = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
    argv = [*user, *RUN, "--grace=2", "./secret", "-c", script, "a"]
    run = trial.start(["unshare", "--mount", "sh", "-c", mount, "-", *argv])
    run.wait_ready(3)
    assert "nothing is left running" in terminated(run).stderr
    assert sorted(path.name for path in trial.directory.glob("saved.*")) == ["saved.a", "saved.b"]


def test_a_live_runs_entries_outlast_the_ageing_of_tmp(trial):
    needs("systemd-tmpfiles")
    started(trial)
    bystander = trial.registry / "live/unlocked"
    bystander.mkdir()
    (bystander / "file").touch()
    rule = trial.write("rule.conf", f"d {trial.registry} - - - 0\n")
    subprocess.run(["systemd-tmpfiles", "--clean", rule], check=True)
    assert not bystander.exists()
    assert len(as_json(trial, "ps")["runs"][0]["steps"]) == 1
    assert "nothing is left running" in command(trial, "cancel", "sh").stdout


@as_root
def test_the_warden_starts_where_python_needs_pythonhome(trial):
    # The library is moved, and an empty directory is mounted where the interpreter expects it.
    library = sysconfig.get_path("stdlib")
    moved = trial.directory / "home" / os.path.relpath(library, sys.base_prefix)
    moved.mkdir(parents=True)
    hide = f'mount --bind {library} {moved}; mount -t tmpfs none {library}; exec "$@"'
    argv = ["unshare", "--mount", "sh", "-c", hide, "-", sys.executable]
    assert trial.start([*argv, "-c", "import json"]).wait().status != 0
    env = {"PYTHONHOME": str(trial.directory / "home"), "PYTHONPATH": os.pathsep.join(sys.path)}
    ended(trial.start([*argv, "-m", "cwl_cleanup", "run", "sh", "-c", "exit 7"], env), 7)


@as_root
@pytest.mark.parametrize("where", ["inside the scratch", "the scratch itself"])
def test_a_file_system_that_hangs_is_named_and_does_not_hold_the_runner(trial, where):
    script = f'mkdir "$TMPDIR/m"; echo "$TMPDIR/m" >{trial.mark}; touch {trial.mark}.ready.1; '
    run = trial.start([*RUN, "cwltool", tool(trial, script + "cd /; exec sleep 1000")])
    run.wait_ready()
    point = trial.mark.read_text().strip() if "inside" in where else str(trial.tmp)
    server = trial.start([sys.executable, "-c", HANGING_FILE_SYSTEM, point])
    server.wait_line("mounted")
    try:
        run.signal(signal.SIGTERM)
        outcome = run.wait(60)
    finally:
        server.signal(signal.SIGKILL)
        server.wait()
        subprocess.run(["umount", "--lazy", point], check=True)
    assert outcome.status == 128 + signal.SIGTERM
    (doubt,) = reports(trial)[0]["unconfirmed"]
    assert doubt["kind"] == "directory"
    assert str(trial.tmp) in doubt["detail"]


@as_root
def test_on_a_starved_node_the_tool_is_still_notified_and_gets_its_grace(trial):
    needs("strace")
    script = f"trap 'sleep 0.3; touch saved; exit' TERM; sleep 1000 & {READY}; wait"
    run = started(trial, script, "--grace=2")
    # Each of the keeper's listings of /proc now takes longer than the grace period.
    slow = ["-e", "trace=getdents64", "-e", "inject=getdents64:delay_enter=1200000"]
    keeper = run.processes("cwl-keeper")[0].pid
    tracer = trial.start(["strace", "-o", "/dev/null", "-p", str(keeper), *slow])
    tracer.wait_until(lambda: "attached" in tracer.stderr, "attaching")
    assert "nothing is left running" in terminated(run).stderr
    assert (trial.directory / "saved").exists()
