"""Which containers a tool's own engine client made. docs/internals/containers.md has the rules.

Whichever process ends the step uses this. Find a client's containers before sending any signal,
because the signal may end the client, through a broken pipe or a trap.
"""

from __future__ import annotations

import contextlib
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path

from ...system import system
from ...system.interface import Process
from . import clients
from .clients import Client
from .inspection import Container, created, image_of, labels_of, name_of

PROJECT = "com.docker.compose.project"
_SERVICE, _ONE_OFF = "com.docker.compose.service", "com.docker.compose.oneoff"
_COMPOSE_FILES = ("compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml")
_WAIT_REQUEST = re.compile(rb"/containers/([0-9a-f]{64})/wait")


class Ownership(ABC):
    """The proof that containers belong to one client. Making it takes the first look."""

    def __init__(self, client: Client, family: list[Process], directory: str, born: float) -> None:
        self.client = client
        self.family = family
        self.born = born
        """Nothing older than this can be the client's."""
        self.certain: set[str] = set()
        """Ids that are proved with no word from the engine."""
        self._directory = directory

    @abstractmethod
    def made(self, young: list[Container]) -> list[Container]:
        """Of the containers that are younger than the client, those that it made."""

    @abstractmethod
    def involves(self, container: Container, proved: bool) -> bool:
        """Whether to report an unproved container, given whether any other has been proved."""

    def projects(self) -> set[str]:
        """The Compose projects whose new networks go with the containers."""
        return set()

    def living(self) -> list[Process]:
        """The client and those of its descendants that still run."""
        return [process for process in self.family if system.find(process.identity)]

    def _in_memory(self, needles: list[bytes], span: int = 0) -> set[bytes] | None:
        looks = [system.memory_holds(process, needles, span) for process in self.living()]
        return None if None in looks else {found for look in looks for found in look or ()}


class Monitor(Ownership):
    """conmon names its container."""

    def made(self, young: list[Container]) -> list[Container]:
        return [c for c in young if c["Id"] == self.client.options.get("id")]

    def involves(self, container: Container, proved: bool) -> bool:
        return bool(self.made([container]))


class Run(Ownership):
    """Docker's client waits for its container by id. Podman's has its conmon in our tree."""

    def __init__(
        self,
        client: Client,
        family: list[Process],
        directory: str,
        born: float,
        members: Callable[[], list[Process]],
        is_podman: bool,
        step_directory: str | None,
    ) -> None:
        super().__init__(client, family, directory, born)
        self._step_directories = tuple(
            os.path.realpath(path) + os.sep for path in [step_directory] if path
        )
        self._members = members
        self._is_podman = is_podman
        self._known: set[str] = set()
        self._look()

    def _look(self) -> None:
        if self._is_podman:
            monitors = (clients.parse_monitor(system.command_line(p)) for p in self._members())
            self._known.update(m.options["id"] for m in monitors if m and m.kind == "monitor")
            return  # With a remote Podman there never is a monitor.
        # A bare id proves nothing: the container's own output passes through this memory.
        seen = self._in_memory([b"/containers/"], span=64 + len(b"/wait"))
        self._known.update(m[1].decode() for m in map(_WAIT_REQUEST.fullmatch, seen or ()) if m)
        if len(self._known) == 1:
            self.certain |= self._known

    def made(self, young: list[Container]) -> list[Container]:
        if young and not self.certain:
            self._look()
        if self.certain:
            return [c for c in young if c["Id"] in self.certain]
        known = [c for c in young if c["Id"] in self._known]
        if known and self._is_podman:
            return known
        # A client waits for one container, and Docker records its image just as it was typed.
        if len(alike := [c for c in known if image_of(c) in self.client.targets]) == 1:
            return alike
        return [c for c in young if c["Id"] == self._cidfile()]

    def involves(self, container: Container, proved: bool) -> bool:
        # Loosely, since Podman spells out the registry and the tag; this only reports.
        is_alike = any(word in image_of(container) for word in self.client.targets)
        # Anyone may choose the same name, as a second run of the same workflow does.
        is_alike |= name_of(container) == self.client.options.get("--name")
        return not proved and created(container) >= self.born and is_alike

    def _cidfile(self) -> str | None:
        """Outside the step's own directories, another run's client could have written that file."""
        given = os.path.join(self._directory, self.client.options.get("--cidfile", ""))
        if (path := os.path.realpath(given)).startswith(self._step_directories):
            with contextlib.suppress(OSError), open(path) as file:
                return file.read(100).strip()
        return None


class Compose(Ownership):
    """The labels name the project. Someone else may be at work in the same project, though."""

    def __init__(
        self,
        client: Client,
        family: list[Process],
        directory: str,
        born: float,
        env: Mapping[str, str],
    ) -> None:
        super().__init__(client, family, directory, born)
        self._home = self._project_directory(env)
        options = client.options
        given = options.get("-p") or options.get("--project-name")
        given = given or env.get("COMPOSE_PROJECT_NAME") or os.path.basename(self._home)
        name = re.sub(r"[^-_a-z0-9]", "", given.lower())
        self._guessed = {name, name.lstrip("-_")}
        self._proved_projects: set[str] = set()

    def projects(self) -> set[str]:
        return self._proved_projects or self._guessed

    def made(self, young: list[Container]) -> list[Container]:
        here = [c for c in young if self._is_here(c) and labels_of(c).get(_ONE_OFF) != "True"]
        # The project's name may come from a file. Then the client's memory has to vouch for it.
        mine = [c for c in here if self.involves(c, False)] or self._remembered(here)
        if services := self.client.operands:
            # What they depend on is created before them.
            if named := [created(c) for c in mine if labels_of(c).get(_SERVICE) in services]:
                mine = [c for c in mine if created(c) <= max(named)]
            else:
                mine = self._remembered(mine)
        self._proved_projects.update(labels_of(c)[PROJECT] for c in mine)
        return mine

    def involves(self, container: Container, proved: bool) -> bool:
        return self._is_here(container) and labels_of(container).get(PROJECT) in self.projects()

    def _remembered(self, containers: list[Container]) -> list[Container]:
        ids = [container["Id"].encode() for container in containers]
        seen = (self._in_memory(ids) if ids else None) or ()
        return [container for container in containers if container["Id"].encode() in seen]

    def _is_here(self, container: Container) -> bool:
        directory = labels_of(container).get(f"{PROJECT}.working_dir")
        return bool(directory) and os.path.realpath(str(directory)) == os.path.realpath(self._home)

    def _project_directory(self, env: Mapping[str, str]) -> str:
        options, start = self.client.options, Path(self._directory)
        file = options.get("-f") or options.get("--file") or env.get("COMPOSE_FILE", "")
        if file or "--project-directory" in options:
            first = file.split(env.get("COMPOSE_PATH_SEPARATOR") or os.pathsep)[0]
            return os.path.normpath(start / options.get("--project-directory", Path(first).parent))
        for directory in (start, *start.parents):
            if any(os.path.exists(directory / name) for name in _COMPOSE_FILES):
                return str(directory)
        return str(start)
