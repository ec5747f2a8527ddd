"""In the runner: one run, as the patches in `runners/` use it."""

from __future__ import annotations

import contextlib
import errno
import itertools
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from ..core import limits
from ..core.cause import FINISHED, Cause
from ..core.errors import Cancelled, cannot_start, limit_advice
from ..core.messages import MOST_LOCKS, Command, Hello, Launch
from ..core.records import (
    Acknowledgement,
    FindingsRecord,
    ResourceRecord,
    StepState,
)
from ..core.report import Report
from ..core.settings import Settings
from ..core.steps import StepSpec, allowance
from ..core.text import printable
from ..system import system
from ..system.deletion import Proof, delete
from ..system.registry_access import registry_root
from . import placement
from .cancellation import Cancellation
from .connection import Connection
from .exits import exit_code, exit_status
from .findings import RunnerFindings, new_run_info
from .interrupts import uninterruptible
from .log import Log
from .popen import StepPopen, program_name
from .step import StepHandle

_LONGEST_ERROR = 300

_open_runs: set[Run] = set()


def open_runs() -> list[Run]:
    """This process's runs that have not closed."""
    return [run for run in _open_runs.copy() if run.pid == os.getpid()]


class Registration(NamedTuple):
    """A resource that the warden will end with the run. The methods block until it is told."""

    connection: Connection
    key: str

    def update(self, record: ResourceRecord) -> None:
        """Replace its record."""
        self.connection.register(self.key, record)

    def release(self) -> None:
        """It is gone, or is to stay: the warden must not end it."""
        self.connection.send({"type": "release", "key": self.key})


class Run:
    """Everything that is started for one run, from the moment that this is made until `close`.

    Any thread may call it. A signal handler may only use its `cancellation`.
    """

    @uninterruptible
    def __init__(
        self,
        settings: Settings,
        cancellation: Cancellation,
        name: str = "run",
        leader: str | None = None,
        signals: socket.socket | None = None,
        inherit: Sequence[int] = (),
    ) -> None:
        """Start the run's warden. Raises CleanupError.

        With `signals`, the run is the whole process, which its warden may resume or kill. `leader`
        is the id of the run that this is a Toil job of. Steps may be given the descriptors in
        `inherit`. The setting `name` wins over the argument.
        """
        self.pid = os.getpid()
        self.settings = settings
        self.cancellation = cancellation
        try:
            self.info = new_run_info(settings, name, leader, is_whole_process=signals is not None)
        except OSError as error:
            raise cannot_start(error) from error
        self.ending = FINISHED
        """Why the run ends, if it is not cancelled."""
        self.longest_allowance = settings.grace
        """The most time that any step so far is entitled to in a cancel."""
        self.report: Report | None = None
        """Set once the run has closed."""
        self.exit_status: int | None = None
        """What the process is about to exit with, if that is known and the run is not cancelled."""
        self.decides_exit = signals is not None and leader is None
        """Whether a cancel of this run is what gives the process its exit status."""
        self.inherit = list(inherit)
        """The descriptors that a step may ask for, by `pass_fds`."""
        self.on_warning: Callable[[str], object] = lambda text: None
        self.on_stopped_step: Callable[[], object] = lambda: None
        self._ending_at: float | None = None
        self._numbers = itertools.count(1)
        self._close_hooks: list[Callable[[], object]] = []
        self._closing = threading.RLock()
        self._findings = RunnerFindings(self.info)
        self._has_announced_cancel = self._has_begun = False

        self.log = Log()
        try:
            self._connection = Connection(self._hello(), signals, self)
        except BaseException as error:
            self.log.close()
            if isinstance(error, OSError):
                raise cannot_start(error) from error
            raise
        _open_runs.add(self)
        if system.warning:
            self.warn(system.warning)
        self._unsubscribe = cancellation.subscribe(self._pass_on_cancel)

    def _hello(self) -> Hello:
        signals = (s for s in system.cancel_signals if signal.getsignal(s) != signal.SIG_IGN)
        return {
            "type": "hello",
            "run": self.info,
            "registry": registry_root(),
            "timeout": self.settings.timeout,
            "spare": self.settings.spare,
            "signals": [number.name for number in signals],
            "inherit": self.inherit,
            "follow_up": self.settings.follow_up,
        }

    def check(self) -> None:
        """Raises `Cancelled` if the run is cancelled.

        It also does once the run has closed: a thread that outlives it must not go on unprotected.
        """
        self.cancellation.check()
        if self.report:
            raise Cancelled("the run is over")

    def wait_ready(self) -> None:
        """Block until the warden has started, so that the first step need not wait for that."""
        self._connection.is_ready.wait()

    def next_number(self) -> int:
        """A number that this run gives out only once."""
        return next(self._numbers)

    def describe(self, name: str, job_store: str | None = None, resume: str | None = None) -> None:
        """Tell `ps` and the report what the run is. The setting `name` wins over this one."""
        info, before = self.info, self.info.copy()
        info["name"] = self.settings.name or name
        info["job_store"] = job_store or info["job_store"]
        info["resume"] = resume or info.get("resume")
        if info != before:
            self._connection.send(
                {
                    "type": "describe",
                    "name": info["name"],
                    "job_store": info["job_store"],
                    "resume": info["resume"],
                }
            )

    def claim_only_processes(self) -> None:
        """From now on, the verdict says that containers and batch jobs were not tracked."""
        self.info["only_processes"] = True
        self._connection.send({"type": "only-processes"})

    def note_renewal(self, every: float | None, stand_in: list[str]) -> None:
        """Tell the warden what `Renewed` says, without blocking."""
        self._connection.post({"type": "renewed", "every": every, "stand_in": stand_in})

    def private_file(self, name: str) -> str | None:
        """A path in the run's registry folder. None until a step has started, or with no folder."""
        return self._connection.folder and os.path.join(self._connection.folder, name)

    def warn(self, text: str) -> None:
        """Tell the user, without blocking."""
        self.on_warning(text)
        self.log.say(text)

    def delete(
        self, path: str, proof: Proof, spare: Callable[[str], object] = lambda path: False
    ) -> bool:
        """`deletion.delete` for what the run can go on without: a failure becomes a warning."""
        try:
            return delete(path, proof, spare)
        except OSError as error:
            self.warn(printable(f"could not remove all of {path} ({error})"))
            return False

    # Steps and other resources.

    def begin(self, cache: str | None = None, job_store: str | None = None) -> None:
        """Call this before running anything: `--help` or `--validate` is no run.

        It blocks and raises as `reap_colliding` does.
        """
        self._connection.post({"type": "begin", "cache": cache and os.path.realpath(cache)})
        if not (self._has_begun or self.info["leader"]) and (text := placement.warning()):
            self.warn(text)
        self.reap_colliding(cache, job_store)
        self._has_begun = True

    def reap_colliding(self, cache: str | None = None, job_store: str | None = None) -> None:
        """Block until the dead runs that could collide with this one are gone. Raises `Cancelled`.

        Those are the ones with this cache or job store, or with a teardown command still to run.
        """
        self._connection.reap_colliding(cache and os.path.realpath(cache), job_store)
        self.check()

    def spawn(self, spec: StepSpec, argv: Any, **options: Any) -> StepPopen:
        """`subprocess.Popen` under a keeper. It blocks until the command has started.

        Raises what `Popen` would, or `Cancelled`.
        """
        self.check()
        if spec.role == "tool" and not self._has_begun:
            self.begin()
        record = spec.to_record(self.next_number(), program_name(argv), system.new_mark())
        step = StepHandle(record, spec.is_internal)
        self.longest_allowance = max(self.longest_allowance, allowance(step.record))
        passed = list(options.get("pass_fds") or ())
        if set(passed) - set(self.inherit):
            raise ValueError("pass_fds is not supported for a process in a Scope")

        def start(command: Command, stdio: Sequence[int]) -> None:
            launch: Launch = {
                **command,
                "inherit": passed,
                "shares_terminal": spec.shares_terminal,
                "outputs": spec.outputs,
                "tool_env": spec.tool_env,
            }
            self._connection.start(step, launch, stdio, spec.locks[:MOST_LOCKS])
            if spec.while_starting:
                spec.while_starting()
            step.answered.wait()
            if not step.pid:
                self.check()
                raise _start_error(step)

        return StepPopen(step, start, self._connection.post, self._check_if_open, argv, **options)

    def _check_if_open(self) -> None:
        if not self.report:
            self.check()

    def judge(self, step: StepHandle, state: StepState, why: str | None) -> None:
        """For a step that has ended: correct what the report concluded from its exit status."""
        name, started = step.record["name"], step.record["started"]
        self._connection.post(
            {"type": "judge", "name": name, "started": started, "state": state, "detail": why}
        )

    def register(self, record: ResourceRecord, key: str | None = None) -> Registration:
        """Call this before the resource exists. `resources/kinds.py` lists the kinds of record.

        It blocks until the record is in the registry. If the warden has died, it raises
        `Cancelled`, so that nothing is made of which not even `reap` would know.
        """
        key = key or str(self.next_number())
        if not self._connection.register(key, record):
            raise Cancelled(str(self.cancellation.cause or "the run is over"))
        return Registration(self._connection, key)

    def wake_warden(self) -> None:
        """Continue the warden, in case someone has stopped it."""
        self._connection.signal_warden("SIGCONT")

    def end(self, registrations: Iterable[Registration], grace: float) -> set[Registration]:
        """End these now, and block until that is done. Returns those that are not proved gone."""
        by_key = {registration.key: registration for registration in registrations}
        remaining = self._connection.end(sorted(by_key), grace) if by_key else []
        return {by_key[key] for key in remaining}

    def add_findings(
        self, findings: FindingsRecord, acknowledgements: Iterable[Acknowledgement] = ()
    ) -> None:
        """Add to the report what happened on other nodes."""
        if rows := findings.get("steps"):  # The warden stores them, in case we are killed.
            left_out = findings.get("steps_left_out", {})
            self._connection.post({"type": "rows", "steps": rows, "left_out": left_out})
        self._findings.add({**findings, "steps": [], "steps_left_out": {}}, acknowledgements)

    # Ending.

    def note_ending(self, cause: Cause) -> None:
        """For a run that is not cancelled, and does not simply finish either. The first stays."""
        if self.ending == FINISHED:
            self.ending, self._ending_at = cause, time.time()

    def note_failure(self, error: BaseException) -> None:
        """The runner is giving up. Only an OSError's text is kept: others may quote an input."""
        what = str(error)[:_LONGEST_ERROR] if isinstance(error, OSError) else type(error).__name__
        self.note_ending(Cause("exception", printable(f"the runner failed: {what}")))

    def on_close(self, hook: Callable[[], object]) -> None:
        """`close` calls the hooks before it ends anything, the latest first."""
        self._close_hooks.append(hook)

    def wait_for_steps(self) -> None:
        """After a cancel: block until every step is over."""
        due = time.monotonic() + self._patience()
        for step in list(self._connection.steps.values()):
            if not step.ended.wait(max(0, due - time.monotonic())):
                # When the warden dies, each keeper reads end-of-file and ends its step.
                self._connection.signal_warden("SIGKILL")
                step.ended.wait(self._patience())
                return

    @uninterruptible
    def close(self) -> Report:
        """End whatever is left, and block until the report is there. Safe to call again."""
        with self._closing:
            if self.report is None:
                try:
                    with contextlib.ExitStack() as hooks:  # It goes on past one that raises.
                        while self._close_hooks:
                            hooks.callback(self._close_hooks.pop(0))
                finally:
                    self._finish()
            assert self.report
            return self.report

    def _finish(self) -> None:
        self.cancellation.deliver()  # The warden must hear of a cancel before it hears this.
        cause = self.cancellation.cause or self.ending
        self._connection.post(
            self._findings.close_message(cause, self._ending_at, self._exit_code())
        )
        self.wake_warden()
        # A teardown may take as long as it makes progress, as with a big directory or a long queue.
        while not self._connection.wait_closed(self._patience()):
            if not self._connection.is_answering(limits.LOOP_ANSWERS_WITHIN):
                break
        self._unsubscribe()
        cause = self.cancellation.cause or self.ending
        data = self._connection.report or self._findings.report_without_warden(
            cause, self._exit_code(), self._connection.was_answered, self.warn
        )
        self.report = Report(data)
        _open_runs.discard(self)
        for line in self._findings.closing_lines(data, cause, bool(self.cancellation.cause)):
            self.log.say(line)
        self.log.close()

    def _exit_code(self) -> int | None:
        cause = self.cancellation.cause
        if cause and self.decides_exit:
            return exit_code(exit_status(cause))
        return None if self.exit_status is None else exit_code(self.exit_status) % 256

    def _patience(self) -> float:
        return limits.step_is_over_within(max(self.longest_allowance, self.cancellation.grace or 0))

    def _pass_on_cancel(self) -> None:
        cause, grace = self.cancellation.cause, self.cancellation.grace
        assert cause
        steps = [s.record for s in list(self._connection.steps.values()) if not s.is_internal]
        self._connection.post({"type": "cancel", "cause": cause.to_record(), "grace": grace})
        self.wake_warden()
        if not self._has_announced_cancel:
            self._has_announced_cancel = True
            self.log.cancelling(cause, steps, grace)

    # The connection calls these, and `warn`, on its reading thread.

    def on_cancel(self, cause: Cause, grace: float | None) -> None:
        """The warden has cancelled the run."""
        self.cancellation.request(cause, grace)
        self.cancellation.deliver()  # Now, while the steps that we are to wait for are listed.

    def on_step_ended(self, step: StepHandle, findings: FindingsRecord) -> None:
        """In a cancel nothing is said of single steps, because the report follows."""
        if not self.cancellation.cause:
            if step.stopped:
                self.on_stopped_step()
            self.log.step_ended(step.record["name"], findings, bool(step.stopped))


def _start_error(step: StepHandle) -> Exception:
    refusal = step.refusal
    if refusal is None:
        return OSError(errno.ECHILD, f"the command did not start: {step.stopped}")
    if refusal["errno"] is None:
        return ValueError(refusal["text"])
    text = refusal["text"] + limit_advice(refusal["errno"])
    return OSError(refusal["errno"], text, refusal["filename"])
