"""Slurm's commands as one client would reach them, for whichever process ends that client's work.

A tool may have its own PATH and variables, so nothing here comes from this process's environment.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ....core.loop import Deadline
from ....core.text import short_host
from ....system import system
from ....system.interface import Result
from ....system.reactor import Reactor
from .command_line import SEPARATOR, fields, seconds
from .interface import SchedulerError

MISLEADING_VARIABLES = ("SQUEUE_", "SCANCEL_", "SCONTROL_", "SINFO_")
"""Prefixes of the variables with which users change what the commands show or do."""

_JOB_COLUMNS = ("JobID", "State", "BatchFlag", "AllocNodes", "AllocSID", "SubmitTime", "WorkDir")
# With every field that we need before the step's name or after it, the name can hold anything.
_STEP = re.compile(
    r"^StepId=(?P<job>\S+)\.(?P<number>\w+)\S* UserId=(?P<user>\d+) StartTime=(?P<started>\d+)"
    r" .*? NodeList=(?P<nodes>\S*) .* SrunHost:Pid=(?P<host>\S*):(?P<pid>\d+)",
    re.M,
)


class Allocation(NamedTuple):
    """One of this user's unfinished jobs. `host` and `session` are those of its submit command."""

    id: str
    state: str
    is_batch: bool
    host: str
    session: str
    submitted: float
    directory: str


class JobStep(NamedTuple):
    """Tasks that an `srun` of this user has launched. Slurm lists them until they have exited."""

    id: str
    job: str
    started: float
    nodes: str
    host: str
    pid: int


class SlurmCommands:
    """Each method raises OSError if its command cannot start, or has not ended by the deadline."""

    def __init__(
        self,
        reactor: Reactor,
        env: Mapping[str, str],
        directory: str = "",
        cluster: str | None = None,
    ) -> None:
        """`directory` is where the client was found, which a later `reap` may not have on PATH."""
        self._reactor = reactor
        self._env = {k: v for k, v in env.items() if not k.startswith(MISLEADING_VARIABLES)}
        self._env.update(SLURM_TIME_FORMAT="%s", LC_ALL="C")
        self._directory = directory
        self._address = [f"--clusters={cluster}"] if cluster else []

    async def call(self, argv: Sequence[str], deadline: Deadline) -> Result:
        """Run one of Slurm's commands on that cluster."""
        beside = os.path.join(self._directory, argv[0])
        program = beside if self._directory and os.path.exists(beside) else argv[0]
        return await self._reactor.call([program, *self._address, *argv[1:]], deadline, self._env)

    async def ask(self, argv: Sequence[str], deadline: Deadline) -> str:
        """Its output. Raises SchedulerError if it fails."""
        result = await self.call(argv, deadline)
        if result.status != 0:
            raise SchedulerError(f"`{argv[0]}` failed: {result.errors}")
        return result.output

    async def allocations(self, deadline: Deadline) -> list[Allocation]:
        """Those in hidden partitions too."""
        columns = ",".join(f"{name}:{SEPARATOR}" for name in _JOB_COLUMNS)
        argv = ["squeue", "--noheader", "--all", f"--user={system.user()}", f"--Format={columns}"]
        lines = (await self.ask(argv, deadline)).split("\n")
        rows = (fields(line, len(_JOB_COLUMNS) + 1) for line in lines)
        return [
            Allocation(job, state, batch != "0", host, session, submitted, directory)
            for job, state, batch, host, session, at, directory, _ in rows
            if (submitted := seconds(at)) is not None
        ]

    async def steps(self, deadline: Deadline) -> list[JobStep]:
        """Not those that still wait to be launched, nor a job's own script or extern step."""
        output = await self.ask(["scontrol", "--all", "--oneliner", "show", "step"], deadline)
        return [
            JobStep(
                f"{each['job']}.{each['number']}",
                each["job"],
                float(each["started"]),
                each["nodes"],
                short_host(each["host"]),
                int(each["pid"]),
            )
            for each in _STEP.finditer(output)
            if each["user"] == system.user() and each["number"] not in ("batch", "extern")
        ]

    async def identity(self, deadline: Deadline) -> str | None:
        """What the cluster says that it is."""
        return identity_in((await self.call(IDENTITY_COMMAND, deadline)).output)


IDENTITY_COMMAND = ("scontrol", "show", "config")


def setting(configuration: str, name: str) -> str | None:
    """One value in the output of `IDENTITY_COMMAND`."""
    found = re.search(rf"^{re.escape(name)} *= (.*)$", configuration, re.M)
    return found[1] if found else None


def identity_in(configuration: str) -> str | None:
    """Many clusters keep a default name, so the controller's host is part of it."""
    name, host = (setting(configuration, key) for key in ("ClusterName", "SlurmctldHost[0]"))
    return f"{name} at {host}" if name and host else None
