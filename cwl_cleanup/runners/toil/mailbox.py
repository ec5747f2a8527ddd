"""Reads and writes our records in the job store, for the leader, a worker, or a worker's warden.

A job store offers whole-file reads and writes and nothing else, so each file has one writer.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, TypeVar

from toil.common import Toil
from toil.jobStores.abstractJobStore import NoSuchFileException

from ...core.validation import parse
from .records import VERSION, LeaderStatus, WorkerStatus

T = TypeVar("T")

_LEADER_FILE = "cwl-cleanup.leader"


class Mailbox:
    """The records of one leader's run. Every call blocks, and may raise the job store's errors."""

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

    def write_worker_status(self, issue_number: int, status: WorkerStatus) -> None:
        """Only that job's worker may, or its warden once the worker is dead."""
        self._write(self._worker_file(issue_number), status)

    def read_worker_status(self, issue_number: int) -> WorkerStatus | None:
        """None if that job's worker has not started."""
        return self._read(self._worker_file(issue_number), WorkerStatus)

    def _worker_file(self, issue_number: int) -> str:
        return f"cwl-cleanup.{self._run}.{issue_number}"

    def _write(self, name: str, record: Mapping[str, object]) -> None:
        with self._store.write_shared_file_stream(name) as file:
            file.write(json.dumps({"version": VERSION, **record}).encode())

    def _read(self, name: str, record_type: type[T]) -> T | None:
        try:
            with self._store.read_shared_file_stream(name) as file:
                return parse(file.read(), record_type, VERSION)
        except NoSuchFileException:
            return None
