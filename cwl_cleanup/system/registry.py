"""The registry's copy on disk, which every process reads. docs/internals/formats.md describes it.

live/RUN/run.json             written by the warden
live/RUN/keeper-N.json        each keeper's step, written before that step starts
live/RUN/resource-KEY.json    batch jobs, directories and the like, written by the warden
live/RUN/seen.json            the runner's last sample of each step's processes
live/RUN/cancel.json          written by `cwl-cleanup cancel`
live/RUN/steps-SEED.jsonl     the runner's list of the steps' output directories
live/RUN/rows.jsonl           the rows of the steps that have ended; see `step_log`
history/, kept/, pruned/      reports; see `history`
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import BinaryIO, TypeVar

from ..core import records
from ..core.records import (
    KeeperEntry,
    ResourceEntry,
    ResourceRecord,
    RunRecord,
    SampleEntry,
    StoredIdentity,
)
from .deletion import Proof, delete
from .entries import OnError, encode, names_in, read_entry, write_atomically
from .history import History

T = TypeVar("T")

_PAGE = 4096
_LOCK = "lock"


class RunFolder:
    """One run's entries. With no path, nothing is stored.

    Only `open_lock` raises. Other failures go to `on_error`, because a run matters more than its
    bookkeeping.
    """

    def __init__(self, path: str | None, on_error: OnError) -> None:
        self.path = path
        self.on_error = on_error
        self._has_failed = False
        self._unreadable: set[str] = set()
        self._open: dict[str, BinaryIO] = {}

    @property
    def has_stored_all(self) -> bool:
        """Whether a later process would find all that this one has written."""
        return bool(self.path) and not self._has_failed

    def write(self, name: str, record: Mapping[str, object]) -> None:
        """Create or replace the entry, in one step."""
        if self.path:
            with self._tolerating():
                write_atomically(self.file(name), encode(record))

    def rewrite(self, name: str, record: Mapping[str, object]) -> None:
        """`write` for the hot path: one system call, which a KILL cannot tear within a page."""
        data = encode(record)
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
        return read_entry(self.file(name), record_type, records.VERSION, skip)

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
        files = names_in(self.path) if self.path else []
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
            for name in sorted(names_in(self.path), key=lambda name: name != "run.json"):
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
            self._has_failed = True
            self.on_error(f"{self.path}: {error.strerror}")


class Registry:
    """One user's runs and reports on one node. `system.registry_access` opens it safely."""

    def __init__(self, root: str, on_error: OnError) -> None:
        self.root = root
        self.on_error = on_error
        self.live = os.path.join(root, "live")
        self.history = History(root, on_error)

    def folder(self, run_id: str) -> RunFolder:
        """The run's folder, whether or not it exists."""
        return RunFolder(os.path.join(self.live, run_id), self.on_error)

    def runs(self) -> Iterator[tuple[RunRecord, RunFolder]]:
        """Every run that is live, or dead with something still to do."""
        for run_id in names_in(self.live):
            folder = self.folder(run_id)
            run = folder.read("run", RunRecord)
            if run and run["id"] == run_id:
                yield run, folder
            elif run:  # An id goes into paths, so it must be the folder's own name.
                self.on_error(f"{folder.file('run')}: it is the entry of another run")
