"""HTCondor, for the leader, the warden and `reap`."""

from __future__ import annotations

import os
from typing import Any

from ....core.loop import Deadline
from ....system.reactor import Reactor
from .command_line import CommandLineScheduler, fields, seconds
from .interface import Query, QueuedJob, Submission

_ATTRIBUTE = "CwlCleanup"
_IDLE, _REMOVED, _HELD = "1", "3", "5"


class HtCondor(CommandLineScheduler):
    """The label is an attribute. Each of Toil's jobs is a cluster, and is known by that id."""

    toil_batch_system = "HTCondorBatchSystem"
    cancel_action = "condor_rm"

    def label(self, request: Any, label: str) -> Submission:
        """`request` is an `htcondor.Submit`, which is changed in place."""
        request[f"MY.{_ATTRIBUTE}"] = f'"{label}"'
        pool, name = (os.environ.get(f"TOIL_HTCONDOR_{part}") for part in ("COLLECTOR", "SCHEDD"))
        address = ["-pool", pool, "-name", name] if pool and name else []  # Toil needs both too.
        return Submission(request, None, True, address)

    async def listing(self, query: Query, reactor: Reactor, deadline: Deadline) -> list[QueuedJob]:
        argv = ["condor_q", *query.address, "-af:t", "ClusterId", "JobStatus", "QDate"]
        output = await self.ask([*argv, "ToilJobID", _ATTRIBUTE], reactor, deadline)
        jobs = []
        for line in output.splitlines():
            number, state, submitted, toil_id, label = fields(line, 5, "\t")
            name = f"toil_job_{toil_id}" if toil_id.isdecimal() else ""
            job = QueuedJob(number, "running", name, label, seconds(submitted))
            # Toil has a completed job stay in the queue, so that one has to be removed too.
            if state in (_IDLE, _HELD):
                jobs.append(job._replace(state="waiting"))
            elif self.is_id(number):
                jobs.append(job._replace(state="ending") if state == _REMOVED else job)
        return jobs
