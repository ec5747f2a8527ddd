"""Directories with a known path, which the warden or `reap` removes."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterator, Mapping

from ...core.records import ResourceRecord
from ...core.states import Resource
from ...system.deletion import Proof
from ...system.file_trees import holds_anything, own_status
from ...system.isolated import Progress
from ..interface import Phase, ResourceKind, TeardownContext
from .removal import Removal, Swept, keep_own, remove

# The first release registered all of a run's output directories under such a prefix, for removal.
_RELEASED_OUTPUTS = re.compile(r"[0-9a-f]{8}o$")


class _DirectoryAdditions(ResourceRecord, total=False):
    files_too: bool
    is_shared: bool


class DirectoryRecord(_DirectoryAdditions):
    """The directories whose paths start with `prefix`, or with `exact` are just that.

    Only earlier releases wrote records that are not `exact`, and their prefix ends in a random tag.

    With `only_empty`, any that holds something is kept. `move_kept_to` is where kept ones go, if
    the runner would otherwise remove the directory that they are in. One that `is_shared` with a
    later run is removed only if it is empty, and is never listed.
    """

    prefix: str
    exact: bool
    only_empty: bool
    move_kept_to: str | None


def new_record(path: str) -> DirectoryRecord:
    """In the runner: the record to register before the directory is made."""
    return {
        "kind": "directory",
        "prefix": os.path.abspath(path),
        "exact": True,
        "only_empty": False,
        "move_kept_to": None,
    }


def shared(path: str) -> DirectoryRecord:
    """In the runner: the record of a directory that a restart may be using by the time we look."""
    return {**new_record(path), "only_empty": True, "is_shared": True}


def pattern(record: DirectoryRecord) -> str:
    """A shell pattern that matches the record's directories."""
    return record["prefix"] + ("" if record["exact"] else "*")


class DirectoryKind(ResourceKind[DirectoryRecord]):
    """Removal leaves any kept output that is inside."""

    record_type = DirectoryRecord
    phase = Phase.STORAGE
    is_shown_by_ps = False

    def load(
        self, records: Mapping[str, DirectoryRecord], context: TeardownContext
    ) -> Iterator[Resource]:
        # Inner directories first: one that is kept may have to move out of an outer one.
        for key in sorted(records, key=lambda key: -len(records[key]["prefix"])):
            yield _Directories(key, records[key], context)

    def describe(self, record: DirectoryRecord) -> str:
        return f"directories {pattern(record)}, except kept outputs"


class _Directories(Removal):
    """All that one record matches."""

    def __init__(self, key: str, record: DirectoryRecord, context: TeardownContext) -> None:
        super().__init__("directory", pattern(record), [key], context)
        self._record = record

    def _sweep(self, swept: Swept, progress: Progress) -> None:
        record = self._record
        progress(record["prefix"])
        kept = {os.path.realpath(entry["path"]): entry for entry in self._context.findings.kept}
        holds_outputs = not record["exact"] and _RELEASED_OUTPUTS.search(record["prefix"])

        def holds_results(path: str) -> bool:
            progress(path)
            return path in kept and holds_anything(path)

        for path in self._matches():
            if record.get("is_shared"):
                remove(path, Proof.EMPTY, swept, progress)
            elif (path in kept or record["only_empty"] or holds_outputs) and holds_anything(path):
                step = kept[path]["step"] if path in kept else None
                swept["kept"].append(keep_own(path, step, path not in kept, record["move_kept_to"]))
            else:
                remove(path, Proof.OWN_DIRECTORY, swept, holds_results)
            swept["seen"] += [kept[path]["path"]] if path in kept else []

    def _matches(self) -> Iterator[str]:
        parent, stem = os.path.split(self._record["prefix"])
        parent = os.path.realpath(parent)
        if not (stem and os.path.isdir(parent)):
            return
        for name in [stem] if self._record["exact"] else os.listdir(parent):
            status = name.startswith(stem) and own_status(os.path.join(parent, name))
            if status and (stat.S_ISDIR(status.st_mode) or self._record.get("files_too")):
                yield os.path.join(parent, name)
