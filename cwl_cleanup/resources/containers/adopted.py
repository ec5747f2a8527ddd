"""Containers that a tool started itself, in whichever process ends its step.

They go with the step only if it provably made them.
"""

from __future__ import annotations

import json
import os
import re
import time
from collections.abc import Callable, Iterable
from typing import Literal, TypeVar

from ...core.loop import Deadline
from ...core.records import AdoptedRecord, StepRecord
from ...system import system
from ...system.interface import Identity, Process
from ...system.reactor import Reactor
from . import ownership
from .clients import Client
from .container import Containers
from .engine import ContainerEngine
from .inspection import Container, Inspected, Network, created, name_of
from .ownership import Ownership

T = TypeVar("T", bound=Inspected)


class Adopted(Containers):
    """Those already proved, from the record alone."""

    def __init__(
        self,
        engine: ContainerEngine,
        signal: str,
        record: AdoptedRecord,
        clients: list[Process] | None = None,
    ) -> None:
        super().__init__(engine, "started by the tool", signal, clients or [])
        self.count = len(record["containers"])
        self.unproved: list[str] = []
        """Containers that may be the step's, and are left because that is not proved."""
        self.left_alone: set[Identity] = set()
        self._record = record

    async def _discover(self, existing: list[str], deadline: Deadline) -> None:
        self._engine.require_recorded_endpoint()
        if window := self._record["unjudged"]:  # the engine was silent while the client lived
            others = [c for c in existing if c not in self._record["containers"]]
            self.unproved = [
                name_of(container)
                for container in await self._inspect(Container, others, deadline)
                if window["since"] <= created(container) <= window["until"]
            ]

    async def _listing(self, deadline: Deadline) -> dict[str, bool]:
        words = ["ps", "--all", "--no-trunc", "--format={{.ID}} {{.Status}}"]
        rows = [line.partition(" ") for line in await self._engine.ask(words, deadline)]
        await self._discover([name for name, _, _ in rows], deadline)
        ours = self._record["containers"]
        return {name: status.startswith("Up") for name, _, status in rows if name in ours}

    async def notify(self, grace: Deadline) -> bool:
        targets = await self._targets(grace)
        return bool(targets) and await self._signal_pid_1(targets, grace)

    async def wait_gone(self, deadline: Deadline) -> bool:
        if not await super().wait_gone(deadline):
            return False
        answer_by = self._reactor.after(self.confirm_within)
        networks = await self._inspect(Network, self._record["networks"], answer_by)
        # Our containers are gone, so one that is still in use serves a stranger.
        if unused := [network["Id"] for network in networks if not network.get("Containers")]:
            await self._engine.call(["network", "rm", *unused], answer_by)
            if left := set(unused) & set(await self._networks([], answer_by)):
                self.detail = f"network {', '.join(name[:12] for name in left)} is still there"
                return False
        return True

    async def _networks(self, filters: list[str], deadline: Deadline) -> list[str]:
        words = ["network", "ls", "--quiet", "--no-trunc", *filters]
        return await self._engine.ask(words, deadline)

    async def _inspect(self, record_type: type[T], ids: list[str], deadline: Deadline) -> list[T]:
        kind = "network" if record_type is Network else "container"
        # This fails if one of them has gone meanwhile, but still describes the others.
        result = await self._engine.call([kind, "inspect", *ids], deadline) if ids else None
        return list(json.loads(result.output or "[]")) if result else []


class _Discovering(Adopted):
    """Those of a client that was still attached when its step began to end."""

    def __init__(
        self, engine: ContainerEngine, step: StepRecord, proof: Ownership, save: Callable[[], None]
    ) -> None:
        record: AdoptedRecord = {
            "engine": _without_secrets(engine.argv),
            "site": engine.endpoint,
            "containers": sorted(proof.certain),
            "networks": [],
            "unjudged": None,
        }
        if not proof.certain:
            record["unjudged"] = {"since": proof.born, "until": time.time() + step["grace"]}
        super().__init__(engine, step["signal"] or "SIGTERM", record, proof.family[:1])
        self._proof = proof
        self._kind = proof.client.kind
        self._save = save
        self._seen: dict[str, Container] = {}
        step["adopted"].append(record)
        save()

    async def _discover(self, existing: list[str], deadline: Deadline) -> None:
        new = [container for container in existing if container not in self._seen]
        self._seen |= {c["Id"]: c for c in await self._inspect(Container, new, deadline)}
        proof, ours = self._proof, self._record["containers"]
        young = [c for c in self._seen.values() if created(c) >= proof.born]
        self._add_to_record("containers", proof.made(young))
        others = (self._seen[c] for c in existing if c in self._seen and c not in ours)
        self.unproved = [name_of(c) for c in others if proof.involves(c, bool(ours))]
        names = [name_of(self._seen[c]) for c in ours if c in self._seen]
        self.name, self.count = ", ".join(names) or self.name, len(ours)
        for project in proof.projects():
            ids = await self._networks([f"--filter=label={ownership.PROJECT}={project}"], deadline)
            networks = await self._inspect(Network, ids, deadline)
            self._add_to_record("networks", (n for n in networks if created(n) >= proof.born))

    def _add_to_record(
        self, kind: Literal["containers", "networks"], proved: Iterable[Inspected]
    ) -> None:
        new = [thing["Id"] for thing in proved if thing["Id"] not in self._record[kind]]
        if new or self._record["unjudged"]:
            self._record[kind] += new
            self._record["unjudged"] = None
            self._save()

    async def notify(self, grace: Deadline) -> bool:
        targets = await self._targets(grace)
        if self._kind == "compose" and self.unproved:
            await self._kill_clients()  # told to stop, it would stop those as well
        elif self._kind == "compose" and (living := self._proof.living()):
            system.send_signal(living[-1], "SIGTERM")
            self.note("SIGTERM to Compose")
            return True
        return bool(targets) and await self._signal_pid_1(targets, grace)

    async def terminate(self, deadline: Deadline) -> None:
        try:
            if not await self._targets(deadline) and self._kind == "monitor":
                self.left_alone.update(process.identity for process in self._proof.family)
                self._clients = []
            elif self._kind == "compose" and self.unproved:
                await self._kill_clients()
            await super().terminate(deadline)
        finally:
            await self._kill_clients()

    async def _kill_clients(self) -> None:
        if self._kind != "monitor":  # without it, Podman cannot tell that the container has exited
            self._clients = self._proof.family if self._clients else []
            await super()._kill_clients()


def adopt(
    reactor: Reactor,
    client: Client,
    family: list[Process],
    step: StepRecord,
    members: Callable[[], list[Process]],
    save: Callable[[], None],
) -> Adopted:
    """The containers of a client that is still running, as a resource. Call it before any signal.

    `family` is the client and its descendants. What is proved is added to `step`, and `save` is
    called each time, so that a successor could finish the work.
    """
    env, directory = system.surroundings(family[0]) or (dict(os.environ), "/")
    if client.kind == "monitor" or "podman" in client.engine[0]:
        # Rootless Podman marks the copies of itself that are already inside its user namespace.
        env = {k: v for k, v in env.items() if not k.startswith(("_CONTAINERS_", "_OCI_"))}
    born = system.started_at(family[0])
    proof: Ownership
    if client.kind == "monitor":
        proof = ownership.Monitor(client, family, directory, step["started"])
    elif client.kind == "compose":
        proof = ownership.Compose(client, family, directory, born, env)
    else:
        proof = ownership.Run(client, family, directory, born, members)
    return _Discovering(ContainerEngine(reactor, client.engine, env), step, proof, save)


def _without_secrets(argv: list[str]) -> list[str]:
    return [re.sub(r"(://[^/:@]*):[^/@]*@", r"\1@", word) for word in argv]
