"""Which of a step's processes need other treatment than the notify signal.

Whichever process ends the step decides this. It goes by names and other evidence, which can be
wrong, so a role only spares a process or puts off its end.
"""

from __future__ import annotations

import enum
from collections import defaultdict
from collections.abc import Container

from ...core.records import StepRecord
from ...system import launch, system
from ...system.interface import Identity, Process
from ..batch import launchers
from ..containers.clients import is_client
from .names import matches


class Treatment(enum.Enum):
    """How a process is ended."""

    PLAIN = enum.auto()
    """It gets the notify signal, and then KILL."""
    SPARED = enum.auto()
    """A shared daemon, or what belongs to one or may have come from one: left running."""
    ENGINE = enum.auto()
    """A client or monitor of a container engine or of Slurm: it is ended with its work there."""
    NESTED = enum.auto()
    """Another run's warden: it is ending that run's steps and containers."""
    HELPER = enum.auto()
    """Serves the others or tidies up after them, and so goes last."""


PLAIN, SPARED, ENGINE, NESTED, HELPER = Treatment

# They provide a container's files or network, which its program needs until it has saved its work.
_CONTAINER_HELPERS = (
    *("Apptainer runtime parent*", "Singularity runtime parent*", "appinit", "sinit"),
    *("squashfuse*", "fuse-overlayfs", "fuse2fs", "gocryptfs"),
    *("proot", "proot-*", "*/udocker *run *", "/bin/sh -c *proot* -r *"),
    *("slirp4netns", "pasta", "rootlessport*"),
)

Roles = defaultdict[Treatment, list[Process]]


def assign(
    members: list[Process],
    step: StepRecord,
    spared: Container[Process] = (),
    helpers: Container[Identity] = (),
) -> Roles:
    """Sort a tree's members, which must come parents first. `helpers` are from the last look."""
    roles: Roles = defaultdict(list)
    inherited: dict[int, Treatment] = {}
    for process in members:
        role = SPARED if process in spared else inherited.get(process.parent)
        role = role or _own_role(process, step, process.identity in helpers)
        roles[role].append(process)
        # The command of `salloc` runs here, and is no part of the client.
        if role in (ENGINE, NESTED) and process.name != launchers.SALLOC:
            inherited[process.pid] = role
    return roles


def _own_role(process: Process, step: StepRecord, was_helper: bool) -> Treatment:
    argv = system.command_line(process)
    if launch.MARK in argv:
        return NESTED
    if process.name == "conmon" or is_client(argv, step["container"]):
        return ENGINE
    if launchers.is_launcher(process, argv):
        return ENGINE
    if matches(process, argv, _CONTAINER_HELPERS) or _tidies_up(process, step, was_helper):
        return HELPER
    return PLAIN


def _tidies_up(process: Process, step: StepRecord, was_helper: bool) -> bool:
    """Whether it looks like a helper that waits for its clients to go, and then cleans up.

    Such a helper has put itself out of reach of the signals that end its clients, and holds a
    connection whose end tells it that they have gone. Python's resource tracker ignores the signals
    and reads a pipe. PyTorch's shared-memory manager leaves the session and listens on a socket.
    """
    name = step["signal"] or "SIGTERM"
    if list(process.identity) in step["processes"][:1] or process.catches(name):
        return False
    if was_helper:  # It closes that connection first, and then has its work still to do.
        return True
    if process.ignores(name):
        pipes = [pipe for pipe in system.pipes(process) if pipe.fd > 2]
        return bool(pipes) and not any(pipe.is_written for pipe in pipes)
    return process.session == process.pid and bool(system.listens_at(process))
