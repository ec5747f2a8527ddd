"""In a Toil worker: the judgement of whether its leader still wants it."""

from __future__ import annotations

from ...core.cause import Cause
from .records import LeaderStatus

# Longer than NFS may go on believing that a file is absent.
_VANISHED_AFTER = 75.0


class Lease:
    """Only time in which the job store demonstrably worked counts against the leader."""

    def __init__(self, seconds: float | None, attempt: int, now: float) -> None:
        self._seconds = seconds
        self._attempt = attempt
        self._last_look = now
        self._beat: int | None = None
        self._silent_for = 0.0
        self._missing_for = 0.0

    def unreadable(self, now: float) -> None:
        """A read of the leader's status has failed, which says nothing about the leader."""
        self._last_look = now

    def observe(self, status: LeaderStatus | None, now: float, poll: float) -> Cause | None:
        """Take in one read of the leader's status. Returns why the worker should stop, if so."""
        # A slow read, or a suspension of this process, counts for no more than a normal one.
        elapsed, self._last_look = min(now - self._last_look, 2 * poll), now
        if status is None:
            self._missing_for += elapsed
            if self._missing_for >= _VANISHED_AFTER:
                return Cause("leader-lost", "the job store has vanished")
            return None
        self._missing_for = 0
        if status["attempt"] > self._attempt:
            return Cause("superseded", "the workflow has been restarted under a new leader")
        self._silent_for = self._silent_for + elapsed if status["beat"] == self._beat else 0
        self._beat = status["beat"]
        if self._seconds and self._silent_for >= self._seconds:
            return Cause("leader-lost", f"the leader's lease of {self._seconds:g} s has run out")
        return None
