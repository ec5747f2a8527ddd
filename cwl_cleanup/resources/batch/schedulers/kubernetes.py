"""Kubernetes, for the warden and `reap`. Its client library runs in a helper process."""

from __future__ import annotations

import json
from collections.abc import Sequence

from ....core.loop import Deadline
from ....system.reactor import Reactor
from .interface import Query, QueuedJob, Scheduler, SchedulerError

_CLIENT = "cwl_cleanup.resources.batch.schedulers.kubernetes_client"


class Kubernetes(Scheduler):
    """A job is a Job with its pods. Its name holds the UUID of Toil's run, so it is its own label.

    The address is the leader's Python, which has the library, and the helper's first arguments.
    """

    toil_batch_system = "KubernetesBatchSystem"
    cancel_action = "delete"
    variables = ()  # The helper compares the API server's own address.

    async def listing(self, query: Query, reactor: Reactor, deadline: Deadline) -> list[QueuedJob]:
        found = json.loads(await _call(query.address, "list", [], reactor, deadline))
        return [QueuedJob(name, state, name, name, None) for name, state in found.items()]

    async def cancel(
        self,
        jobs: Sequence[QueuedJob],
        address: Sequence[str],
        reactor: Reactor,
        deadline: Deadline,
    ) -> None:
        await _call(address, "delete", [job.id for job in jobs], reactor, deadline)


async def _call(
    address: Sequence[str], action: str, names: list[str], reactor: Reactor, deadline: Deadline
) -> str:
    argv = [address[0], "-m", _CLIENT, *address[1:], action]
    try:
        result = await reactor.call(argv, deadline, feed=json.dumps(names).encode())
    except TimeoutError:
        raise TimeoutError("the Kubernetes API server did not answer in time") from None
    if result.status != 0:
        raise SchedulerError(f"Kubernetes: {result.errors.splitlines()[-1:] or result.status}")
    return result.output
