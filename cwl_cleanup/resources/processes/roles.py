"""Which of a step's processes need other treatment than the notify signal.

Whichever process ends the step decides this. It goes by names, which can be wrong, so a role only
spares a process or puts off its end.
"""

from __future__ import annotations

import enum
import functools
import os
from collections import defaultdict
from collections.abc import Container, Iterable
from fnmatch import fnmatchcase

from ...core.records import StepRecord
from ...system import launch, system
from ...system.interface import Identity, Process
from ..containers.clients import is_client


class Treatment(enum.Enum):
    """How a process is ended."""

    PLAIN = enum.auto()
    """It gets the notify signal, and then KILL."""
    SPARED = enum.auto()
    """A shared daemon: left running."""
    ENGINE = enum.auto()
    """A container engine's client or monitor: it exits when its container is removed."""
    NESTED = enum.auto()
    """Another run's warden: it is ending that run's steps and containers."""
    HELPER = enum.auto()
    """Serves the payload, and so goes after it."""
    RANK = enum.auto()
    """Below an MPI launcher, which passes the notify signal on."""


PLAIN, SPARED, ENGINE, NESTED, HELPER, RANK = Treatment

_SHARED_BY_CONTAINERS = ("aardvark-dns", "slirp4netns *rootless-netns*", "*pasta *rootless-netns*")
_LAUNCHERS = ("mpirun", "mpiexec", "mpiexec.hydra", "orterun", "prterun", "prte", "srun")
_HELPERS = (
    *("Apptainer runtime parent*", "Singularity runtime parent*", "appinit", "sinit"),
    *("squashfuse*", "fuse-overlayfs", "fuse2fs", "gocryptfs"),
    *("proot", "proot-*", "*/udocker *run *", "/bin/sh -c *proot* -r *"),
    *("slirp4netns", "pasta", "rootlessport*"),
    # When its last client has gone, it removes the shared memory that they left.
    "* -c from *.resource_tracker import main;*",
)

Roles = defaultdict[Treatment, list[Process]]


def _matches(process: Process, argv: list[str], patterns: Iterable[str]) -> bool:
    names = [process.name, " ".join(argv)]
    if argv:
        program = os.path.basename(argv[0])
        names += [program, " ".join([program, *argv[1:]])]
    # Compiling the patterns would take each new keeper longer than all the rest of a cancel.
    text = "\0".join(names)
    likely = (pattern for pattern in patterns if _plain_part(pattern) in text)
    return any(fnmatchcase(name, pattern) for pattern in likely for name in names)


@functools.cache
def _plain_part(pattern: str) -> str:
    """A text that is in every name that matches."""
    return max(pattern.partition("[")[0].replace("?", "*").split("*"), key=len)


def assign(members: list[Process], step: StepRecord, left_alone: Container[Identity] = ()) -> Roles:
    """Sort a tree's members, which must come parents first. Those `left_alone` are spared."""
    roles: Roles = defaultdict(list)
    inherited: dict[int, Treatment] = {}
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


def _own_role(process: Process, argv: list[str], step: StepRecord) -> Treatment | None:
    if launch.MARK in argv:
        return NESTED
    if process.name == "conmon" or is_client(argv, step["container"]):
        return ENGINE
    if _matches(process, argv, _HELPERS):
        return HELPER
    return None
