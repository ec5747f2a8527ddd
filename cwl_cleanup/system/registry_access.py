"""Finds the registry, and judges whether it and its entries can be trusted."""

from __future__ import annotations

import os

from ..core.errors import CleanupError
from ..core.registry import Complain, Registry
from ..core.validation import Json
from . import system

LIVE, ORPHANED, FOREIGN = "live", "orphaned", "foreign"


def registry_root() -> str:
    chosen = os.environ.get("CWL_CLEANUP_DIR", "").strip()
    return os.path.abspath(os.path.expanduser(chosen) if chosen else system.registry_root())


def open_registry(complain: Complain, root: str | None = None, create: bool = False) -> Registry:
    """Whoever can write an entry can have us kill processes and run commands, hence the checks."""
    registry = Registry(root or registry_root(), complain)
    for directory in (registry.root, registry.live, registry.history):
        try:
            if create and not os.path.lexists(directory):
                os.makedirs(directory, 0o700, exist_ok=True)
            problem = system.distrust(directory)
        except OSError as error:
            if isinstance(error, FileNotFoundError) and not create:
                continue
            problem = f"cannot be used ({error.strerror})"
        if problem:
            raise CleanupError(
                f"the registry directory {directory} {problem}; "
                "mend it, or set CWL_CLEANUP_DIR to a private directory on a local disk"
            )
    return registry


def standing(run: Json, place: Json) -> str:
    """A pid from another host, boot or pid namespace means nothing here."""
    if any(run[field] != value for field, value in place.items()):
        return FOREIGN
    return ORPHANED if run.get("settled") or not system.find(run["owner"]) else LIVE
