"""Which of a step's processes need other treatment than the notify signal.

These are told by name, which can be wrong. So a role only spares a process or puts off its end.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Container, Iterable
from fnmatch import fnmatchcase

from ...core.validation import Json
from ...system import launch, system
from ...system.interface import Identity, Process
from ..containers.clients import is_client

PLAIN = "plain"
SPARED = "spared"
"""A shared daemon: left running."""
ENGINE = "engine"
"""A container engine's client or monitor: it exits when its container is removed."""
NESTED = "nested"
"""Another run's warden: it is ending that run's steps and containers."""
HELPER = "helper"
"""Serves the payload, and so goes after it."""
RANK = "rank"
"""Below an MPI launcher, which passes the notice on."""

_SHARED_BY_CONTAINERS = ("aardvark-dns", "slirp4netns *rootless-netns*", "*pasta *rootless-netns*")
_LAUNCHERS = ("mpirun", "mpiexec", "mpiexec.hydra", "orterun", "prterun", "prte", "srun")
_HELPERS = (
    *("Apptainer runtime parent*", "Singularity runtime parent*", "appinit", "sinit"),
    *("squashfuse*", "fuse-overlayfs", "fuse2fs", "gocryptfs"),
    *("proot", "proot-*", "*/udocker *run *", "/bin/sh -c *proot* -r *"),
    *("slirp4netns", "pasta", "rootlessport*"),
)

Roles = defaultdict[str, list[Process]]


def _matches(process: Process, argv: list[str], patterns: Iterable[str]) -> bool:
    names = [process.name, " ".join(argv)]
    if argv:
        program = os.path.basename(argv[0])
        names += [program, " ".join([program, *argv[1:]])]
    return any(fnmatchcase(name, pattern) for pattern in patterns for name in names)


def assign(members: list[Process], step: Json, left_alone: Container[Identity] = ()) -> Roles:
    roles: Roles = defaultdict(list)
    inherited: dict[int, str] = {}
    main = tuple(step["processes"][0]) if step["processes"] else None
    for process in members:
        argv = system.command_line(process)
        role = inherited.get(process.parent, PLAIN)
        shared = _matches(process, argv, (*step["spare"], *_SHARED_BY_CONTAINERS))
        if process.identity in left_alone or (shared and process.identity != main):
            role = SPARED
        elif role in (PLAIN, RANK):
            role = _own_role(process, argv, step) or role
        roles[role].append(process)
        if role != HELPER:
            is_launcher = role == PLAIN and process.name in (*_LAUNCHERS, step["launcher"])
            inherited[process.pid] = RANK if is_launcher else role
        elif inherited.get(process.parent) == RANK:
            inherited[process.pid] = RANK
    return roles


def _own_role(process: Process, argv: list[str], step: Json) -> str | None:
    if launch.MARK in argv:
        return NESTED
    if process.name == "conmon" or is_client(argv, step["container"]):
        return ENGINE
    if _matches(process, argv, _HELPERS):
        return HELPER
    return None
