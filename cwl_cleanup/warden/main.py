"""Where the warden's process begins. `system.launch` makes its command line.

Besides being a warden, the process can do two jobs for one: `reap` and `take-over`.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable

from ..core.cause import WARDEN_DIED
from ..core.records import RunRecord
from ..core.report import Report
from ..core.settings import Settings
from ..core.text import printable
from ..system import system
from ..system.entries import ignore
from ..system.reactor import Reactor
from ..system.registry import Registry, RunFolder
from ..teardown.recover import orphans, recover, wait_for_keepers
from .warden import serve


def main(job: str, *arguments: str) -> None:
    """Do the job, and exit."""
    jobs: dict[str, Callable[..., None]] = {"guard": _serve, "reap": _reap, "take-over": _take_over}
    jobs[job](Reactor(), *arguments)
    sys.stdout.flush()
    os._exit(0)  # The runner is waiting, and there is nothing to finalise.


def _serve(reactor: Reactor, *arguments: str) -> None:
    reactor.run(serve(reactor, *system.warden_sockets(arguments)))


def _reap(reactor: Reactor, root: str, *run_ids: str) -> None:
    """For a warden that has found these runs dead. Each line printed goes to its run's log."""
    registry = Registry(root, ignore)

    async def recover_and_say(run: RunRecord, folder: RunFolder) -> None:
        name = printable(run["name"])
        try:
            data = await recover(reactor, registry, run, folder)
        except TimeoutError as error:
            print(f"could not reap the dead run {name}: {error}", flush=True)
        else:
            if data and data["resources"]:
                print(f"reaped the dead run {name}: {Report(data)}", flush=True)

    chosen = (pair for pair in orphans(registry) if pair[0]["id"] in run_ids)
    reactor.run(reactor.together(recover_and_say(*pair) for pair in chosen))


def _take_over(reactor: Reactor, root: str, run_id: str) -> None:
    """For a runner whose warden has died. It reads the report from our stdout."""
    system.become("warden", reactor, lambda name: None)
    registry = Registry(root, ignore)
    folder = registry.folder(run_id)
    if run := folder.read("run", RunRecord):
        print(json.dumps(reactor.run(recover(reactor, registry, run, folder, WARDEN_DIED))))
    else:
        reactor.run(wait_for_keepers(reactor, folder, Settings().grace))
