"""Containers that a tool started itself, in whichever process ends its step.

They go with the step only if it provably made them.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import cast

from ...core.loop import Deadline
from ...core.records import AdoptedRecord, StepRecord
from ...system import system
from ...system.interface import Identity, Process
from . import clients as command_lines
from . import identity, networks, ownership, pods
from .attachment import Attachment
from .container import Containers
from .engine import ContainerEngine, EngineError
from .inspection import PROJECT, Container, created, is_alive, labels_of, name_of, removes_itself
from .ownership import Ownership


class Adopted(Containers):
    """Those already proved, from the record alone."""

    def __init__(
        self,
        engine: ContainerEngine,
        signal: str,
        record: AdoptedRecord,
        save: Callable[[], None],
        clients: list[Process] | None = None,
    ) -> None:
        super().__init__(engine, "started by the tool", signal, clients or [])
        self.count = len(record["containers"])
        self.unproved: list[str] = []
        """Containers that may be the step's, and are left because that is not proved."""
        self.left_alone: set[Identity] = set()
        self._record = record
        self._save = save
        self._seen: dict[str, Container] = {}

    async def _discover(self, existing: list[str], deadline: Deadline) -> None:
        if window := self._record["unjudged"]:  # the engine was silent while the client lived
            await self._inspect(existing, deadline)
            self.unproved = [
                name_of(container)
                for container in self._others(existing)
                if window["since"] <= created(container) <= window["until"]
            ]

    async def _inspect(self, ids: list[str], deadline: Deadline) -> None:
        new = [container for container in ids if container not in self._seen]
        self._seen |= {c["Id"]: c for c in await self._engine.inspect("container", new, deadline)}

    def _others(self, existing: list[str]) -> list[Container]:
        ours = self._record["containers"]
        return [self._seen[c] for c in existing if c in self._seen and c not in ours]

    async def _listing(self, deadline: Deadline) -> dict[str, bool]:
        words = ["ps", "--all", "--no-trunc", "--format={{.ID}} {{.Status}}"]
        rows = [line.partition(" ") for line in await self._engine.ask(words, deadline)]
        await self._discover([name for name, _, _ in rows], deadline)
        ours = self._record["containers"]
        listing = {name: is_alive(status) for name, _, status in rows if name in ours}
        if listing and self._record.get("may_be_elsewhere"):
            await self._record_holder(deadline)
        return listing

    async def _record_holder(self, deadline: Deadline) -> None:
        await self._engine.record_as_holder(deadline)
        self._save()

    async def _remove_for_good(self, targets: list[str], deadline: Deadline) -> None:
        # Our removal overtakes the engine's own, so it must do what `--rm` would have done.
        await self._inspect(targets, deadline)
        if any(self._seen[c].get("IsInfra") for c in targets if c in self._seen):
            await self._remove_pods(deadline)  # Podman removes that container only with its pod.
        transient = [c for c in targets if c in self._seen and removes_itself(self._seen[c])]
        for names, volumes in (
            (transient, True),
            ([c for c in targets if c not in transient], False),
        ):
            if names:
                await self._engine.remove(names, deadline, volumes)

    async def notify(self, grace: Deadline) -> bool:
        targets = await self._targets(grace)
        return bool(targets) and await self._signal_pid_1(targets, grace)

    async def wait_gone(self, deadline: Deadline) -> bool:
        # Networks come last, so that no error about one can keep a container from being removed.
        return await super().wait_gone(deadline) and await self._remove_networks()

    async def _remove_pods(self, deadline: Deadline) -> list[str]:
        ids, lifetime = self._record.get("pods"), self._record.get("lifetime")
        if not (ids and lifetime):
            return []
        return await pods.remove_emptied(self._engine, ids, lifetime["since"], deadline)

    async def _remove_networks(self) -> bool:
        engine, ids = self._engine, list(self._record["networks"])
        answer_by = self._reactor.after(self.confirm_within)
        try:
            if left := await self._remove_pods(answer_by):
                self.detail = f"pod {', '.join(name[:12] for name in left)} is still there"
                return False
            if lifetime := self._record.get("lifetime"):
                projects = self._record.get("projects", [])
                ids += await networks.made_by(engine, projects, lifetime, answer_by)
            left = await networks.remove_unused(engine, ids, answer_by)
        except (EngineError, OSError, LookupError, ValueError) as error:
            self.detail = f"it is gone, but its network or pod may not be: {error}"
            return False
        if left:
            self.detail = f"network {', '.join(name[:12] for name in left)} is still there"
        return not left


class _Discovering(Adopted):
    """Those of a client that was still attached when its step began to end."""

    def __init__(
        self, attachment: Attachment, step: StepRecord, proof: Ownership, save: Callable[[], None]
    ) -> None:
        fields = {"containers": sorted(proof.certain), "networks": [], "unjudged": None}
        record = cast(AdoptedRecord, {**attachment.engine_record(), **fields})
        if not proof.certain:
            record["unjudged"] = {"since": proof.born, "until": time.time() + step["grace"]}
        signal = step["signal"] or "SIGTERM"
        super().__init__(attachment.engine(record), signal, record, save, proof.family[:1])
        self._proof = proof
        self._kind = proof.client.kind
        self._has_older = False
        # A monitor's command names its store, so it cannot reach another.
        self._must_identify = self._kind != "monitor" and "may_be_elsewhere" not in record
        step["adopted"].append(record)
        save()

    async def _discover(self, existing: list[str], deadline: Deadline) -> None:
        if self._kind == "compose":  # We name only those that still run.
            self._seen = {
                c: seen for c, seen in self._seen.items() if c in self._record["containers"]
            }
        await self._inspect(existing, deadline)
        proof, record, ours = self._proof, self._record, self._record["containers"]
        young = [c for c in self._seen.values() if created(c) >= proof.born]
        new = [c["Id"] for c in proof.made(young) if c["Id"] not in ours]
        if new or record["unjudged"]:
            ours += new
            record["unjudged"] = None
            if ours:
                made = [self._seen[c] for c in ours if c in self._seen]
                record["pods"] = sorted({pod for c in made if (pod := c.get("Pod"))})
                record["projects"] = sorted({p for c in made if (p := labels_of(c).get(PROJECT))})
                record["lifetime"] = {"since": proof.born, "until": time.time()}
            self._save()
        others = self._others(existing)
        involved = [c for c in others if proof.involves(c, bool(ours))]
        self.unproved = list(map(name_of, involved))
        self._has_older = any(created(c) < proof.born for c in involved)
        names = [name_of(self._seen[c]) for c in ours if c in self._seen]
        self.name, self.count = ", ".join(names) or self.name, len(ours)

    async def _identify_once(self, deadline: Deadline) -> None:
        """After the notify signal, so that the time that this takes is not the container's."""
        if self._must_identify:
            self._must_identify = False
            await self._record_holder(deadline)

    async def notify(self, grace: Deadline) -> bool:
        was_sent = await self._send_notify_signal(grace)
        await self._identify_once(grace)
        return was_sent

    async def _send_notify_signal(self, grace: Deadline) -> bool:
        targets = await self._targets(grace)
        if self._kind == "compose" and self._has_older:
            await self._kill_clients()  # Told to stop, it would stop those as well.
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
                await self._kill_clients()  # It would go on waiting for those.
            await self._identify_once(deadline)
            await super().terminate(deadline)
        finally:
            await self._kill_clients()

    async def _kill_clients(self) -> None:
        if self._kind != "monitor":  # without it, Podman cannot tell that the container has exited
            self._clients = self._proof.family if self._clients else []
            await super()._kill_clients()


def adopt(
    attachment: Attachment,
    step: StepRecord,
    members: Callable[[], list[Process]],
    save: Callable[[], None],
) -> Adopted:
    """The containers of a client that is still running, as a resource. Call it before any signal.

    What is proved is added to `step`, and `save` is called each time, so that a successor could
    finish the work.
    """
    client, family, directory = attachment.client, attachment.family, attachment.directory
    own = step.get("own_directories", ())
    proof: Ownership
    if client.kind == "monitor":
        proof = ownership.Monitor(client, family, step["started"])
    elif client.kind == "compose":
        home = command_lines.project_directory(client, directory, attachment.env)
        proof = ownership.Compose(client, family, attachment.born, home, own)
    else:
        is_podman = identity.is_podman(client.engine[0], attachment.env)
        proof = ownership.Run(client, family, directory, attachment.born, members, is_podman, own)
    return _Discovering(attachment, step, proof, save)
