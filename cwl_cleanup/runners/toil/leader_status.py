"""In the leader: its one record in the job store, which is both its lease and its orders."""

from __future__ import annotations

import itertools
import sys
import threading
from collections.abc import Callable, Iterable

from ...client.run import Run
from ...core.cause import Cause
from ...system.background import Background
from . import renew_lease
from .job import Job
from .lease import renewal_period
from .mailbox import Mailbox, absolute
from .records import CancelOrder

_FILE_POLL, _OBJECT_POLL = 0.5, 5.0
_READS_PER_SECOND = 1000
_MOST_KILLS = 1000


class StatusWriter:
    """Any thread may call it. No method waits for the job store, because that can hang."""

    def __init__(self, run: Run, mailbox: Mailbox, attempt: int, jobs: Callable[[], int]) -> None:
        """`jobs` gives the number of unfinished jobs."""
        self.slowest_poll = 0.0
        """The longest interval that any worker has been told to poll at."""
        self.cause: Cause | None = None
        """Once this is set, each write holds the cancel."""
        self._run = run
        self._mailbox = mailbox
        self._attempt = attempt
        self._jobs = jobs
        self._beats = itertools.count()
        self._kill: list[int] = []
        self._writing = threading.Lock()

    def write(self) -> Background[None]:
        """Begin to write the status as it is by the time that the store is free."""
        return Background(self._write)

    def renew_until(self, stopping: threading.Event, locator: str) -> None:
        """Block, and hold the lease. The warden holds it whenever this process is stopped."""
        run, lease = self._run, self._run.settings.lease
        stand_in = [sys.executable, "-m", renew_lease.MODULE, absolute(locator), run.info["id"]]
        while True:
            if lease:
                run.note_renewal(renewal_period(lease), stand_in)
            if stopping.wait(renewal_period(lease)):
                break
            if not self._writing.locked():  # Otherwise an earlier write is stuck.
                self.write()
        run.note_renewal(None, stand_in)

    def order_kill(self, jobs: Iterable[Job]) -> Background[None]:
        """As `write`, and asks just these jobs to stop."""
        self._kill = [*self._kill[-_MOST_KILLS:], *(job.issue_number for job in jobs)]
        return self.write()

    def _poll(self) -> float:
        """Slower with many jobs, so that their polling stays a load that a file server can bear."""
        if not self._mailbox.is_local:
            return _OBJECT_POLL
        return min(_OBJECT_POLL, max(_FILE_POLL, self._jobs() / _READS_PER_SECOND))

    def _write(self) -> None:
        with self._writing:
            poll = self._poll()
            self.slowest_poll = max(self.slowest_poll, poll)
            cancel: CancelOrder | None = None
            if self.cause:
                cancel = {"cause": self.cause.to_record(), "grace": self._run.cancellation.grace}
            self._mailbox.write_leader_status(
                {
                    "run": self._run.info["id"],
                    "attempt": self._attempt,
                    "beat": next(self._beats),
                    "poll": poll,
                    "cancel": cancel,
                    "kill": self._kill,
                }
            )
