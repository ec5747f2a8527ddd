"""The reports of ended runs, in the registry or in the shared directory. Every function blocks.

history/TIME-RUN.json   the latest reports
kept/TIME-RUN.json      older reports that name kept outputs, until `prune` removes those
pruned/RUN.HOST.json    the kept outputs that `prune` on that host has found gone, or removed

A report is never rewritten, since `prune` may run on several hosts at once.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import TypeVar

from ..core import records, report
from ..core.records import PrunedRecord, ReportRecord
from .deletion import Proof, delete
from .entries import OnError, encode, ignore, names_in, read_entry, write_atomically

T = TypeVar("T")

HISTORY_LENGTH = 1000
_LARGEST_REPORT = 64 << 20
_REPORT_NAME = re.compile(r"\d{10}\.\d{6}-\w+\.json")


class History:
    """Reading tells `on_error` of what it skips. Writing raises OSError."""

    def __init__(self, root: str, on_error: OnError, length: int = HISTORY_LENGTH) -> None:
        self.directories = self._latest, self._older, self._pruned = [
            os.path.join(root, name) for name in ("history", "kept", "pruned")
        ]
        self._on_error = on_error
        self._length = length

    def archive(self, data: ReportRecord) -> None:
        """Add the report."""
        os.makedirs(self._latest, 0o700, exist_ok=True)  # It may have been aged out of /tmp.
        write_atomically(os.path.join(self._latest, _file_name(data)), json.dumps(data).encode())

    def trim(self) -> None:
        """Drop the oldest reports. Only our own are touched."""
        for name in _report_names(self._latest)[: -self._length]:
            with contextlib.suppress(FileNotFoundError):  # Another run has trimmed it.
                self._trim(os.path.join(self._latest, name))

    def files(self) -> dict[str, str]:
        """The reports' paths by their names, which sort by time and end in `-RUN.json`."""
        directories = (self._older, self._latest)
        return {name: f"{d}{os.sep}{name}" for d in directories for name in _report_names(d)}

    def read(self, path: str, record_type: type[T]) -> T | None:
        """One of the `files`, checked as far as the type goes."""
        return read_entry(path, record_type, report.VERSION, self._on_error, _LARGEST_REPORT)

    def reports(self, run_id: str = "") -> Iterator[ReportRecord]:
        """Newest first; of one run, if it is named."""
        for name, path in sorted(self.files().items(), reverse=True):
            if name.endswith(f"{run_id}.json") and (data := self.read(path, ReportRecord)):
                yield data

    def pruned(self) -> dict[str, set[str]]:
        """The paths that are gone, by the id of the run that kept them."""
        found: defaultdict[str, set[str]] = defaultdict(set)
        for name in names_in(self._pruned):
            if name.endswith(".json"):
                found[name.partition(".")[0]].update(self._read_pruned(name))
        return found

    def note_pruned(self, run_id: str, host: str, paths: Collection[str]) -> None:
        """Only that host may."""
        os.makedirs(self._pruned, 0o700, exist_ok=True)
        name = f"{run_id}.{host}.json"
        record: PrunedRecord = {"paths": sorted({*self._read_pruned(name), *paths})}
        write_atomically(os.path.join(self._pruned, name), encode(record))

    def forget_kept(self, data: ReportRecord) -> None:
        """All that this run kept is gone, so its report need not outlast the history."""
        if os.path.exists(path := os.path.join(self._older, _file_name(data))):
            self._forget(path, data)

    def _read_pruned(self, name: str) -> list[str]:
        path = os.path.join(self._pruned, name)
        record = read_entry(path, PrunedRecord, records.VERSION, self._on_error)
        return record["paths"] if record else []

    def _trim(self, path: str) -> None:
        data = read_entry(path, ReportRecord, report.VERSION, ignore, _LARGEST_REPORT)
        if data and data["kept"] and set(data["kept"]) - self.pruned()[data["run"]["id"]]:
            os.makedirs(self._older, 0o700, exist_ok=True)
            os.rename(path, os.path.join(self._older, os.path.basename(path)))
        elif data:
            self._forget(path, data)

    def _forget(self, path: str, data: ReportRecord) -> None:
        delete(path, Proof.OWN_FILE)
        for name in names_in(self._pruned) if data["kept"] else ():
            if name.partition(".")[0] == data["run"]["id"]:
                delete(os.path.join(self._pruned, name), Proof.OWN_FILE)


def _file_name(data: ReportRecord) -> str:
    name = f"{data['run']['ended']:017.6f}-{data['run']['id']}.json"
    if not _REPORT_NAME.fullmatch(name):  # The id may come from a file, and goes into a path.
        raise OSError(f"{name!r} cannot be the name of a report")
    return name


def _report_names(directory: str) -> list[str]:
    return [name for name in names_in(directory) if _REPORT_NAME.fullmatch(name)]
