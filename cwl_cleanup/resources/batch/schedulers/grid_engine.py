"""Grid Engine, for the leader, the warden and `reap`."""

from __future__ import annotations

import re

from ....core.loop import Deadline
from ....system.interface import Result
from ....system.reactor import Reactor
from .command_line import CommandLineScheduler, batches, seconds, value_of
from .grid_engine_follow_ups import GridEngineFollowUps
from .interface import Query, QueuedJob, Submission

_VARIABLE = "cwl_cleanup"


class GridEngine(CommandLineScheduler):
    """The label is a variable of the job's context, beside any that the user adds."""

    toil_batch_system = "GridEngineBatchSystem"
    cancel_action = "qdel"
    follow_ups = GridEngineFollowUps()
    harmless_refusal = "does not exist|has deleted|has registered|already in deletion"

    def defaults_set_in_jobs(self, description: str) -> dict[str, str]:
        return {"SGE_CELL": "default"}

    def label(self, request: list[str], label: str) -> Submission:
        labelled = [request[0], "-ac", f"{_VARIABLE}={label}", *request[1:]]
        # These options of the user's, which come later, would drop ours.
        is_kept = not {"-sc", "-clear"} & set(request)
        return Submission(labelled, value_of(request, "-N"), is_kept, [])

    def has_answered(self, result: Result) -> bool:
        return result.status == 0 or "Following jobs do not exist" in result.errors

    async def listing(self, query: Query, reactor: Reactor, deadline: Deadline) -> list[QueuedJob]:
        jobs: list[QueuedJob] = []
        for batch in (*batches(query.ids), *batches(query.names)):
            output = await self.ask(["qstat", "-j", ",".join(batch)], reactor, deadline)
            jobs += map(_job, re.split(r"^job_number:", output, flags=re.M)[1:])
        return jobs


def _job(text: str) -> QueuedJob:
    def field(name: str) -> str:
        found = re.search(rf"^{name}: *(.*)$", text, re.M)
        return found[1].strip() if found else ""

    return QueuedJob(
        text.split()[0],
        "running" if re.search(r"^usage +\d+:", text, re.M) else "waiting",
        field("job_name"),
        field("context"),
        seconds(field("submission_time")),
    )
