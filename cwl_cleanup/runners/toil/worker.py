"""In a Toil worker: a run for each job, a thread that reads the leader's status, and an answer.

Queued jobs carry the name `Worker` and its argument on their command lines, so every release must
keep both.
"""

from __future__ import annotations

import contextlib
import json
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import toil.job
import toil.worker

from ...client.exits import exit_status
from ...client.run import Run
from ...client.signal_handling import SignalHandling
from ...core import limits
from ...core.cause import Cause
from ...core.errors import Cancelled, CleanupError
from ...core.report import Findings
from ...core.settings import Settings
from ...core.text import printable
from ...core.validation import Malformed
from ...resources.batch import follow_up
from ...resources.epilogues import EpilogueRecord
from ...system import system, threads
from ...system.background import Background
from ...system.registry_access import run_state
from .. import MAIN_MODULES, collector, needs, patching, protection
from . import acknowledge
from .lease import Lease
from .mailbox import Mailbox, absolute
from .records import VERSION, WorkerConfig, WorkerState, WorkerStatus
from .work_directory import WorkDirectory

_MOST_WARNINGS = 20
_ANNOUNCE_TRIES = 5
_ACKNOWLEDGES_WITHIN = 20.0
# If a call has taken this long already, the store is hung, and an acknowledgement is not awaited.
_STORE_ANSWERS_WITHIN = 5.0

_worker: Worker | None = None


def patch() -> None:
    """Give each job's body a run of its own. One worker may run a chain of jobs."""

    @patching.wrap(toil.job.Job, "_run")
    def run(original: Callable[..., Any], job: Any, *args: Any, **kwargs: Any) -> Any:
        if _worker is None:
            return original(job, *args, **kwargs)
        return _worker.run_job(job, kwargs.get("fileStore"), lambda: original(job, *args, **kwargs))


class Worker:
    """The context that the leader puts on the worker's command line."""

    def __init__(self, text: str) -> None:
        """`text` is a `WorkerConfig` as JSON."""
        data = json.loads(text)
        if data["version"] != VERSION:
            raise CleanupError(
                "the leader runs a newer cwl-cleanup than this node: upgrade it here"
            )
        config: WorkerConfig = data
        given = {k: v for k, v in config["settings"].items() if k in Settings._fields}
        self._config = config
        self._settings = Settings(**given)._replace(spare=tuple(given["spare"]))
        self._mailbox = Mailbox(config["store"], config["leader"]["id"])
        self._handling = SignalHandling()
        self._cancellation = self._handling.cancellation
        self._here = system.host_identity()
        # A worker on the leader's host sees for itself whether the leader lives.
        is_remote = run_state(config["leader"], self._here) == "foreign"
        lease = self._settings.lease if is_remote else None
        self._lease = Lease(lease, config["attempt"], time.monotonic())
        self._place = follow_up.place()  # Toil is about to load the leader's environment.
        self._findings = Findings()
        self._directory = WorkDirectory()
        self._warnings: list[str] = []
        self._poll = 1.0
        self._state: WorkerState | None = None
        self._execution: int | None = None
        self._in_store_since: float | None = None
        self._writing = threading.Lock()
        self._done = threading.Event()
        self._in_job = self._disowned = self._stopped_a_step = False
        self._batch_log = os.dup(2)  # Toil is about to point stderr at a log that it may not keep.

    def __enter__(self) -> None:
        global _worker
        if self._config["registry"]:
            os.environ.setdefault("CWL_CLEANUP_DIR", self._config["registry"])
        collector.expect_imports()
        patch()
        self._directory.patch()
        # Not before, because cwltool reads variables as it loads, and Toil has yet to set them.
        patching.when_imported(
            MAIN_MODULES["toil"], lambda runner: protection.install(parts=needs.WORKER_PARTS)
        )
        patching.when_imported(MAIN_MODULES["toil"], collector.skip_imports)
        _worker = self
        self._handling.interruptible = False  # Outside a job's body, Toil is committing.
        self._handling.unwinds_within = limits.TOIL_UNWINDS_WITHIN
        # A stock worker dies by the signal, and batch systems report it so. `exit_by` is about
        # the leader.
        self._handling.exit_status = lambda c: exit_status(c) if c.kind == "signal" else None
        # They run in reverse. A restart goes on once we acknowledge, so that comes last.
        self._handling.exit_hooks += [self._acknowledge, self._remove_directory]
        self._handling.install()
        if hasattr(toil.worker, "WALLTIME_SIGNAL"):
            signal.signal(toil.worker.WALLTIME_SIGNAL, self._on_wall_time)
        self._cancellation.subscribe(self._limit_grace)
        self._announce()
        if self._cancellation.cause:
            sys.exit(1)
        threads.start_daemon("worker", self._keep_listening)

    def __exit__(self, *_: object) -> None:
        self._acknowledge()
        if self._cancellation.cause and self._cancellation.cause.kind == "overlong":
            # Wait for Toil to kill this overlong job. Toil's job tracking goes wrong if the worker
            # exits first.
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            threading.Event().wait(limits.TOIL_UNWINDS_WITHIN)

    def run_job(self, job: Any, files: Any, body: Callable[[], Any]) -> Any:
        """Call the job's body within a new run. After a cancel it raises SystemExit."""
        name = str(job.description.unitName or job.description.jobName)
        run: Run | None = None
        self._in_job = True
        try:
            # It closes before Toil reads the CPU time of its children, or removes a directory.
            with self._handling.running(self._settings, name, self._config["leader"]["id"]) as run:
                run.on_warning, run.on_stopped_step = self._on_warning, self._on_stopped_step
                self._register_cleanup(run, files)
                run.check()
                result = body()
                run.check()
                return result
        except Cancelled:
            cause = self._cancellation.cause
            is_wall_time = cause and cause.kind == "wall-time"
            raise SystemExit(toil.worker.WALLTIME_EXIT_CODE if is_wall_time else 1) from None
        finally:
            if run and run.report:
                self._findings.add(run.report.to_json())
            self._in_job = False
            self._leave_if_disowned()

    def _announce(self) -> None:
        """Write "started", and read the leader's status. Exits if the job store will not have it.

        The write comes before the read. In the other order, the leader could write its cancel
        after our read, find no record of us, and count a job as withdrawn that then runs.
        """
        problem = None
        for _ in range(_ANNOUNCE_TRIES):
            try:
                if self._execution is None:
                    self._execution = len(self._mailbox.read_executions(self._config["number"]))
                self._write("started")
                if not (problem := self._listen()) or isinstance(problem, Malformed):
                    return
            except Exception as error:  # Each kind of job store has its own errors.
                problem = error
            if self._cancellation.cause:
                return
            self._done.wait(self._poll)
        sys.exit(f"cwl-cleanup: the job is not started, as the job store fails: {problem!r}")

    def _limit_grace(self) -> None:
        """A hint may ask for longer than the batch system waits after its own signal."""
        cause, limit = self._cancellation.cause, self._config.get("longest_grace")
        is_remote = run_state(self._config["leader"], self._here) == "foreign"
        if limit and cause and cause.kind == "signal" and is_remote:
            timer = threading.Timer(limit, self._cancellation.request, [cause, 0])
            timer.daemon = True
            threads.start(timer)

    def _on_wall_time(self, number: int, frame: object) -> None:
        self._cancellation.request(
            Cause("wall-time", "the scheduler warned that the wall time is running out")
        )

    def _on_warning(self, text: str) -> None:
        """Toil keeps no log of a job that succeeds, so the leader gets these."""
        self._warnings = [*self._warnings, text][-_MOST_WARNINGS:]

    def _on_stopped_step(self) -> None:
        self._stopped_a_step = True

    def _register_cleanup(self, run: Run, files: Any) -> None:
        """Have the warden do what this process would, should it die."""
        config = self._config
        arguments = [absolute(config["store"]), config["leader"]["id"], str(config["number"])]
        argv = [sys.executable, "-m", acknowledge.MODULE, *arguments, str(self._execution)]
        run.on_close(run.register(EpilogueRecord(kind="epilogue", argv=argv)).release)
        if files:
            self._directory.register(run, files, lambda: self._disowned)

    def _remove_directory(self) -> None:
        run = self._handling.run
        if not (run and run.report and run.report.unconfirmed):  # That may still be using it.
            self._directory.remove_if_left()

    def _leave_if_disowned(self) -> None:
        """Toil would record the failure, and could overwrite what a new leader's worker wrote."""
        if self._disowned and not self._in_job:
            self._handling.exit(stuck=True)

    def _keep_listening(self) -> None:
        while not self._done.wait(self._poll):
            self._in_store_since = time.monotonic()
            if self._cancellation.cause and self._state == "started":
                # This record asks the leader for the time that our steps need. If it is lost, the
                # leader still waits for the usual grace period.
                with contextlib.suppress(Exception):
                    self._write("cancelling")
            self._listen()
            self._in_store_since = None
            self._leave_if_disowned()

    def _listen(self) -> Exception | None:
        """Read the leader's status, and obey it. Returns the job store's error, if there is one."""
        leader, lost, problem = None, None, None
        try:
            leader = self._mailbox.read_leader_status()
            if self._lease.is_overdue:
                self._lease.observe_warden(self._mailbox.read_warden_status())
        except Exception as error:  # Each kind of job store has its own errors.
            problem = error
            self._lease.unreadable(time.monotonic())
        else:
            lost = self._lease.observe(leader, time.monotonic(), self._poll)
        if leader and leader["run"] == self._config["leader"]["id"]:
            self._poll = leader["poll"]
            if (cancel := leader["cancel"]) and cancel["cause"]["kind"] == "runner-died":
                self._disowned = True  # The leader's warden wrote this, and a restart may follow.
                self._cancellation.request(Cause("leader-lost", "the leader died"), cancel["grace"])
            elif cancel:
                why = f"the leader is cancelling the workflow: {cancel['cause']['detail']}"
                # Ctrl-C does not reach our steps, and some programs save their work only on INT.
                number = signal.SIGINT if cancel["cause"]["signal"] == signal.SIGINT else None
                self._cancellation.request(Cause("leader-request", why, number), cancel["grace"])
            elif self._config["number"] in leader["kill"]:
                why = "Toil is killing this job as overlong or missing"
                self._cancellation.request(Cause("overlong", why))
        if not lost and run_state(self._config["leader"], self._here) == "orphaned":
            lost = Cause("leader-lost", "the leader died")
        if lost:
            self._disowned = True
            self._cancellation.request(lost)
        return problem

    def _write(self, state: WorkerState) -> None:
        cause, run = self._cancellation.cause, self._handling.run
        status: WorkerStatus = {
            "state": state,
            "host": self._here["host"],
            "cause": cause.to_record() if cause else None,
            "needs": limits.worker_needs(run.longest_allowance) if run else None,
            "findings": self._findings.to_record(),
            "stopped": self._stopped_a_step,
            "warnings": self._warnings,
        }
        if self._place:
            status["place"] = {**self._place, "python": sys.executable}
        with self._writing:
            if self._state != "ended":
                self._state = state
                self._mailbox.write_worker_status(self._config["number"], status, self._execution)

    def _acknowledge(self) -> None:
        if self._done.is_set():
            return
        self._done.set()
        run = self._handling.run
        if self._in_job and run and run.report:  # The main thread is stuck in the job.
            self._findings.add(run.report.to_json())
        if cause := self._cancellation.cause:
            line = f"job {self._config['name']} on {self._here['host']} was cancelled: {cause}"
            with contextlib.suppress(OSError):
                os.write(self._batch_log, f"cwl-cleanup: {printable(line)}\n".encode())
        if self._state is None:
            return  # We wrote no "started", and do not know which record is ours.
        since = self._in_store_since
        is_hung = since is not None and time.monotonic() > since + _STORE_ANSWERS_WITHIN
        # If this fails, the leader names us as silent.
        Background(lambda: self._write("ended")).wait(1 if is_hung else _ACKNOWLEDGES_WITHIN)
