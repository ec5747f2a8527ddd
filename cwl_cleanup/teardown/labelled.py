"""Finds dead runs' containers by their labels, for `reap` when the registry is gone."""

from __future__ import annotations

import json
import os
import shutil

from ..core.records import ContainerRecord, HostIdentity, Outcome
from ..core.settings import Settings
from ..core.states import end
from ..resources.containers import labels
from ..resources.containers.container import OwnContainer
from ..resources.containers.engine import ContainerEngine, new_record
from ..resources.containers.inspection import Container, has_processes, labels_of, name_of
from ..system import system
from ..system.reactor import Reactor
from ..system.registry import Registry
from ..system.registry_access import run_state

ENGINES = ("docker", "podman")
_ANSWERS_WITHIN = 10.0


async def find(reactor: Reactor, registry: Registry) -> list[OwnContainer]:
    """This user's containers on this machine whose runs are dead and unregistered."""
    here = system.host_identity()
    # Those in the registry are their entry's business, even if it cannot be read.
    foreign = {run["id"] for run, _ in registry.runs() if run_state(run, here) == "foreign"}
    registered = set(os.listdir(registry.live) if os.path.isdir(registry.live) else ()) - foreign
    paths = (shutil.which(name) for name in ENGINES if name != "podman" or _has_used_podman())
    engines = [ContainerEngine(reactor, new_record([path], None), None) for path in paths if path]
    listings = await reactor.together(_ours(engine, registry) for engine in engines)
    found = {}
    for engine, containers in zip(engines, listings, strict=True):
        for container in containers:
            marks = labels_of(container)
            keep = marks.get(labels.KEEP) == "1"
            if marks.get(labels.RUN) in registered or not _owner_is_dead(marks, here):
                continue
            if labels.ID in marks and (has_processes(container) or not keep):
                record: ContainerRecord = {
                    **engine.record,
                    "name": name_of(container),
                    "label": marks[labels.ID],
                    "keep": keep,
                    "wrapped": False,  # The labels do not say.
                }
                found[container["Id"]] = OwnContainer(
                    engine, "SIGTERM", [], record, client_finished=True
                )
    return list(found.values())


def _has_used_podman() -> bool:
    """Merely asking rootless Podman would set up its storage, and start its pause process."""
    user = system.user()
    data = os.environ.get("XDG_DATA_HOME", "~/.local/share")
    runtime = os.environ.get("XDG_RUNTIME_DIR", f"/run/user/{user}")
    traces = (f"{data}/containers", "~/.config/containers", f"{runtime}/libpod")
    found = map(os.path.exists, map(os.path.expanduser, (*traces, f"/tmp/podman-run-{user}")))
    return user == "0" or "CONTAINER_HOST" in os.environ or any(found)


async def _ours(engine: ContainerEngine, registry: Registry) -> list[Container]:
    deadline = engine.reactor.after(_ANSWERS_WITHIN)
    mine = [f"{labels.USER}={system.user()}", f"{labels.HOST}={system.host_identity()['host']}"]
    try:
        words = ["ps", "--all", "--quiet", *(f"--filter=label={label}" for label in mine)]
        listing = await engine.call(words, deadline)
        # An engine that is installed but not running is common, and no error.
        if listing.status != 0 or not listing.output.split():
            return []
        await engine.record_as_holder(deadline)
        details = await engine.call(["container", "inspect", *listing.output.split()], deadline)
        return list(json.loads(details.output or "[]"))
    except (OSError, ValueError) as error:
        registry.on_error(f"the containers of {engine.argv[0]}: {error}")
        return []


def _owner_is_dead(marks: dict[str, str], here: HostIdentity) -> bool:
    owner = labels.owner_of(marks)
    if owner is None or marks.get(labels.USER) != system.user():
        return False
    machine, run = owner
    if run["host"] != here["host"] or machine != labels.machine():
        return False
    if run["boot"] != here["boot"]:
        return bool(machine)  # It is provably this machine, which has been restarted since.
    return run_state(run, here) == "orphaned"


async def reap(reactor: Reactor, registry: Registry, grace: float | None) -> list[Outcome]:
    """End what `find` finds."""
    strays = await find(reactor, registry)
    deadline = reactor.after(Settings().grace if grace is None else grace)
    await reactor.together(end(stray, reactor, deadline) for stray in strays)
    return [stray.outcome(system.host_identity()["host"]) for stray in strays]
