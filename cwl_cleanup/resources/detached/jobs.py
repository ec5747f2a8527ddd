"""The user's jobs in Slurm or Grid Engine, as the tool's own commands would list them.

Whichever process ends a job that a tool submitted uses this.
"""

from __future__ import annotations

import os
import re
import socket
from collections.abc import Collection, Iterator, Mapping, Sequence

from ...core import limits
from ...core.loop import Deadline
from ...core.states import Resource
from ...core.text import short_host
from ...system import system
from ...system.reactor import Reactor
from ..batch.schedulers.command_line import SEPARATOR, batches, fields, seconds
from .interface import Service, Work

_POLL_EVERY = 0.5
# In the name of a follow-up job, and in the label of a Toil job.
_OUR_MARK = re.compile("cwl-cleanup(:|-reap-)")
_ANOTHER_USERS = "it is another user's"
_SLURM_COLUMNS = (
    *("ArrayJobID", "UserID", "SubmitTime", "AllocNodes", "AllocSID", "BatchFlag"),
    *("Name", "Comment", "WorkDir"),
)


class Queue(Service):
    """Everyone's jobs take seconds to list on a large cluster, so ours are asked for apart."""

    kind = "batch-job"
    clock_step = 1.0
    cancel_program: str

    def __init__(
        self, reactor: Reactor, program: str, env: Mapping[str, str], address: Sequence[str] = ()
    ) -> None:
        """`program` is the path of any of its commands. `address` are options for each of them."""
        self.reactor = reactor
        self._directory = os.path.dirname(program)
        self._address = address
        # A user's own defaults for these commands could hide the job.
        self._env = {k: v for k, v in env.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}
        self._env.update(SLURM_TIME_FORMAT="%s", LC_ALL="C")

    def _command(self, program: str, words: Sequence[str]) -> list[str]:
        return [os.path.join(self._directory, program), *self._address, *words]

    async def _ask(self, words: Sequence[str], deadline: Deadline) -> str:
        result = await self.reactor.call(self._command(self.program, words), deadline, self._env)
        if result.status != 0 and "Following jobs do not exist" not in result.errors:
            raise OSError(f"`{self.program}` failed: {result.errors}")
        return result.output

    async def cancel(self, ids: Collection[str], deadline: Deadline) -> None:
        """Whether it worked is for a listing to say."""
        for batch in batches(sorted(ids)):
            await self.reactor.call(self._command(self.cancel_program, batch), deadline, self._env)

    def resource(self, work: Sequence[Work], signal: str, since: float) -> Resource:
        return Jobs(self, [each.id for each in work], since - self.clock_step)

    def command_to_end(self, work: Work) -> str:
        return f"{self.cancel_program} {work.id}"


class Slurm(Queue):
    """An array is one job."""

    program, cancel_program = "squeue", "scancel"

    async def listing(self, since: float, deadline: Deadline) -> list[Work]:
        return await self._jobs([f"--user={system.user()}"], deadline)

    async def listing_of_others(self, deadline: Deadline) -> list[Work]:
        return [job for job in await self._jobs([], deadline) if job.owner == _ANOTHER_USERS]

    async def _jobs(self, whose: list[str], deadline: Deadline) -> list[Work]:
        columns = ",".join(f"{name}:{SEPARATOR}" for name in _SLURM_COLUMNS)
        output = await self._ask(["--noheader", "--all", *whose, f"--Format={columns}"], deadline)
        jobs = {}
        for line in output.split("\n"):
            row = fields(line, len(_SLURM_COLUMNS) + 1)
            job, user, at, host, session, batch, *labels, place, _ = row
            if (made := seconds(at)) is not None:
                work = Work(job, job, made, [place], owner=_owner(user, host, " ".join(labels)))
                jobs[job] = work._replace(session=int(session), has_client=batch == "0")
        return list(jobs.values())


class GridEngine(Queue):
    """A job is tied both to where it runs and to where it was submitted. There is no session."""

    program, cancel_program = "qstat", "qdel"

    async def listing(self, since: float, deadline: Deadline) -> list[Work]:
        listing = await self._ask(["-u", _user_name(), "-s", "prs", "-xml"], deadline)
        jobs: list[Work] = []
        for batch in batches(sorted(set(re.findall(r"<JB_job_number>(\d+)", listing)))):
            patience = self.reactor.after(limits.SCHEDULER_ANSWERS_WITHIN)
            details = await self._ask(["-j", ",".join(batch)], patience)
            jobs += _grid_engine_jobs(details)
        return jobs

    async def listing_of_others(self, deadline: Deadline) -> list[Work]:
        jobs = _grid_engine_jobs(await self._ask(["-j", "*"], deadline))
        return [job for job in jobs if job.owner == _ANOTHER_USERS]


def _user_name() -> str:
    import pwd

    return pwd.getpwuid(os.geteuid()).pw_name


def _grid_engine_jobs(details: str) -> Iterator[Work]:
    for text in re.split(r"^(?=job_number:)", details, flags=re.M)[1:]:
        facts = dict(re.findall(r"^(\w+): *(.*?) *$", text, re.M))
        job, made = facts["job_number"], seconds(facts.get("submission_time", ""))
        places = [facts[name] for name in ("cwd", "sge_o_workdir") if name in facts]
        description = f"{facts['job_name']} {facts.get('context')}"
        owner = _owner(facts.get("uid", system.user()), facts.get("sge_o_host", ""), description)
        yield Work(job, job, made or 0, places, owner=owner)


def _owner(user: str, host: str, description: str) -> str | None:
    if user != system.user():
        return _ANOTHER_USERS
    if _OUR_MARK.search(description):
        return "it has a run's label"
    is_here = short_host(host) == short_host(socket.gethostname())
    return None if is_here else f"it was submitted from {host}"


class Jobs(Resource):
    """Jobs that are proved a step's. An older job with one of their ids is another's."""

    last_resort = "cancel"

    def __init__(self, queue: Queue, ids: Collection[str], since: float) -> None:
        super().__init__(queue.kind, ", ".join(sorted(ids)))
        self.count = len(ids)
        self._queue = queue
        self._reactor = queue.reactor
        self._ids = ids
        self._since = since
        self._listed: list[str] = []

    async def _look(self) -> list[str]:
        patience = self._reactor.after(limits.SCHEDULER_ANSWERS_WITHIN)
        jobs = await self._queue.listing(self._since, patience)
        self._listed = [job.id for job in jobs if job.id in self._ids and job.made >= self._since]
        return self._listed

    async def _cancel(self) -> None:
        self.note(self._queue.cancel_program)
        await self._queue.cancel(self._listed, self._reactor.after(limits.SCHEDULER_ANSWERS_WITHIN))

    async def notify(self, grace: Deadline) -> bool:
        await self._cancel()
        return True

    async def terminate(self, deadline: Deadline) -> None:
        if await self._look():
            await self._cancel()

    async def wait_gone(self, deadline: Deadline) -> bool:
        while await self._look():
            if self._reactor.passed(deadline):
                return False
            await self._reactor.pause(_POLL_EVERY, deadline)
        return True
