"""Asks a dead leader's workers to stop, through the job store. The warden or `reap` does this.

The job store needs Toil, and may hang, so the command in the jobs' records does the asking.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import TypedDict

from ...core import verdict
from ...core.loop import Deadline
from ...core.records import FindingsRecord
from ...core.validation import Malformed, parse
from ..interface import TeardownContext
from .records import BatchJobRecord, WorkerContact

VERSION = 1
# The command keeps its own deadline, which allows for what the workers ask. This only ends a hang.
_COMMAND_ENDS_WITHIN = 600.0


class Question(TypedDict):
    """The command's stdin. `within` is the time that the teardown has for these jobs."""

    within: float
    jobs: list[WorkerContact]


class Answer(FindingsRecord):
    """The command's stdout: what the workers found, and the numbers of those that did not say."""

    silent: list[int]


async def ask_workers(
    context: TeardownContext, records: Mapping[str, BatchJobRecord], grace: Deadline
) -> None:
    """Wait for the acknowledgements, add them to the findings, and mark the silent jobs."""
    contacts = [record["worker"] for record in records.values() if "worker" in record]
    jobs = list({contact["number"]: contact for contact in contacts}.values())
    within = max(0.0, grace() - context.reactor.clock())
    question: Question = {"within": within, "jobs": jobs}
    feed = json.dumps({"version": VERSION, **question}).encode()
    deadline = context.reactor.after(within + _COMMAND_ENDS_WITHIN)
    try:
        result = await context.reactor.call(jobs[0]["argv"], deadline, feed=feed)
        if result.status != 0:
            raise OSError(result.errors.rpartition("\n")[2] or f"exit status {result.status}")
        answer = parse(result.output.encode(), Answer, VERSION)
        context.findings.add(answer)
        silent = set(answer["silent"])
    except (OSError, Malformed) as error:
        silent, why = {job["number"] for job in jobs}, f"its worker could not be asked: {error}"
        context.findings.resources += (
            verdict.unconfirmed_outcome("job", job["job"], "an unknown node", why) for job in jobs
        )
    for record in records.values():
        record["is_silent"] = "worker" in record and record["worker"]["number"] in silent
