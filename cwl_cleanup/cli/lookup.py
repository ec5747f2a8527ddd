"""In a command: finds the run that the user means.

A cancel or a deletion cannot be undone, so only whole words match: `sample1` is never `sample12`.
"""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from typing import TypeVar

from ..core.errors import CleanupError
from ..core.records import RunHeading
from ..core.text import printable

R = TypeVar("R", bound=RunHeading)

HELP = (
    "an id or its first four characters or more, a name, or a job store or working directory "
    "or whole components of its path"
)
_SHORTEST_ID = 4


def matches(runs: Sequence[R], wanted: str) -> list[R]:
    """The runs that `wanted` may mean. A whole id wins, and a name wins over a part of a path."""
    if not wanted:
        return []
    if by_id := [run for run in runs if run["id"] == wanted]:
        return by_id
    location, is_path = _location(wanted), _is_path(wanted)

    def is_named(run: R) -> bool:
        return run["name"] == wanted or _is_at(run, location)

    by_part = not is_path and not any(map(is_named, runs))
    return [
        run
        for run in runs
        if is_named(run)
        or (not is_path and _begins_id(run, wanted))
        or (by_part and _place_with(run, wanted))
    ]


def one_of_each_meaning(found: Sequence[R], wanted: str) -> list[R]:
    """Of the `matches`, the first for each name, place or id that `wanted` could stand for."""
    first: dict[str | None, R] = {}
    location = _location(wanted)
    for run in found:
        if run["name"] == wanted:
            first.setdefault(None, run)
        elif _is_at(run, location):
            first.setdefault(location, run)
        elif _begins_id(run, wanted):
            first.setdefault(run["id"], run)
        else:
            first.setdefault(_place_with(run, wanted), run)
    return list(first.values())


def only_one(found: Sequence[R], wanted: str, consequence: str) -> R:
    """Raises CleanupError, which lists the candidates, if there are several."""
    if len(found) > 1:
        lines = map(_candidate, found)
        raise CleanupError("\n".join([f"{wanted!r} could be any of these, {consequence}:", *lines]))
    return found[0]


def _candidate(run: RunHeading) -> str:
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(run["started"]))
    where = run["host"] + (f" job {job['id']}" if (job := run.get("job")) else "")
    return printable("  ".join(["", run["id"], run["name"], when, where, *_places(run)]))


def _is_path(wanted: str) -> bool:
    """Whether it stands for one place, even if that has been removed since."""
    path = wanted.removeprefix("file:")
    return path != wanted or path.startswith(("/", "./", "../")) or os.path.lexists(path)


def _begins_id(run: RunHeading, wanted: str) -> bool:
    return len(wanted) >= _SHORTEST_ID and run["id"].startswith(wanted)


def _location(locator: str) -> str:
    """The real path, or for a Toil job store such as `aws:region:name`, that locator."""
    path = locator.removeprefix("file:")
    is_remote = path == locator and ":" in path.partition("/")[0] and not os.path.lexists(path)
    return locator if is_remote else os.path.realpath(path)


def _is_at(run: RunHeading, location: str) -> bool:
    store = run["job_store"]
    return run.get("directory") == location or bool(store and _location(store) == location)


def _places(run: RunHeading) -> list[str]:
    return [place for place in (run["job_store"], run.get("directory")) if place]


def _place_with(run: RunHeading, wanted: str) -> str | None:
    """The place that has these whole components. A WES server's id of the run is one."""
    for place in _places(run):
        path = place.removeprefix("file:")
        if not path.startswith("/"):  # The components of `aws:region:name` are its words.
            path = path.replace(":", "/")
        if f"/{wanted.rstrip('/')}/" in f"/{path}/":
            return place
    return None
