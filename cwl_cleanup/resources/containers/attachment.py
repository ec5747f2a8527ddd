"""A tool's own engine client, as whichever process ends its step finds it before any signal."""

from __future__ import annotations

import os

from ...core.records import EngineRecord
from ...system import system
from ...system.interface import Process
from ...system.reactor import Reactor
from . import identity
from .clients import Client
from .engine import ContainerEngine, new_record

_CHOOSE_THE_ENGINE = ("-H", "--host", "-c", "--context", "--config")
_CHOOSE_A_SERVICE = ("-r", "--remote", "-c", "--connection", "--url")


class Attachment:
    """A running client, and the way to the engine that it uses."""

    def __init__(self, reactor: Reactor, client: Client, family: list[Process]) -> None:
        """`family` is the client and its descendants."""
        self.reactor = reactor
        self.client = client
        self.family = family
        self.born = system.started_at(family[0])
        env, self.directory = system.surroundings(family[0]) or (dict(os.environ), "/")
        # Rootless Podman marks the copies of itself that are already inside its user namespace.
        self.env = {k: v for k, v in env.items() if not k.startswith(("_CONTAINERS_", "_OCI_"))}
        self._follows_context = not (
            any(word.startswith(_CHOOSE_THE_ENGINE) for word in client.engine[1:])
            or identity.is_podman(client.engine[0], self.env)
        )

    def is_local_podman(self) -> bool:
        """Whether the client does the work itself, with no service behind it."""
        is_remote = any(word.startswith(_CHOOSE_A_SERVICE) for word in self.client.engine[1:])
        is_remote |= bool(self.env.get("CONTAINER_HOST") or self.env.get("CONTAINER_CONNECTION"))
        return not is_remote and identity.is_podman(self.client.engine[0], self.env)

    def engine_record(self) -> EngineRecord:
        """What a successor needs to reach the same engine."""
        record = new_record(self.client.engine, self.env)
        if self._follows_context and identity.may_have_switched(self.env, self.born):
            record["may_be_elsewhere"] = True
        elif self._follows_context and (context := identity.current_context(self.env)):
            record["context"] = context
        return record

    def engine(self, record: EngineRecord) -> ContainerEngine:
        """The client's engine. `record` must extend `engine_record`."""
        engine = ContainerEngine(self.reactor, record, self.env, argv=self.client.engine)
        if self.client.is_standalone and (socket := self.env.get("DOCKER_HOST")):
            # If `docker` is Podman, it ignores the variable that Compose follows.
            engine.env = {**self.env, "CONTAINER_HOST": socket}
        return engine
