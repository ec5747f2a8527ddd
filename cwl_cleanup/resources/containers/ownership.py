"""Which containers a tool's own engine client made. docs/internals/containers.md has the rules.

Whichever process ends the step uses this. Find a client's containers before sending any signal,
because the signal may end the client, through a broken pipe or a trap.
"""

from __future__ import annotations

import contextlib
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from ...core.steps import is_within
from ...system import system
from ...system.interface import Process
from . import clients
from .clients import Client
from .inspection import (
    Container,
    created,
    has_processes,
    image_of,
    labels_of,
    name_of,
    project_directory,
)

_ONE_OFF = "com.docker.compose.oneoff"
_WAIT_REQUEST = re.compile(rb"/containers/([0-9a-f]{64})/wait")


class Ownership(ABC):
    """The proof that containers belong to one client. Making it takes the first look."""

    def __init__(self, client: Client, family: list[Process], born: float) -> None:
        self.client = client
        self.family = family
        self.born = born
        """Nothing older than this can be the client's."""
        self.certain: set[str] = set()
        """Ids that are proved with no word from the engine."""

    @abstractmethod
    def made(self, young: list[Container]) -> list[Container]:
        """Of the containers that are younger than the client, those that it made."""

    @abstractmethod
    def involves(self, container: Container, proved: bool) -> bool:
        """Whether to report an unproved container, given whether any other has been proved."""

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
        own_directories: Sequence[str],
    ) -> None:
        super().__init__(client, family, born)
        self._directory = directory
        self._own_directories = own_directories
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
        if is_within(path := os.path.realpath(given), self._own_directories):
            with contextlib.suppress(OSError), open(path) as file:
                return file.read(100).strip()
        return None


class Compose(Ownership):
    """A project in the step's own directories is the step's.

    Elsewhere a second run of the workflow, or the user, could be at work in the same project. Then
    nothing is proved, and it is left to the client to stop what it started.
    """

    def __init__(
        self,
        client: Client,
        family: list[Process],
        born: float,
        home: str,
        own_directories: Sequence[str],
    ) -> None:
        """`home` is the project's directory."""
        super().__init__(client, family, born)
        self._home = home
        self._is_own = is_within(home, own_directories)

    def made(self, young: list[Container]) -> list[Container]:
        here = (c for c in young if self._is_own and project_directory(c) == self._home)
        return [c for c in here if labels_of(c).get(_ONE_OFF) != "True"]

    def involves(self, container: Container, proved: bool) -> bool:
        directory = project_directory(container)
        is_here = directory and os.path.realpath(directory) == os.path.realpath(self._home)
        return bool(is_here) and has_processes(container)
