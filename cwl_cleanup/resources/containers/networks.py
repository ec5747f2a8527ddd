"""The networks that a tool's Compose made, in whichever process ends its step."""

from __future__ import annotations

from collections.abc import Iterable

from ...core.loop import Deadline
from ...core.records import TimeSpan
from .engine import ContainerEngine
from .inspection import PROJECT, Inspected, created


async def made_by(
    engine: ContainerEngine, projects: Iterable[str], lifetime: TimeSpan, deadline: Deadline
) -> list[str]:
    """The ids of the projects' networks that were created within the client's lifetime."""
    found = []
    for project in projects:
        ids = await _listed(engine, deadline, f"--filter=label={PROJECT}={project}")
        for network in await engine.inspect("network", ids, deadline):
            fields = {key.lower(): value for key, value in network.items()}  # Podman's spelling.
            at = created(Inspected(Id=fields["id"], Created=fields["created"]))
            if lifetime["since"] <= at <= lifetime["until"]:
                found.append(fields["id"])
    return found


async def remove_unused(engine: ContainerEngine, ids: list[str], deadline: Deadline) -> list[str]:
    """Call it when our containers are gone. Returns those that stay though nobody uses them."""
    unused = []
    for network in await engine.inspect("network", ids, deadline):
        # Only Docker's description lists a network's containers, and only those that run.
        name = network.get("Name") or network["name"]
        users = await engine.ask(["ps", "--all", "--quiet", f"--filter=network={name}"], deadline)
        if not (users or network.get("Containers")):
            unused.append(network.get("Id") or network["id"])
    if not unused:
        return []
    await engine.call(["network", "rm", *unused], deadline)
    return sorted(set(unused) & set(await _listed(engine, deadline)))


async def _listed(engine: ContainerEngine, deadline: Deadline, *filters: str) -> list[str]:
    return await engine.ask(["network", "ls", "--no-trunc", "--format={{.ID}}", *filters], deadline)
