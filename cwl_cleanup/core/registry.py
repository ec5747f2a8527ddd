"""The registry's copy on disk. docs/formats.md describes it.

live/RUN/run.json             written by the warden
live/RUN/keeper-N.json        each keeper's step, written before that step starts
live/RUN/resource-KEY.json    batch jobs, directories and the like
history/TIME-RUN.json         reports
"""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Callable, Iterator
from functools import partial
from operator import eq
from typing import BinaryIO

from . import records, report
from .validation import Json, Malformed, parse_versioned

HISTORY_LENGTH = 1000
_LARGEST_ENTRY = 4 << 20
_LARGEST_REPORT = 64 << 20

Complain = Callable[[str], None]


def write_atomically(path: str, data: bytes) -> None:
    draft = f"{path}.{os.getpid()}.draft"
    try:
        with open(draft, "wb") as file:
            file.write(data)
        os.replace(draft, path)
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        raise


def _encode(record: Json) -> bytes:
    return json.dumps({**record, "version": records.VERSION}).encode()


def _read(path: str, shape: object, version: int, limit: int, complain: Complain) -> Json | None:
    try:
        if os.path.islink(path) or (os.path.exists(path) and not os.path.isfile(path)):
            raise Malformed("not a plain file")
        data = _contents(path, limit)
        try:
            return parse_versioned(data, shape, version)
        except Malformed:  # a keeper rewrites its entry in place, and we may have met that write
            return parse_versioned(_contents(path, limit), shape, version)
    except FileNotFoundError:
        pass
    except (OSError, Malformed) as error:
        complain(f"{path}: {error}")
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
    """One run's entries. Failures go to `complain`: a run matters more than its bookkeeping.

    With no path, nothing is stored.
    """

    def __init__(self, path: str | None, complain: Complain) -> None:
        self.path = path
        self.complain = complain
        self.unreadable: set[str] = set()
        self._open: dict[str, BinaryIO] = {}

    def write(self, name: str, record: Json) -> None:
        if self.path:
            with self._tolerating():
                write_atomically(self._file(name), _encode(record))

    def rewrite(self, name: str, record: Json) -> None:
        """`write` for the hot path: one system call, which a KILL cannot tear within a page."""
        data = _encode(record)
        with self._tolerating():
            if name in self._open and max(len(data), self._open[name].tell()) <= 4096:
                file = self._open[name]
                padded = data.ljust(file.tell())
                file.seek(0)
                file.write(padded)
            elif self.path:
                self.release(name)
                write_atomically(self._file(name), data)
                self._open[name] = open(self._file(name), "r+b", buffering=0)  # noqa: SIM115
                self._open[name].seek(0, os.SEEK_END)

    def release(self, name: str) -> None:
        if name in self._open:
            self._open.pop(name).close()

    def remove(self, name: str) -> None:
        self.release(name)
        if self.path:
            with self._tolerating(), contextlib.suppress(FileNotFoundError):
                os.unlink(self._file(name))

    def read(self, name: str, shape: object) -> Json | None:
        if not self.path:
            return None

        def skip(problem: str) -> None:
            self.unreadable.add(name)
            self.complain(problem)

        return _read(self._file(name), shape, records.VERSION, _LARGEST_ENTRY, skip)

    def read_all(self, prefix: str, shape: object) -> dict[str, Json]:
        found = {name: self.read(name, shape) for name in self.names(prefix)}
        return {name: record for name, record in found.items() if record}

    def names(self, prefix: str) -> list[str]:
        files = _names(self.path) if self.path else []
        return [f[:-5] for f in files if f.startswith(prefix) and f.endswith(".json")]

    def open_lock(self) -> int:
        """The file that the warden and its keepers hold a lock on for as long as they live."""
        assert self.path
        return os.open(os.path.join(self.path, "lock"), os.O_RDWR | os.O_CREAT, 0o600)

    def close_lock(self, lock: int) -> None:
        was_destroyed = not self.names("")
        os.close(lock)
        if was_destroyed:
            self.destroy()  # Windows could not remove the lock while it was open

    def destroy(self) -> None:
        if self.path:
            for name in sorted(_names(self.path), key=lambda name: name != "run.json"):
                with contextlib.suppress(OSError):
                    os.unlink(os.path.join(self.path, name))
            with contextlib.suppress(OSError):
                os.rmdir(self.path)

    def _file(self, name: str) -> str:
        return os.path.join(self.path or "", name + ".json")

    @contextlib.contextmanager
    def _tolerating(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.complain(f"{self.path}: {error.strerror}")


class Registry:
    def __init__(self, root: str, complain: Complain) -> None:
        self.root = root
        self.complain = complain
        self.live = os.path.join(root, "live")
        self.history = os.path.join(root, "history")

    def folder(self, run_id: str) -> RunFolder:
        return RunFolder(os.path.join(self.live, run_id), self.complain)

    def runs(self) -> Iterator[tuple[Json, RunFolder]]:
        for run_id in _names(self.live):
            folder = self.folder(run_id)
            if run := folder.read("run", {**records.RUN, "id": partial(eq, run_id)}):
                yield run, folder

    def archive(self, data: Json) -> None:
        name = f"{data['run']['ended']:017.6f}-{data['run']['id']}.json"
        try:
            write_atomically(os.path.join(self.history, name), json.dumps(data).encode())
            for old in _names(self.history)[:-HISTORY_LENGTH]:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(os.path.join(self.history, old))
        except OSError as error:
            self.complain(f"{self.history}: {error.strerror}")

    def reports(self, run_id: str = "") -> Iterator[Json]:
        """Newest first; of one run, if it is named."""
        for name in reversed(_names(self.history)):
            if name.endswith(f"{run_id}.json"):
                path = os.path.join(self.history, name)
                data = _read(path, report.REPORT, report.VERSION, _LARGEST_REPORT, self.complain)
                if data:
                    yield data
