"""In the runner: the whole process as one run, with signal handlers and an exit that comes last."""

from __future__ import annotations

import atexit
import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from types import FrameType, TracebackType
from typing import Any

from ..core.cause import Cause
from ..core.errors import Cancelled, CleanupError, cannot_start
from ..core.messages import FORWARDED
from ..core.settings import Settings
from ..system import signal_socket, system, threads
from . import context
from .cancellation import Cancellation
from .exits import die, exit_status
from .interrupts import may_interrupt, uninterruptible
from .log import warn
from .run import Run, open_runs

_INTERRUPT = getattr(signal, "SIGURG", None)
"""What we send to our own main thread, so that its handler can raise `Cancelled` there."""
_RETRY_INTERRUPT_EVERY = 0.02

active: SignalHandling | None = None


class SignalHandling:
    """Turns signals into a cancel, and makes sure that the process then exits, and exits last.

    After any cancel, its thread waits for the steps and raises `Cancelled` in the main thread. If
    the process has not exited soon after, that thread ends it.
    """

    def __init__(self) -> None:
        self.cancellation = Cancellation()
        self.run: Run | None = None
        """The latest run that was the whole process."""
        self.interruptible = True
        self.unwinds_within = 2.0
        """How long the main thread gets for its `finally` blocks, once the steps are over."""
        self.waits: list[Callable[[], object]] = []
        """Each blocks until some teardown elsewhere is over. That time starts only afterwards."""
        self.exit_hooks: list[Callable[[], None]] = []
        """They run when every run has closed, also if the exit is forced."""
        self.exit_status: Callable[[Cause], int | None] = exit_status
        """With None, the process exits as its main thread chooses."""
        self._pid = os.getpid()
        self._cancelled = threading.Event()
        self._exiting = threading.RLock()
        self._replaced: dict[int, Any] = {}
        try:
            self._wakeup_reader, self._wakeup_writer = signal_socket.new_pair()
        except OSError as error:
            raise cannot_start(error) from error
        self._forking = threading.local()

    @uninterruptible
    def install(self) -> None:
        """Take over the process's signals and its exit. Raises CleanupError off the main thread."""
        global active
        if threading.current_thread() is not threading.main_thread():
            raise CleanupError("enable() needs the main thread; on others, use a Scope")
        active = self
        theirs = signal.set_wakeup_fd(self._wakeup_writer.fileno(), warn_on_full_buffer=False)
        if theirs != -1:  # asyncio's handlers work only through it, and ours can do without.
            signal.set_wakeup_fd(theirs)
        for number in system.cancel_signals:
            self._handle(number, self.on_signal)
        if _INTERRUPT:
            self._handle(_INTERRUPT, self._on_interrupt)
            self._handle(signal.SIGTSTP, self._on_suspend)
            self._handle(signal.SIGCONT, lambda number, frame: self._forward(number))
            os.register_at_fork(
                before=self._block_signals,
                after_in_parent=self._unblock_signals,
                after_in_child=self._start_child,
            )
        self._print_exception, sys.excepthook = sys.excepthook, self._on_exception
        atexit.register(self.exit)
        self.cancellation.subscribe(self._on_cancel)
        self.cancellation.start()
        threads.start_daemon("exit", self._force_exit)
        threads.start_daemon("signals", lambda: system.take_stuck_signals(_wake_wardens))

    def reclaim(self, number: int) -> None:
        """For when a runner has put its own handler in place of ours. Main thread only."""
        self._handle(number, self.on_signal)

    @uninterruptible
    def open(
        self, settings: Settings, name: str, leader: str | None = None, inherit: Sequence[int] = ()
    ) -> Run:
        """Begin a run that is the whole process. The arguments are as for `Run`."""
        run = Run(settings, self.cancellation, name, leader, self._wakeup_reader, inherit)
        self.run = context.process_wide = run
        return run

    @contextlib.contextmanager
    @uninterruptible
    def running(self, settings: Settings, name: str, leader: str) -> Iterator[Run]:
        """For a process that does several runs in turn, and must not be interrupted between."""
        run = self.open(settings, name, leader)
        try:
            self.interruptible = True
            yield run
        finally:
            self.interruptible = False
            if os.getpid() == self._pid:
                run.close()
            context.process_wide = None

    @uninterruptible
    def on_signal(self, number: int, frame: FrameType | None) -> None:
        """The handler of the signals that cancel."""
        if os.getpid() != self._pid:  # This is a child that C code forked, with no hook.
            self._uninstall()
            signal.raise_signal(number)
            return
        self.cancellation.request(Cause.from_signal(number))
        self._forward(number)

    @uninterruptible
    def exit(self, stuck: bool = False) -> None:
        """Close every run. After a cancel, or if `stuck`, then end the process. Any thread."""
        if os.getpid() != self._pid:
            return
        self.interruptible = False
        try:
            with self._exiting:
                for run in open_runs():
                    run.close()
                while self.exit_hooks:
                    self.exit_hooks.pop()()
        finally:
            cause = self.cancellation.cause
            status = self.exit_status(cause) if cause else None
            if status is not None or stuck:
                if not stuck:  # A stuck thread may hold the streams' locks.
                    _flush()  # Outside our lock: a full pipe blocks it, and `_force_exit` steps in.
                die(1 if status is None else status)

    def _handle(self, number: int, handler: Callable[[int, FrameType | None], None]) -> None:
        before = self._replaced.setdefault(number, signal.getsignal(number))
        # A signal that was ignored at start-up, as under `nohup`, stays ignored.
        signal.signal(number, signal.SIG_IGN if before == signal.SIG_IGN else handler)

    @uninterruptible
    def _on_suspend(self, number: int, frame: FrameType | None) -> None:
        self._forward(number)  # The warden stops the tools.
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        signal.signal(number, self._on_suspend)
        # In an orphaned process group the kernel never stopped us, so no CONT will come.
        self._forward(signal.SIGCONT)

    def _forward(self, number: int) -> None:
        """Tell the warden, in case asyncio has the wake-up descriptor. The socket never blocks."""
        with contextlib.suppress(OSError):
            self._wakeup_writer.send(bytes([FORWARDED + number]))

    def _on_cancel(self) -> None:
        cause = self.cancellation.cause
        assert cause
        for run in open_runs():
            if run.cancellation is not self.cancellation:  # It is a `Scope` within our run.
                run.cancellation.request(cause, self.cancellation.grace)
        self._cancelled.set()

    def _force_exit(self) -> None:
        self._cancelled.wait()
        for run in open_runs():
            run.wait_for_steps()
        due = time.monotonic() + self.unwinds_within
        while _INTERRUPT and not self.cancellation.main_thread_knows and time.monotonic() < due:
            signal.pthread_kill(threading.main_thread().ident or 0, _INTERRUPT)
            threading.Event().wait(_RETRY_INTERRUPT_EVERY)
        for wait in self.waits:
            wait()
            due = time.monotonic() + self.unwinds_within
        # An orderly exit ends this wait by ending the process.
        threading.Event().wait(max(0, due - time.monotonic()))
        self.exit(stuck=True)

    @uninterruptible
    def _on_interrupt(self, number: int, frame: FrameType | None) -> None:
        # If this is a bad moment, `_force_exit` asks again shortly.
        if self.interruptible and not self.cancellation.main_thread_knows and may_interrupt(frame):
            self.cancellation.check()

    @uninterruptible
    def _on_exception(
        self, kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        self.interruptible = False
        if isinstance(error, CleanupError):
            warn(str(error))
        elif not (self.cancellation.cause and isinstance(error, Cancelled)):
            self._print_exception(kind, error, trace)
        if self.run:
            self.run.exit_status = 1
            self.run.note_ending(Cause("exception", f"{kind.__name__} was raised"))

    @uninterruptible
    def _block_signals(self) -> None:
        """Hold signals back across a fork, until the child has its own handlers again.

        Otherwise a TERM that is sent to a new child runs our handler there. The child survives it,
        and writes it to the socket that the parent's warden reads.
        """
        self._forking.blocked = self._replaced.keys() - signal.pthread_sigmask(signal.SIG_BLOCK, ())
        signal.pthread_sigmask(signal.SIG_BLOCK, self._forking.blocked)

    @uninterruptible
    def _unblock_signals(self) -> None:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, vars(self._forking).pop("blocked", ()))

    def _start_child(self) -> None:
        self._uninstall()
        self._unblock_signals()

    def _uninstall(self) -> None:
        global active
        if active is self:
            active = None
            signal.set_wakeup_fd(-1)
            self._wakeup_reader.close()
            self._wakeup_writer.close()
            for number, handler in self._replaced.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)


def _wake_wardens() -> None:
    """With the main thread stuck, only the C handler has run, and only a warden can act on that."""
    for run in open_runs():
        run.wake_warden()


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
