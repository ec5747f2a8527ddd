"""The runner's end of the conversation with its warden."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import selectors
import socket
import subprocess
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Sequence

from ..core.cause import WARDEN_DIED, Cause
from ..core.validation import Json
from ..system import launch, system
from ..system.channel import Channel
from .sampler import Census

_ALL: weakref.WeakSet[Link] = weakref.WeakSet()


class StepHandle:
    def __init__(self, number: int, record: Json) -> None:
        self.id = number
        self.record = record
        self.started = time.monotonic()
        self.answered = threading.Event()
        self.ended = threading.Event()
        self.refusal: Json | None = None
        self.pid = 0
        self.process: Sequence[int] | None = None
        self.keeper: Sequence[int] | None = None
        self.peak_memory = 0
        self.status: int | None = None
        self.stopped: str | None = None


class Link:
    def __init__(
        self,
        hello: Json,
        signals: socket.socket | None,
        on_cancel: Callable[[Cause, float | None], None],
        on_news: Callable[[Json, StepHandle | None], None],
    ) -> None:
        """The callbacks run on the reading thread, and must not block."""
        self.report: Json | None = None
        self.closed = threading.Event()
        self.steps: dict[int, StepHandle] = {}
        self.numbers = itertools.count(1)
        self._hello = hello
        self._on_cancel = on_cancel
        self._on_news = on_news
        self._census = Census(self.send)
        self._answers: dict[int, tuple[threading.Event, list[Json]]] = {}
        self._outbox: deque[tuple[Json, Sequence[int]]] = deque()
        self._sending = threading.RLock()
        self._is_sending = False

        ours, theirs = socket.socketpair()
        with theirs, signals.dup() if signals else _silent_socket() as heard:
            ours.settimeout(None)  # whatever the application's default is
            try:
                self._last_words = system.scratch_file()
                self._warden = system.start_warden(
                    launch.command("guard"), [theirs, heard], hello["inherit"], self._last_words
                )
            except OSError:
                ours.close()
                raise
        self._channel = Channel(ours)
        _ALL.add(self)
        self.send({"type": "hello", **hello})
        self._reader = threading.Thread(target=self._read, name="cwl-cleanup link", daemon=True)
        self._reader.start()

    def send(self, message: Json, files: Sequence[int] = ()) -> None:
        with self._sending:
            self._outbox.append((message, files))
            if self._is_sending:  # a signal handler interrupted this thread's own send
                return
            self._is_sending = True
            try:
                while self._outbox and not self.closed.is_set():
                    self._channel.send(*self._outbox.popleft())
            except OSError:
                raise
            except BaseException:
                # Half a message cannot be taken back. The warden takes this for our death.
                self._channel.socket.shutdown(socket.SHUT_WR)
                raise
            finally:
                self._outbox.clear()
                self._is_sending = False

    def start(self, step: StepHandle, launch: Json, stdio: Sequence[int]) -> None:
        self.steps[step.id] = step
        handles = system.name_files(stdio)
        message = {"type": "start", "id": step.id, "step": step.record, "launch": launch}
        try:
            self.send({**message, "heritage": system.heritage(), "handles": handles}, stdio)
        except OSError:
            del self.steps[step.id]
            raise
        if self.closed.is_set():  # checked last, or the reader could finish between check and send
            self._abandon_steps()
        step.answered.wait()

    def end(self, keys: list[str], grace: float) -> list[Json]:
        number = next(self.numbers)
        answered, outcomes = self._answers[number] = (threading.Event(), [])
        self.send({"type": "end", "id": number, "keys": keys, "grace": grace})
        if not self.closed.is_set():
            answered.wait()
        return outcomes

    def signal_warden(self, name: str) -> None:
        if self._warden.returncode is None and (warden := system.process(self._warden.pid)):
            system.send_signal(warden, name)

    def wait_closed(self, seconds: float) -> bool:
        if self.closed.wait(seconds):
            self._reader.join()
        return self.closed.is_set()

    def _read(self) -> None:
        try:
            with _Selector() as selector:
                selector.register(self._channel.socket, selectors.EVENT_READ)
                while self.report is None:
                    if not selector.select(self._census.seconds_until_due()):
                        with contextlib.suppress(OSError):
                            self._census.take()
                    elif (messages := self._channel.receive()) is None:
                        break
                    else:
                        for message in messages:
                            self._hear(message)
        finally:
            try:
                if self.report is None:
                    self._take_over()
                with contextlib.suppress(OSError):
                    self._channel.socket.shutdown(socket.SHUT_WR)  # the warden waits for this
                self._warden.wait()  # this is what credits us with the tools' CPU time
            finally:
                with self._sending:
                    self.closed.set()
                    self._channel.socket.close()
                self._last_words.close()
                self._abandon_steps()

    def _hear(self, message: Json) -> None:
        step = self.steps.get(message.get("id", 0))
        match message["type"]:
            case "started" if step:
                step.pid, step.process, step.keeper = (
                    message[field] for field in ("pid", "process", "keeper")
                )
                if step.record["role"] not in ("evaluator", "monitor"):
                    self._census.add(step)
                step.answered.set()
            case "refused" if step:
                step.refusal = message
                self._finish(step)
            case "ended" if step:
                step.status, step.stopped = message["status"], message["stopped"]
                self._on_news(message, step)
                self._finish(step)
            case "cancelled":
                self._on_cancel(Cause(**message["cause"]), message["grace"])
            case "answer":
                answered, outcomes = self._answers.pop(message["id"])
                outcomes += message["resources"]
                answered.set()
            case "ready":
                self._census.folder.path = message["folder"]
            case "warning":
                self._on_news(message, None)
            case "closed":
                self.report = message["report"]

    def _finish(self, step: StepHandle) -> None:
        self.steps.pop(step.id, None)
        self._census.discard(step)
        step.ended.set()
        step.answered.set()

    def _take_over(self) -> None:
        """The keepers saw the warden go, and are ending their steps. Wait, then do the rest."""
        self.signal_warden("SIGKILL")
        self._last_words.seek(0)
        if said := self._last_words.read().decode(errors="replace").strip():
            self._on_news({"text": f"the warden failed:\n{said}"}, None)
        self._on_cancel(WARDEN_DIED, None)
        argv = launch.command("take-over", self._hello["registry"], self._hello["run"]["id"])
        with system.shielded(), contextlib.suppress(OSError, ValueError):
            done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, check=False)
            self.report = json.loads(done.stdout)

    def _abandon_steps(self) -> None:
        for step in list(self.steps.values()):
            step.stopped = str(WARDEN_DIED)
            self._finish(step)
        for answered, _ in list(self._answers.values()):
            answered.set()

    def _disown(self) -> None:
        self._channel.socket.close()


# poll needs no descriptor of its own; select, which fails above 1023 on POSIX, is for Windows.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


def _silent_socket() -> socket.socket:
    silent, other = socket.socketpair()
    other.close()
    return silent


def _after_fork() -> None:
    """A forked child that held our end open would hide our death from the warden."""
    for link in _ALL:
        link._disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
