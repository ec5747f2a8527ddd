"""In the runner: `enable()` in a notebook's kernel or an IPython shell.

There an interrupt means "stop this cell", and the process must live on. So no signal is taken
over. A cell that is interrupted cancels the run, and the next cell gets a new one.
"""

from __future__ import annotations

import atexit
import signal
import sys
from typing import Any

from ..core.cause import Cause
from ..core.report import Report
from ..core.settings import Settings
from . import context
from .cancellation import Cancellation
from .run import Run

_INTERRUPTED = Cause("signal", "the cell was interrupted", signal.SIGINT.value)

active: Notebook | None = None


def running_shell() -> Any | None:
    """The IPython shell that this code runs in, if there is one."""
    get_ipython = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return get_ipython() if get_ipython else None


class Notebook:
    """Keeps one run open for the shell, until `close`. The shell's thread calls it."""

    def __init__(self, shell: Any, settings: Settings) -> None:
        self._shell = shell
        self._settings = settings
        self._hooks = {"pre_run_cell": self._before_cell, "post_run_cell": self._after_cell}
        self.run = self._open()
        for event, hook in self._hooks.items():
            shell.events.register(event, hook)
        atexit.register(self.close)

    def close(self) -> Report:
        """End the present run, and begin no other. Safe to call again."""
        while self._hooks:
            self._shell.events.unregister(*self._hooks.popitem())
        atexit.unregister(self.close)
        return self._close_run()

    def _open(self) -> Run:
        context.process_wide = run = Run(self._settings, Cancellation(), "notebook")
        run.cancellation.start()
        return run

    def _close_run(self) -> Report:
        while True:
            try:
                report = self.run.close()
                self.run.cancellation.stop()
                return report
            except KeyboardInterrupt:  # As a second Ctrl-C does, this ends the grace period.
                self.run.cancellation.request(_INTERRUPTED, 0)

    def _before_cell(self, *_: object) -> None:
        """`cwl-cleanup cancel` or the timeout may have come between two cells."""
        if self.run.cancellation.cause:
            self._close_run()
            self.run = self._open()

    def _after_cell(self, result: Any) -> None:
        if isinstance(getattr(result, "error_in_exec", None), KeyboardInterrupt):
            self.run.cancellation.request(_INTERRUPTED)
        self._before_cell()
