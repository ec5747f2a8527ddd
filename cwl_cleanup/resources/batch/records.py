"""A batch job's record, and what proves that a listed job is the one that it stands for.

The leader writes the record. Its warden, `reap` or a follow-up job judges by it.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Literal, TypedDict, cast

from ...core.records import Argv, QueuedStep, ResourceRecord
from .. import endpoint_fingerprint
from .schedulers import SCHEDULERS, labels
from .schedulers.interface import QueuedJob

KIND = "batch-job"

_TOILS_NAME = r"toil_job_\d+(_.*)?"
# The controller has its own clock, a submit command may be slow, and LSF gives only the minute.
_SUBMITTED_WITHIN = 120.0

Ownership = Literal["ours", "another's", "unproved"]


class WorkerContact(TypedDict):
    """The command that asks a dead leader's workers to stop, and this job's number and name."""

    argv: Argv
    number: int
    job: str


class _Additions(TypedDict, total=False):
    label: str | None
    name: str | None
    submitted: float
    address: list[str]
    identity: str | None
    worker: WorkerContact
    is_silent: bool
    timed_out: bool


class BatchJobRecord(ResourceRecord, _Additions):
    """`site` is the scheduler's endpoint fingerprint, and `address` is as in `Submission`.

    `identity` is what the cluster said that it is. It counts for more than `site`.
    While the job is being submitted it has no `id`, and `receipt` is the file that will hold it.
    `is_silent` says that its worker may have started, and has not acknowledged.
    `timed_out` says that its submit command failed for want of an answer, and gave no id.
    """

    scheduler: str
    site: str
    id: str | None
    receipt: str | None


def new_record(scheduler: str, job: str | None, receipt: str | None = None) -> BatchJobRecord:
    """In the leader: a job on whichever cluster this process's environment selects."""
    variables = SCHEDULERS[scheduler].variables if scheduler in SCHEDULERS else ()
    site = endpoint_fingerprint.compute(variables)
    return {"kind": KIND, "scheduler": scheduler, "site": site, "id": job, "receipt": receipt}


def queued_steps(records: Iterable[ResourceRecord]) -> list[QueuedStep]:
    """The batch jobs among these records, which must be well-formed, as `ps` shows them."""
    jobs = (cast(BatchJobRecord, record) for record in records if record["kind"] == KIND)
    return [
        {
            "scheduler": j["scheduler"],
            "id": j["id"],
            "step": j["worker"]["job"] if "worker" in j else None,
        }
        for j in jobs
    ]


def labels_of(job: QueuedJob) -> list[str]:
    """Its field as a whole, which is all that Kubernetes has, and each label of ours in that."""
    return [job.label, *labels.found_in(job.label)] if job.label else []


def ownership(record: BatchJobRecord, job: QueuedJob, has_its_id: bool) -> Ownership:
    """An id alone is no proof, because ids come round, and start anew with a controller's state."""
    if record.get("label") in labels_of(job):
        return "ours"
    has_another_label = bool(labels.found_in(job.label))
    name, submitted = record.get("name"), record.get("submitted")
    has_name = job.name == name if name else bool(re.fullmatch(_TOILS_NAME, job.name))
    is_in_time = None
    if submitted is not None and job.submitted is not None:
        is_in_time = abs(job.submitted - submitted) <= _SUBMITTED_WITHIN
    if not has_its_id:
        # Two runs of one workflow give their jobs the same names, perhaps in the same minute. And a
        # site may have replaced our label.
        return "unproved" if has_name and is_in_time and not has_another_label else "another's"
    if has_name and is_in_time:
        # What a site adds can make our label read as another.
        label = record.get("label")
        is_spoilt = label and label in (job.label or "")
        return "unproved" if has_another_label and not is_spoilt else "ours"
    if has_another_label:
        return "another's"
    # One of the two may have changed: a user can rename a job, and a requeue resets its time.
    return "another's" if not has_name and is_in_time is False else "unproved"
