"""In the runner: `Scope`, `enable` and `shutdown`. Each installs the patches, then opens a run."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from types import TracebackType
from typing import Any

from . import runners
from .client import context, signal_handling
from .client.cancellation import Cancellation
from .client.interrupts import uninterruptible
from .client.log import warn
from .client.run import Run
from .core import report, settings
from .core.cause import FINISHED, Cause
from .core.errors import CleanupError
from .core.records import RunHeading
from .core.report import Findings, Report
from .core.settings import Settings
from .core.steps import StepSpec
from .system import system


class Scope:
    """One run. Leaving the `with` block ends whatever it started, and waits for the proof.

    The keyword arguments are the settings; those not given come from `CWL_CLEANUP_*` variables.
    A scope installs no signal handlers, and works on any thread. In a forked child it is inert:
    leaving the block there ends nothing.
    """

    def __init__(self, **given: object) -> None:
        self._settings = settings.resolve(given)
        self._cancellation = Cancellation()
        self._run: Run | None = None
        self._cleanup = contextlib.ExitStack()

    @property
    def report(self) -> Report | None:
        """The account of the run, once the scope has closed."""
        return self._run.report if self._run else None

    @uninterruptible
    def __enter__(self) -> Scope:
        if self._run:
            raise CleanupError("a Scope is for one run: make a new one")
        runners.install()
        self._run = Run(self._settings, self._cancellation)
        self._cancellation.start()
        self._cleanup.callback(context.entered.reset, context.entered.set(self._run))
        return self

    @uninterruptible
    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        with self._cleanup:
            if self._run and self._run.pid == os.getpid():
                self._cleanup.callback(self._cancellation.stop)
                if isinstance(error, KeyboardInterrupt):
                    self._cancellation.request(Cause.from_signal(signal.SIGINT.value))
                elif kind:
                    self._run.note_ending(Cause("exception", f"{kind.__name__} was raised"))
                self._run.close()

    def spawn(
        self, argv: Sequence[str | os.PathLike[str]], **options: Any
    ) -> subprocess.Popen[Any]:
        """`subprocess.Popen` under a keeper. Its stdin is closed unless you say otherwise.

        It counts as running until its descendants are gone too. `terminate()` and `kill()` apply to
        all of them. While the scope is cancelled and still open, `wait()` raises `Cancelled`.
        """
        if self._run is None or self._run.report:
            raise CleanupError("this Scope is not open: use it inside its `with` block")
        if self._run.pid != os.getpid():
            raise CleanupError("this Scope is the parent process's: open a new one after the fork")
        options.setdefault("stdin", subprocess.DEVNULL)
        return self._run.spawn(StepSpec.tool(self._settings), argv, **options)

    def cancel(self) -> None:
        """Begin to end everything. Safe from any thread or signal handler, and returns at once."""
        if not self.report:
            self._cancellation.request(Cause("request", "the scope was cancelled"))


def enable(**given: object) -> None:
    """Make this whole process one run. Until `shutdown()`, calling it again does nothing.

    INT, TERM, HUP and QUIT cancel the run, raise `Cancelled` in the main thread, and then end the
    process by that signal. The keyword arguments are the settings, as for `Scope`.
    """
    enable_with(settings.resolve(given))


@uninterruptible
def enable_with(chosen: Settings, name: str | None = None, inherit: Sequence[int] = ()) -> Run:
    """`enable` for this package. Main thread only. Raises CleanupError."""
    if signal_handling.active is None:
        for variable in settings.unknown_variables():
            warn(f"{variable} is not a setting, and has no effect; see `cwl-cleanup run --help`")
        signal_handling.SignalHandling().install()
    handling = signal_handling.active
    assert handling
    if handling.run and (handling.cancellation.cause or not handling.run.report):
        return handling.run
    runners.install()
    program = os.path.basename(sys.argv[0]) if sys.argv and sys.argv[0] else "python"
    return handling.open(chosen, name or program, inherit=inherit)


def shutdown() -> Report:
    """End what `enable()` has been tracking, and wait for the proof. Safe to call again."""
    if signal_handling.active and signal_handling.active.run:
        return signal_handling.active.run.close()
    now, host = time.time(), system.host_identity()["host"]
    no_run = RunHeading(id="", name="", host=host, started=now, job_store=None, leader=None)
    return Report(report.assemble(no_run, FINISHED.at(now), Findings()))
