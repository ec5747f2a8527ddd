"""Shared memory, judged by the kernel's own listings, in namespaces that no other test shares."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest
from support import RUN, ended, kill_all_of_ours, no_engines, reports, terminated

from conformance.fixtures import unavailable
from cwl_cleanup.system.linux.birth import birth_time

# Each argument makes or attaches one: `sysv:KEY`, `posix:NAME`, or `peek:NAME`, which only maps it.
TOOL = """
import ctypes, mmap, os, signal, sys
libc, held = ctypes.CDLL(None), []
for kind, _, name in (word.partition(":") for word in sys.argv[2:]):
    if kind == "sysv":
        libc.shmat(libc.shmget(int(name), ctypes.c_size_t(1 << 20), 0o1600), None, 0)
        continue
    fd = os.open(f"/dev/shm/{name}", os.O_RDWR | os.O_CREAT, 0o600)
    os.ftruncate(fd, 1 << 20)
    held.append(mmap.mmap(fd, 0))
    if kind == "posix":
        held[-1][:5] = b"index"
print("ready", flush=True)
if sys.argv[1] == "stay":
    signal.pause()
"""


class Node:
    """An IPC namespace and a /dev/shm."""

    def __init__(self, trial):
        script = "mount -t tmpfs shm /dev/shm && echo ready && exec sleep 1000"
        holder = trial.start(["unshare", "--ipc", "--mount", "sh", "-c", script])
        holder.wait_line("ready")
        self._trial = trial
        self._enter = ["nsenter", f"--target={holder.pid}", "-i", "-m", f"--wd={trial.directory}"]
        self.files = Path(f"/proc/{holder.pid}/root/dev/shm")
        self.tool = [sys.executable, "-S", str(trial.write("tool.py", TOOL))]

    def start(self, *argv):
        run = self._trial.start([*self._enter, *argv])
        run.wait_line("ready")
        return run

    def output(self, *argv):
        return ended(self._trial.start([*self._enter, *argv], no_engines(self._trial))).stdout

    def left(self):
        segments = self.output("cat", "/proc/sysvipc/shm").splitlines()[1:]
        return {line.split()[0] for line in segments} | set(os.listdir(self.files))


@pytest.fixture
def node(trial):
    if os.geteuid() != 0:
        unavailable("namespaces of its own need root")
    return Node(trial)


def spared(trial):
    return sorted(entry["why"] for entry in reports(trial)[0]["spared"])


def test_a_cancel_removes_the_tools_segment_and_only_names_its_file(trial, node):
    ended(node.start(*node.tool, "exit", "posix:older"))
    run = node.start(*RUN, *node.tool, "stay", "sysv:1", "posix:ours", "posix:older")
    node.start(*RUN, *node.tool, "stay", "sysv:2", "posix:another-runs")
    assert "shared memory id" in node.output("cwl-cleanup", "ps")
    said = terminated(run).stderr
    assert node.left() == {"older", "ours", "2", "another-runs"}
    assert "1 shared memory segment" in said
    assert "spared shared memory /dev/shm/ours; nothing is left running" in said


def test_what_another_process_has_attached_is_named_and_left(trial, node):
    run = node.start(*RUN, *node.tool, "stay", "sysv:1", "posix:ours")
    node.start(*node.tool, "stay", "sysv:1", "posix:ours")
    terminated(run)
    assert node.left() == {"1", "ours"}
    assert spared(trial) == ["the step made it, but another process is using it"]


def test_a_file_that_an_earlier_release_took_for_proved_is_only_named(trial, node):
    run = node.start(*RUN, *node.tool, "stay", "posix:ours")
    kill_all_of_ours(run)
    (path,) = trial.registry.glob("live/*/keeper-*.json")
    entry, file = json.loads(path.read_text()), str(node.files / "ours")
    made = {"name": "ours", "id": os.stat(file).st_ino, "made": birth_time(file) or 0}
    path.write_text(json.dumps({**entry, "step": {**entry["step"], "shared_memory": [made]}}))
    node.output("cwl-cleanup", "reap")
    assert node.left() == {"ours"}
    assert ["not proved" in why for why in spared(trial)] == [True]


def test_what_a_stranger_made_while_the_step_ran_is_named_and_left(trial, node):
    waits = f"print('ready', flush=True); open('go').read()\n{TOOL}"
    os.mkfifo(trial.directory / "go")
    run = node.start(*RUN, sys.executable, "-c", waits, "stay", "sysv:1", "peek:theirs")
    ended(node.start(*node.tool, "exit", "sysv:1", "posix:theirs", "posix:unused"))
    (trial.directory / "go").write_text("")
    run.wait_line("ready", 2)
    assert "spared shared memory" in terminated(run).stderr
    assert node.left() == {"1", "theirs", "unused"}
    assert ["not proved" in why for why in spared(trial)] == [True] * 3


def test_a_step_that_succeeds_keeps_it_even_if_it_left_its_maker_running(trial, node):
    os.mkfifo(trial.directory / "up")
    script = f"{' '.join(node.tool)} stay sysv:1 posix:index >up & head -n 1 up"
    ended(node.start(*RUN, "--linger=0", "sh", "-c", script))
    assert node.left() == {"1", "index"}
    assert not spared(trial)


@pytest.mark.parametrize("killed", ["the runner", "all of ours"])
def test_it_goes_after_a_kill_too(trial, node, killed):
    run = node.start(*RUN, *node.tool, "stay", "sysv:1", "posix:ours")
    if killed == "the runner":
        run.signal(signal.SIGKILL)
    else:
        kill_all_of_ours(run)
        assert node.output("cwl-cleanup", "reap", "--dry-run").count("shared memory") == 1
        node.output("cwl-cleanup", "reap")
    assert not run.wait_empty()
    assert node.left() == {"ours"}


@pytest.mark.parametrize(("script", "left"), [('exec "$@"', set()), ('"$@"; exit $?', {"1"})])
def test_a_tool_that_is_killed_did_not_finish(trial, node, script, left):
    run = node.start(*RUN, "sh", "-c", script, "sh", *node.tool, "stay", "sysv:1", "posix:ours")
    node.start(*node.tool, "stay", "sysv:2")
    (tool,) = (p for p in run.processes() if p.command.startswith(" ".join(node.tool)))
    run.signal_descendant(tool, signal.SIGKILL)
    said = run.wait().stderr
    # Nothing proves whose child a dead creator was, so behind a shell the segment is only named.
    assert node.left() == {"ours", "2", *left}
    assert len(spared(trial)) == 1 + len(left)
    assert "shared memory /dev/shm/ours" in said
