"""Torque and PBS, for the leader, the warden and `reap`."""

from __future__ import annotations

import re

from ....core.loop import Deadline
from ....system.interface import Result
from ....system.reactor import Reactor
from .command_line import CommandLineScheduler, batches, seconds, value_of
from .interface import Query, QueuedJob, Submission


class Torque(CommandLineScheduler):
    """It has no field for a label, so a job is known by its id, name and submit time together."""

    toil_batch_system = "TorqueBatchSystem"
    cancel_action = "qdel"
    harmless_refusal = "Unknown Job Id|nonexistent job|Job has finished|invalid for state of job"

    def label(self, request: list[str], label: str) -> Submission:
        return Submission(request, value_of(request, "-N"), False, [])

    def has_answered(self, result: Result) -> bool:
        lines = result.errors.splitlines()
        are_over = all(re.search("Unknown Job Id|Job has finished", line) for line in lines)
        return result.status == 0 or (bool(lines) and are_over)

    async def listing(self, query: Query, reactor: Reactor, deadline: Deadline) -> list[QueuedJob]:
        jobs = []
        # Without ids it lists every user's jobs, which only the search for a lost id is worth.
        for batch in [()] if query.names else batches(query.ids):
            output = await self.ask(["qstat", "-f", *batch], reactor, deadline)
            for text in re.split(r"^Job Id:", output, flags=re.M)[1:]:
                found = dict(re.findall(r"^ +(\w+) = (.*)$", text, re.M))
                state, name = found.get("job_state"), found.get("Job_Name", "")
                submitted = seconds(found.get("ctime", ""))
                job = QueuedJob(text.split()[0], "running", name, None, submitted)
                if state in ("Q", "H", "W"):
                    jobs.append(job._replace(state="waiting"))
                elif state not in ("C", "F"):  # A finished job stays listed for a while.
                    jobs.append(job._replace(state="ending") if state == "E" else job)
        return jobs
