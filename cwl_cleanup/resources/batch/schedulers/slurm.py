"""Slurm, for the leader, the warden and `reap`."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence

from ....core.loop import Deadline
from ....system import system
from ....system.reactor import Reactor
from . import slurm_commands
from .command_line import SEPARATOR, CommandLineScheduler, batches, fields, seconds, value_of
from .interface import Query, QueuedJob, Submission
from .slurm_follow_ups import SlurmFollowUps

# %F is the id that sbatch printed, for the tasks of an array too.
_FORMAT = SEPARATOR.join(["%F", "%T", "%V", "%j", "%k"])


class Slurm(CommandLineScheduler):
    """The label is the job's comment. `squeue` lists a job until its node has finished with it."""

    toil_batch_system = "SlurmBatchSystem"
    cancel_action = "scancel"
    follow_ups = SlurmFollowUps()
    misleading_variables = slurm_commands.MISLEADING_VARIABLES
    harmless_refusal = "Invalid job id|already completing or completed"
    description_command = slurm_commands.IDENTITY_COMMAND

    def identity_in(self, description: str) -> str | None:
        return slurm_commands.identity_in(description)

    def defaults_set_in_jobs(self, description: str) -> dict[str, str]:
        path = slurm_commands.setting(description, "SLURM_CONF")
        return {"SLURM_CONF": path} if path else {}

    def label(self, request: list[str], label: str) -> Submission:
        options = [word for word in request if not word.startswith("--wrap=")]
        joined = (word[2:] for word in options if word.startswith("-M") and word[2:])
        clusters = value_of(options, "-M", "--clusters", "--cluster") or next(joined, None)
        clusters = clusters or os.environ.get("SBATCH_CLUSTERS")
        is_free = not any(word.startswith("--com") for word in options)  # Options may be shortened.
        return Submission(
            [request[0], f"--comment={label}", *request[1:]] if is_free else request,
            value_of(options, "-J", "--job-name"),
            is_free,
            [f"--clusters={clusters}"] if clusters else [],
        )

    def environment(self) -> dict[str, str]:
        return {**super().environment(), "SLURM_TIME_FORMAT": "%s"}

    async def listing(self, query: Query, reactor: Reactor, deadline: Deadline) -> list[QueuedJob]:
        # Without --all, jobs in hidden partitions would look gone. The headings stay, because
        # they say which cluster the lines below them are from.
        argv = ["squeue", "--all", f"--format={_FORMAT}", f"--user={system.user()}", *query.address]
        jobs: list[QueuedJob] = []
        cluster = None
        for line in (await self.ask(argv, reactor, deadline)).split("\n"):
            number, state, submitted, name, comment = fields(line, 5)
            if line.startswith("CLUSTER: "):
                cluster = line.split()[1]
            elif SEPARATOR not in line:  # A comment may have several lines.
                if jobs and line:
                    jobs[-1] = jobs[-1]._replace(label=f"{jobs[-1].label}\n{line}")
            elif self.is_id(number):
                job = QueuedJob(number, "running", name, comment, seconds(submitted), cluster)
                if state == "PENDING":
                    job = job._replace(state="waiting")
                jobs.append(job._replace(state="ending") if state == "COMPLETING" else job)
        return jobs

    async def cancel(
        self,
        jobs: Sequence[QueuedJob],
        address: Sequence[str],
        reactor: Reactor,
        deadline: Deadline,
    ) -> None:
        # Each cluster has its own ids, so an id alone must go to no other.
        named = value_of(address, "--clusters") or os.environ.get("SLURM_CLUSTERS", "")
        ids: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
        for job in jobs:
            if job.cluster:
                ids[f"--clusters={job.cluster}",].append(job.id)
            elif "," in named or named == "all":
                ids[(*address, f"--user={system.user()}", f"--name={job.name}")].append(job.id)
            else:
                ids[tuple(address)].append(job.id)
        calls = [[*where, *batch] for where in ids for batch in batches(ids[where])]
        await self.cancel_each(calls, reactor, deadline)
