"""In the leader, or the helper that stands in for a dead one: collects the workers' answers."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable

from ...system.background import Background
from .job import Job
from .mailbox import Mailbox

_READERS = 16
_STORE_ANSWERS_WITHIN = 5.0
_LOOK_EVERY = 0.25


def collect(
    mailbox: Mailbox,
    jobs: Iterable[Job],
    is_overdue: Callable[[Job], bool],
    withdraw: Callable[[list[Job]], None],
) -> None:
    """Call this after the request is written. It blocks until no job's `answer` is awaited.

    A worker writes "started" and then reads the request; we wrote the request and now read
    "started". So a job without that mark will see the request before it starts anything, and may
    be given to `withdraw` at once.
    """
    waiting = list(jobs)
    while waiting:
        began = time.monotonic()
        # Before the read, so that a slow read cannot make a job overdue that has since ended.
        overdue = [job for job in waiting if is_overdue(job)]
        read = refresh(mailbox, waiting, lambda: all(map(is_overdue, waiting)))
        for job in read:
            if job.has_ended:
                job.answer = "acknowledged"
            elif job.status is None and not job.is_unreadable:
                job.answer = "not started"
        for job in overdue if len(read) == len(waiting) else waiting:
            if job.answer == "awaited" and is_overdue(job):
                job.answer = "silent"
        if queued := [job for job in waiting if job.answer == "not started"]:
            withdraw(queued)
        if waiting := [job for job in waiting if job.answer == "awaited"]:
            # A job store can only be polled. Leave it to the workers half of the time.
            least = 0.05 if mailbox.is_local else 0.5
            threading.Event().wait(max(least, time.monotonic() - began))


def refresh(
    mailbox: Mailbox, jobs: list[Job], may_give_up: Callable[[], bool] = lambda: True
) -> list[Job]:
    """Read these jobs' records, and return the jobs that it got to.

    It stops early only if the store has stopped answering, and `may_give_up` agrees.
    """
    unread, read = jobs[::-1], list[Job]()
    answered_at = time.monotonic()

    def read_some() -> None:
        nonlocal answered_at
        while True:
            try:
                job = unread.pop()
            except IndexError:
                return
            job.refresh(mailbox)
            read.append(job)
            answered_at = time.monotonic()

    count = 1 if mailbox.is_local else min(_READERS, len(jobs))  # Threads only hide latency.
    for reader in [Background(read_some) for _ in range(count)]:
        while not reader.wait(_LOOK_EVERY):
            if time.monotonic() > answered_at + _STORE_ANSWERS_WITHIN and may_give_up():
                unread.clear()
                return read[:]
    return read
