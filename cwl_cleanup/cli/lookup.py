"""In a command: finds the run that the user means."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TypeVar

from ..core.errors import CleanupError
from ..core.records import RunHeading
from ..core.text import printable

R = TypeVar("R", bound=RunHeading)

HELP = "an id, the start of one, a name, or any part of a job store or working directory"


def _store_key(locator: str) -> str:
    path = locator.removeprefix("file:")
    return os.path.realpath(path) if path != locator or ":" not in path else locator


def matches(runs: Sequence[R], wanted: str, by_part: bool = True) -> list[R]:
    """By id; or else by name, Toil job store or the start of an id.

    With `by_part`, also by any part of a job store or working directory, unless a name fits.
    """
    store = _store_key(wanted)

    def is_named(run: R) -> bool:
        return run["name"] == wanted or bool(
            run["job_store"] and _store_key(run["job_store"]) == store
        )

    if not wanted:
        return []
    by_part = by_part and not any(map(is_named, runs))
    return [run for run in runs if run["id"] == wanted] or [
        run
        for run in runs
        if is_named(run)
        or run["id"].startswith(wanted)
        or (by_part and any(wanted in place for place in places(run)))
    ]


def places(run: RunHeading) -> list[str]:
    """Where a WES server would have put its own id of the run."""
    return [place for place in (run["job_store"], run.get("directory")) if place]


def only_one(found: Sequence[R], wanted: str, consequence: str) -> R:
    """Raises CleanupError, which lists the candidates, if there are several."""
    if len(found) > 1:
        lines = [
            printable(f"  {run['id']}  {run['name']}  {' '.join(places(run))}") for run in found
        ]
        raise CleanupError("\n".join([f"{wanted!r} could be any of these, {consequence}:", *lines]))
    return found[0]
