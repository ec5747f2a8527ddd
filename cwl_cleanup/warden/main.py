"""Where our own processes begin."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections.abc import Callable

from ..core import records
from ..core.cause import WARDEN_DIED
from ..core.registry import Registry, RunFolder
from ..core.report import Report
from ..core.text import printable
from ..core.validation import Json
from ..system import system
from ..system.reactor import Reactor
from ..teardown import recover as orphans
from .warden import Warden


def main(job: str, *arguments: str) -> None:
    jobs: dict[str, Callable[..., None]] = {"guard": _guard, "reap": _reap, "take-over": _take_over}
    jobs[job](Reactor(), *arguments)
    sys.stdout.flush()
    os._exit(0)  # the runner is waiting, and there is nothing to finalise


def _guard(reactor: Reactor, *arguments: str) -> None:
    warden = Warden(reactor, *system.warden_sockets(arguments))
    system.become("warden", reactor, warden.on_signal)
    reactor.run(warden.serve())


def _reap(reactor: Reactor, root: str) -> None:
    """What every new run does for its user's orphans."""
    registry = Registry(root, lambda problem: None)

    async def settle_and_say(run: Json, folder: RunFolder) -> None:
        with contextlib.suppress(TimeoutError):
            data = await orphans.settle(reactor, registry, run, folder)
            if data and data["resources"]:
                print(f"reaped the dead run {printable(run['name'])}: {Report(data)}")

    reactor.run(reactor.together(settle_and_say(*pair) for pair in orphans.neglected(registry)))


def _take_over(reactor: Reactor, root: str, run_id: str) -> None:
    """For a runner whose warden has died."""
    system.become("warden", reactor, lambda name: None)
    registry = Registry(root, lambda problem: None)
    folder = registry.folder(run_id)
    if run := folder.read("run", records.RUN):
        print(json.dumps(reactor.run(orphans.settle(reactor, registry, run, folder, WARDEN_DIED))))
