"""The Slurm job of an `sbatch` that is running in a step, in whichever process ends that step.

The job need not be tied to the step's directories, and some steps have none. It is proved the
step's if the client's memory holds the sentence that announces it, and it is no older than that.
"""

from __future__ import annotations

import os
import re
import time
from collections.abc import Mapping

from ...core import limits
from ...core.loop import Deadline
from ...core.records import SubmissionRecord
from ...system import system
from ...system.interface import Process
from ...system.reactor import Reactor
from .. import endpoint_fingerprint
from . import routes
from .jobs import Jobs, Slurm

PROGRAM = "sbatch"

_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS")
"""They select the cluster. Records store a checksum of their values, so this list cannot change."""
_SENTENCE = b"Submitted batch job "
_PRINTED = re.compile(_SENTENCE + rb"(\d+)(?: on cluster ([-\w.]+))?\n")


def describe(record: SubmissionRecord) -> str:
    """A few words for `ps` and the report."""
    return f"{', '.join(record['printed'])} of the tool's {PROGRAM}".strip()


def look_at(client: Process, env: Mapping[str, str]) -> SubmissionRecord | None:
    """What a running `sbatch` has announced, if anything. Call it before any signal."""
    import shutil  # Here, because it would add 3 ms to the start of every warden.

    argv = system.command_line(client)
    found = map(_PRINTED.match, system.memory_holds(client, [_SENTENCE], 80) or ())
    printed = {match.groups() for match in found if match}
    if not argv or len(printed) != 1:
        return None
    job, cluster = printed.pop()
    # The other commands are beside it, which a later `reap` may not have on its PATH.
    path = shutil.which(argv[0], path=env.get("PATH"))
    return {
        "commands": os.path.dirname(path) if path and os.path.isabs(path) else "",
        "site": endpoint_fingerprint.compute(_VARIABLES, env),
        "cluster": cluster.decode() if cluster else None,
        "client": list(client.identity),
        "session": client.session,
        "lifetime": {"since": system.started_at(client), "until": time.time()},
        "printed": [job.decode()],
        "is_certain": True,
    }


class SubmittedJob(Jobs):
    """Only for a record that `is_certain`. An earlier release also stored guesses."""

    def __init__(
        self, reactor: Reactor, record: SubmissionRecord, env: Mapping[str, str] | None
    ) -> None:
        self._site = record["site"]
        envs = routes.as_in_a_job(os.environ if env is None else env)
        same = (e for e in envs if endpoint_fingerprint.compute(_VARIABLES, e) == self._site)
        self._env = next(same, envs[0])
        address = [f"--clusters={record['cluster']}"] if record["cluster"] else []
        queue = Slurm(reactor, os.path.join(record["commands"], PROGRAM), self._env, address)
        super().__init__(queue, record["printed"], record["lifetime"]["since"] - limits.MARGIN)

    async def terminate(self, deadline: Deadline) -> None:
        endpoint_fingerprint.require_same(self._site, _VARIABLES, self._env)
        await super().terminate(deadline)

    async def wait_gone(self, deadline: Deadline) -> bool:
        endpoint_fingerprint.require_same(self._site, _VARIABLES, self._env)
        return await super().wait_gone(deadline)
