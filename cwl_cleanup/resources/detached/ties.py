"""Whose a container or a job is, for the warden and `reap`. docs/containers.md has the rules.

A step's directories are made for it alone, so what was made in its time and is tied to one of them
is proved to be its work. All the rest is evidence, and can only have something named or spared.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ...core import limits
from .interface import Work


class Trail:
    """What one step leaves by which to know its work."""

    def __init__(
        self, name: str, directories: Sequence[str], started: float, ended: float = math.inf
    ) -> None:
        self.name = name
        self.directories = directories
        self.started = started
        self.ended = ended
        self.session: int | None = None
        """That of its commands, if it is known and no shared daemon is in it too."""

    def ran_at(self, moment: float, clock_step: float = 0) -> bool:
        """A request that its client sent as it died may arrive a little later."""
        began = self.started - self.started % clock_step if clock_step else self.started
        return began <= moment <= self.ended + limits.MARGIN


class Judgement(NamedTuple):
    """With no `why`, the work is proved to be that step's, and is ended. Otherwise it is named."""

    trail: Trail
    why: str | None
    directory: str | None = None
    """The step's directory that it is tied to."""


class Ties:
    """Judges work by the steps that are cut off, those that have finished, and those that go on."""

    def __init__(
        self, cut_off: Sequence[Trail], finished: Sequence[Trail], running: Iterable[Trail]
    ) -> None:
        self._cut_off = cut_off
        self._finished = finished
        self._running = {path for trail in running for path in trail.directories}
        self._by_directory = {
            path: trail for trail in (*finished, *cut_off) for path in trail.directories
        }

    def judge(self, work: Work, clock_step: float) -> Judgement | None:
        """None if there is nothing to do or to say."""
        paths = [path for place in work.places for path in _upwards(place)]
        tied = {path: self._by_directory[path] for path in paths if path in self._by_directory}
        for path, trail in tied.items():
            if trail in self._cut_off:
                why = work.owner or work.doubt or _doubt(work, trail, clock_step)
                why = why and f"it is tied to the step's directory, but {why}"
                return Judgement(trail, why, path) if work.is_running or not why else None
        if work.owner or not work.is_running or self._running.intersection(paths):
            return None
        for path, trail in tied.items():
            return Judgement(trail, "its step had finished, so it may be meant to stay", path)
        for trail in (*self._cut_off, *self._finished):
            is_elsewhere = (
                None not in (work.session, trail.session) and work.session != trail.session
            )
            if trail.ran_at(work.made, clock_step) and not is_elsewhere:
                return Judgement(trail, "it appeared while the step ran, so it may be the step's")
        return None


def _doubt(work: Work, trail: Trail, clock_step: float) -> str | None:
    if not trail.ran_at(work.made, clock_step):
        return "it was not made while the step ran"
    if work.session not in (None, trail.session):
        return "it may have come from another session"
    return None


def _upwards(path: str) -> Iterator[str]:
    """The path and all above it. It goes by the text, since a file system could hang."""
    path = os.path.normpath(path)
    while path != (parent := os.path.dirname(path)):
        yield path
        path = parent
