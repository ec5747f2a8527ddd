"""Finds dead runs' containers by their labels, for when the registry is gone."""

from __future__ import annotations

import json
import os
import shutil

from ..core.registry import Registry
from ..core.settings import Settings
from ..core.states import end
from ..core.validation import Json
from ..resources.containers import labels
from ..resources.containers.container import OwnContainer
from ..resources.containers.engine import Engine
from ..resources.containers.ownership import name_of
from ..system import registry_access as store
from ..system import system
from ..system.reactor import Reactor

ENGINES = ("docker", "podman")
_ANSWERS_WITHIN = 10.0


async def find(reactor: Reactor, registry: Registry) -> list[OwnContainer]:
    place = system.place()
    # Those in the registry are their entry's business, even if it cannot be read.
    foreign = {
        run["id"] for run, _ in registry.runs() if store.standing(run, place) == store.FOREIGN
    }
    registered = set(os.listdir(registry.live) if os.path.isdir(registry.live) else ()) - foreign
    paths = (shutil.which(name) for name in ENGINES if name != "podman" or _has_used_podman())
    engines = [Engine(reactor, [path], None) for path in paths if path]
    listings = await reactor.together(_ours(engine, registry) for engine in engines)
    found = {}
    for engine, containers in zip(engines, listings, strict=True):
        for container in containers:
            marks = container["Config"]["Labels"]
            keep = marks.get(labels.KEEP) == "1"
            if marks.get(labels.RUN) in registered or not _owner_is_dead(marks, place):
                continue
            if labels.ID in marks and (container["State"]["Running"] or not keep):
                record = {"name": name_of(container), "label": marks[labels.ID], "keep": keep}
                record["wrapped"] = False  # the labels do not say
                found[container["Id"]] = OwnContainer(engine, "SIGTERM", [], record, settled=True)
    return list(found.values())


def _has_used_podman() -> bool:
    """Merely asking rootless Podman would set up its storage, and start its pause process."""
    user = system.user()
    data = os.environ.get("XDG_DATA_HOME", "~/.local/share")
    runtime = os.environ.get("XDG_RUNTIME_DIR", f"/run/user/{user}")
    traces = (f"{data}/containers", "~/.config/containers", f"{runtime}/libpod")
    found = map(os.path.exists, map(os.path.expanduser, (*traces, f"/tmp/podman-run-{user}")))
    return user == "0" or "CONTAINER_HOST" in os.environ or any(found)


async def _ours(engine: Engine, registry: Registry) -> list[Json]:
    deadline = engine.reactor.after(_ANSWERS_WITHIN)
    mine = [f"{labels.USER}={system.user()}", f"{labels.HOST}={system.place()['host']}"]
    try:
        words = ["ps", "--all", "--quiet", *(f"--filter=label={label}" for label in mine)]
        listing = await engine.call(words, deadline)
        # An engine that is installed but not running is common, and no cause for complaint.
        if listing.status != 0 or not listing.output.split():
            return []
        details = await engine.call(["container", "inspect", *listing.output.split()], deadline)
        return list(json.loads(details.output or "[]"))
    except (OSError, ValueError) as error:
        registry.complain(f"the containers of {engine.argv[0]}: {error}")
        return []


def _owner_is_dead(marks: dict[str, str], place: Json) -> bool:
    run = labels.owner_of(marks)
    is_mine = marks.get(labels.USER) == system.user() and marks.get(labels.HOST) == place["host"]
    if run is None or not is_mine or run["machine"] != labels.machine():
        return False
    if run["boot"] != place["boot"]:
        return bool(run["machine"])  # provably this machine, which has been restarted since
    return store.standing(run, place) == store.ORPHANED


async def reap(reactor: Reactor, registry: Registry, grace: float | None) -> list[Json]:
    strays = await find(reactor, registry)
    deadline = reactor.after(Settings().grace if grace is None else grace)
    await reactor.together(end(stray, reactor, deadline) for stray in strays)
    return [stray.outcome(system.place()["host"]) for stray in strays]
