"""A blocking call on a thread of its own, in any process.

The warden must import this only when it needs it, because `concurrent.futures` loads `logging`.
"""

from __future__ import annotations

import _thread
import threading
from collections.abc import Callable
from concurrent import futures
from typing import TypeVar

from ..core.errors import CleanupError
from . import threads

T = TypeVar("T")


class Background(futures.Future[T]):
    """The future of a call that may never return, such as one to a job store or for a lock.

    An executor will not do. The process would wait for its threads before it exits, and a few
    calls that hang would use them up, so that a cancel waited in line behind what it is to end.
    """

    def __init__(self, call: Callable[[], T]) -> None:
        super().__init__()
        self.set_running_or_notify_cancel()
        thread = threading.Thread(target=self._run, args=[call], name="cwl-cleanup", daemon=True)
        # `start` waits until the new thread runs, which on a busy machine would pause an event
        # loop. This way of starting a thread does not wait.
        with threads.starting():
            _thread.start_new_thread(self._start, (thread,))

    def wait(self, seconds: float | None = None) -> bool:
        """Whether the call has returned or raised, within that time."""
        return bool(futures.wait([self], seconds).done)

    def problem(self, seconds: float) -> str | None:
        """None if the call has returned within that time, and otherwise what went wrong."""
        if not self.wait(seconds):
            return "it did not answer in time"
        error = self.exception()
        return None if error is None else str(error) or repr(error)

    def _start(self, thread: threading.Thread) -> None:
        try:
            threads.start(thread)
        except CleanupError as error:
            self.set_exception(error)

    def _run(self, call: Callable[[], T]) -> None:
        try:
            result = call()
        except BaseException as error:
            self.set_exception(error)
        else:
            self.set_result(result)
