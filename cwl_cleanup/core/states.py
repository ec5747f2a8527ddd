"""The one state machine: active, then cancelling, then gone or unconfirmed.

It runs in whichever process ends a resource: a keeper, the warden or `reap`.
"""

from __future__ import annotations

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection

from . import limits
from .loop import Deadline, Loop
from .records import EndedBy, Event, Outcome, State


class Grace:
    """The end of a grace period, as a `Deadline`."""

    def __init__(self, clock: Callable[[], float], seconds: float) -> None:
        self._clock = clock
        self._seconds = seconds
        self._ends = clock() + seconds
        self._latest = math.inf

    @property
    def is_waived(self) -> bool:
        """Whether the user has asked for no grace, as opposed to its having run out."""
        return self._seconds == 0

    def shorten(self, seconds: float) -> None:
        """End no later than that many seconds from now."""
        self.end_within(seconds)
        self._seconds = min(self._seconds, seconds)

    def end_within(self, seconds: float) -> None:
        """The same, but because the period began earlier, and not because anyone has asked."""
        self._latest = min(self._latest, self._clock() + seconds)

    def restart(self) -> None:
        """The notify signal has only now been sent, and the period counts from that."""
        self._ends = self._clock() + self._seconds

    def __call__(self) -> float:
        return min(self._ends, self._latest)


class Resource(ABC):
    """Something that a run started, and that must be gone when the run is.

    Its methods run on an event loop, so they must not block, and must return by their deadline.
    They may raise: `end` turns that into "unconfirmed".
    """

    confirm_within = limits.PROCESSES_DIE_WITHIN
    """How long the proof may take after `terminate`."""
    last_resort: EndedBy = "kill"
    """The report's word for `terminate`."""

    def __init__(self, kind: str, name: str, keys: Collection[str] = ()) -> None:
        """`keys` name the registered records that this resource stands for."""
        self.kind = kind
        self.name = name
        self.keys = keys
        self.was_notified = False
        """By a process that has since died. Only the rest of its grace period is left to wait."""
        self.cancel_signal: str | None = None
        """The signal that cancelled the run, if one did. It has not reached this resource."""
        self.count = 1
        self.state: State = "active"
        self.ended_by: EndedBy | None = None
        self.detail: str | None = None
        self.events: list[Event] = []

    def is_due_a_signal(self, loop: Loop, grace: Deadline) -> bool:
        """Whether to call `notify` at all."""
        return not loop.passed(grace)

    async def notify(self, grace: Deadline) -> bool:
        """Ask it to end. False means that waiting out the grace period would be pointless."""
        return False

    @abstractmethod
    async def terminate(self, deadline: Deadline) -> None:
        """End it without asking."""

    @abstractmethod
    async def wait_gone(self, deadline: Deadline) -> bool:
        """True only on proof. With a deadline that has passed, this looks once."""

    def remaining(self) -> Collection[str]:
        """Those of `keys` that must stay registered, because they are not proved gone."""
        return () if self.state == "gone" else self.keys

    def note(self, action: str) -> None:
        """Add an event to the report's timeline."""
        self.events.append({"at": time.time(), "action": action})

    def outcome(self, host: str, step: str | None = None) -> Outcome:
        """Its entry in the report."""
        return {
            "kind": self.kind,
            "name": self.name,
            "count": self.count,
            "state": self.state,
            "ended_by": self.ended_by,
            "detail": self.detail,
            "events": self.events,
            "step": step,
            "host": host,
        }


async def end(resource: Resource, loop: Loop, grace: Deadline) -> None:
    """Notify, wait, terminate, confirm. A failure is recorded, never raised, so the rest go on."""
    resource.state = "cancelling"
    resource.ended_by = await _ask(resource, loop, grace) or await _force(resource, loop)
    resource.state = "gone" if resource.ended_by else "unconfirmed"
    resource.note(resource.state)


async def _ask(resource: Resource, loop: Loop, grace: Deadline) -> EndedBy | None:
    try:
        if await resource.wait_gone(loop.after(0)):
            return "itself"
        is_due = not resource.was_notified and resource.is_due_a_signal(loop, grace)
        if resource.was_notified or (is_due and await resource.notify(grace)):
            return "notify" if await resource.wait_gone(grace) else None
    except Exception as error:
        resource.note(f"notify failed: {error}")
    return None


async def _force(resource: Resource, loop: Loop) -> EndedBy | None:
    deadline = loop.after(resource.confirm_within)
    try:
        await resource.terminate(deadline)
        if await resource.wait_gone(deadline):
            return resource.last_resort
        resource.detail = resource.detail or f"still there after {resource.confirm_within:g} s"
    except Exception as error:
        resource.detail = str(error) or repr(error)
    return None
