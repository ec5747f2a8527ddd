"""An engine's containers as detached work, for the warden and `reap`."""

from __future__ import annotations

import os
import re
import shlex
import time
from collections.abc import Callable, Mapping, Sequence

from ...core import limits
from ...core.loop import Deadline
from ...core.records import AdoptedRecord
from ...core.states import Resource
from ...system import system
from ...system.interface import Process
from ...system.reactor import Reactor
from ..containers import clients, inspection, labels
from ..containers.adopted import Adopted
from ..containers.engine import ContainerEngine, EngineError, new_record
from ..containers.inspection import PROJECT, Container, created, labels_of, name_of
from .interface import Service, Work

_LISTED = re.compile(
    r"(?P<id>\w+) (?P<day>\S+) (?P<time>[\d:]+)\S* (?P<hours>\S\d\d)(?P<rest>\d\d)"
)
_OWNERS = {
    labels.RUN: "it has a run's label",
    "io.kubernetes.pod.name": "it is in a Kubernetes pod",
    "com.docker.swarm.task.id": "it is a Swarm task",
}

_IsAttached = Callable[[Container], bool | None]
"""None if it may be."""


class Engine(Service):
    """Docker, or Podman's service."""

    kind = "container"

    def __init__(self, reactor: Reactor, program: str, env: Mapping[str, str]) -> None:
        self.program = os.path.basename(program)
        self._engine = ContainerEngine(reactor, new_record([program], env), env)
        self._address = env["DOCKER_HOST"]
        self._seen: dict[str, Container] = {}

    async def listing(self, since: float, deadline: Deadline) -> list[Work]:
        words = ["ps", "--all", "--no-trunc", "--format={{.ID}} {{.CreatedAt}}"]
        result = await self._engine.call(words, deadline)
        if result.status != 0:
            raise OSError(f"`{self.program} ps` failed: {result.errors}")
        young = [line.split()[0] for line in result.output.splitlines() if _is_since(line, since)]
        try:
            patience = self._engine.reactor.after(limits.ENGINE_CONFIRMS_WITHIN)
            found: list[Container] = await self._engine.inspect("container", young, patience)
        except EngineError as error:
            raise OSError(str(error)) from None
        self._seen |= {container["Id"]: container for container in found}
        tests = _attachments() if found else []
        return [_as_work(container, tests) for container in found]

    def resource(self, work: Sequence[Work], signal: str, since: float) -> Resource:
        projects = {labels_of(self._seen[each.id]).get(PROJECT) for each in work}
        record: AdoptedRecord = {
            "engine": self._engine.record["engine"],
            "site": self._engine.record["site"],
            "containers": [each.id for each in work],
            "networks": [],
            "unjudged": None,
            "projects": sorted(filter(None, projects)),
            "lifetime": {"since": since, "until": time.time()},
        }
        resource = Adopted(self._engine, signal, record, lambda: None)
        resource.name = ", ".join(each.name for each in work)
        return resource

    def command_to_end(self, work: Work) -> str:
        is_usual = self._address == os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock")
        option = "--url" if self.program == "podman" else "--host"
        where = [] if is_usual else [f"{option}={self._address}"]
        return shlex.join([self.program, *where, "rm", "--force", work.name])


def _is_since(line: str, since: float) -> bool:
    """The listing has whole seconds. A time that we cannot read is left for `inspect` to tell."""
    row = _LISTED.match(line)
    when = row and "{day}T{time}{hours}:{rest}".format(**row.groupdict())
    return not when or created({"Id": "", "Created": when}) >= int(since)


def _as_work(container: Container, attachments: list[_IsAttached]) -> Work:
    owner = next((why for label, why in _OWNERS.items() if label in labels_of(container)), None)
    answers = [is_attached(container) for is_attached in attachments]
    if any(answers):
        owner = owner or "someone else's client is attached to it"
    doubt = "someone else's client may be attached to it" if None in answers else None
    return Work(
        container["Id"],
        name_of(container),
        created(container),
        inspection.places_of(container),
        inspection.has_processes(container),
        owner,
        "it has a terminal" if container["Config"].get("Tty") else doubt,
    )


def _attachments() -> list[_IsAttached]:
    """A test for each client on this host, since an engine does not say who is attached.

    A step's own client counts too, while it lives: its keeper is then at work on that container.
    """
    tests: list[_IsAttached] = []
    for process in system.processes():
        if process.name.startswith(clients.PROCESS_NAMES) and (
            client := clients.parse(system.command_line(process))
        ):
            env, directory = system.surroundings(process) or ({}, "/")
            tests.append(_attachment(client, process, directory, env))
    return tests


def _attachment(
    client: clients.Client, process: Process, directory: str, env: Mapping[str, str]
) -> _IsAttached:
    def is_attached(container: Container) -> bool | None:
        if client.kind == "compose" or client.operands[:1] == ("compose",):
            home = clients.project_directory(client, directory, env)
            return inspection.project_directory(container) == home
        if client.kind == "run":
            is_alike = any(word in inspection.image_of(container) for word in client.targets)
            is_awaited = container["Config"].get("AttachStdout", False)
            is_younger = created(container) >= system.started_at(process)
            if not (is_alike and is_awaited and is_younger) or PROJECT in labels_of(container):
                return False
            # Any older client of the same image fits so far, and must not hide a step's container.
            return bool(system.memory_holds(process, [container["Id"].encode()], 0)) or None
        return any(w == name_of(container) or container["Id"].startswith(w) for w in client.targets)

    return is_attached
