"""In a leader, a worker or a helper: a call that may never return, such as one to a job store."""

from __future__ import annotations

import threading
from collections.abc import Callable


class Background:
    """Runs the call on a thread that the process does not wait for when it exits."""

    def __init__(self, call: Callable[[], object]) -> None:
        self.error: Exception | None = None
        self._done = threading.Event()
        threading.Thread(target=self._run, args=[call], name="cwl-cleanup", daemon=True).start()

    def wait(self, seconds: float | None = None) -> bool:
        """Whether the call has returned or raised, within that time."""
        return self._done.wait(seconds)

    def problem(self, seconds: float) -> str | None:
        """None if the call has returned within that time, and otherwise what went wrong."""
        if not self.wait(seconds):
            return "it did not answer in time"
        return None if self.error is None else str(self.error) or repr(self.error)

    def _run(self, call: Callable[[], object]) -> None:
        try:
            call()
        except Exception as error:
            self.error = error
        finally:
            self._done.set()
