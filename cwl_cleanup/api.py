"""In the runner: `Scope`, `enable` and `shutdown`. Each installs the patches, then opens a run."""

from __future__ import annotations

import functools
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextvars import Token
from types import TracebackType
from typing import Any, TypeVar

from .client import context, notebook, signal_handling
from .client.cancellation import Cancellation
from .client.exits import chosen_status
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
from .runners import protection
from .system import system

T = TypeVar("T")

_THREAD_UNWINDS_WITHIN = 2.0
_TURN_COMES_WITHIN = 10.0
_opening = threading.Lock()


class Scope:
    """One run. Leaving the `with` block ends whatever it started, and waits for the proof.

    The keyword arguments are the settings; those not given come from `CWL_CLEANUP_*` variables.
    A scope installs no signal handlers, and works on any thread. In a forked child it is inert:
    leaving the block there ends nothing. With `async with`, nothing that it does blocks the loop.
    """

    _token: Token[Run | None]

    def __init__(self, **given: object) -> None:
        self._settings = settings.resolve(given)
        self._cancellation = Cancellation()
        self._run: Run | None = None

    @property
    def report(self) -> Report | None:
        """The account of the run, once the scope has closed."""
        return self._run.report if self._run else None

    @uninterruptible
    def __enter__(self) -> Scope:
        self._open()
        self._token = context.entered.set(self._run)
        return self

    @uninterruptible
    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        try:
            self._close(error)
        finally:
            context.entered.reset(self._token)

    async def __aenter__(self) -> Scope:
        from .client import threads

        was_used = self._run is not None
        try:
            await threads.finish(self._open_in_turn, self._cancel_with_task)
        except BaseException as error:
            if not was_used:
                await threads.finish(functools.partial(self._close, error))
            raise
        self._token = context.entered.set(self._run)
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        from asyncio import CancelledError

        from .client import threads

        if isinstance(error, CancelledError):
            self._cancel_with_task()
        try:
            await threads.finish(lambda: self._close(error), self._cancel_with_task)
        finally:
            context.entered.reset(self._token)

    async def run(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        """Call a blocking function, such as a runner, on a thread of this scope.

        Cancelling the task cancels the scope, waits until its steps are proved gone, and raises
        `CancelledError`. After any other cancel, this raises the function's `Cancelled`.
        """
        from asyncio import CancelledError

        from .client import threads

        run = self._open_run()

        def call() -> T:
            context.entered.set(run)  # The caller may be a task that began outside the block.
            run.check()
            return function(*args, **kwargs)

        thread = threads.start(call)
        try:
            await threads.wait(thread)
        except CancelledError:
            self._cancel_with_task()
            await threads.finish(run.wait_for_steps)
            await threads.wait(thread, _THREAD_UNWINDS_WITHIN)
            raise
        return thread.result()

    def spawn(
        self, argv: Sequence[str | os.PathLike[str]], **options: Any
    ) -> subprocess.Popen[Any]:
        """`subprocess.Popen` under a keeper. Its stdin is closed unless you say otherwise.

        It counts as running until its descendants are gone too. `terminate()` and `kill()` apply to
        all of them. While the scope is cancelled and still open, `wait()` raises `Cancelled`.
        """
        options.setdefault("stdin", subprocess.DEVNULL)
        return self._open_run().spawn(StepSpec.tool(self._settings), argv, **options)

    def cancel(self) -> None:
        """Begin to end everything. Safe from any thread or signal handler, and returns at once."""
        if not self.report:
            self._cancellation.request(Cause("request", "the scope was cancelled"))

    def _cancel_with_task(self) -> None:
        if not self.report:
            self._cancellation.request(Cause("request", "its task was cancelled"))

    def _open(self) -> Run:
        if self._run:
            raise CleanupError("a Scope is for one run: make a new one")
        protection.install()
        self._run = run = Run(self._settings, self._cancellation)
        run.on_close(lambda: protection.name_missed_imports(run))
        self._cancellation.start()
        return self._run

    def _open_in_turn(self) -> None:
        """Many wardens that start at once would take every core from the caller's loop."""
        has_turn = _opening.acquire(timeout=_TURN_COMES_WITHIN)
        try:
            self._open().wait_ready()
        finally:
            if has_turn:
                _opening.release()

    def _open_run(self) -> Run:
        if self._run is None or self._run.report:
            raise CleanupError("this Scope is not open: use it inside its `with` block")
        if self._run.pid != os.getpid():
            raise CleanupError("this Scope is the parent process's: open a new one after the fork")
        return self._run

    def _close(self, error: BaseException | None) -> None:
        if self._run and self._run.pid == os.getpid():
            if isinstance(error, KeyboardInterrupt):
                self._cancellation.request(Cause.from_signal(signal.SIGINT.value))
            elif error:
                self._run.note_ending(Cause("exception", f"{type(error).__name__} was raised"))
            try:
                self._run.close()
            finally:
                self._cancellation.stop()


def enable(**given: object) -> None:
    """Make this whole process one run. Until `shutdown()`, calling it again does nothing.

    INT, TERM, HUP and QUIT cancel the run, raise `Cancelled` in the main thread, and then end the
    process: with status 143 after TERM, and otherwise by that signal. The keyword arguments are
    the settings, as for `Scope`.

    In a notebook no signal is taken over. An interrupt ends what is running, and the kernel lives.
    """
    chosen, shell = settings.resolve(given), notebook.running_shell()
    if shell is None or signal_handling.active:
        protection.install()
        enable_with(chosen)
    elif notebook.active is None or notebook.active.run.report:
        protection.install()
        notebook.active = notebook.Notebook(shell, chosen)


@uninterruptible
def enable_with(chosen: Settings, name: str | None = None, inherit: Sequence[int] = ()) -> Run:
    """`enable` for this package, without the patches. Main thread only. Raises CleanupError."""
    if signal_handling.active is None:
        for variable in settings.unknown_variables():
            warn(f"{variable} is not a setting, and has no effect; see `cwl-cleanup run --help`")
        signal_handling.SignalHandling().install()
    handling = signal_handling.active
    assert handling
    if handling.run and (handling.cancellation.cause or not handling.run.report):
        return handling.run
    handling.exit_status = lambda cause: chosen_status(cause, chosen.exit_by)
    program = os.path.basename(sys.argv[0]) if sys.argv and sys.argv[0] else "python"
    run = handling.open(chosen, name or program, inherit=inherit)
    run.on_close(lambda: protection.name_missed_imports(run))
    return run


def shutdown() -> Report:
    """End what `enable()` has been tracking, and wait for the proof. Safe to call again."""
    if notebook.active and notebook.active.run.pid == os.getpid():
        return notebook.active.close()
    if signal_handling.active and signal_handling.active.run:
        return signal_handling.active.run.close()
    now, host = time.time(), system.host_identity()["host"]
    no_run = RunHeading(id="", name="", host=host, started=now, job_store=None, leader=None)
    return Report(report.assemble(no_run, FINISHED.at(now), Findings()))
