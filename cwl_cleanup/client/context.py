"""In the runner: which run the running code belongs to."""

from __future__ import annotations

import os
from contextvars import ContextVar

from .run import Run

entered: ContextVar[Run | None] = ContextVar("cwl_cleanup run", default=None)
"""The run of the innermost `with Scope()`."""
process_wide: Run | None = None
"""The run of `enable()`, or of a Toil worker's present job."""


def current() -> Run | None:
    """None outside any run, where every patch must do nothing. A forked child is outside."""
    run = entered.get() or process_wide
    return run if run and run.pid == os.getpid() else None
