"""Every kind of registered resource, for the warden and the commands.

To add one, write its file beside this one, and give it a line in `KINDS`.
"""

from __future__ import annotations

from typing import Any

from ..core.records import ResourceRecord
from ..core.validation import Malformed, validate
from . import epilogues
from .batch import jobs as batch_jobs
from .files import deliveries, directories, scratch, secret_files
from .interface import ResourceKind
from .processes import workers

KINDS: dict[str, ResourceKind[Any]] = {
    "batch-job": batch_jobs.BatchJobKind(),
    "worker": workers.WorkerKind(),
    "secret-file": secret_files.SecretFileKind(),
    "scratch": scratch.ScratchKind(),
    "delivery": deliveries.DeliveryKind(),
    "directory": directories.DirectoryKind(),
    "epilogue": epilogues.EpilogueKind(),
}
"""By the `kind` that their records store."""
_EARLIER_DRAFTS = deliveries.EarlierDraftKind()


def kind_of(record: ResourceRecord) -> ResourceKind[Any]:
    """The kind that may be given this record. Raises Malformed if there is none."""
    kind = KINDS.get(record["kind"])
    if kind is None:
        raise Malformed("this release does not know that kind of resource")
    validate(record, kind.record_type)
    return _EARLIER_DRAFTS if _EARLIER_DRAFTS.takes(record) else kind
