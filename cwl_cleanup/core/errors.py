"""The two exceptions that callers see, in the runner's process and in the commands."""


class Cancelled(BaseException):
    """The run was cancelled.

    Not an `Exception`, because the runners turn those into an ordinary failed step and go on.
    """


class CleanupError(Exception):
    """A bad setting, an unsupported runner or an unsafe registry. The message says what to do."""
