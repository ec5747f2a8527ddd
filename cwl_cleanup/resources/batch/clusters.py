"""Whether the cluster that the warden or `reap` reaches is the one that took a job.

Another cluster would not list that job, and that would look like proof that it is gone.
"""

from __future__ import annotations

import os

from ...core.loop import Deadline
from ...system.reactor import Reactor
from .. import endpoint_fingerprint
from .records import BatchJobRecord
from .schedulers.interface import Scheduler


async def require_same(
    scheduler: Scheduler, record: BatchJobRecord, reactor: Reactor, deadline: Deadline
) -> None:
    """Raises LookupError unless it is. The variables count only if it does not say what it is."""
    recorded, variables = record.get("identity"), scheduler.variables
    if not recorded and record["site"] == endpoint_fingerprint.compute(variables):
        return
    description = await scheduler.describe_cluster(reactor, deadline)
    identity = scheduler.identity_in(description)
    if recorded and identity:
        if identity != recorded:
            raise LookupError(f"run `cwl-cleanup reap` on the cluster {recorded}, not {identity}")
        return
    # The run may have been inside a job, where the scheduler spells out what we have by default.
    as_in_a_job = {**scheduler.defaults_set_in_jobs(description), **os.environ}
    if record["site"] != endpoint_fingerprint.compute(variables, as_in_a_job):
        endpoint_fingerprint.require_same(record["site"], variables)
