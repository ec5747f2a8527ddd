"""Halt a runner at one stage of delivery, by watching only the file system.

A watcher that merely looked would come too late, since a small delivery takes a millisecond. So
the kernel's directory notification sends the runner STOP from within each call that changes a
watched directory. We see what has changed, and continue the runner unless that is the stage.
"""

import contextlib
import fcntl
import os
import stat
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from signal import SIGCONT, SIGSTOP
from typing import Literal

from ..harness import NeverHappened, Run
from ..harness.proctable import look_up
from ..harness.run import PATIENCE
from .inventory import walk

DeliveryStage = Literal[
    "name appears",
    "data is written",
    "copy is stamped",
    "name goes",
    "output in place",
    "all in place",
    "source goes",
]
"""A copy is stamped when it gets its source's times. A name goes by a removal or by a rename."""

_CHANGES = fcntl.DN_CREATE | fcntl.DN_MODIFY | fcntl.DN_ATTRIB | fcntl.DN_DELETE

_Listing = dict[str, os.stat_result]


@dataclass(frozen=True)
class Aim:
    stage: DeliveryStage
    count: int = 1
    """The blow comes when the stage is seen for this time."""
    stalls: bool = False
    """After the blow the disk stalls, so that a deadline passes in the middle of delivery."""


@dataclass(frozen=True)
class _View:
    targets: _Listing
    sources: _Listing
    in_place: int


class Watch:
    """Make it while the last step waits. After the `with` block it stops the runner no more."""

    def __init__(
        self, run: Run, lab: Path, sources: Sequence[Path], results: Mapping[Path, bytes]
    ) -> None:
        self._run, self._lab, self._sources, self._results = run, lab, sources, results
        self._watched: dict[tuple[int, int], int] = {}

    def __enter__(self) -> "Watch":
        self._view = self._look()
        return self

    def __exit__(self, *_: object) -> None:
        while self._watched:
            os.close(self._watched.popitem()[1])

    def halt_at(self, aim: Aim) -> bool:
        """True with the runner stopped at that stage, and False if it has exited without it."""
        seen, deadline = 0, time.monotonic() + PATIENCE
        while wait_stopped(self._run.pid, deadline):
            before, self._view = self._view, self._look()
            seen += aim.stage in self._stages(before, self._view)
            if seen == aim.count:
                return True
            self._run.signal(SIGCONT)
        if not self._run.exited(within=1):
            raise NeverHappened("the runner hung during delivery")
        return False

    def _look(self) -> _View:
        targets = dict(walk(self._lab))
        sources = {path: status for root in self._sources for path, status in walk(root)}
        self._watch(targets, _CHANGES)
        self._watch(sources, fcntl.DN_DELETE)
        # No earlier result has the size of the output that replaces it.
        sizes = (p.is_file() and p.stat().st_size == len(data) for p, data in self._results.items())
        return _View(targets, sources, sum(sizes))

    def _watch(self, listing: _Listing, changes: int) -> None:
        for path, status in listing.items():
            key = (status.st_dev, status.st_ino)
            if stat.S_ISDIR(status.st_mode) and key not in self._watched:
                # Only the runner is stopped, and a warden removes things too.
                with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                    self._watched[key] = descriptor = os.open(path, os.O_RDONLY)
                    stop_on_change(descriptor, changes, self._run.pid)

    def _stages(self, before: _View, after: _View) -> Iterator[DeliveryStage]:
        if after.targets.keys() - before.targets.keys():
            yield "name appears"
        if before.targets.keys() - after.targets.keys():
            yield "name goes"
        if before.sources.keys() - after.sources.keys():
            yield "source goes"
        if after.in_place > before.in_place:
            yield "output in place"
        if after.in_place == len(self._results):
            yield "all in place"
        for path in before.targets.keys() & after.targets.keys():
            old, new = before.targets[path], after.targets[path]
            if stat.S_ISREG(new.st_mode) and old.st_ino == new.st_ino:
                if new.st_size != old.st_size:
                    yield "data is written"
                elif new.st_mtime_ns < old.st_mtime_ns:
                    yield "copy is stamped"


def stop_on_change(directory: int, changes: int, pid: int) -> None:
    """Until the descriptor is closed. A negative pid stands for a process group."""
    # The owner is set first. Otherwise F_NOTIFY would make us the owner, and stop the judge.
    fcntl.fcntl(directory, fcntl.F_SETOWN, pid)
    fcntl.fcntl(directory, fcntl.F_SETSIG, SIGSTOP)
    fcntl.fcntl(directory, fcntl.F_NOTIFY, changes | fcntl.DN_MULTISHOT)


def is_stopped(pid: int) -> bool:
    process = look_up(pid)
    return process is not None and process.state == "T"


def wait_stopped(pid: int, deadline: float) -> bool:
    began = time.monotonic()
    while (now := time.monotonic()) < deadline and (process := look_up(pid)):
        if process.state == "T":
            return True
        time.sleep(min(0.02, 0.0003 + (now - began) / 4))
    return False
