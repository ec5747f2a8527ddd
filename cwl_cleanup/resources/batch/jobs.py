"""The kind of resource for jobs in a scheduler's queue. The leader's warden ends them, or `reap`.

`records` says which jobs are ours, `queue` ends them, and `schedulers/` knows each
scheduler's commands.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from ...core.loop import Deadline
from ...core.states import Resource
from ...core.text import listed
from ...system.deletion import Proof, delete
from ..interface import Phase, ResourceKind, TeardownContext, Unprovable
from .queue import UNKNOWN_ID, BatchJobs
from .records import KIND, BatchJobRecord, new_record
from .schedulers import SCHEDULERS, receipts

__all__ = ["KIND", "BatchJobKind", "BatchJobRecord", "new_record"]


class BatchJobKind(ResourceKind[BatchJobRecord]):
    """Groups the jobs by cluster, so that a thousand of them cost a few calls."""

    record_type = BatchJobRecord
    phase = Phase.WORK

    def load(
        self, records: Mapping[str, BatchJobRecord], context: TeardownContext
    ) -> Iterator[Resource]:
        clusters: defaultdict[tuple[str, ...], dict[str, BatchJobRecord]] = defaultdict(dict)
        for key, stored in records.items():
            record, receipt = stored.copy(), stored["receipt"] or ""
            record["id"] = record["id"] or receipts.job_id(receipt)
            if "submitted" not in record and (written := context.recorded_at(key)):
                record["submitted"] = written  # The first release wrote it as it submitted the job.
            is_known = record["scheduler"] in SCHEDULERS  # If not, its receipts may differ too.
            if record["id"] or record.get("label") or record.get("name") or not is_known:
                site = record.get("identity") or record["site"]
                cluster = record["scheduler"], site, *record.get("address", ())
                clusters[cluster][key] = record
            elif receipts.was_cut_short(receipt):
                yield _LostJob(key)
            else:
                yield _NeverSubmitted(key)
        for (name, _, *address), jobs in clusters.items():
            if name in SCHEDULERS:
                yield BatchJobs(context, SCHEDULERS[name], address, jobs)
            else:
                why = f"this release cannot ask the scheduler {name}; look in its queue"
                ids = listed((job["id"] or UNKNOWN_ID for job in jobs.values()), most=20)
                yield Unprovable(KIND, ids, jobs.keys(), why)

    def describe(self, record: BatchJobRecord) -> str:
        return f"{record['scheduler']} job {record['id'] or '(being submitted)'}"

    def must_wait_for_steps(self, record: BatchJobRecord) -> bool:
        return record["id"] is None  # Its submit command is a step.

    def on_release(self, record: BatchJobRecord) -> None:
        if record["receipt"]:
            delete(record["receipt"], Proof.OWN_FILE)


class _LostJob(Unprovable):
    """Its submit command was killed, and it has no label or name. No later try can end it."""

    def __init__(self, key: str) -> None:
        why = "its submit command never answered; look in the scheduler's queue"
        super().__init__(KIND, UNKNOWN_ID, [key], why)

    def remaining(self) -> Collection[str]:
        return ()


class _NeverSubmitted(Resource):
    """Its receipt shows that the submit command never ran, or that it gave no job."""

    def __init__(self, key: str) -> None:
        super().__init__(KIND, "never submitted", [key])
        self.count = 0

    async def terminate(self, deadline: Deadline) -> None:
        pass

    async def wait_gone(self, deadline: Deadline) -> bool:
        return True
