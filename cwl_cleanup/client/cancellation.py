"""In the runner: whether a run is cancelled, why, and with how much grace."""

from __future__ import annotations

import os
import queue
import threading
import time
from collections.abc import Callable

from ..core.cause import Cause
from ..core.errors import Cancelled
from ..system import threads

_State = tuple[Cause | None, float | None]

_TEARDOWN_TAKES_CPU = 0.06
_next_turn = 0.0


class Cancellation:
    """The one copy of that state. Under `enable()`, the process and its run share one.

    A signal handler can interrupt the main thread anywhere: in the middle of a write to a socket,
    or while it holds any lock. So `request` only sets fields and wakes a thread, and that thread
    calls the subscribers.
    """

    def __init__(self) -> None:
        self.cause: Cause | None = None
        self.main_thread_knows = False
        """Whether `Cancelled` has been raised there, so that it need not be interrupted."""
        self._graces: set[float] = set()
        self._subscribers: dict[Callable[[], None], _State] = {}
        self._delivering = threading.RLock()
        # Unlike a Lock or an Event, a SimpleQueue may be used by a handler that interrupts its use.
        self._wakeups: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="cwl-cleanup cancel", daemon=True)

    @property
    def grace(self) -> float | None:
        """The shortest grace period that was asked for. With None, each step has its own."""
        return min(self._graces.copy(), default=None)

    def request(self, cause: Cause, grace: float | None = None) -> None:
        """Cancel, or shorten the grace period. Safe in any thread or handler, and never blocks.

        The first cause stays. From here on `check` raises, so no step can start or succeed.
        """
        if grace is not None:
            self._graces.add(grace)  # First, so that whoever sees the cause sees this too.
        self.cause = self.cause or cause
        self._wakeups.put(True)

    def check(self) -> None:
        """Raises `Cancelled` once a cancel has been requested."""
        if self.cause:
            self.main_thread_knows |= threading.current_thread() is threading.main_thread()
            raise Cancelled(str(self.cause))

    def subscribe(self, callback: Callable[[], None]) -> Callable[[], object]:
        """Call back at the cancel, even a past one, and whenever the grace period is shortened.

        The callback runs on some other thread, and must not block. Returns what unsubscribes it.
        """
        self._subscribers[callback] = (None, None)
        if self.cause:
            self._wakeups.put(True)
        return lambda: self._subscribers.pop(callback, None)

    def deliver(self) -> None:
        """Call the subscribers that are due now, and not on our thread. Not for signal handlers."""
        with self._delivering:
            state = self.cause, self.grace
            for callback, seen in self._subscribers.copy().items():
                if state[0] and seen != state and callback in self._subscribers:
                    self._subscribers[callback] = state
                    callback()

    def start(self) -> None:
        """Start the thread that calls the subscribers."""
        threads.start(self._thread)

    def stop(self) -> None:
        """End that thread, and wait for it."""
        self._wakeups.put(False)
        if self._thread.ident:  # Otherwise it could not be started.
            self._thread.join()

    def _serve(self) -> None:
        is_first = True
        while self._wakeups.get():
            if is_first:
                self._wait_for_turn()
            is_first = False
            self.deliver()

    def _wait_for_turn(self) -> None:
        """Space out the cancels of many scopes, at about the pace that the cores can end them.

        Fifty teardowns at once would leave a thread waiting for a core while it holds the
        interpreter's lock, and the program's event loop waiting for that thread.
        """
        global _next_turn
        now = time.monotonic()
        turn = max(now, _next_turn)
        _next_turn = turn + _TEARDOWN_TAKES_CPU / (os.cpu_count() or 1)  # A lost update is no harm.
        threading.Event().wait(turn - now)
