"""Grid Engine, for the leader, the warden and `reap`."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from ....core.loop import Deadline
from ....system.interface import Result
from ....system.reactor import Reactor
from .command_line import CommandLineScheduler, batches, seconds, value_of
from .interface import FollowUps, Place, Query, QueuedJob, Submission, Way

_VARIABLE = "cwl_cleanup"


class _FollowUps(FollowUps):
    submit_limit = "jobs are allowed per"

    def place(self, environ: Mapping[str, str]) -> Place | None:
        job, node, queue = (environ.get(name) for name in ("JOB_ID", "HOSTNAME", "QUEUE"))
        if not (job and node and queue and environ.get("SGE_JOB_SPOOL_DIR")):
            return None
        options = ["-q", f"{queue}@{node}"]
        return {"scheduler": "grid_engine", "job": job, "node": node, "options": options}

    def ways(
        self, place: Place, answers: Sequence[str], name: str, script: str, waits: bool
    ) -> list[Way]:
        argv = ["-V", "-N", name, *place["options"], "-wd", "/", "-j", "y", "-o", "/dev/null"]
        command = ["-b", "y", "-shell", "n", "/bin/sh", "-c", script]
        after = ["-hold_jid", place["job"]] if waits else []
        return [Way(["qsub", *argv, *after, *command])]

    def withdrawal(self, options: Sequence[str], name: str) -> list[str]:
        return ["qdel", name]


class GridEngine(CommandLineScheduler):
    """The label is a variable of the job's context, beside any that the user adds."""

    toil_batch_system = "GridEngineBatchSystem"
    cancel_action = "qdel"
    follow_ups = _FollowUps()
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
