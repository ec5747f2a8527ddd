"""Outputs on their way to `--outdir`. The warden or `reap` sees to a delivery that stopped."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from typing import TypedDict

from ...core.loop import Deadline
from ...core.records import ResourceRecord, TornOutput
from ...core.states import Resource
from ...core.validation import validate
from ...system.deletion import Proof, delete
from ...system.file_trees import own_status
from ...system.isolated import Progress, run_isolated
from ..interface import Phase, ResourceKind, TeardownContext
from .directories import DirectoryKind, DirectoryRecord, pattern
from .removal import Removal, Swept, keep_own

DRAFT_PREFIX = ".cwl-cleanup-partial-"
_MOVED = "cwl-cleanup-kept-"


class DeliveryRecord(ResourceRecord):
    """The first line of `journal` is a `Note`. The runner overwrites it before each file."""

    journal: str | None


class Note(TypedDict):
    """What is half-done. `draft` is a file with a random name, whose source is still whole."""

    draft: str | None
    torn: list[TornOutput]


class DeliveryKind(ResourceKind[DeliveryRecord]):
    """Only the draft is removed. What is torn stays as stock would leave it, and is named."""

    record_type = DeliveryRecord
    phase = Phase.OUTPUTS
    is_shown_by_ps = False

    def load(
        self, records: Mapping[str, DeliveryRecord], context: TeardownContext
    ) -> Iterator[Resource]:
        return (_Delivery(key, record, context) for key, record in records.items())

    def describe(self, record: DeliveryRecord) -> str:
        return "the draft of an output, if there is one"

    def on_release(self, record: DeliveryRecord) -> None:
        if record["journal"]:
            delete(record["journal"], Proof.OWN_FILE)


class _Delivery(Resource):
    """One workflow's delivery."""

    last_resort = "removal"

    def __init__(self, key: str, record: DeliveryRecord, context: TeardownContext) -> None:
        super().__init__("draft", "of an output", [key])
        self.count = 0
        self._journal = record["journal"]
        self._context = context
        self._is_gone = False

    async def terminate(self, deadline: Deadline) -> None:
        note = _read(self._journal)
        draft, findings = note["draft"], self._context.findings
        self.name = draft or self.name
        moved = [k["path"] for k in findings.kept if os.path.basename(k["path"]).startswith(_MOVED)]

        def look(progress: Progress) -> list[TornOutput]:
            return list(filter(None, (_as_now(torn, moved, progress) for torn in note["torn"])))

        def remove(progress: Progress) -> int:
            progress(self.name)
            return int(delete(draft, Proof.OWN_FILE)) if draft and os.path.lexists(draft) else 0

        try:
            note["torn"] = await run_isolated(self._context.reactor, look)
        finally:  # They are named even if their file system does not answer.
            findings.torn += note["torn"]
        self.count = await run_isolated(self._context.reactor, remove)
        self._is_gone = True

    async def wait_gone(self, deadline: Deadline) -> bool:
        return self._is_gone


def _as_now(torn: TornOutput, moved: list[str], progress: Progress) -> TornOutput | None:
    """Since the note, the run's directories may have gone, or been `moved` out of Toil's way."""

    def find(path: str | None) -> str | None:
        if not (path and os.path.isabs(path)):  # It may be a remote job store.
            return path
        progress(path)
        parts = path.split(os.sep)
        tails = (os.path.join(*parts[start:]) for start in range(1, len(parts)))
        places = [path, *(os.path.join(top, tail) for tail in tails for top in moved)]
        return next(filter(os.path.lexists, places), None)

    path, source, whole = find(torn["path"]), find(torn["source"]), torn["whole"]
    if path is None:
        return None
    return {"path": path, "source": source, "whole": whole if source or whole == "path" else None}


def _read(path: str | None) -> Note:
    """The journal is absent or empty until something is half-done."""
    with contextlib.suppress(FileNotFoundError), open(path or "", "rb") as journal:
        if (line := journal.readline()).endswith(b"\n"):
            return validate(json.loads(line), Note)
    return {"draft": None, "torn": []}


class EarlierDraftKind(DirectoryKind):
    """An earlier release's drafts. It also gave such a name to the result that one replaced."""

    @staticmethod
    def takes(record: Mapping[str, object]) -> bool:
        """Whether this record of a "directory" is such a one."""
        name = os.path.basename(str(record.get("prefix")))
        return bool(record.get("files_too")) and name.startswith(DRAFT_PREFIX)

    def load(
        self, records: Mapping[str, DirectoryRecord], context: TeardownContext
    ) -> Iterator[Resource]:
        yield _EarlierDrafts(records, context)


class _EarlierDrafts(Removal):
    """One that is write-protected may be the user's earlier result, so it is kept and listed."""

    def __init__(self, records: Mapping[str, DirectoryRecord], context: TeardownContext) -> None:
        super().__init__("draft", pattern(next(iter(records.values()))), list(records), context)
        self._prefixes = [record["prefix"] for record in records.values()]

    def _sweep(self, swept: Swept, progress: Progress) -> None:
        for parent, stem in map(os.path.split, self._prefixes):
            progress(parent)
            for name in os.listdir(parent) if os.path.isdir(parent) else ():
                if name.startswith(stem) and own_status(path := os.path.join(parent, name)):
                    try:
                        swept["removed"] += delete(path, Proof.AS_STOCK, progress)
                    except PermissionError:
                        swept["kept"].append(keep_own(path, None, False, None))
