"""Ending a run's registered resources, phase by phase. The warden does this, or `reap` does."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterable
from typing import Any

from ..core import verdict
from ..core.loop import Deadline
from ..core.records import ResourceEntry, ResourceRecord
from ..core.states import Resource, end
from ..core.validation import Malformed
from ..resources.interface import Phase, ResourceKind, TeardownContext, Unprovable
from ..resources.kinds import KINDS, kind_of
from ..system import system
from ..system.registry import RunFolder

# These are not registered, and may be using a directory just as a batch job may. A "run" is one
# whose entries could not all be read.
_OTHER_WORK = ("process", "container", "job", "run")


class RunResources:
    """The run's registered resources. Use it from the event loop only.

    Each is tried once. One that cannot be proved gone, whatever the reason, becomes an unconfirmed
    finding and keeps its record. It never stops the others.
    """

    def __init__(self, folder: RunFolder, context: TeardownContext) -> None:
        self._records: dict[str, ResourceRecord] = {}
        self._folder = folder
        self._context = context._replace(
            is_work_gone=lambda: not self._may_have_work(),
            can_wait_for_reap=lambda: folder.has_stored_all,
            recorded_at=self._recorded_at,
        )
        self._tried: set[str] = set()
        self._stale: set[str] = set()
        """The keys that were released, but whose files could not be removed."""

    def register(self, key: str, record: ResourceRecord) -> None:
        """Add the record, or replace the one with that key."""
        self._records[key] = record
        self._tried.discard(key)
        entry: ResourceEntry = {"resource": record}
        self._folder.write(f"resource-{key}", entry)

    def release(self, key: str) -> None:
        """Forget the record without ending anything."""
        if record := self._records.pop(key, None):
            self._tried.discard(key)
            if not self._folder.remove(f"resource-{key}"):
                self._stale.add(key)
            if kind := _kind_if_known(record):
                try:
                    kind.on_release(record)
                except OSError as error:
                    self._folder.on_error(str(error))

    def records(self) -> Iterable[ResourceRecord]:
        """Those that are registered now."""
        return self._records.values()

    def read_folder(self) -> None:
        """Take on the records that are on disk and that this process did not write."""
        for key, record in self._folder.resources().items():
            if key not in self._stale:
                self._records.setdefault(key, record)

    async def end_now(self, keys: list[str], grace: Deadline) -> list[str]:
        """End these while the run goes on. Returns the keys of those that are not proved gone."""
        return await self._end_together(keys, grace, self._context._replace(leader_has_asked=True))

    async def _end_together(
        self, keys: list[str], grace: Deadline, context: TeardownContext
    ) -> list[str]:
        resources = self._load(keys, context)
        await self._context.reactor.together(self._end(resource, grace) for resource in resources)
        doubtful = {key for r in resources if r.state != "gone" for key in r.remaining() or r.keys}
        return [key for key in keys if key in doubtful or key in self._records]

    async def end_work(self, steps: Coroutine[Any, Any, object], grace: Deadline) -> None:
        """End all that runs, side by side with the `steps`."""

        async def end_steps_then_the_rest() -> None:
            try:
                await steps
            finally:
                await self._end_together(self._keys(Phase.WORK), grace, self._context)

        ready = self._keys(Phase.WORK, lambda kind, record: not kind.must_wait_for_steps(record))
        at_once = self._end_together(ready, grace, self._context)
        await self._context.reactor.together([at_once, end_steps_then_the_rest()])

    async def end_rest(self) -> None:
        """After `end_work`: name the records that no kind can take, and run the later phases."""
        await self._end_each([k for k, r in self._records.items() if not _kind_if_known(r)])
        await self._end_each(self._keys(Phase.SECRETS))
        await self._end_each(self._keys(Phase.OUTPUTS))
        if not self._may_have_work():
            await self._end_each(self._keys(Phase.STORAGE))

    async def end_last(self) -> None:
        """Run what needs the report, once all other findings are in."""
        await self._end_each(self._keys(Phase.LAST))

    def _may_have_work(self) -> bool:
        work = {*_OTHER_WORK, *(name for name, kind in KINDS.items() if kind.phase is Phase.WORK)}
        return any(o["kind"] in work for o in verdict.unproved(self._context.findings.resources))

    def _keys(
        self, phase: Phase, test: Callable[[ResourceKind[Any], Any], bool] = lambda *_: True
    ) -> list[str]:
        kinds = ((key, record, _kind_if_known(record)) for key, record in self._records.items())
        return [key for key, r, kind in kinds if kind and kind.phase is phase and test(kind, r)]

    async def _end_each(self, keys: list[str]) -> None:
        for resource in self._load(keys, self._context):
            await self._end(resource, self._context.reactor.after(0))

    async def _end(self, resource: Resource, grace: Deadline) -> None:
        await end(resource, self._context.reactor, grace)
        if resource.count or resource.state != "gone":
            self._context.findings.resources.append(
                resource.outcome(system.host_identity()["host"])
            )
        for key in set(resource.keys) - set(resource.remaining()):
            self.release(key)

    def _load(self, keys: Iterable[str], context: TeardownContext) -> list[Resource]:
        resources: list[Resource] = []
        by_kind: defaultdict[ResourceKind[Any], dict[str, ResourceRecord]] = defaultdict(dict)
        for key in keys:
            if key in self._records and key not in self._tried:
                self._tried.add(key)
                try:
                    by_kind[kind_of(self._records[key])][key] = self._records[key]
                except Malformed as error:
                    resources.append(self._unprovable(key, str(error)))
        for kind, records in by_kind.items():
            resources += self._load_kind(kind, records, context)
        return resources

    def _load_kind(
        self, kind: ResourceKind[Any], records: dict[str, ResourceRecord], context: TeardownContext
    ) -> list[Resource]:
        try:
            resources = list(kind.load(records, context))
        except Exception as error:
            if len(records) == 1:
                return [self._unprovable(key, repr(error)) for key in records]
            # Only the record that is at fault may be left unconfirmed.
            return [
                r for key in records for r in self._load_kind(kind, {key: records[key]}, context)
            ]
        missed = records.keys() - {key for resource in resources for key in resource.keys}
        for key in records.keys() - missed if kind.is_tried_once else ():
            self.release(key)
        return resources + [self._unprovable(key, "nothing was done for it") for key in missed]

    def _recorded_at(self, key: str) -> float | None:
        try:
            return os.path.getmtime(self._folder.file(f"resource-{key}"))
        except OSError:
            return None

    def _unprovable(self, key: str, why: str) -> Resource:
        name = f"in {self._folder.file(f'resource-{key}')}"
        return Unprovable(self._records[key]["kind"], name, [key], why)


def _kind_if_known(record: ResourceRecord) -> ResourceKind[Any] | None:
    try:
        return kind_of(record)
    except Malformed:
        return None
