"""The two exceptions that callers see, in the runner's process and in the commands."""

import errno

_LIMITS = {
    errno.EMFILE: "open files (ulimit -n)",
    errno.EAGAIN: "processes (ulimit -u)",
    errno.ENOMEM: "memory (ulimit -v)",
}


class Cancelled(BaseException):
    """The run was cancelled.

    Not an `Exception`, because the runners turn those into an ordinary failed step and go on.
    """


class CleanupError(Exception):
    """A bad setting, an unsupported runner or an unsafe registry. The message says what to do."""


def limit_advice(number: int | None) -> str:
    """What to add to the message of an error with this errno, if a limit is its usual cause."""
    return f"; raise the limit on {_LIMITS[number]}" if number in _LIMITS else ""


def cannot_start(error: OSError) -> CleanupError:
    """For a run that the system would not give what it needs."""
    advice = limit_advice(error.errno)
    return CleanupError(f"cannot start the run's warden process: {error}{advice}")
