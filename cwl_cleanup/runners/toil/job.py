"""In the leader: what it knows of one issued job."""

from __future__ import annotations

import contextlib
from typing import Literal

from .mailbox import Mailbox
from .records import WorkerStatus


class Job:
    """One issue of one of Toil's jobs. A retry is another `Job`."""

    def __init__(self, issue_number: int, name: str) -> None:
        self.issue_number = issue_number
        self.name = name
        self.key = f"job-{issue_number}"
        """Its key in the registry."""
        self.batch_id: int | None = None
        self.status: WorkerStatus | None = None
        self.is_unreadable = False
        self.answer: Literal["awaited", "acknowledged", "not started", "silent"] = "awaited"
        """What its worker made of a cancel."""
        self.doubt: str | None = None
        """Why it may still be in the scheduler's queue, after we tried to end it there."""

    @property
    def host(self) -> str | None:
        """Where its worker started."""
        return self.status["host"] if self.status else None

    @property
    def has_ended(self) -> bool:
        """Whether its worker, or that worker's warden, has said that the job is over."""
        return bool(self.status and self.status["state"] == "ended")

    @property
    def needs(self) -> float:
        """The time that its worker has asked for, because of a hint or a slow engine."""
        asking = self.status and self.status["state"] == "cancelling"
        return (self.status["needs"] or 0) if self.status and asking else 0

    def refresh(self, mailbox: Mailbox) -> None:
        """Read its worker's record again. It blocks, and never raises."""
        self.is_unreadable = True
        with contextlib.suppress(Exception):  # Each kind of job store has its own errors.
            self.status = mailbox.read_worker_status(self.issue_number) or self.status
            self.is_unreadable = False
