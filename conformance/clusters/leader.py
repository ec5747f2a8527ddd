"""A runner that the user starts on a bed's head node."""

import json
import signal
import subprocess
import time
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from ..engines import Cluster, host_processes
from ..engines.cluster import HEAD
from ..engines.waiting import wait_for
from ..harness import NeverHappened, Process
from ..harness.run import PATIENCE

T = TypeVar("T")


def toil_command(bed: Cluster, store: str, document: Path, *flags: str) -> list[str]:
    """Stock Toil on that bed: put `cwl-cleanup run` in front. `flags` win over ours."""
    return [
        "toil-cwl-runner",
        *bed.flags("toil-cwl-runner"),
        f"--jobStore={store}",
        f"--outdir={bed.home}/out",
        *("--retryCount=0", "--no-prepull", "--disableCaching", "--disableProgress"),
        *("--defaultMemory=256M", "--defaultDisk=16M"),
        *flags,
        str(document),
    ]


def latest_report(bed: Cluster, host: str = HEAD) -> dict[str, Any] | None:
    """That of the last run to end on that host, if there is one."""
    shown = bed.run(host, "cwl-cleanup", "report", "--json", check=False).stdout
    return dict(json.loads(shown)) if shown.strip() else None


class Leader:
    """It is ended with the rest of the user's processes, when the bed's `use` ends."""

    def __init__(
        self, bed: Cluster, argv: Sequence[str | Path], env: dict[str, str] | None = None
    ) -> None:
        self._bed = bed
        self._log = bed.home / f"leader-{uuid.uuid4().hex[:8]}.log"
        self._parent = bed.start(HEAD, *argv, log=self._log, env=env)

    @property
    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def wait(self, timeout: float = PATIENCE) -> int | None:
        """The exit code, minus the signal that killed it, or None if it is still running."""
        try:
            return self._parent.wait(timeout)
        except subprocess.TimeoutExpired:
            return None

    def wait_until(self, probe: Callable[[], T], what: str, timeout: float = 2 * PATIENCE) -> T:
        """The first true result of `probe`. Raises `NeverHappened`, at once if the leader exits."""
        deadline = time.monotonic() + timeout
        while not (result := probe()):
            if self.wait(0.25) is None and time.monotonic() < deadline:
                continue
            why = f"ran for {timeout:g} s" if self.wait(0) is None else "exited"
            raise NeverHappened(f"the leader {why} without {what}\n{self.log[-4000:]}")
        return result

    def signal(self, number: signal.Signals) -> None:
        host_processes.send(self._itself(), number)

    def kill_with_warden(self) -> None:
        """KILL both, so that neither sees the other die. A stock runner has no warden."""
        # Workers on this host have wardens too, but the leader's was the first to start.
        wardens = [p for p in self._bed.processes().get(HEAD, []) if p.name == "cwl-warden"]
        warden = sorted(wardens, key=lambda process: (process.started, process.pid))[:1]
        both = [*self._itself(), *warden]
        host_processes.send(warden, signal.SIGSTOP)
        host_processes.send(both, signal.SIGKILL)
        wait_for(lambda: not any(map(host_processes.is_alive, both)), "the leader's death")

    def _itself(self) -> list[Process]:
        found = [p for p in self._bed.all_processes(HEAD) if p.parent == self._parent.pid]
        if not found:
            raise NeverHappened(f"the leader is not running\n{self.log[-4000:]}")
        return found
