"""The user's runs on every host, in a directory below the home, which clusters share.

runs/RUN.json              a live run; its warden writes it, and touches it as a sign of life
runs/RUN.cancel            written by `cwl-cleanup cancel` on another host
history/, kept/, pruned/   as in the registry

It may be on NFS, so each file has one writer and is renamed into place, and there is no lock. Every
function here blocks, perhaps for ever. What is read here only ever describes a run: nothing is
signalled, run or deleted on its word alone.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator

from ..core import records
from ..core.records import CancelRequest, LiveRun, ReportRecord
from . import system
from .deletion import Proof, delete
from .entries import OnError, encode, ignore, names_in, read_entry, write_atomically
from .history import History

_HISTORY_LENGTH = 20_000
# Listing so many files on NFS is slow, so few runs do it.
_TRIMS_IN_256_RUNS = 4


def shared_root() -> str | None:
    """None if CWL_CLEANUP_DIR says where everything goes. It touches no file."""
    if os.environ.get("CWL_CLEANUP_DIR", "").strip() or not system.can_fork:
        return None
    state = os.environ.get("XDG_STATE_HOME", "")
    if not os.path.isabs(state):
        state = os.path.expanduser("~/.local/state")
    return os.path.join(state, "cwl-cleanup") if os.path.isabs(state) else None


class SharedState:
    """One user's directory. Reading tells `on_error` of what it skips; writing raises OSError."""

    def __init__(self, root: str, on_error: OnError = ignore) -> None:
        self.root = root
        self.history = History(root, on_error, _HISTORY_LENGTH)
        self._runs = os.path.join(root, "runs")
        self._on_error = on_error

    def check(self) -> None:
        """Raises OSError unless the directory exists, and only this user can write to it."""
        if problem := system.check_private(os.path.realpath(self.root)):
            raise PermissionError(f"{self.root} {problem}")

    def create(self) -> None:
        """Make it, unless that would mean making the home itself."""
        home = os.path.expanduser("~")
        if self.root.startswith(home + os.sep):
            os.stat(home)
        os.makedirs(self.root, 0o700, exist_ok=True)
        self.check()
        os.makedirs(self._runs, 0o700, exist_ok=True)

    def publish(self, run: LiveRun) -> None:
        """Create or replace the run's record."""
        self.create()
        write_atomically(self._file(run["id"]), encode(run))

    def touch(self, run_id: str) -> None:
        """With no time given, NFS takes the server's, so no two hosts' clocks are compared."""
        os.utime(self._file(run_id))

    def finish(self, report: ReportRecord) -> None:
        """The report comes first, so that a reader who misses the record finds the report."""
        self.create()
        self.history.archive(report)
        delete(self._file(report["run"]["id"]), Proof.OWN_FILE)
        self.withdraw_request(report["run"]["id"])
        if os.urandom(1)[0] < _TRIMS_IN_256_RUNS:
            self.history.trim()

    def runs(self) -> Iterator[tuple[LiveRun, float]]:
        """Each run that has not reported its end, and for how many seconds it has been silent."""
        names = [name[:-5] for name in names_in(self._runs) if name.endswith(".json")]
        now = self._now() if names else 0
        for name in names:
            if run := self._read(name):
                with contextlib.suppress(FileNotFoundError):
                    yield run, max(0, now - os.stat(self._file(name)).st_mtime)

    def run(self, run_id: str) -> LiveRun | None:
        """None once it has reported its end."""
        self._refresh()
        return self._read(run_id)

    def _read(self, run_id: str) -> LiveRun | None:
        run = read_entry(self._file(run_id), LiveRun, records.VERSION, self._on_error)
        return run if run and run["id"] == run_id and run_id.isalnum() else None

    def request_cancel(self, run_id: str, request: CancelRequest) -> None:
        """The run reads it within `limits.RUN_LOOKS_EVERY`."""
        write_atomically(self._file(run_id, "cancel"), encode(request))

    def withdraw_request(self, run_id: str) -> None:
        """The run has ended."""
        delete(self._file(run_id, "cancel"), Proof.OWN_FILE)

    def cancel_request(self, run_id: str) -> CancelRequest | None:
        """The one look that a run takes."""
        self._refresh()
        return read_entry(self._file(run_id, "cancel"), CancelRequest, records.VERSION, ignore)

    def _refresh(self) -> None:
        """NFS may believe for a minute that a file is absent, unless its directory is opened."""
        os.close(os.open(self._runs, os.O_RDONLY))

    def _now(self) -> float:
        """By the clock that stamps the records."""
        try:
            os.utime(self._runs)
            return os.stat(self._runs).st_mtime
        except OSError:  # It is read-only here.
            return time.time()

    def _file(self, run_id: str, ending: str = "json") -> str:
        return os.path.join(self._runs, f"{run_id}.{ending}")
