"""The Slurm job of an `sbatch` that is running in a step, in whichever process ends that step.

A job is proved the step's if the client's memory holds its id as the client printed it, and the
queue says that this user submitted it from the client's session, after the client started.
"""

from __future__ import annotations

import itertools
import os
import re
import time
from collections.abc import Callable, Mapping

from ...core.loop import Deadline
from ...core.records import SubmissionRecord
from ...system import system
from ...system.interface import Process
from ...system.reactor import Reactor
from .. import endpoint_fingerprint
from ..interface import StepResource

PROGRAM = "sbatch"

_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS")
"""They select the cluster. Records store a checksum of their values, so this list cannot change."""
_SENTENCE = b"Submitted batch job "
# With --parsable the id stands alone, at the start of the output buffer.
_PRINTED = re.compile(rb"(?:Submitted batch job |\0)(\d+)(?:(?: on cluster |;)([-\w.]+))?\n")
_CLOCKS_AGREE_WITHIN = 2.0
_POLL_EVERY = 0.5


def describe(record: SubmissionRecord) -> str:
    """A few words for `ps` and the report."""
    return f"{', '.join(record['printed'])} of the tool's {PROGRAM}".strip()


def look_at(client: Process, env: Mapping[str, str]) -> SubmissionRecord | None:
    """What a running `sbatch` has submitted. None if it has exited. Call it before any signal."""
    import shutil  # Here, because it would add 3 ms to the start of every warden.

    try:
        session = os.getsid(client.pid)
    except OSError:
        return None
    argv = system.command_line(client)
    if not argv:
        return None
    needles = [_SENTENCE]
    if any(word.startswith("--pars") for word in argv):
        needles += (b"\0%d" % digit for digit in range(1, 10))
    matches = [m for m in map(_PRINTED.match, system.memory_holds(client, needles, 80) or ()) if m]
    sentences = [match for match in matches if match[0].startswith(_SENTENCE)]
    printed = sentences or matches
    clusters = [match[2].decode() for match in printed if match[2]] or _clusters_named(argv)
    # The other commands are beside it, which a later `reap` may not have on its PATH.
    path = shutil.which(argv[0], path=env.get("PATH"))
    return {
        "commands": os.path.dirname(path) if path and os.path.isabs(path) else "",
        "site": endpoint_fingerprint.compute(_VARIABLES, env),
        "cluster": clusters[0] if clusters else None,
        "client": list(client.identity),
        "session": session,
        "lifetime": {"since": system.started_at(client), "until": time.time()},
        "printed": sorted({match[1].decode() for match in printed}),
        "is_certain": bool(sentences),
    }


def _clusters_named(argv: list[str]) -> list[str]:
    words = [part for word in argv for part in re.split(r"(?<=^-M)(?=.)|=", word, maxsplit=1)]
    return [b for a, b in itertools.pairwise(words) if a in ("-M", "--cluster", "--clusters")]


class SubmittedJob(StepResource):
    """It cancels the job that is proved the step's. One that only may be is unconfirmed."""

    last_resort = "cancel"

    def __init__(
        self,
        reactor: Reactor,
        record: SubmissionRecord,
        env: Mapping[str, str] | None,
        save: Callable[[], None],
    ) -> None:
        super().__init__("batch-job", describe(record))
        self.count = 0
        self._reactor = reactor
        self._record = record
        self._save = save
        self._env = os.environ if env is None else env
        self._ours: set[str] = set()
        self._unproved: set[str] = set()

    async def _call(self, program: str, *words: str) -> list[str]:
        endpoint_fingerprint.require_same(self._record["site"], _VARIABLES, self._env)
        # A user's own defaults for these commands could hide the job.
        env = {k: v for k, v in self._env.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}
        cluster = [f"--clusters={self._record['cluster']}"] if self._record["cluster"] else []
        beside = os.path.join(self._record["commands"], program)
        result = await self._reactor.call(
            [beside if os.path.exists(beside) else program, *cluster, *words],
            self._reactor.after(self.confirm_within),
            {**env, "SLURM_TIME_FORMAT": "%s"},
        )
        if result.status != 0 and program == "squeue":
            raise OSError(f"`squeue` failed: {result.errors}")
        return result.output.splitlines()

    async def _look(self) -> None:
        record, lifetime = self._record, self._record["lifetime"]
        columns = "--Format=ArrayJobID:30,AllocSID:30,SubmitTime:30"
        lines = await self._call(
            "squeue", "--noheader", "--all", f"--user={system.user()}", columns
        )
        rows = [line.split() for line in lines if line.strip() and not line.startswith("CLUSTER:")]
        fitting = {
            job: float(at)
            for job, session, at in rows
            if session == str(record["session"])
            and float(at) >= lifetime["since"] - _CLOCKS_AGREE_WITHIN
        }
        proved = fitting.keys() & record["printed"]
        if len(proved) > 1:  # A client submits one job, so some number is there by chance.
            proved = set()
        if proved:
            self.name, self.count = ", ".join(sorted(proved)), len(proved)
            if not record["is_certain"]:
                record["printed"], record["is_certain"] = sorted(proved), True
                self._save()
        self._ours = proved
        if record["is_certain"]:
            self._unproved = {row[0] for row in rows}.intersection(record["printed"]) - proved
        else:
            latest = lifetime["until"] + _CLOCKS_AGREE_WITHIN
            self._unproved = {job for job, at in fitting.items() if at <= latest}

    async def _cancel(self) -> bool:
        if self._ours:
            self.note("scancel")
            await self._call("scancel", *sorted(self._ours))
        return bool(self._ours)

    async def notify(self, grace: Deadline) -> bool:
        return await self._cancel() or not self._unproved

    async def terminate(self, deadline: Deadline) -> None:
        await self._look()
        await self._cancel()

    async def wait_gone(self, deadline: Deadline) -> bool:
        # Until it has exited, a client that has printed nothing may yet submit.
        client = None if self._record["is_certain"] else system.find(self._record["client"])
        if client and not await self._reactor.wait_exit(client, deadline):
            await self._look()
            return False
        if client:
            self._record["lifetime"]["until"] = time.time()
        while True:
            await self._look()
            self.detail = None
            if not (self._ours or self._unproved):
                return True
            if self._unproved:
                self.name = ", ".join(sorted(self._ours | self._unproved))
                self.detail = f"it may be the job of the step's {PROGRAM}, but that is not proved"
            if self._reactor.passed(deadline):
                return False
            await self._reactor.pause(_POLL_EVERY, deadline)
