"""In the runner: how its process exits after a cancel."""

from __future__ import annotations

import os
import signal
from typing import NoReturn

from ..core.cause import Cause
from ..system import system

_TIMEOUT_STATUS = 124


def exit_status(cause: Cause) -> int:
    """The status of a run that was cancelled for this cause; negative for a death by a signal."""
    if cause.signal:
        return -cause.signal
    return {"timeout": _TIMEOUT_STATUS, "request": -signal.SIGTERM}.get(cause.kind, 1)


def chosen_status(cause: Cause, exit_by: str | None) -> int:
    """`exit_status`, after the setting `exit_by` has been applied.

    By default TERM gives a status, as it does under both stock runners. A parent that reads only
    the exit code, as wes-service does, would take a death by TERM for a success. Other signals
    kill, because that is how a shell knows to stop its script after Ctrl-C.
    """
    status = exit_status(cause)
    if exit_by == "status" or (exit_by is None and status == -signal.SIGTERM):
        return exit_code(status)
    return status


def exit_code(status: int) -> int:
    """What a shell would show for that status."""
    return 128 - status if status < 0 else status


def die(status: int) -> NoReturn:
    """Exit at once with the status; if it is negative, by that signal. Works on any thread."""
    if status < 0:
        system.die_by(-status)
    os._exit(exit_code(status))  # PID 1 cannot be killed by its own signal.
