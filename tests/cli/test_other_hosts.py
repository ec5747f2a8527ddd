"""`ps`, `cancel`, `log`, `report` and `prune` from a host that shares only the home."""

import json
import os
import signal
import subprocess
import time

import pytest
from hosts import Host
from support import READY, RUN, ended, needs, tool, workflow

SLEEPS = f"sleep 1000 & {READY}; wait"


@pytest.fixture
def head(trial):
    return Host(trial, "head")


@pytest.fixture
def node(trial):
    return Host(trial, "node")


def state(trial):
    return trial.directory / "home/.local/state/cwl-cleanup"


def published(trial, run, count=1):
    return run.wait_until(
        lambda: len(found := list(state(trial).glob("runs/*.json"))) == count and found, "a record"
    )


def two_steps(trial):
    output = {"o": {"type": "File", "outputBinding": {"glob": "a.bam"}}}
    first = tool(trial, "echo whole >a.bam", "first.cwl", outputs=output)
    script = f"echo part >b.vcf; touch {trial.mark}.ready.1; sleep 1000"
    second = tool(trial, script, "second.cwl", inputs={"i": "File"})
    steps = {
        "first": {"run": str(first), "in": [], "out": ["o"]},
        "second": {"run": str(second), "in": {"i": "first/o"}, "out": []},
    }
    return workflow(trial, steps)


def test_a_run_is_seen_cancelled_and_pruned_from_another_host(trial, head, node):
    run = node.start(*RUN, "--name=alpha", "cwltool", two_steps(trial))
    other = node.start(*RUN, "--name=beta", "sh", "-c", SLEEPS, "hunter2", SECRET="hunter2")
    run.wait_ready(2)
    published(trial, run, 2)
    assert not any("hunter2" in path.read_text() for path in state(trial).glob("runs/*"))
    assert state(trial).stat().st_mode & 0o077 == 0

    def alpha():
        (row,) = (row for row in head.json("ps")["runs"] if row["name"] == "alpha")
        return row["finished_steps"] and row["steps"] and row

    row = run.wait_until(alpha, "the finished step", every=0.5)
    assert (row["host"], row["state"], row["steps"][0]["name"]) == ("node", "live", "second")

    assert "nothing is left running" in head.command("cancel", "alpha").stdout
    ended(run, 143)
    assert not other.exited()
    assert [row["name"] for row in head.json("ps")["runs"]] == ["beta"]
    (past,) = head.json("log")["runs"]
    assert (past["id"], past["state"], past["host"]) == (row["id"], "cancelled", "node")
    assert past["kept_bytes"]

    advice = head.command("prune", row["id"], "--yes").stdout
    assert f"Run there: cwl-cleanup prune {row['id']} --yes" in advice
    assert len(list(node.tmp.glob("*/*.bam"))) == 1
    node.command("prune", row["id"], "--yes")
    assert not list(node.tmp.glob("*/*.bam"))
    for host in (head, node):
        assert host.json("log")["runs"][0]["kept_bytes"] == 0
        assert "Kept" not in host.command("report", "alpha").stdout
        assert host.command("prune").stdout == "Nothing to prune.\n"


def test_a_run_whose_host_has_gone_is_lost(trial, head, node):
    run = node.start(*RUN, "--name=alpha", "sh", "-c", SLEEPS)
    (record,) = published(trial, run)
    node.crash()
    os.utime(record, (time.time() - 3600,) * 2)
    assert [row["state"] for row in head.json("ps")["runs"]] == ["lost"]
    assert [row["state"] for row in head.json("log")["runs"]] == ["lost"]
    assert "Lost and last seen alive" in head.command("report", status=3).stdout
    assert "is lost" in head.command("cancel", "alpha", status=2).stderr


def test_a_run_that_does_not_answer_is_said_not_to(trial, head, node):
    run = node.start(*RUN, "--name=alpha", "sh", "-c", SLEEPS)
    published(trial, run)
    (warden,) = run.processes("cwl-warden")[:1]
    run.signal_descendant(warden, signal.SIGSTOP)
    assert "no answer came" in head.command("cancel", "alpha", status=3).stderr
    run.signal_descendant(warden, signal.SIGCONT)
    ended(run, 143)


def test_another_hosts_record_is_no_reason_to_signal_a_pid(trial, head, node):
    run = node.start(*RUN, "--name=alpha", "sh", "-c", SLEEPS)
    (path,) = published(trial, run)
    node.crash()
    bystander = head.start("sh", "-c", "echo $$ $(cut -d' ' -f22 /proc/$$/stat); exec sleep 1000")
    identity = list(map(int, bystander.wait_until(lambda: bystander.stdout, "its pid").split()))
    record = {**json.loads(path.read_text()), "owner": identity, "warden": identity}
    path.write_text(json.dumps(record))
    os.utime(path, (0, 0))
    head.command("cancel", "alpha", status=2)
    head.command("reap")
    assert not bystander.exited()


def test_the_report_outlives_the_nodes_tmp(trial, head, node):
    ended(node.start(*RUN, "--name=alpha", "true"))
    subprocess.run(["rm", "-r", *node.tmp.glob("cwl-cleanup-*")], check=True)
    assert "Succeeded" in head.command("report", "alpha").stdout


def test_a_report_that_only_the_node_has_still_shows_there(trial, head, node):
    ended(node.start(*RUN, "--name=alpha", "true", HOME="/no/such/home"))
    assert not os.path.exists("/no/such/home")
    assert [row["name"] for row in node.json("log")["runs"]] == ["alpha"]
    assert head.json("log")["runs"] == []


@pytest.mark.parametrize("fault", ["read-only", "full", "hung"])
def test_a_home_that_fails_does_not_fail_the_run(trial, node, fault):
    home = trial.mkdir("bad-home")
    if fault == "hung":
        needs("bindfs")
        # Under a shell, because `nsenter` stops itself when its own child is stopped.
        server = node.start("sh", "-c", 'bindfs -f "$0" "$1"; exit', trial.mkdir("served"), home)
        server.wait_until(lambda: not ended_with(node, "mountpoint", "-q", home), "the mount")
        server.signal_descendant(server.processes("bindfs")[0], signal.SIGSTOP)
    else:
        options = "ro" if fault == "read-only" else "nr_inodes=2"
        ended(node.start("mount", "-t", "tmpfs", "-o", options, "home", home))
    outcome = node.start(*RUN, "echo", "done", XDG_STATE_HOME=str(home)).wait()
    assert (outcome.status, outcome.stdout, outcome.stderr) == (0, "done\n", "")
    assert len(node.json("log", XDG_STATE_HOME=str(home))["runs"]) == 1


def ended_with(host, *argv):
    return host.start(*argv).wait().status


@pytest.mark.parametrize("outer", [RUN, []])
def test_a_nested_run_writes_nothing_into_the_steps_home(trial, node, outer):
    output = {"o": {"type": "File", "outputBinding": {"glob": "listing"}}}
    script = 'cwl-cleanup run true && found=$(ls -A "$HOME") && echo "$found" >listing'
    ended(node.start(*outer, "cwltool", tool(trial, script, outputs=output)))
    assert (trial.directory / "listing").read_text() == "\n"


def test_only_toils_leader_writes_to_the_home(trial, node, toil):
    ended(node.start(*RUN, toil, "--no-container", tool(trial, "true")))
    assert len(list(state(trial).rglob("*.json"))) == 1


def test_a_call_that_runs_nothing_is_no_run(trial, node):
    for flag in ("--help", "--validate"):
        ended(node.start(*RUN, "cwltool", flag, tool(trial, "true")))
    assert node.json("log")["runs"] == []
    assert not state(trial).exists()
