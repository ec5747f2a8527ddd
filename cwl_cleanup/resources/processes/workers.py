"""Toil workers on the leader's own machine. The leader's warden ends them, or `reap` does."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ...core.records import ResourceRecord, StoredIdentity
from ...core.settings import Settings
from ...core.states import Resource
from ...core.steps import StepSpec
from ...system import system
from ...system.interface import Traces
from ..interface import Phase, ResourceKind, TeardownContext
from .tree import Processes


class WorkerRecord(ResourceRecord):
    """The job's name, and the process that Toil started for it."""

    name: str
    process: StoredIdentity


class WorkerKind(ResourceKind[WorkerRecord]):
    """A worker is no descendant of the warden, so its recorded identity is what proves it ours."""

    record_type = WorkerRecord
    phase = Phase.WORK
    is_shown_by_ps = False  # Its job is a run of its own there.

    def load(
        self, records: Mapping[str, WorkerRecord], context: TeardownContext
    ) -> Iterator[Resource]:
        for key, record in records.items():
            step = StepSpec.helper(Settings(), "worker").to_record(0, record["name"])
            tree = system.orphaned_tree(context.reactor, Traces([record["process"]]))
            yield Processes(context.reactor, tree, step, is_last=False, keys=[key])

    def describe(self, record: WorkerRecord) -> str:
        return f"worker of job {record['name']} (pid {record['process'][0]})"
