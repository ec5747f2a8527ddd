"""In a command: finds the run that the user means."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TypeVar

from ..core.errors import CleanupError
from ..core.records import RunHeading
from ..core.text import printable

R = TypeVar("R", bound=RunHeading)


def _store_key(locator: str) -> str:
    path = locator.removeprefix("file:")
    return os.path.realpath(path) if path != locator or ":" not in path else locator


def matches(runs: Sequence[R], wanted: str) -> list[R]:
    """By id; or else by name, Toil job store or the start of an id."""
    store = _store_key(wanted)

    def is_meant(run: R) -> bool:
        return (
            run["name"] == wanted
            or run["id"].startswith(wanted)
            or bool(run["job_store"] and _store_key(run["job_store"]) == store)
        )

    if not wanted:
        return []
    return [run for run in runs if run["id"] == wanted] or list(filter(is_meant, runs))


def only_one(found: Sequence[R], wanted: str, consequence: str) -> R:
    """Raises CleanupError, which lists the candidates, if there are several."""
    if len(found) > 1:
        lines = [printable(f"  {run['id']}  {run['name']}") for run in found]
        raise CleanupError("\n".join([f"{wanted!r} could be any of these, {consequence}:", *lines]))
    return found[0]
