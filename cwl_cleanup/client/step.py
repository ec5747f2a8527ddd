"""In the runner: what it knows of one step."""

from __future__ import annotations

import threading
import time

from ..core.messages import Refused
from ..core.records import StepRecord, StoredIdentity


class StepHandle:
    """The connection's reading thread fills it in, and any thread may read it.

    `answered` is set once the step has started or cannot, and `ended` once nothing of it is left.
    """

    def __init__(self, record: StepRecord, is_internal: bool) -> None:
        self.id = record["id"]
        self.record = record
        self.is_internal = is_internal
        self.started = time.monotonic()
        self.answered = threading.Event()
        self.ended = threading.Event()
        self.refusal: Refused | None = None
        self.pid = 0
        self.process: StoredIdentity | None = None
        self.group: int | None = None
        self.keeper: StoredIdentity | None = None
        self.daemons: list[StoredIdentity] = []
        self.remote_clients: list[StoredIdentity] = []
        self.peak_memory = 0
        self.status: int | None = None
        self.stopped: str | None = None
        """Why it must not count as a success, whatever its status."""
        self.doubt: str | None = None
        """Why its outputs may be incomplete, though it stands."""
