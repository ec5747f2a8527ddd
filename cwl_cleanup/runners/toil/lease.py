"""In a Toil worker: the judgement of whether its leader still wants it."""

from __future__ import annotations

from ...core.cause import Cause
from .records import LeaderStatus, WardenStatus

# Longer than NFS may go on believing that a file is absent.
_VANISHED_AFTER = 75.0


def renewal_period(lease: float | None) -> float:
    """How often a lease of that length is renewed."""
    return min(lease / 5, 60) if lease else 60


class Lease:
    """Only time in which the job store demonstrably worked counts against the leader."""

    def __init__(self, seconds: float | None, attempt: int, now: float) -> None:
        self._seconds = seconds
        self._attempt = attempt
        self._last_look = now
        self._beat: int | None = None
        self._warden: WardenStatus | None = None
        self._leader_silent_for = self._both_silent_for = 0.0
        self._missing_for = 0.0

    @property
    def is_overdue(self) -> bool:
        """Whether the leader has missed a renewal, so that its warden's status is worth a read."""
        return bool(self._seconds) and self._leader_silent_for > 1.5 * renewal_period(self._seconds)

    def observe_warden(self, status: WardenStatus | None) -> None:
        """Take in one read of the status that the warden of a stopped leader writes."""
        if status and status != self._warden:
            self._warden, self._both_silent_for = status, 0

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
        self._leader_silent_for += elapsed
        self._both_silent_for += elapsed
        if status["beat"] != self._beat:
            self._beat, self._leader_silent_for, self._both_silent_for = status["beat"], 0, 0
        if self._seconds and self._both_silent_for >= self._seconds:
            return Cause("leader-lost", f"the leader's lease of {self._seconds:g} s has run out")
        return None
