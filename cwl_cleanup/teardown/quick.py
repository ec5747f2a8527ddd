"""The short way to end a step whose processes simply die of the notify signal.

Each keeper is a fork that has never run a teardown, so all of that code would run cold, in hundreds
of processes at once. The warden is warm, so it decides which steps can go this way.
"""

from __future__ import annotations

import time

from ..core.records import FindingsRecord, Outcome, StepRecord
from ..core.report import kept_output
from ..core.text import listed
from ..resources import handed_over, notice
from ..resources.processes import daemons, roles
from ..system.interface import Process, Tree
from ..system.reactor import Reactor
from . import step_resources

_DIE_WITHIN = 0.25


def is_enough(step: StepRecord, members: list[Process], outside: str | None) -> bool:
    """In the warden: whether a full teardown would do no more than send the notify signal."""
    name = step["signal"]
    if not (name and members) or step["container"] or step["teardown"] or "daemons" in step:
        return False
    return (
        all(notice.simply_dies(process, name, outside) for process in members)
        and roles.assign(members, step)[roles.PLAIN] == members
        and not any(daemons.is_daemon(process, step) for process in members)
        and not step_resources.describe(step, members)
        and not any(map(handed_over.is_asking, members))
        and not (step.get("handed_over") or handed_over.among(members, step))
    )


async def end(
    reactor: Reactor, tree: Tree, step: StepRecord, members: list[Process], host: str
) -> FindingsRecord | None:
    """In the keeper: notify them. None if the tree is not empty soon, and needs a full teardown."""
    began = time.time()
    sent = await tree.notify(members, [], step["signal"] or "SIGTERM")
    if not await reactor.until(tree.is_empty, reactor.after(_DIE_WITHIN)):
        return None
    outcome: Outcome = {
        "kind": "process",
        "name": listed(process.name for process in members),
        "count": len(members),
        "step": step["name"],
        "host": host,
        "state": "gone",
        "ended_by": "notify",
        "detail": None,
        "events": [{"at": began, "action": sent}, {"at": time.time(), "action": "gone"}],
    }
    paths = [step["directory"]] if step["directory"] else []
    outputs = [kept_output(path, step["name"], host, finished=False) for path in paths]
    return {"resources": [outcome], "spared": [], "kept": paths, "kept_outputs": outputs}
