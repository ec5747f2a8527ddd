"""In the leader: keeps a restart from running a job beside the earlier attempt's worker for it."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable

from ...client.run import Run
from ...core import limits
from ...core.text import counted, listed
from .acknowledgements import collect, refresh
from .job import Job
from .mailbox import Mailbox
from .records import IssuedJobs, LeaderStatus

_BLOCK = 100


def note_issue(
    mailbox: Mailbox, issue_number: int, unfinished: Callable[[], Iterable[Job]]
) -> None:
    """Call this before each issue. A job store cannot be listed, so a restart needs the numbers.

    It writes once for each block of numbers, and then blocks and may raise the store's errors.
    """
    if issue_number % _BLOCK == 0:
        numbers = [job.issue_number for job in unfinished()]
        mailbox.write_issued_jobs(
            {"numbers": [*numbers, *range(issue_number, issue_number + _BLOCK)]}
        )


def wait_for_superseded(run: Run, locator: str, earlier: LeaderStatus) -> None:
    """Block until the workers of that attempt have ended, for a bounded time. Raises `Cancelled`.

    Call it once our own status is written, since that is what stops them.
    """
    mailbox = Mailbox(locator, earlier["run"])
    first_block: IssuedJobs = {"numbers": list(range(1, _BLOCK))}
    jobs = [Job(number, "") for number in (mailbox.read_issued_jobs() or first_block)["numbers"]]
    is_over = {job for job in refresh(mailbox, jobs) if not (job.unended or job.is_unreadable)}
    running = [job for job in jobs if job not in is_over]
    if not running:
        return
    began, limit = time.monotonic(), 2 * earlier["poll"] + limits.WORKER_ANSWERS_WITHIN
    workers = f"{counted(len(running), 'worker')} of the earlier attempt"
    run.log.say(f"waiting up to {run.settings.grace + limit:g} s, or as a hint says, for {workers}")

    def is_overdue(job: Job) -> bool:
        run.check()
        return time.monotonic() > began + max(run.settings.grace, job.needs) + limit

    collect(mailbox, running, is_overdue, lambda queued: None)
    hosts = [status["host"] for job in running for status in job.unended]
    hosts += ("an unknown node" for job in running if job.answer == "silent" and not job.unended)
    if hosts:
        run.warn(
            f"going on without a word from {counted(len(hosts), 'worker')} of the earlier attempt, "
            f"on {listed(hosts)}; that work may still be running"
        )
