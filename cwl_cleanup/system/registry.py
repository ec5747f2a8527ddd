"""The registry's copy on disk, which every process reads. docs/formats.md describes it.

live/RUN/run.json             written by the warden
live/RUN/keeper-N.json        each keeper's step, written before that step starts
live/RUN/resource-KEY.json    batch jobs, directories and the like, written by the warden
live/RUN/seen.json            the runner's last sample of each step's processes
live/RUN/cancel.json          written by `cwl-cleanup cancel`
live/RUN/steps-SEED.jsonl     the runner's list of the steps' output directories
history/TIME-RUN.json         reports
kept/TIME-RUN.json            older reports that name kept outputs, until `prune` removes those
"""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import BinaryIO, TypeVar

from ..core import records, report
from ..core.records import (
    KeeperEntry,
    ReportRecord,
    ResourceEntry,
    ResourceRecord,
    RunRecord,
    SampleEntry,
    StoredIdentity,
)
from ..core.validation import Malformed, parse
from .deletion import Proof, delete

T = TypeVar("T")

HISTORY_LENGTH = 1000
_LARGEST_ENTRY = 4 << 20
_LARGEST_REPORT = 64 << 20
_PAGE = 4096
_LOCK = "lock"
_REPORT_NAME = re.compile(r"\d{10}\.\d{6}-\w+\.json")

OnError = Callable[[str], None]
"""Is told of each entry that could not be read or written, in a text for the user."""


def ignore(problem: str) -> None:
    """An `OnError` for a process that has nobody to tell."""


def write_atomically(path: str, data: bytes) -> None:
    """A reader sees the old file or the new one, whenever we are killed. Raises OSError."""
    draft = f"{path}.{os.getpid()}.draft"
    try:
        with open(draft, "wb") as file:
            file.write(data)
        os.replace(draft, path)
    except OSError:
        delete(draft, Proof.OWN_FILE)
        raise


def write_report_file(path: str, data: ReportRecord) -> None:
    """Write the file that the setting `report` names. Raises OSError."""
    write_atomically(path, json.dumps(data, indent=2).encode() + b"\n")


def _encode(record: Mapping[str, object]) -> bytes:
    return json.dumps({**record, "version": records.VERSION}).encode()


def _read(path: str, record_type: type[T], version: int, limit: int, on_error: OnError) -> T | None:
    try:
        if os.path.islink(path) or (os.path.exists(path) and not os.path.isfile(path)):
            raise Malformed("not a plain file")
        data = _contents(path, limit)
        try:
            return parse(data, record_type, version)
        except Malformed:
            # A keeper rewrites its entry in place. Our read may have overlapped that write, and
            # returned the start of the new text with the end of the old one.
            return parse(_contents(path, limit), record_type, version)
    except FileNotFoundError:
        pass
    except (OSError, Malformed) as error:
        on_error(f"{path}: {error}")
    return None


def _contents(path: str, limit: int) -> bytes:
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        if size > limit:
            raise Malformed(f"oversized ({size} bytes)")
        if size == 0:
            raise Malformed("empty")
        return file.read()


def _names(directory: str) -> list[str]:
    try:
        return sorted(os.listdir(directory))
    except (FileNotFoundError, NotADirectoryError):
        return []


class RunFolder:
    """One run's entries. With no path, nothing is stored.

    Only `open_lock` raises. Other failures go to `on_error`, because a run matters more than its
    bookkeeping.
    """

    def __init__(self, path: str | None, on_error: OnError) -> None:
        self.path = path
        self.on_error = on_error
        self._unreadable: set[str] = set()
        self._open: dict[str, BinaryIO] = {}

    def write(self, name: str, record: Mapping[str, object]) -> None:
        """Create or replace the entry, in one step."""
        if self.path:
            with self._tolerating():
                write_atomically(self.file(name), _encode(record))

    def rewrite(self, name: str, record: Mapping[str, object]) -> None:
        """`write` for the hot path: one system call, which a KILL cannot tear within a page."""
        data = _encode(record)
        with self._tolerating():
            if name in self._open and max(len(data), size := self._open[name].tell()) <= _PAGE:
                self._open[name].seek(0)
                self._open[name].write(data.ljust(size))
            elif self.path:
                self.close(name)
                write_atomically(self.file(name), data)
                self._open[name] = open(self.file(name), "r+b", buffering=0)  # noqa: SIM115
                self._open[name].seek(0, os.SEEK_END)

    def close(self, name: str) -> None:
        """Close the file that `rewrite` holds open. The entry stays."""
        if name in self._open:
            self._open.pop(name).close()

    def remove(self, name: str) -> bool:
        """Returns whether the entry is now absent."""
        self.close(name)
        with self._tolerating():
            if self.path:
                delete(self.file(name), Proof.OWN_FILE)
            return True
        return False

    def read(self, name: str, record_type: type[T]) -> T | None:
        """None if the entry is absent or cannot be trusted. `not_understood` lists the latter."""
        if not self.path:
            return None

        def skip(problem: str) -> None:
            self._unreadable.add(name)
            self.on_error(problem)

        self._unreadable.discard(name)
        return _read(self.file(name), record_type, records.VERSION, _LARGEST_ENTRY, skip)

    def keepers(self) -> dict[str, KeeperEntry]:
        """The keepers' entries, by entry name."""
        found = {name: self.read(name, KeeperEntry) for name in self.names("keeper-")}
        return {name: entry for name, entry in found.items() if entry}

    def resources(self) -> dict[str, ResourceRecord]:
        """The registered resources, by key. Only the `kind` of each has been validated."""
        found = {name: self.read(name, ResourceEntry) for name in self.names("resource-")}
        return {name.removeprefix("resource-"): e["resource"] for name, e in found.items() if e}

    def samples(self) -> dict[int, list[StoredIdentity]]:
        """The processes that the runner last saw, by step id."""
        entry = self.read("seen", SampleEntry)
        return {step["id"]: step["processes"] for step in entry["steps"]} if entry else {}

    def not_understood(self) -> list[str]:
        """The entries that failed to be read, and those of a sort that only a later release has.

        Any of them may stand for something that is still running.
        """
        return [
            name
            for name in self.names()
            if name != "cancel"
            and (
                name in self._unreadable
                or not (name in ("run", "seen") or name.startswith(("keeper-", "resource-")))
            )
        ]

    def names(self, prefix: str = "") -> list[str]:
        """The entries whose names start with the prefix."""
        files = _names(self.path) if self.path else []
        return [f[:-5] for f in files if f.startswith(prefix) and f.endswith(".json")]

    def file(self, name: str) -> str:
        """The entry's path."""
        return os.path.join(self.path or "", name + ".json")

    def open_lock(self) -> int:
        """The file that the warden and its keepers hold a lock on for as long as they live."""
        assert self.path
        return os.open(os.path.join(self.path, _LOCK), os.O_RDWR | os.O_CREAT, 0o600)

    def close_lock(self, lock: int) -> None:
        """Close what `open_lock` returned. After `destroy`, this removes the rest of the folder."""
        was_destroyed = not self.names()
        os.close(lock)
        if was_destroyed and self.path:
            with self._tolerating():
                delete(os.path.join(self.path, _LOCK), Proof.OWN_FILE)
            self.destroy()

    def destroy(self) -> None:
        """Remove the folder. `run.json` goes first, so that nobody finds half a run.

        The lock is left to `close_lock`, because Windows cannot remove a file that is open.
        """
        if self.path:
            for name in sorted(_names(self.path), key=lambda name: name != "run.json"):
                if name != _LOCK:
                    with self._tolerating():
                        delete(os.path.join(self.path, name), Proof.OWN_FILE)
            with self._tolerating():
                delete(self.path, Proof.EMPTY)

    @contextlib.contextmanager
    def _tolerating(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.on_error(f"{self.path}: {error.strerror}")


class Registry:
    """One user's runs and reports on one node. `system.registry_access` opens it safely."""

    def __init__(self, root: str, on_error: OnError) -> None:
        self.root = root
        self.on_error = on_error
        self.live = os.path.join(root, "live")
        self.history = os.path.join(root, "history")
        self.kept = os.path.join(root, "kept")

    def folder(self, run_id: str) -> RunFolder:
        """The run's folder, whether or not it exists."""
        return RunFolder(os.path.join(self.live, run_id), self.on_error)

    def runs(self) -> Iterator[tuple[RunRecord, RunFolder]]:
        """Every run that is live, or dead with something still to do."""
        for run_id in _names(self.live):
            folder = self.folder(run_id)
            run = folder.read("run", RunRecord)
            if run and run["id"] == run_id:
                yield run, folder
            elif run:  # An id goes into paths, so it must be the folder's own name.
                self.on_error(f"{folder.file('run')}: it is the entry of another run")

    def archive(self, data: ReportRecord) -> None:
        """Add the report to the history, and trim that. Only our own reports are touched."""
        try:
            os.makedirs(self.history, 0o700, exist_ok=True)  # It may have been aged out of /tmp.
            write_atomically(
                os.path.join(self.history, _file_name(data)), json.dumps(data).encode()
            )
            for name in _report_names(self.history)[:-HISTORY_LENGTH]:
                with contextlib.suppress(FileNotFoundError):
                    self._trim(os.path.join(self.history, name))
        except OSError as error:
            self.on_error(f"{self.history}: {error.strerror}")

    def reports(self, run_id: str = "") -> Iterator[ReportRecord]:
        """Newest first; of one run, if it is named."""
        for directory in (self.history, self.kept):
            for name in reversed(_report_names(directory)):
                path = os.path.join(directory, name)
                if name.endswith(f"{run_id}.json") and (data := _read_report(path, self.on_error)):
                    yield data

    def forget_kept(self, data: ReportRecord) -> None:
        """All that this run kept is gone, so its report need not outlast the history."""
        try:
            delete(os.path.join(self.kept, _file_name(data)), Proof.OWN_FILE)
        except OSError as error:
            self.on_error(f"{self.kept}: {error.strerror}")

    def _trim(self, path: str) -> None:
        data = _read_report(path, ignore)
        if data and data["kept"]:
            os.makedirs(self.kept, 0o700, exist_ok=True)
            os.rename(path, os.path.join(self.kept, os.path.basename(path)))
        elif data:
            delete(path, Proof.OWN_FILE)


def _file_name(data: ReportRecord) -> str:
    return f"{data['run']['ended']:017.6f}-{data['run']['id']}.json"


def _report_names(directory: str) -> list[str]:
    return [name for name in _names(directory) if _REPORT_NAME.fullmatch(name)]


def _read_report(path: str, on_error: OnError) -> ReportRecord | None:
    return _read(path, ReportRecord, report.VERSION, _LARGEST_REPORT, on_error)
