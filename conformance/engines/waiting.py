"""Waits for what can only be polled, such as a scheduler's queue."""

import time
from collections.abc import Callable
from typing import TypeVar

from ..harness import NeverHappened
from ..harness.run import PATIENCE

T = TypeVar("T")


def within(seconds: float, probe: Callable[[], T], every: float = 0.25) -> T:
    """The first true result of `probe`, or its last one when the time is up."""
    deadline = time.monotonic() + seconds
    while not (result := probe()) and (rest := deadline - time.monotonic()) > 0:
        time.sleep(min(every, rest))
    return result


def wait_for(probe: Callable[[], T], what: str, seconds: float = PATIENCE) -> T:
    """The first true result of `probe`. Raises `NeverHappened`."""
    if not (result := within(seconds, probe)):
        raise NeverHappened(f"{seconds:g} s passed without {what}")
    return result
