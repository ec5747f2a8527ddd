"""The parts of an engine's `inspect` output that we read, in whichever process ends a container."""

from __future__ import annotations

import re
from datetime import datetime
from typing import TypedDict


class Inspected(TypedDict):
    """What containers and networks have in common."""

    Id: str
    Created: str


class Network(Inspected, total=False):
    """`Containers` are those that use it, by id."""

    Containers: dict[str, object]


class _Config(TypedDict, total=False):
    Image: str
    Labels: dict[str, str] | None


class _State(TypedDict):
    Running: bool


class Container(Inspected):
    """One entry of `container inspect`."""

    Name: str
    Config: _Config
    State: _State


def name_of(container: Container) -> str:
    """Without the slash that Docker puts in front."""
    return container["Name"].lstrip("/")


def image_of(container: Container) -> str:
    """Docker gives it as it was typed. Podman spells out the registry and the tag."""
    return container["Config"]["Image"]


def labels_of(container: Container) -> dict[str, str]:
    """Empty where the engine gives null."""
    return container["Config"].get("Labels") or {}


def created(thing: Inspected) -> float:
    """In seconds since the epoch. Python 3.10 can parse neither "Z" nor nanoseconds by itself."""
    when = re.fullmatch(r"(.{19})(\.\d+)?(Z|[-+].*)", thing["Created"])
    assert when, thing["Created"]
    whole = datetime.fromisoformat(when[1] + when[3].replace("Z", "+00:00"))
    return whole.timestamp() + float(when[2] or 0)
