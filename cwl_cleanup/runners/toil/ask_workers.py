"""A command of its own, which a dead leader's warden or `reap` runs before the scheduler's kill.

It writes the cancel that the leader would have written, and collects the acknowledgements.
`resources/batch/workers.py` has its input and output. Registries store this module's name and its
arguments, so every release must keep them.
"""

from __future__ import annotations

import json
import os
import sys
import time

from ...core import limits
from ...core.cause import RUNNER_DIED
from ...core.report import Findings
from ...core.validation import parse
from ...resources.batch.workers import VERSION, Question
from ...system.background import Background
from .acknowledgements import collect
from .job import SILENT, Job
from .lost_workers import send_follow_ups
from .mailbox import Mailbox

MODULE = "cwl_cleanup.runners.toil.ask_workers"

_NOTICEABLY = 2.0


class _Request:
    """The cancel in the job store. `write` blocks, and raises the store's errors."""

    mailbox: Mailbox
    poll = 0.0

    def write(self, locator: str, run: str, grace: float | None) -> None:
        self.mailbox = Mailbox(locator, run)
        status = self.mailbox.read_leader_status()
        if status is None:
            raise LookupError("it holds no record of the leader")
        self.poll = status["poll"]
        # A restart's status stops these workers too, and its own workers need it as it is.
        if status["run"] == run and not status["cancel"]:
            status["cancel"] = {"cause": RUNNER_DIED.to_record(), "grace": grace}
            self.mailbox.write_leader_status(status)


def main(locator: str, run: str, usual_grace: str, follow_up: str) -> None:
    """`run` is the id of the leader's run, and the last two arguments are its settings."""
    question = parse(sys.stdin.buffer.read(), Question, VERSION)
    jobs = [Job(contact["number"], contact["job"]) for contact in question["jobs"]]
    grace = max(0.0, question["within"] - limits.JOBS_GET_BEYOND_GRACE)
    is_hurried = grace < float(usual_grace) - _NOTICEABLY  # As by `reap --grace 0`.
    request, findings = _Request(), Findings()
    writing = Background(lambda: request.write(locator, run, grace if is_hurried else None))
    if problem := writing.problem(limits.JOB_STORE_ANSWERS_WITHIN):
        why = f"its worker could not be asked through the job store: {problem}"
    else:
        why, began = SILENT, time.monotonic() + request.poll

        def is_overdue(job: Job) -> bool:
            return time.monotonic() > began + max(
                question["within"], 0 if is_hurried else job.needs
            )

        collect(request.mailbox, jobs, is_overdue, lambda queued: None)
    silent = [job for job in jobs if job.answer not in ("acknowledged", "not started")]
    for job in jobs:
        findings.add(job.findings(None if job.answer == "not started" else why))
    if follow_up == "on":
        findings.add(send_follow_ups(run, (s for job in silent for s in job.unended), waits=True))
    numbers = [job.issue_number for job in silent]
    print(json.dumps({"version": VERSION, **findings.to_record(), "silent": numbers}), flush=True)
    os._exit(0)  # An orderly exit would wait for any thread of Toil's that is stuck in the store.


if __name__ == "__main__":
    main(*sys.argv[1:])
