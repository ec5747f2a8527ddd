"""The parts of an engine's `inspect` output that we read, in whichever process ends a container."""

from __future__ import annotations

import re
from datetime import datetime
from typing import TypedDict

PROJECT = "com.docker.compose.project"

_NOT_ALIVE = (
    *("created", "configured", "initialized", "exited", "stopped", "dead"),
    *("removing", "removal"),
)


class Inspected(TypedDict):
    """What containers, networks and pods have in common."""

    Id: str
    Created: str


class _Config(TypedDict, total=False):
    Image: str
    Labels: dict[str, str] | None
    Tty: bool
    AttachStdout: bool


class _State(TypedDict, total=False):
    Running: bool
    Status: str


class _HostConfig(TypedDict, total=False):
    AutoRemove: bool
    LogConfig: dict[str, object]


class _Optional(TypedDict, total=False):
    HostConfig: _HostConfig
    Mounts: list[dict[str, str]] | None
    Pod: str
    IsInfra: bool


class Container(Inspected, _Optional):
    """One entry of `container inspect`."""

    Name: str
    Config: _Config
    State: _State


def is_alive(status: str) -> bool:
    """Whether a container with this status, from `ps` or `inspect`, may have processes.

    Podman has "Paused" and "Stopping" beside "Up", and a word that we do not know is no proof.
    """
    return not status.lower().startswith(_NOT_ALIVE)


def has_processes(container: Container) -> bool:
    """Podman does not call a paused or stopping container `Running`."""
    return container["State"].get("Running") or is_alive(container["State"].get("Status", "exited"))


def removes_itself(container: Container) -> bool:
    """Whether it was started with `--rm`."""
    return container.get("HostConfig", {}).get("AutoRemove", False)


def name_of(container: Container) -> str:
    """Without the slash that Docker puts in front."""
    return container["Name"].lstrip("/")


def image_of(container: Container) -> str:
    """Docker gives it as it was typed. Podman spells out the registry and the tag."""
    return container["Config"]["Image"]


def labels_of(container: Container) -> dict[str, str]:
    """Empty where the engine gives null."""
    return container["Config"].get("Labels") or {}


def project_directory(container: Container) -> str | None:
    """That of its Compose project."""
    return labels_of(container).get(f"{PROJECT}.working_dir")


def places_of(container: Container) -> list[str]:
    """The paths on the host that it is tied to: its project's directory and its bind mounts."""
    mounts = (m["Source"] for m in container.get("Mounts") or () if m.get("Type") == "bind")
    return [*filter(None, [project_directory(container)]), *mounts]


def created(thing: Inspected) -> float:
    """In seconds since the epoch. Python 3.10 can parse neither "Z" nor nanoseconds by itself."""
    when = re.fullmatch(r"(.{19})(\.\d+)?(Z|[-+].*)", thing["Created"])
    assert when, thing["Created"]
    whole = datetime.fromisoformat(when[1] + when[3].replace("Z", "+00:00"))
    return whole.timestamp() + float(when[2] or 0)
