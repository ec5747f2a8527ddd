"""In the runner: its warden's process, and the socket to it."""

from __future__ import annotations

import contextlib
import itertools
import os
import queue
import selectors
import socket
import subprocess
import threading
import weakref
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from ..core import report
from ..core.cause import WARDEN_DIED, Cause
from ..core.messages import (
    Hello,
    Launch,
    ProcessAttributes,
    Question,
    RunnerToWarden,
    Start,
    WardenToRunner,
    unhandled,
)
from ..core.records import FindingsRecord, ReportRecord, ResourceRecord
from ..core.validation import Malformed, parse
from ..system import launch, system, threads
from ..system.channel import Receiver, close_all, copy_all, encode
from .sampler import Sampler
from .step import StepHandle

# poll needs no descriptor of its own. select, which fails above 1023 on POSIX, is for Windows.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)

_connections: weakref.WeakSet[Connection] = weakref.WeakSet()


class Listener(Protocol):
    """Who hears the warden. It is called on the reading thread, and must not block."""

    def on_cancel(self, cause: Cause, grace: float | None) -> None: ...
    def on_step_ended(self, step: StepHandle, findings: FindingsRecord) -> None: ...
    def warn(self, text: str) -> None: ...


class _Outgoing(NamedTuple):
    data: bytes
    files: Sequence[int] = ()
    written: threading.Event | None = None


class Connection:
    """One thread writes to the socket, and one reads from it. No other touches it.

    So a signal handler never blocks on the socket, and no exception can cut a message in half.
    Any thread may call the methods. In a forked child, none of them does anything.
    """

    def __init__(self, hello: Hello, signals: socket.socket | None, listener: Listener) -> None:
        """Start the warden, without waiting for it. Raises OSError or CleanupError.

        The warden will read the runner's signals from the socket `signals`, if there is one.
        """
        self.report: ReportRecord | None = None
        self.folder: str | None = None
        self.is_ready = threading.Event()
        """Set once the warden has answered, or has died."""
        self.was_answered = False
        """A warden answers before it starts anything, so one that never did has left nothing."""
        self.steps: dict[int, StepHandle] = {}
        """The steps that are not over."""
        self._hello = hello
        self._listener = listener
        self._is_closed = False
        self._sampler = Sampler(self.post)
        self._questions = itertools.count()
        self._answers: dict[int, queue.SimpleQueue[list[str] | None]] = {}
        self._outbox: queue.SimpleQueue[_Outgoing | None] = queue.SimpleQueue()
        self._queueing, self._starting = threading.Lock(), threading.Lock()
        self._attributes: ProcessAttributes | None = None

        self._socket, theirs = socket.socketpair()
        with contextlib.ExitStack() as undo, theirs:
            undo.enter_context(self._socket).settimeout(None)  # Whatever the program's default is.
            self._stderr = undo.enter_context(system.scratch_file())
            with signals.dup() if signals else _silent_socket() as heard:
                self._warden = system.start_warden(
                    launch.command("guard"), [theirs, heard], hello["inherit"], self._stderr
                )
            # If a thread cannot start, the warden has heard nothing yet, and so has made nothing.
            undo.callback(self._warden.wait)
            undo.callback(self._warden.kill)
            undo.callback(self._outbox.put, None)
            self._writer = threads.start_daemon("writer", self._write)
            self._reader = threads.start_daemon("reader", self._read)
            undo.pop_all()
        _connections.add(self)
        self.post(hello)

    def post(self, message: RunnerToWarden) -> None:
        """Queue the message. It never blocks, and is safe in a signal handler."""
        if not self._is_closed:
            self._outbox.put(_Outgoing(encode(message)))

    def send(self, message: RunnerToWarden) -> None:
        """Block until the message is in the socket, where it is read even if we are then killed."""
        written = threading.Event()
        if self._enqueue(_Outgoing(encode(message), written=written)):
            written.wait()

    def start(
        self, step: StepHandle, how: Launch, stdio: Sequence[int], locks: Sequence[int]
    ) -> None:
        """Ask for the step; then wait for its `answered`. Raises OSError if we lack descriptors."""
        handles, attributes = system.name_files(stdio), system.process_attributes()
        start: Start = {
            "type": "start",
            "locks": len(locks),
            "id": step.id,
            "step": step.record,
            "launch": how,
            "handles": handles,
        }
        # The writer gets copies. An exception could end our wait while the message is still
        # queued, and our caller would then close the originals, whose numbers could be reused.
        files = [] if handles else copy_all([*stdio, *locks])
        self.steps[step.id] = step
        with self._starting:  # Another thread's step may be to inherit something else.
            if attributes != self._attributes:
                self._attributes = (
                    None  # If an exception comes next, we must not trust the old ones.
                )
                self.post({"type": "attributes", "attributes": attributes})
                self._attributes = attributes
            is_queued = self._enqueue(_Outgoing(encode(start), files))
        if not is_queued:
            close_all(files)
            self._abandon(step)

    def register(self, key: str, record: ResourceRecord) -> bool:
        """Block until the record is in the registry. False if the warden is gone."""
        answer = self._ask({"type": "register", "id": 0, "key": key, "resource": record})
        return answer is not None

    def end(self, keys: list[str], grace: float) -> list[str]:
        """Block while the warden ends these resources. Returns the keys not proved gone."""
        remaining = self._ask({"type": "end", "id": 0, "keys": keys, "grace": grace})
        return keys if remaining is None else remaining

    def reap_colliding(self, cache: str | None, job_store: str | None) -> None:
        """Block until the dead runs that could collide are gone, or this run is cancelled."""
        self._ask({"type": "reap-colliding", "id": 0, "cache": cache, "job_store": job_store})

    def is_answering(self, seconds: float) -> bool:
        """Whether the warden answers a question within that time."""
        return self._ask({"type": "end", "id": 0, "keys": [], "grace": 0}, seconds) is not None

    def _ask(self, question: Question, seconds: float | None = None) -> list[str] | None:
        """It gives the question its `id`. None if no answer came."""
        number = question["id"] = next(self._questions)
        answer = self._answers[number] = queue.SimpleQueue()
        with contextlib.suppress(queue.Empty):
            if self._enqueue(_Outgoing(encode(question))):
                return answer.get(timeout=seconds)
        return None

    def signal_warden(self, name: str) -> None:
        """It is our unreaped child, so its pid cannot have passed to another process."""
        if self._warden.returncode is None and (warden := system.process(self._warden.pid)):
            system.send_signal(warden, name)

    def wait_closed(self, seconds: float) -> bool:
        """Block until the warden has exited and we have the report, if there will be one."""
        self._reader.join(seconds)
        return not self._reader.is_alive()

    def disown(self) -> None:
        """In a forked child, which would otherwise hold the socket open and hide our death."""
        self._is_closed = True
        # Another thread may have held these at the fork.
        self._queueing, self._starting = threading.Lock(), threading.Lock()
        self._socket.close()

    def _enqueue(self, outgoing: _Outgoing) -> bool:
        """For a message that is waited for.

        Without the lock, we could see the connection open, the reader could then close it and wake
        all who wait, and we would queue the message and wait for ever.
        """
        with self._queueing:
            if not self._is_closed:
                self._outbox.put(outgoing)
            return not self._is_closed

    def _write(self) -> None:
        while outgoing := self._outbox.get():
            try:
                data = memoryview(outgoing.data)
                if (sent := system.send_files(self._socket, data, outgoing.files)) < len(data):
                    self._socket.sendall(data[sent:])
            except OSError:
                # A lost message cannot be made up for. The warden takes this for our death, and
                # ends the run; or it is dead itself, which the reader finds out.
                self._shut_down()
            close_all(outgoing.files)
            if outgoing.written:
                outgoing.written.set()

    def _shut_down(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def _read(self) -> None:
        try:
            self._read_until_closed()
        finally:
            try:
                if self.report is None:
                    self._take_over()
                self._shut_down()  # The warden waits for this.
                self._warden.wait()  # This is what credits us with the tools' CPU time.
            finally:
                self._close()

    def _read_until_closed(self) -> None:
        receiver: Receiver[WardenToRunner] = Receiver(self._socket)
        selector = _Selector()
        selector.register(self._socket, selectors.EVENT_READ)
        while self.report is None:
            if not selector.select(self._sampler.seconds_until_due()):
                self._sampler.sample()
            elif (messages := receiver.receive()) is None:
                return
            else:
                for message in messages:
                    self._on_message(message)

    def _on_message(self, message: WardenToRunner) -> None:
        match message["type"]:
            case "started":
                step = self.steps[message["id"]]
                step.pid, step.process = message["pid"], message["process"]
                step.group, step.keeper = message["group"], message["keeper"]
                if not step.is_internal:
                    self._sampler.add(step)
                step.answered.set()
            case "refused":
                step = self.steps[message["id"]]
                step.refusal = message
                self._finish(step)
            case "ended":
                step = self.steps[message["id"]]
                step.status, step.stopped = message["status"], message["stopped"]
                step.pid, step.doubt = step.pid or message["pid"] or 0, message["doubt"]
                self._listener.on_step_ended(step, message["findings"])
                self._finish(step)
            case "cancel":
                self._listener.on_cancel(Cause.from_record(message["cause"]), message["grace"])
            case "answer":
                self._answers.pop(message["id"]).put(message["remaining"])
            case "ready":
                self.folder = self._sampler.folder.path = message["folder"]
                self.was_answered = True
                self.is_ready.set()
            case "warning":
                self._listener.warn(message["text"])
            case "closed":
                self.report = message["report"]
            case _:
                unhandled(message)

    def _finish(self, step: StepHandle) -> None:
        self.steps.pop(step.id, None)
        self._sampler.discard(step)
        step.ended.set()
        step.answered.set()

    def _abandon(self, step: StepHandle, why: str = str(WARDEN_DIED)) -> None:
        step.stopped = why
        self._finish(step)

    def _take_over(self) -> None:
        """When the warden dies, each keeper reads end-of-file and ends its step.

        A new process waits for them, and then ends the rest from the registry.
        """
        self.signal_warden("SIGKILL")
        self._stderr.seek(0)
        if said := self._stderr.read().decode(errors="replace").strip():
            self._listener.warn(f"the warden failed:\n{said}")
        self._listener.on_cancel(WARDEN_DIED, None)
        argv = launch.command("take-over", self._hello["registry"], self._hello["run"]["id"])
        with system.shielded(), contextlib.suppress(OSError, Malformed):
            done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, check=False)
            self.report = parse(done.stdout, ReportRecord, report.VERSION)

    def _close(self) -> None:
        with self._queueing:
            self._is_closed = True
            self._outbox.put(None)
        self.is_ready.set()
        self._writer.join()
        self._socket.close()
        self._stderr.close()
        for step in list(self.steps.values()):
            self._abandon(step)
        for answer in list(self._answers.values()):
            answer.put(None)


def _silent_socket() -> socket.socket:
    silent, other = socket.socketpair()
    other.close()
    return silent


def _after_fork() -> None:
    for connection in _connections:
        connection.disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
