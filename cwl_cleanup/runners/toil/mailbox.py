"""The records that the leader and its workers leave each other. docs/formats.md describes them.

A job store offers whole-file reads and writes and nothing else, so each file has one writer.
"""

from __future__ import annotations

import json
from typing import Any

from toil.common import Toil
from toil.jobStores.abstractJobStore import NoSuchFileException

from ...core.report import CAUSE, FINDINGS
from ...core.validation import Json, parse_versioned

VERSION = 1
STARTED, CANCELLING, ENDED = "started", "cancelling", "ended"

_NOTICE_FILE = "cwl-cleanup.leader"
_NOTICE = {
    "run": str,
    "attempt": int,
    "beat": int,
    "poll": float,
    "cancel": ({"cause": CAUSE, "grace": (float, None)}, None),
    "kill": [int],
}
_STATUS = {
    "state": str,
    "host": str,
    "needs": (float, None),
    "cause": (CAUSE, None),
    "findings": FINDINGS,
}


class Mailbox:
    def __init__(self, locator: str, run: str) -> None:
        self._store: Any = Toil.resumeJobStore(locator)
        self._run = run
        self.is_local = Toil.parseLocator(locator)[0] == "file"

    def write_notice(self, notice: Json) -> None:
        self._write(_NOTICE_FILE, notice)

    def read_notice(self) -> Json | None:
        return self._read(_NOTICE_FILE, _NOTICE)

    def write_status(self, ticket: int, status: Json) -> None:
        self._write(self._status_file(ticket), status)

    def read_status(self, ticket: int) -> Json | None:
        return self._read(self._status_file(ticket), _STATUS)

    def _status_file(self, ticket: int) -> str:
        # Not the job's own id: a retry and a restart both reuse that.
        return f"cwl-cleanup.{self._run}.{ticket}"

    def _write(self, name: str, record: Json) -> None:
        with self._store.write_shared_file_stream(name) as file:
            file.write(json.dumps({"version": VERSION, **record}).encode())

    def _read(self, name: str, shape: Json) -> Json | None:
        try:
            with self._store.read_shared_file_stream(name) as file:
                return parse_versioned(file.read(), shape, VERSION)
        except NoSuchFileException:
            return None
