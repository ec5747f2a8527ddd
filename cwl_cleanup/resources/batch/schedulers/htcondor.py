"""HTCondor, for the leader, the warden and `reap`. Its Python bindings run in a helper process."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Sequence
from typing import Any

from ....core.loop import Deadline
from ....system.reactor import Reactor
from .command_line import CommandLineScheduler, fields, seconds
from .interface import Query, QueuedJob, SchedulerError, Submission

_CLIENT = "cwl_cleanup.resources.batch.schedulers.htcondor_client"
_ATTRIBUTE = "CwlCleanup"
_COLUMNS = ("ClusterId", "JobStatus", "QDate", "ToilJobID", _ATTRIBUTE)
_IDLE, _REMOVED, _HELD = "1", "3", "5"


class HtCondor(CommandLineScheduler):
    """The label is an attribute. Each of Toil's jobs is a cluster, and is known by that id.

    Toil needs only the bindings, so the commands may be missing. The address is the leader's Python
    and the helper's last arguments. In the records of earlier releases it is the commands' options.
    """

    toil_batch_system = "HTCondorBatchSystem"
    cancel_action = "condor_rm"
    listing_lags_by = 0.0  # The schedd itself answers.

    def label(self, request: Any, label: str) -> Submission:
        """`request` is an `htcondor.Submit`, which is changed in place."""
        request[f"MY.{_ATTRIBUTE}"] = f'"{label}"'
        # HTCondor sends TERM to a job's first process only, and kills the rest when it has gone.
        request["arguments"] = request["arguments"].replace("-c '", "-c 'exec ", 1)
        pool, name = (os.environ.get(f"TOIL_HTCONDOR_{part}") for part in ("COLLECTOR", "SCHEDD"))
        schedd = [pool, name] if pool and name else []  # Toil needs both too.
        return Submission(request, None, True, [sys.executable, *schedd])

    async def listing(self, query: Query, reactor: Reactor, deadline: Deadline) -> list[QueuedJob]:
        if _is_for_commands(query.address):
            argv = ["condor_q", *query.address, "-af:t", *_COLUMNS]
            output = await self.ask(argv, reactor, deadline)
        else:
            output = await _call(query.address, "list", _COLUMNS, reactor, deadline)
        jobs = []
        for line in output.splitlines():
            number, state, submitted, toil_id, label = fields(line, len(_COLUMNS), "\t")
            name = f"toil_job_{toil_id}" if toil_id.isdecimal() else ""
            job = QueuedJob(number, "running", name, label, seconds(submitted))
            # Toil has a completed job stay in the queue, so that one has to be removed too.
            if state in (_IDLE, _HELD):
                jobs.append(job._replace(state="waiting"))
            elif self.is_id(number):
                jobs.append(job._replace(state="ending") if state == _REMOVED else job)
        return jobs

    async def cancel(
        self,
        jobs: Sequence[QueuedJob],
        address: Sequence[str],
        reactor: Reactor,
        deadline: Deadline,
    ) -> None:
        if _is_for_commands(address):
            await super().cancel(jobs, address, reactor, deadline)
        else:
            await _call(address, "remove", [job.id for job in jobs], reactor, deadline)


def _is_for_commands(address: Sequence[str]) -> bool:
    return not address or address[0] == "-pool"


async def _call(
    address: Sequence[str], action: str, words: Sequence[str], reactor: Reactor, deadline: Deadline
) -> str:
    argv = [address[0], "-m", _CLIENT, action, *address[1:]]
    try:
        result = await reactor.call(argv, deadline, feed=json.dumps(words).encode())
    except TimeoutError:
        raise TimeoutError("HTCondor's schedd did not answer in time") from None
    if result.status != 0:
        last_line = result.errors.rpartition("\n")[2]
        raise SchedulerError(f"HTCondor: {last_line or result.status}")
    return result.output
