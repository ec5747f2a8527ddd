"""The whole process as one run: signal handlers, and the exit that comes last."""

from __future__ import annotations

import atexit
import contextlib
import os
import queue
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from types import FrameType, TracebackType
from typing import Any, NoReturn

from ..core import report, settings
from ..core.cause import FINISHED, Cause
from ..core.errors import Cancelled, CleanupError
from ..core.report import Findings, Report
from ..system import system
from . import context
from .log import warn
from .scope import Scope

TIMEOUT_STATUS = 124
_INTERRUPT = getattr(signal, "SIGURG", None)
_RETRY_INTERRUPT_EVERY = 0.02
# Code that an exception from nowhere would leave half-done.
_SHIELDED = {("cwl_cleanup.client.connection", "send"), ("cwl_cleanup.client.scope", "_close")}
_SHIELDED_MODULES = ("site", __name__)

active: Guard | None = None


class Guard:
    """Turns signals into a cancel, and sees to it that the process then exits, and exits last."""

    def __init__(self) -> None:
        self.cause: Cause | None = None
        self.grace: float | None = None
        self.scope: Scope | None = None
        self.interruptible = True
        self.unwinds_within = 2.0
        """How long the main thread gets for its `finally` blocks, once the steps are over."""
        self.waits: list[Callable[[], object]] = []
        """Teardown elsewhere, which must finish before that time starts."""
        self.last_words: list[Callable[[], None]] = []
        self.exit_status: Callable[[Cause], int | None] = exit_status
        self._pid = os.getpid()
        self._interrupted = False
        self._wake: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._exiting = threading.RLock()
        self._replaced: dict[int, Any] = {}
        self._signals, self._signal_writer = socket.socketpair()
        self._signals.setblocking(False)
        self._signal_writer.setblocking(False)

    def install(self) -> None:
        global active
        if threading.current_thread() is not threading.main_thread():
            raise CleanupError("enable() needs the main thread; on others, use a Scope")
        active = self
        signal.set_wakeup_fd(self._signal_writer.fileno(), warn_on_full_buffer=False)
        for number in system.cancel_signals:
            self._handle(number, self.on_signal)
        if _INTERRUPT:
            self._handle(_INTERRUPT, self._on_interrupt)
            self._handle(signal.SIGTSTP, self._on_suspend)
            self._handle(signal.SIGCONT, lambda number, frame: None)
            os.register_at_fork(after_in_child=self._after_fork)
        self._print_exception, sys.excepthook = sys.excepthook, self._on_exception
        atexit.register(self.exit)
        threading.Thread(target=self._see_out, name="cwl-cleanup guard", daemon=True).start()

    def _handle(self, number: int, handler: Callable[[int, FrameType | None], None]) -> None:
        before = self._replaced.setdefault(number, signal.getsignal(number))
        signal.signal(number, signal.SIG_IGN if before == signal.SIG_IGN else handler)  # nohup

    def reclaim(self, number: int) -> None:
        """For when a runner has put its own handler in place of ours."""
        self._handle(number, self.on_signal)

    def open(self, scope: Scope, inherit: Sequence[int] = (), **about: object) -> None:
        scope._cancel_hooks.append(lambda: self.cancel(scope._cause))
        scope._open(self._signals, inherit, **about)
        self.scope = context.process_wide = scope
        if self.cause:
            scope._cancel(self.cause, self.grace)

    @contextlib.contextmanager
    def running(self, scope: Scope, **about: object) -> Iterator[Scope]:
        """For a process that does several runs, one after the other."""
        self.open(scope, (), **about)
        try:
            self.interruptible = True
            yield scope
        finally:
            self.interruptible = False
            scope._close()
            context.process_wide = None

    def on_signal(self, number: int, frame: FrameType | None) -> None:
        self.cancel(Cause.from_signal(number))

    def cancel(self, cause: Cause | None, grace: float | None = None) -> None:
        """Safe in a signal handler: it sets flags and wakes a thread."""
        if self.cause is None:
            self.cause, self.grace = cause, grace
        if self.scope and not self.scope.report:
            self.scope._cause = self.scope._cause or self.cause
        self._wake.put(None)

    def _on_suspend(self, number: int, frame: FrameType | None) -> None:
        # The warden has heard of it through the wake-up socket, and stops the tools.
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        signal.signal(number, self._on_suspend)
        with contextlib.suppress(OSError):  # in an orphaned group we never stopped, and get no CONT
            self._signal_writer.send(bytes([signal.SIGCONT]))

    def _see_out(self) -> None:
        self._wake.get()
        assert self.cause
        scopes = list(context.open_scopes)
        for scope in scopes:
            scope._cancel(self.cause, self.grace)
        for scope in scopes:
            scope._wait_steps_over()
        due = time.monotonic() + self.unwinds_within
        while _INTERRUPT and not self._main_thread_knows() and time.monotonic() < due:
            signal.pthread_kill(threading.main_thread().ident or 0, _INTERRUPT)
            threading.Event().wait(_RETRY_INTERRUPT_EVERY)
        for wait in self.waits:
            wait()
            due = time.monotonic() + self.unwinds_within
        # An orderly exit ends this wait by ending the process.
        threading.Event().wait(max(0, due - time.monotonic()))
        self.exit(stuck=True)

    def _main_thread_knows(self) -> bool:
        return self._interrupted or bool(self.scope and self.scope._main_thread_knows)

    def _on_interrupt(self, number: int, frame: FrameType | None) -> None:
        if not self.cause or not self.interruptible or self._main_thread_knows():
            return
        # Raised just after importlib has taken its global lock, it would leave that lock held, and
        # any other thread's import would then hang. We are asked again shortly.
        if frame and frame.f_code.co_filename.startswith("<frozen importlib"):
            return
        while frame:
            where = frame.f_globals.get("__name__"), frame.f_code.co_name
            if where in _SHIELDED or where[0] in _SHIELDED_MODULES:
                return
            frame = frame.f_back
        self._interrupted = True
        raise Cancelled(str(self.cause))

    def _on_exception(
        self, kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        self.interruptible = False
        if isinstance(error, CleanupError):
            warn(str(error))
        elif not (self.cause and isinstance(error, Cancelled)):
            self._print_exception(kind, error, trace)
        if self.scope:
            self.scope._note_ending(Cause("exception", f"{kind.__name__} was raised"))

    def exit(self, stuck: bool = False) -> None:
        if os.getpid() != self._pid:
            return
        self.interruptible = False
        try:
            with self._exiting:
                for scope in list(context.open_scopes):
                    scope._close()
                while self.last_words:
                    self.last_words.pop()()
        finally:
            status = self.exit_status(self.cause) if self.cause else None
            if status is not None or stuck:
                if not stuck:  # a stuck thread may hold the streams' locks
                    _flush()  # outside our lock: a full pipe blocks it, and `_see_out` takes over
                die(1 if status is None else status)

    def _after_fork(self) -> None:
        global active
        if active is self:
            active = None
            context.open_scopes.clear()
            signal.set_wakeup_fd(-1)
            self._signals.close()
            self._signal_writer.close()
            for number, handler in self._replaced.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)


def exit_status(cause: Cause) -> int:
    """Negative for a death by that signal."""
    if cause.signal:
        return -cause.signal
    return {"timeout": TIMEOUT_STATUS, "request": -signal.SIGTERM}.get(cause.kind, 1)


def exit_code(status: int) -> int:
    """What a shell would show for it."""
    return 128 - status if status < 0 else status


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()


def die(status: int) -> NoReturn:
    """Exit with the status; if it is negative, by that signal. Works on any thread."""
    if status < 0:
        system.die_by(-status)
    os._exit(exit_code(status))  # PID 1 cannot be killed by its own signal


def enable(**given: object) -> None:
    """Make this whole process one run. Until `shutdown()`, calling it again does nothing.

    INT, TERM, HUP and QUIT cancel the run, raise `Cancelled` in the main thread, and then end the
    process by that signal. The keyword arguments are the settings, as for `Scope`.
    """
    start(Scope(**given))


def start(scope: Scope, inherit: Sequence[int] = (), name: str | None = None) -> Guard:
    if active is None:
        for variable in settings.unknown_variables():
            warn(f"{variable} is not a setting, and has no effect; see `cwl-cleanup run --help`")
        Guard().install()
    assert active
    if active.scope is None or (active.scope.report and not active.cause):
        program = os.path.basename(sys.argv[0]) if sys.argv and sys.argv[0] else "python"
        active.open(scope, inherit, name=scope._settings.name or name or program)
    return active


def shutdown() -> Report:
    """End what `enable()` has been tracking, and wait for the proof. Safe to call again."""
    if active and active.scope:
        return active.scope._close()
    now = time.time()
    run = {
        **system.place(),
        "id": "",
        "name": "",
        "started": now,
        "job_store": None,
        "leader": None,
    }
    return Report(report.assemble(run, FINISHED, now, Findings(), []))
