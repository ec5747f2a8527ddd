"""In the runner: blocking calls on behalf of an asyncio task, whose loop must go on meanwhile."""

from __future__ import annotations

import _thread
import asyncio
import contextlib
import contextvars
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class ThreadCall(Generic[T]):
    """Calls the function on a new thread, in a copy of the caller's context. Make it on the loop.

    The loop's own executor will not do. A runner holds its thread for hours, so a few of them
    would use up the pool, and a cancel would then wait in line behind what it is to end.
    """

    _value: T

    def __init__(self, function: Callable[[], T]) -> None:
        self._loop = asyncio.get_running_loop()
        self._done: asyncio.Future[None] = self._loop.create_future()
        self._error: BaseException | None = None
        thread = threading.Thread(
            target=contextvars.copy_context().run,
            args=[self._call, function],
            name="cwl-cleanup call",
            daemon=True,
        )
        # `start` waits until the new thread runs, which on a busy machine would pause the loop.
        _thread.start_new_thread(self._start, (thread,))

    async def wait(self, seconds: float | None = None) -> None:
        """Wait for it to return, or for that long. Cancelling the task ends only the wait."""
        await asyncio.wait([self._done], timeout=seconds)

    async def finish(self, on_cancel: Callable[[], None]) -> T:
        """Its result. If the task is cancelled, that is raised only once the call has returned."""
        cancelled = None
        while not self._done.done():
            try:
                await self.wait()
            except asyncio.CancelledError as error:
                cancelled = error
                on_cancel()
        if cancelled:
            raise cancelled
        return self.result()

    def result(self) -> T:
        """After `wait`: what the function returned. Raises what it raised."""
        error, self._error = self._error, None
        if error:
            raise error
        return self._value

    def _start(self, thread: threading.Thread) -> None:
        try:
            thread.start()
        except RuntimeError as error:  # The process may have no more threads.
            self._error = error
            self._announce()

    def _call(self, function: Callable[[], T]) -> None:
        try:
            self._value = function()
        except BaseException as error:
            self._error = error
        self._announce()

    def _announce(self) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            self._loop.call_soon_threadsafe(self._done.set_result, None)
