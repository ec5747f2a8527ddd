"""The chaos run excuses a late exit only if the kernel alone is holding the process."""

import os
import signal
import subprocess
from pathlib import Path

from conformance.chaos.breakable import HangingStore
from conformance.fixtures import unavailable
from conformance.harness.proctable import is_dying
from conformance.harness.run import new_interpreter


def waits_for_fuse(pid):
    return any("request_wait" in p.read_text() for p in Path(f"/proc/{pid}/task").glob("*/wchan"))


def test_a_process_in_a_hung_call_is_dying_only_once_it_is_killed(trial):
    if os.geteuid():
        unavailable("a mount needs root")
    # A second mount on top of the hung one takes each call, and then cannot answer it.
    store, outer = HangingStore(trial, new_interpreter), trial.mkdir("outer")
    trial.defer(lambda: subprocess.run(["umount", "--lazy", "--no-canonicalize", outer]))
    daemon = trial.start(["bindfs", "-f", "-s", store.path, outer])
    daemon.wait_until(lambda: os.path.ismount(outer), "a mount")
    store.hang()
    try:
        run = trial.start(["ls", outer / "file"])
        daemon.wait_until(lambda: waits_for_fuse(daemon.pid), "taking the call")
        assert not is_dying(run.pid)
        run.signal(signal.SIGKILL)
        assert not run.exited(within=0.2)
        assert is_dying(run.pid)
    finally:
        store.lift()
    assert run.wait().status == -signal.SIGKILL
