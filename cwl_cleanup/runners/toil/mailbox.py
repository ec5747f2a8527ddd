"""Reads and writes our records in the job store, for the leader, a worker, or a warden's helper.

A job store offers whole-file reads and writes and nothing else, so each file has one writer.
"""

from __future__ import annotations

import contextlib
import json
import os
import threading
from collections.abc import Mapping
from typing import Any, TypeVar

from toil.common import Toil
from toil.jobStores.abstractJobStore import NoSuchFileException

from ...core.validation import parse
from ...system.entries import write_atomically
from .records import VERSION, IssuedJobs, LeaderStatus, WardenStatus, WorkerStatus

T = TypeVar("T")

_LEADER_FILE = "cwl-cleanup.leader"
_JOBS_IN_A_DIRECTORY = 1000
# Google's store takes about one write a second to a name, and Toil does not retry a refused one.
_RETRY_AFTER = (1.0, 2.0, 4.0, 8.0)


class Mailbox:
    """The records of one leader's run. Every call blocks, and may raise the job store's errors.

    A scheduler that requeues a job runs the same command again. Each such execution has a record
    of its own, and they count from 0. An execution of None means the one record that the first
    release kept for a job, which its job stores and its stored commands still name.
    """

    def __init__(self, locator: str, run: str) -> None:
        self._store: Any = Toil.resumeJobStore(locator)
        self._run = run
        self.is_local = Toil.parseLocator(locator)[0] == "file"

    def write_leader_status(self, status: LeaderStatus) -> None:
        """It replaces that of any earlier attempt's leader."""
        self._write(_LEADER_FILE, status)

    def read_leader_status(self) -> LeaderStatus | None:
        """It may be a later attempt's."""
        return self._read(_LEADER_FILE, LeaderStatus)

    def write_warden_status(self, status: WardenStatus) -> None:
        """Only the leader's warden may."""
        self._write(f"cwl-cleanup.{self._run}.warden", status)

    def read_warden_status(self) -> WardenStatus | None:
        """None if the leader has never been stopped for long."""
        return self._read(f"cwl-cleanup.{self._run}.warden", WardenStatus)

    def write_issued_jobs(self, jobs: IssuedJobs) -> None:
        """Only the leader may."""
        self._write(f"cwl-cleanup.{self._run}.issued", jobs)

    def read_issued_jobs(self) -> IssuedJobs | None:
        """None if the leader issued only a few."""
        return self._read(f"cwl-cleanup.{self._run}.issued", IssuedJobs)

    def write_worker_status(
        self, issue_number: int, status: WorkerStatus, execution: int | None = None
    ) -> None:
        """Only that execution's worker may, or its warden once the worker is dead."""
        self._write(self._worker_file(issue_number, execution), status)

    def read_executions(self, issue_number: int) -> list[WorkerStatus]:
        """The records of that job's workers, oldest first. Empty if none has started."""
        found: list[WorkerStatus] = []
        while status := self._read(self._worker_file(issue_number, len(found)), WorkerStatus):
            found.append(status)
        released = self._worker_file(issue_number, None)
        if found or released == self._worker_file(issue_number, 0):
            return found
        return [status] if (status := self._read(released, WorkerStatus)) else []

    def _worker_file(self, issue_number: int, execution: int | None) -> str:
        name = f"cwl-cleanup.{self._run}.{issue_number}" + (f".{execution}" if execution else "")
        group = issue_number // _JOBS_IN_A_DIRECTORY
        if self.is_local and group and execution is not None:
            return os.path.join(f"cwl-cleanup.{self._run}.d{group}", name)
        return name

    def _write(self, name: str, record: Mapping[str, object]) -> None:
        data = json.dumps({"version": VERSION, **record}).encode()
        for pause in _RETRY_AFTER:
            try:
                return self._write_once(name, data)
            except FileNotFoundError:
                raise  # The store has been deleted.
            except Exception:  # Each kind of job store has its own errors.
                threading.Event().wait(pause)
        return self._write_once(name, data)

    def _write_once(self, name: str, data: bytes) -> None:
        if os.path.dirname(name):  # Toil's own calls take no directory.
            path = os.path.join(self._store.sharedFilesDir, name)
            with contextlib.suppress(FileExistsError):
                os.mkdir(os.path.dirname(path))
            write_atomically(path, data)
        else:
            with self._store.write_shared_file_stream(name) as file:
                file.write(data)

    def _read(self, name: str, record_type: type[T]) -> T | None:
        try:
            if os.path.dirname(name):
                with open(os.path.join(self._store.sharedFilesDir, name), "rb") as file:
                    return parse(file.read(), record_type, VERSION)
            with self._store.read_shared_file_stream(name) as file:
                return parse(file.read(), record_type, VERSION)
        except (NoSuchFileException, FileNotFoundError):
            return None


def absolute(locator: str) -> str:
    """The same job store, for a process with another working directory."""
    kind, place = Toil.parseLocator(locator)
    return f"file:{os.path.abspath(place)}" if kind == "file" else locator
