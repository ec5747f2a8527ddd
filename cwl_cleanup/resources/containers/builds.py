"""The containers of an image build that is cut short, in whichever process ends its step.

Docker's daemon removes them when the client goes, so we only confirm that. Podman leaves them.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import time
from collections.abc import Callable

from ...core import limits
from ...core.loop import Deadline
from ...core.records import BuildRecord, StepRecord
from ...system import system
from ...system.interface import Process
from ...system.linux import namespaces
from ..interface import StepResource
from .attachment import Attachment
from .engine import ContainerEngine
from .inspection import Container, created, image_of

NAME = "of an image build"

_ANNOUNCEMENT = re.compile(rb"Running in ([0-9a-f]{12})")
_DAEMON_REMOVES_WITHIN = 3.0


def attached(attachment: Attachment, step: StepRecord, save: Callable[[], None]) -> Build:
    """A running build, as a resource, which is added to `step`. Call it before any signal."""
    record: BuildRecord = {
        **attachment.engine_record(),
        "is_local": attachment.is_local_podman(),
        "containers": [],
        "lifetime": {"since": attachment.born, "until": time.time() + step["grace"]},
    }
    # The daemon removes them unasked, so no listing could ever show which engine was the right one.
    record.pop("may_be_elsewhere", None)
    if record["is_local"]:
        record["containers"] = _holding_the_roots(attachment.family)
    else:
        seen = system.memory_holds(attachment.family[0], [b"Running in "], 12) or ()
        record["containers"] = [m[1].decode() for m in map(_ANNOUNCEMENT.fullmatch, seen) if m]
    step.setdefault("builds", []).append(record)
    save()
    return Build(attachment.engine(record), record)


def _holding_the_roots(family: list[Process]) -> list[str]:
    """The containers in Podman's store whose layer is the root of a process below the client."""
    layers = {namespaces.writable_layer(process) for process in family[1:]}
    found: list[str] = []
    for path in filter(None, layers - {namespaces.writable_layer(family[0])}):
        store, _, layer = os.path.dirname(path).rpartition("/overlay/")
        for name in ("containers.json", "volatile-containers.json"):
            index = os.path.join(store, "overlay-containers", name)
            with contextlib.suppress(OSError, ValueError, LookupError), open(index, "rb") as file:
                found += (entry["id"] for entry in json.load(file) if entry["layer"] == layer)
    return found


class Build(StepResource):
    """End it after the step's processes, of which the build's client is one."""

    confirm_within = limits.ENGINE_CONFIRMS_WITHIN
    last_resort = "removal"

    def __init__(self, engine: ContainerEngine, record: BuildRecord) -> None:
        super().__init__("container", NAME)
        self.count = min(1, len(record["containers"]))
        self._engine = engine
        self._reactor = engine.reactor
        self._record = record
        self._ours: list[str] = []
        self._unproved: list[str] = []

    async def _look(self) -> None:
        deadline, lifetime = self._reactor.after(self.confirm_within), self._record["lifetime"]
        if self._record["is_local"]:
            words = ["ps", "--all", "--external", "--format=json"]
            rows = json.loads("".join(await self._engine.ask(words, deadline)) or "[]")
            # Podman gives whole seconds.
            born = {r["Id"]: r["Created"] + 0.999 for r in rows if r["State"].lower() == "storage"}
        else:
            ids = await self._engine.ask(["ps", "--quiet", "--no-trunc"], deadline)
            running = await self._engine.inspect("container", ids, deadline)
            born = {c["Id"]: created(c) for c in running if _is_a_builders(c)}
        young = [c for c, at in born.items() if lifetime["since"] <= at <= lifetime["until"] + 1]
        self._ours = [c for c in young if c.startswith(tuple(self._record["containers"]))]
        self._unproved = [c for c in young if c not in self._ours]

    async def terminate(self, deadline: Deadline) -> None:
        # What Docker's client has in memory is the build's output, which could quote any id.
        if self._record["is_local"] and self._ours:
            self.note("remove")
            await self._engine.remove(self._ours, deadline, volumes=False)

    async def wait_gone(self, deadline: Deadline) -> bool:
        patience = self._reactor.after(0 if self._record["is_local"] else _DAEMON_REMOVES_WITHIN)
        await self._look()
        while self._ours or (self._unproved and not self._reactor.passed(patience)):
            if self._ours and self._reactor.passed(deadline):
                return False
            await self._reactor.pause(0.2)
            await self._look()
        await self._engine.require_holder(self._reactor.after(self.confirm_within))
        why = "a build's container, but not proved to be this step's"
        self.spared = {container[:12]: why for container in self._unproved}
        return True


def _is_a_builders(container: Container) -> bool:
    """Docker's classic builder names the image by its id, and keeps no log."""
    log = container.get("HostConfig", {}).get("LogConfig", {})
    return log.get("Type") == "none" and image_of(container).startswith("sha256:")
