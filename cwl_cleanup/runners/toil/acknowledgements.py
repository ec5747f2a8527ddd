"""In the leader: collects the workers' acknowledgements of a cancel."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from .job import Job
from .mailbox import Mailbox

_READERS = 16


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
    with ThreadPoolExecutor(_READERS) as readers:
        each = map if mailbox.is_local else readers.map  # Threads only help against latency.
        while waiting:
            began = time.monotonic()
            # Before the read, so that a slow read cannot make a job overdue that has since ended.
            overdue = [job for job in waiting if is_overdue(job)]
            list(each(lambda job: job.refresh(mailbox), waiting))
            for job in waiting:
                if job.has_ended:
                    job.answer = "acknowledged"
                elif job.status is None and not job.is_unreadable:
                    job.answer = "not started"
            for job in overdue:
                if job.answer == "awaited" and is_overdue(job):
                    job.answer = "silent"
            if queued := [job for job in waiting if job.answer == "not started"]:
                withdraw(queued)
            if waiting := [job for job in waiting if job.answer == "awaited"]:
                # A job store can only be polled. Leave it to the workers half of the time.
                least = 0.05 if mailbox.is_local else 0.5
                threading.Event().wait(max(least, time.monotonic() - began))
