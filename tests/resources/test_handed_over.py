"""A client that is cut off while it has work elsewhere is named, with that host."""

import json
import os
import shlex
import signal
from pathlib import Path

import pytest
from support import RUN, ended, needs, spared

from conformance.fixtures import unavailable
from cwl_cleanup.resources import handed_over

SSHD = "/usr/sbin/sshd"


@pytest.mark.parametrize(
    ("line", "host"),
    [
        ("ssh node7 work", "node7"),
        ("/usr/bin/ssh -p 22 -oBatchMode=yes -tti key me@node7 work -N", "node7"),
        ("ssh node7 -l me -- work", "node7"),
        ("ssh ssh://me@node7", "node7"),
        ("ssh -fN -L 1:db:1 node7", None),
        ("ssh -W node7:22 gateway", None),
        ("ssh node7 rsync --server .", None),
        ("'ssh: /tmp/socket [mux]'", None),
        ("ssh -p", None),
    ],
)
def test_the_host_of_an_ssh_that_runs_a_command(line, host):
    work = handed_over.of_command(shlex.split(line))
    assert (work and work["host"]) == host


@pytest.fixture
def ssh(trial):
    """The words that enter a network with only the test's own sshd, and a command to reach it."""
    needs("ssh", SSHD)
    if os.geteuid() != 0:
        unavailable("a network of its own needs root")
    for key in ("host", "user"):
        ended(trial.start(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", key]))
    here = trial.directory
    trial.write("known", f"node7 {(here / 'host.pub').read_text()}")
    settings = [f"HostKey {here}/host", f"AuthorizedKeysFile {here}/user.pub", "StrictModes no"]
    settings += ["ListenAddress 127.0.0.1", "PidFile none", f"SetEnv HOME={trial.env['HOME']}"]
    trial.write("sshd_config", "\n".join(settings))
    script = "ip link set lo up && mount -t tmpfs -o mode=755 run /run && mkdir /run/sshd"
    script += f" && exec {SSHD} -De -f sshd_config"
    server = trial.start(["unshare", "--net", "--mount", "sh", "-c", script])
    server.wait_until(lambda: "listening" in server.stderr, "sshd")
    options = "-o HostName=127.0.0.1 -o HostKeyAlias=node7 -o UserKnownHostsFile=known"
    return ["nsenter", f"--target={server.pid}", "--net"], f"ssh -F none -i user {options} node7"


def on_record(trial):
    entries = map(Path.read_text, trial.registry.glob("live/*/keeper-*.json"))
    return [work for text in entries for work in json.loads(text)["step"].get("handed_over", ())]


@pytest.mark.parametrize("signalled", ["the runner", "ssh too"])
def test_a_command_behind_ssh_is_named_with_its_host(trial, ssh, signalled):
    enter, client = ssh
    run = trial.start([*enter, *RUN, *client.split(), "echo ready; exec sleep 1000"])
    run.wait_line("ready")
    if signalled == "ssh too":  # As Ctrl-C may, this ends the client before its keeper can look.
        run.wait_until(lambda: on_record(trial), "a look")
        (keeper,) = run.processes("cwl-keeper")
        run.signal_descendant(keeper, signal.SIGSTOP)
        run.signal_descendant(keeper, signal.SIGTERM)
        run.signal_descendant(*run.processes("ssh"), signal.SIGKILL)
    run.signal(signal.SIGTERM)
    said = run.wait().stderr
    assert "whatever `ssh` started on node7" in said and "nothing else is left" in said
    assert spared(trial, "host") == ["node7"]


def test_a_command_that_has_finished_is_not_named(trial, ssh):
    enter, client = ssh
    os.mkfifo(trial.directory / "gate")
    script = f"{client} cat {trial.directory}/gate; echo ready; sleep 1000"
    run = trial.start([*enter, *RUN, "sh", "-c", script])
    run.wait_until(lambda: on_record(trial), "a look")
    (trial.directory / "gate").write_text("")
    run.wait_line("ready")
    run.wait_until(lambda: not on_record(trial), "another look")
    run.signal(signal.SIGTERM)
    assert "nothing is left running" in run.wait().stderr
