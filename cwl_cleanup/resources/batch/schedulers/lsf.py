"""LSF, for the leader, the warden and `reap`."""

from __future__ import annotations

import contextlib
import time
from typing import Any

from ....core.loop import Deadline
from ....system.interface import Result
from ....system.reactor import Reactor
from .command_line import CommandLineScheduler, fields, value_of
from .interface import Query, QueuedJob, Submission

_FORMAT = "jobid stat submit_time job_name job_description delimiter='^'"


class Lsf(CommandLineScheduler):
    """The label is the job's description. `bjobs` fails when there is no job to list."""

    toil_batch_system = "LSFBatchSystem"
    cancel_action = "bkill"
    harmless_refusal = "is being terminated|has already finished|No matching job|is in progress"

    def label(self, request: tuple[list[str], Any], label: str) -> Submission:
        argv, environment = request
        is_free = "-Jd" not in argv
        labelled = [argv[0], "-Jd", label, *argv[1:]] if is_free else argv
        return Submission((labelled, environment), value_of(argv, "-J"), is_free, [])

    def has_answered(self, result: Result) -> bool:
        return result.status == 0 or "No unfinished job" in result.errors

    async def listing(self, query: Query, reactor: Reactor, deadline: Deadline) -> list[QueuedJob]:
        jobs = []
        output = await self.ask(["bjobs", "-noheader", "-o", _FORMAT], reactor, deadline)
        for line in output.splitlines():
            number, state, submitted, name, label = fields(line, 5, "^")
            if self.is_id(number) and state not in ("DONE", "EXIT"):
                job = QueuedJob(number, "running", name, label, _seconds(submitted))
                jobs.append(job._replace(state="waiting") if state in ("PEND", "PSUSP") else job)
        return jobs


def _seconds(text: str) -> float | None:
    """The listing gives no year, so this is the latest such minute that is not well ahead."""
    now = time.time()
    for year in (time.localtime(now).tm_year - back for back in (0, 1)):
        with contextlib.suppress(ValueError):
            minute = time.strptime(f"{year} {' '.join(text.split()[:3])[:12]}", "%Y %b %d %H:%M")
            if time.mktime(minute) < now + 86400:
                return time.mktime(minute)
    return None
