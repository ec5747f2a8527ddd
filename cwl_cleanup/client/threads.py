"""In the runner: blocking calls on behalf of an asyncio task, whose loop must go on meanwhile."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import functools
from collections.abc import Callable
from typing import TypeVar

from ..system.background import Background

T = TypeVar("T")


def start(function: Callable[[], T]) -> Background[T]:
    """Call it on a new thread, in a copy of the caller's context."""
    return Background(functools.partial(contextvars.copy_context().run, function))


async def wait(call: Background[T], seconds: float | None = None) -> None:
    """Wait for it to return, or for that long. Cancelling the task ends only the wait."""
    # `asyncio.wrap_future` would log the error of a call that we have stopped waiting for.
    loop = asyncio.get_running_loop()
    done = loop.create_future()

    def announce(_: object) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            loop.call_soon_threadsafe(done.set_result, None)

    call.add_done_callback(announce)
    await asyncio.wait([done], timeout=seconds)


async def finish(function: Callable[[], T], on_cancel: Callable[[], None] = lambda: None) -> T:
    """Call it on a new thread. If the task is cancelled, that is raised once it has returned."""
    call, cancelled = start(function), None
    while not call.done():
        try:
            await wait(call)
        except asyncio.CancelledError as error:
            cancelled = error
            on_cancel()
    if cancelled:
        raise cancelled
    return call.result()
