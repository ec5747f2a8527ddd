"""In the warden: the signals that the runner gets, heard even if none of its Python can run.

Python's C-level signal handler writes each signal's number to the socket that `set_wakeup_fd`
names. Under `enable()`, the warden holds the other end of that socket. asyncio may take that
descriptor away, so the runner's Python handlers write each signal there too.
"""

from __future__ import annotations

import math
import socket
from collections import Counter
from collections.abc import Callable

from ..core.cause import Cause, signal_name
from ..core.messages import FORWARDED
from ..system import signal_socket
from ..system.reactor import Reactor

# `timeout` and a closing terminal each send their signal twice. That is not a second Ctrl-C.
_ONE_SIGNAL_WITHIN = 0.25


class RunnerSignals:
    """Turns the first signal into a cancel, and a later one into the end of the grace period."""

    def __init__(
        self,
        reactor: Reactor,
        sock: socket.socket,
        cancel_signals: list[str],
        cancel: Callable[[Cause, float | None], None],
        on_job_control: Callable[[str], None],
    ) -> None:
        self._reactor = reactor
        self._socket = sock
        self._cancel_signals = cancel_signals
        self._cancel = cancel
        self._on_job_control = on_job_control
        self._first_at = math.inf
        self._echoes_due: Counter[int] = Counter()
        sock.setblocking(False)
        reactor.watch(sock.fileno(), self._read)

    def _read(self) -> None:
        try:
            numbers = signal_socket.receive(self._socket)
        except BlockingIOError:
            return
        except OSError:
            numbers = None
        if numbers is None:
            self._reactor.forget(self._socket.fileno())
            return
        arrived_by = self._reactor.clock()
        for byte in numbers:
            is_forwarded, number = byte >= FORWARDED, byte % FORWARDED
            if signal_name(number) in ("SIGTSTP", "SIGCONT"):
                self._on_job_control(signal_name(number))
            elif signal_name(number) in self._cancel_signals:
                self._on_cancel_signal(number, is_forwarded, arrived_by)

    def _on_cancel_signal(self, number: int, is_forwarded: bool, arrived_by: float) -> None:
        if not is_forwarded:
            self._echoes_due[number] += 1
        elif self._echoes_due[number]:
            # The C handler has told us of this one. The Python one can run much later, so its time
            # says nothing about when the signal came.
            self._echoes_due[number] -= 1
            return
        is_second = arrived_by > self._first_at + _ONE_SIGNAL_WITHIN
        self._cancel(Cause.from_signal(number), 0 if is_second else None)
        # Counted from now, because a slow disk may have held up that call, and the same signal's
        # twin may have been waiting in the socket all the while.
        self._first_at = min(self._first_at, self._reactor.clock())
