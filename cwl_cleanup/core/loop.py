"""Just enough of an event loop to end many things side by side on one thread.

The warden, the keepers and the commands each run one. A keeper forks, reaps its own children and
should stay small, none of which suits asyncio. There is one way to wait, `until`: every waiting
task looks at its condition again whenever anything happens.
"""

from __future__ import annotations

import math
import time
import types
from collections.abc import Callable, Coroutine, Generator, Iterable
from typing import Any, Generic, TypeVar

T = TypeVar("T")

Deadline = Callable[[], float]
"""A function, because a second signal moves a deadline while tasks are waiting for it."""


def never() -> float:
    """The deadline of a wait that has none."""
    return math.inf


class Task(Generic[T]):
    """A coroutine that a `Loop` runs. Once it is `done`, it has a `value` or an `error`."""

    value: T

    def __init__(self, coroutine: Coroutine[Any, Any, T], is_awaited: bool) -> None:
        self.coroutine = coroutine
        self.is_awaited = is_awaited
        self.done = False
        self.error: Exception | None = None

    def result(self) -> T:
        """What the coroutine returned. Raises what it raised."""
        if self.error:
            raise self.error
        return self.value


def _raise(error: Exception) -> None:
    raise error


@types.coroutine
def _suspend(wake_at: float) -> Generator[float, None, None]:
    yield wake_at


class Loop:
    """Runs tasks on the calling thread. An exception ends only the task that raised it."""

    def __init__(
        self, block: Callable[[float], None], clock: Callable[[], float] = time.monotonic
    ) -> None:
        """`block(seconds)` returns when something has happened or the time is up."""
        self.clock = clock
        self.on_error: Callable[[Exception], None] = _raise
        """Gets the exception of a task that nobody waits for."""
        self._block = block
        self._tasks: list[Task[Any]] = []
        self._has_news = False

    def after(self, seconds: float, latest: Deadline = never) -> Deadline:
        """A deadline that many seconds from now, or at `latest` if that comes first."""
        due = self.clock() + seconds
        return lambda: min(due, latest())

    def passed(self, deadline: Deadline) -> bool:
        """Whether its time has come."""
        return self.clock() >= deadline()

    async def until(
        self, condition: Callable[[], object], deadline: Deadline = never, every: float = math.inf
    ) -> bool:
        """Whether the condition held in time. `every` is for conditions that raise no event."""
        try:
            while not condition():
                if self.passed(deadline):
                    return False
                await _suspend(min(deadline(), self.clock() + every))
            return True
        finally:
            self._has_news = True  # This task goes on, and may change what others wait for.

    async def pause(self, seconds: float, latest: Deadline = never) -> None:
        """For what can only be polled."""
        await self.until(lambda: False, self.after(seconds, latest))

    async def together(self, coroutines: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
        """Run them side by side. If one raises, the others finish before that is passed on."""
        tasks = [self.start(coroutine, is_awaited=True) for coroutine in coroutines]
        await self.until(lambda: all(task.done for task in tasks))
        return [task.result() for task in tasks]

    def start(self, coroutine: Coroutine[Any, Any, T], is_awaited: bool = False) -> Task[T]:
        """Run it beside the caller. If it `is_awaited`, the caller must ask for its `result`."""
        task = Task(coroutine, is_awaited)
        self._tasks.append(task)
        self._has_news = True
        return task

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Block until the coroutine has finished, and return or raise what it did."""
        main = self.start(coroutine, is_awaited=True)
        while True:
            self._has_news = False
            wake_at = min([self._resume(task) for task in self._tasks[:]])
            if main.done:
                return main.result()
            if not self._has_news:
                self._block(max(0.0, wake_at - self.clock()))

    def _resume(self, task: Task[Any]) -> float:
        try:
            return float(task.coroutine.send(None))
        except StopIteration as stop:
            task.value = stop.value
        except Exception as error:
            task.error = error
        task.done = self._has_news = True
        self._tasks.remove(task)
        if task.error and not task.is_awaited:
            self.on_error(task.error)
        return math.inf
