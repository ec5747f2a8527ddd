"""Collects the workers' acknowledgements of a cancel."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from ...core.validation import Json
from .mailbox import CANCELLING, ENDED, Mailbox

ACTIVE, REQUESTED = "active", "cancel requested"
ACKNOWLEDGED, WITHDRAWN, SILENT = "acknowledged", "withdrawn", "unacknowledged"

_READERS = 16


class Job:
    """The leader's record of one issued job."""

    def __init__(self, ticket: int, name: str) -> None:
        self.ticket = ticket
        self.name = name
        self.key = f"job-{ticket}"
        self.batch_id: int | None = None
        self.state = ACTIVE
        self.status: Json | None = None
        self.is_unreadable = False

    @property
    def host(self) -> str | None:
        return self.status["host"] if self.status else None

    def refresh(self, mailbox: Mailbox) -> None:
        self.is_unreadable = True
        with contextlib.suppress(Exception):  # each kind of job store has its own errors
            self.status = mailbox.read_status(self.ticket) or self.status
            self.is_unreadable = False

    @property
    def has_ended(self) -> bool:
        return bool(self.status and self.status["state"] == ENDED)

    @property
    def needs(self) -> float:
        """The time that its worker has asked for, because of a hint or a slow engine."""
        asking = self.status and self.status["state"] == CANCELLING
        return (self.status["needs"] or 0) if self.status and asking else 0


def call_roll(
    mailbox: Mailbox,
    jobs: Iterable[Job],
    is_overdue: Callable[[Job], bool],
    withdraw: Callable[[list[Job]], None],
) -> None:
    """Call this after the request is written. It returns with every job in a final state.

    A worker writes "started" and then reads the request; we wrote the request and now read
    "started". So a job without that mark will see the request before it starts anything.
    """
    waiting = list(jobs)
    for job in waiting:
        job.state = REQUESTED
    with ThreadPoolExecutor(_READERS) as readers:
        each = map if mailbox.is_local else readers.map  # threads only help against latency
        while waiting:
            began = time.monotonic()
            overdue = [job for job in waiting if is_overdue(job)]  # before the read: one last look
            list(each(lambda job: job.refresh(mailbox), waiting))
            for job in waiting:
                if job.has_ended:
                    job.state = ACKNOWLEDGED
                elif job.status is None and not job.is_unreadable:
                    job.state = WITHDRAWN
            for job in overdue:
                if job.state == REQUESTED and is_overdue(job):
                    job.state = SILENT
            if queued := [job for job in waiting if job.state == WITHDRAWN]:
                withdraw(queued)
            if waiting := [job for job in waiting if job.state == REQUESTED]:
                # A job store can only be polled. Leave it to the workers half of the time.
                least = 0.05 if mailbox.is_local else 0.5
                threading.Event().wait(max(least, time.monotonic() - began))
