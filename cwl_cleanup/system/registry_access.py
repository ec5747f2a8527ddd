"""Finds the registry, and judges whether it and its entries can be trusted, in any process."""

from __future__ import annotations

import os
from typing import Literal

from ..core.errors import CleanupError
from ..core.records import HostIdentity, RunOwner
from . import system
from .entries import OnError
from .registry import Registry

RunState = Literal["live", "orphaned", "foreign"]


def registry_root() -> str:
    """The absolute path of this user's registry, which need not exist."""
    chosen = os.environ.get("CWL_CLEANUP_DIR", "").strip()
    return os.path.abspath(os.path.expanduser(chosen) if chosen else system.registry_root())


def open_registry(on_error: OnError, root: str | None = None, create: bool = False) -> Registry:
    """Raises CleanupError unless only this user can write to it.

    Whoever can write an entry can have us kill processes and run commands.
    """
    registry = Registry(root or registry_root(), on_error)
    for directory in (registry.root, registry.live, *registry.history.directories):
        is_needed = create and directory not in registry.history.directories[1:]
        try:
            if is_needed and not os.path.lexists(directory):
                os.makedirs(directory, 0o700, exist_ok=True)
            problem = system.check_private(directory)
        except OSError as error:
            if isinstance(error, FileNotFoundError) and not is_needed:
                continue
            problem = f"cannot be used ({error.strerror})"
        if problem:
            raise CleanupError(
                f"the registry directory {directory} {problem}; "
                "mend it, or set CWL_CLEANUP_DIR to a private directory on a local disk"
            )
    return registry


def run_state(run: RunOwner, here: HostIdentity) -> RunState:
    """Whether the run still has its runner. A run that has ended in doubt is orphaned too.

    A run from another host, boot or pid namespace is foreign: its pids mean nothing here.
    """
    if any(run.get(field) != value for field, value in here.items()):
        return "foreign"
    return "orphaned" if run.get("settled") or not system.find(run["owner"]) else "live"
