"""The one state machine: active, then cancelling, then gone or unconfirmed."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable

from .loop import Deadline, Loop
from .validation import Json

ACTIVE, CANCELLING, GONE, UNCONFIRMED = "active", "cancelling", "gone", "unconfirmed"


class Grace:
    """A deadline that can only come closer."""

    def __init__(self, clock: Callable[[], float], seconds: float) -> None:
        self._clock = clock
        self._ends = clock() + seconds

    def shorten(self, seconds: float) -> None:
        self._ends = min(self._ends, self._clock() + seconds)

    def __call__(self) -> float:
        return self._ends


class Resource(ABC):
    """Something that a run started, and that must be gone when the run is."""

    confirm_within = 5.0
    """How long the proof may take after `terminate`."""
    last_resort = "kill"
    """The report's word for `terminate`."""

    def __init__(self, kind: str, name: str) -> None:
        self.kind = kind
        self.name = name
        self.count = 1
        self.state = ACTIVE
        self.ended_by: str | None = None
        self.detail: str | None = None
        self.events: list[Json] = []

    async def notify(self, grace: Deadline) -> bool:
        """Ask it to end. False means that waiting out the grace period would be pointless."""
        return False

    @abstractmethod
    async def terminate(self, deadline: Deadline) -> None:
        """End it without asking."""

    @abstractmethod
    async def wait_gone(self, deadline: Deadline) -> bool:
        """True only on proof. With a deadline that has passed, this looks once."""

    def note(self, action: str) -> None:
        self.events.append({"at": time.time(), "action": action})

    def outcome(self, host: str, step: str | None = None) -> Json:
        fields = ("kind", "name", "count", "state", "ended_by", "detail", "events")
        return {**{field: getattr(self, field) for field in fields}, "step": step, "host": host}


async def end(resource: Resource, loop: Loop, grace: Deadline) -> None:
    """Notify, wait, terminate, confirm. A failure is recorded, never raised, so the rest go on."""
    resource.state = CANCELLING
    resource.ended_by = await _ask(resource, loop, grace) or await _force(resource, loop)
    resource.state = GONE if resource.ended_by else UNCONFIRMED
    resource.note(resource.state)


async def _ask(resource: Resource, loop: Loop, grace: Deadline) -> str | None:
    try:
        if await resource.wait_gone(loop.after(0)):
            return "itself"
        if not loop.passed(grace) and await resource.notify(grace):
            return "notify" if await resource.wait_gone(grace) else None
    except Exception as error:
        resource.note(f"notify failed: {error}")
    return None


async def _force(resource: Resource, loop: Loop) -> str | None:
    deadline = loop.after(resource.confirm_within)
    try:
        await resource.terminate(deadline)
        if await resource.wait_gone(deadline):
            return resource.last_resort
        resource.detail = resource.detail or f"still there after {resource.confirm_within:g} s"
    except Exception as error:
        resource.detail = str(error) or repr(error)
    return None
