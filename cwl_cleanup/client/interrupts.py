"""In the runner: which code `Cancelled` may be raised in, from a signal handler."""

from __future__ import annotations

from collections.abc import Callable
from types import CodeType, FrameType
from typing import TypeVar

F = TypeVar("F", bound=Callable[..., object])

_protected: set[CodeType] = set()


def uninterruptible(function: F) -> F:
    """Never raise `Cancelled` inside this function or what it calls: it would be left half-done."""
    _protected.add(function.__code__)
    return function


def may_interrupt(frame: FrameType | None) -> bool:
    """Whether an exception may be raised in this frame now. Safe in a signal handler."""
    # importlib takes its global lock one instruction before its `try`. An exception between the
    # two would leave the lock held, and every other thread's import would hang.
    if frame and frame.f_code.co_filename.startswith("<frozen importlib"):
        return False
    while frame:
        # `site` runs the start-up hook, and would swallow the exception or abort the interpreter.
        if frame.f_code in _protected or frame.f_globals.get("__name__") == "site":
            return False
        frame = frame.f_back
    return True
