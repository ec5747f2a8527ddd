"""A scope owns everything that is started for one run."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextvars import Token
from types import TracebackType
from typing import Any

from .. import runners
from ..core import report, settings
from ..core.cause import FINISHED, Cause
from ..core.errors import Cancelled, CleanupError
from ..core.records import allowance, new_step
from ..core.report import Findings, Report
from ..core.settings import Settings
from ..core.validation import Json
from ..system import registry_access as store
from ..system import system
from . import context
from .connection import Link, StepHandle
from .log import Announcer
from .popen import KeptPopen

# Beyond the longest grace period. The warden's own limits add up to less.
_WARDEN_ANSWERS_WITHIN = 120.0


class Scope:
    """One run. Leaving the `with` block ends whatever it started, and waits for the proof.

    The keyword arguments are the settings; those not given come from `CWL_CLEANUP_*` variables.
    A scope installs no signal handlers, and works on any thread.
    """

    def __init__(self, **given: object) -> None:
        self._set_up(settings.resolve(given))

    @classmethod
    def _with(cls, chosen: Settings) -> Scope:
        """With exactly these settings, whatever the environment says."""
        scope = cls.__new__(cls)
        scope._set_up(chosen)
        return scope

    def _set_up(self, chosen: Settings) -> None:
        self.report: Report | None = None
        """The account of the run, once the scope has closed."""
        self._settings = chosen
        self._pid = os.getpid()
        self._run: Json = {}
        self._inherit: list[int] = []
        self._link: Link | None = None
        self._announcer: Announcer | None = None
        self._token: Token[Scope | None] | None = None
        self._cause: Cause | None = None
        self._grace: float | None = None
        self._longest_grace = self._settings.grace
        self._announced = threading.Lock()
        self._closing = threading.RLock()
        # For the runners' hooks.
        self._ending = FINISHED
        self._ending_at: float | None = None
        self._warnings: deque[str] = deque(maxlen=20)
        self._cancel_hooks: list[Callable[[], None]] = []
        self._close_hooks: list[Callable[[], None]] = []
        self._remote = Findings()
        self._acknowledgements: list[Json] = []
        self._main_thread_knows = self._stopped_a_step = False

    def __enter__(self) -> Scope:
        self._open()
        self._token = context.entered.set(self)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        try:
            if isinstance(error, KeyboardInterrupt):
                self._cancel(Cause.from_signal(signal.SIGINT.value))
            elif kind:
                self._note_ending(Cause("exception", f"{kind.__name__} was raised"))
            self._close()
        finally:
            assert self._token
            context.entered.reset(self._token)

    def spawn(
        self, argv: Sequence[str | os.PathLike[str]], **options: Any
    ) -> subprocess.Popen[Any]:
        """`subprocess.Popen` under a keeper. Its stdin is closed unless you say otherwise.

        It counts as running until its descendants are gone too. `terminate()` and `kill()` apply to
        all of them. While the scope is cancelled and still open, `wait()` raises `Cancelled`.
        """
        if self._link is None or self.report:
            raise CleanupError("this Scope is not open: use it inside its `with` block")
        return self._popen(self._new_step(argv), argv, {"stdin": subprocess.DEVNULL, **options})

    def cancel(self) -> None:
        """Begin to end everything. Safe from any thread or signal handler, and returns at once."""
        self._cancel(Cause("request", "the scope was cancelled"))

    # The rest is for this package.

    def _open(
        self, signals: socket.socket | None = None, inherit: Sequence[int] = (), **about: object
    ) -> None:
        """With `signals`, the run is the whole process, which its warden may resume or kill."""
        if self._run:
            raise CleanupError("a Scope is for one run: make a new one")
        runners.install()
        myself = system.process(self._pid)
        if myself is None:
            raise CleanupError("cannot find this process: is /proc mounted for its pid namespace?")
        self._run = {
            **system.place(),
            "id": os.urandom(6).hex(),
            "name": self._settings.name or "run",
            "started": time.time(),
            "owner": myself.identity,
            "grace": self._settings.grace,
            "report": self._settings.report,
            "is_whole_process": signals is not None,
            "job_store": None,
            "leader": None,
            **about,
        }
        hello = {
            "run": self._run,
            "registry": store.registry_root(),
            "timeout": self._settings.timeout,
            "spare": self._settings.spare,
            "signals": [
                s.name for s in system.cancel_signals if signal.getsignal(s) != signal.SIG_IGN
            ],
            "inherit": list(inherit),
        }
        self._inherit = list(inherit)
        self._announcer = Announcer()
        try:
            self._link = Link(hello, signals, self._hear_cancel, self._hear_news)
        except BaseException as error:
            self._announcer.close()
            if isinstance(error, OSError):
                raise CleanupError(f"cannot start the run's warden process: {error}") from error
            raise
        context.open_scopes.add(self)
        if self._cause:
            self._cancel(self._cause)

    def _send(self, message: Json) -> None:
        if self._link:
            self._link.send(message)

    def _describe(self, **about: object) -> None:
        self._run |= about
        self._send({"type": "describe", "run": about})

    def _suggest_name(self, name: str) -> None:
        if not self._settings.name and self._run["name"] != name:
            self._describe(name=name)

    def _register(self, resource: Json, key: str | None = None) -> str:
        """Before it exists. Unless it is released, the warden ends it when the run ends."""
        assert self._link
        key = key or str(next(self._link.numbers))
        self._send({"type": "register", "key": key, "resource": resource})
        return key

    def _release(self, key: str) -> None:
        self._send({"type": "release", "key": key})

    def _new_step(
        self, argv: Any, name: str | None = None, role: str = "tool", using: Settings | None = None
    ) -> StepHandle:
        assert self._link
        first = argv if isinstance(argv, (str, bytes, os.PathLike)) else argv[0]
        # Only the program's name is stored: a command line may hold secrets.
        program = os.path.basename((os.fsdecode(first).split() or [""])[0])
        number = next(self._link.numbers)
        record = new_step(number, name or program, program, role, using or self._settings)
        if role != "tool":
            record["signal"] = "SIGTERM"  # the user's choice is for the user's tools
        return StepHandle(number, record)

    def _popen(self, step: StepHandle, argv: Any, options: Json, **launch: object) -> KeptPopen:
        """`launch` may add `outputs` (see `Leftovers`) and the `tool_env` behind a wrapper."""
        self._checkpoint()
        return KeptPopen(self, step, {**launch, "inherit": self._inherit}, argv, **options)

    def _start(self, step: StepHandle, launch: Json, stdio: Sequence[int]) -> None:
        assert self._link
        self._longest_grace = max(self._longest_grace, allowance(step.record))
        self._link.start(step, launch, stdio)
        if refusal := step.refusal:
            self._checkpoint()
            if refusal["errno"] is None:
                raise ValueError(refusal["text"])
            raise OSError(refusal["errno"], refusal["text"], refusal["filename"])

    def _checkpoint(self) -> None:
        """Closed counts too: a thread that outlives its scope must not go on unprotected."""
        if self._cause or self.report:
            self._main_thread_knows |= threading.current_thread() is threading.main_thread()
            raise Cancelled(str(self._cause or "the run is over"))

    def _note_ending(self, cause: Cause) -> None:
        """For a run that is not cancelled, and does not simply finish either."""
        if self._ending == FINISHED:
            self._ending, self._ending_at = cause, time.time()

    def _warn(self, text: str) -> None:
        assert self._announcer
        self._warnings.append(text)  # a Toil worker passes these on to its leader
        self._announcer.say(text)

    def _cancel(self, cause: Cause, grace: float | None = None) -> None:
        if self.report:
            return
        self._cause = self._cause or cause  # first: from here on no step can start or succeed
        if not (self._link and self._announcer):
            return
        steps = [step.record for step in list(self._link.steps.values())]
        is_first = self._announced.acquire(blocking=False)
        if is_first or grace is not None:
            self._send({"type": "cancel", "cause": self._cause._asdict(), "grace": grace})
        if is_first:
            self._link.signal_warden("SIGCONT")
            self._announcer.cancelling(self._cause, steps, grace)
            self._run_cancel_hooks()

    def _run_cancel_hooks(self) -> None:
        for hook in self._cancel_hooks[:]:
            hook()

    def _hear_cancel(self, cause: Cause, grace: float | None) -> None:
        is_shorter = grace is not None and (self._grace is None or grace < self._grace)
        self._grace = grace if is_shorter else self._grace
        if not self._announced.locked():
            self._cancel(cause, grace)
        elif is_shorter:
            self._run_cancel_hooks()

    def _hear_news(self, message: Json, step: StepHandle | None) -> None:
        assert self._announcer
        if step is None:
            self._warn(message["text"])
        elif not self._cause:
            self._stopped_a_step |= bool(message["stopped"])
            self._announcer.step_ended(step.record, message)

    def _patience(self) -> float:
        return max(self._longest_grace, self._grace or 0) + _WARDEN_ANSWERS_WITHIN

    def _wait_steps_over(self) -> None:
        assert self._link
        due = time.monotonic() + self._patience()
        for step in list(self._link.steps.values()):
            if not step.ended.wait(max(0, due - time.monotonic())):
                self._link.signal_warden("SIGKILL")  # its keepers take that as their cue
                step.ended.wait(self._patience())
                return

    def _close(self) -> Report:
        with self._closing:
            if self.report is None:
                try:
                    with contextlib.ExitStack() as hooks:  # which goes on past one that raises
                        while self._close_hooks:
                            hooks.callback(self._close_hooks.pop(0))
                finally:
                    self._finish()
            assert self.report
            return self.report

    def _finish(self) -> None:
        assert self._link
        assert self._announcer
        cause = self._cause or self._ending
        self._send(
            {
                "type": "close",
                "cause": cause._asdict(),
                "at": self._ending_at,
                "findings": self._remote.to_json(),
                "acknowledgements": self._acknowledgements,
            }
        )
        self._link.wait_closed(self._patience())
        self.report = Report(self._link.report or self._report_without_warden(self._cause or cause))
        context.open_scopes.discard(self)
        ended_siblings = cause.kind == "fail-fast" and self.report.resources
        if self._cause or self._acknowledgements or ended_siblings:
            self._announcer.say(str(self.report))
        self._announcer.close()

    def _report_without_warden(self, cause: Cause) -> Json:
        findings = Findings()
        why = "its warden gave no report; try `cwl-cleanup reap`"
        findings.resources.append(
            report.unconfirmed_outcome("run", self._run["name"], self._run["host"], why)
        )
        return report.assemble(self._run, cause, time.time(), findings, self._acknowledgements)
