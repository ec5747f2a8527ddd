"""The worker's side: a scope for each job, an ear for the leader, and an acknowledgement."""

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

import toil.common
import toil.job
import toil.worker

from ... import runners
from ...client import guard
from ...client.scope import Scope
from ...core.cause import Cause
from ...core.errors import Cancelled, CleanupError
from ...core.report import Findings
from ...core.settings import Settings
from ...core.text import printable
from ...core.validation import Json
from ...resources.directories import scratch
from ...system import registry_access as store
from ...system import system
from .. import patching as seams
from ..cwltool.execution import refuge
from . import worker_config as ticket
from .lease import Lease
from .mailbox import CANCELLING, ENDED, STARTED, Mailbox

_UNWINDS_WITHIN = 10.0
_CONFIRMS_WITHIN = 20.0

_worker: Worker | None = None


def patch() -> None:
    @seams.wrap(toil.job.Job, "_run", "self")
    def run(original: Callable[..., Any], job: Any, *args: Any, **kwargs: Any) -> Any:
        if _worker is None:
            return original(job, *args, **kwargs)
        return _worker.run_job(job, kwargs.get("fileStore"), lambda: original(job, *args, **kwargs))


class Worker:
    """The context that the leader puts on the worker's command line."""

    def __init__(self, text: str) -> None:
        self._ticket: Json = json.loads(text)
        if self._ticket["version"] != ticket.VERSION:
            raise CleanupError(
                "the leader runs a newer cwl-cleanup than this node: upgrade it here"
            )
        given = {k: v for k, v in self._ticket["settings"].items() if k in Settings._fields}
        self._settings = Settings(**given)._replace(spare=tuple(given["spare"]))
        self._mailbox = Mailbox(self._ticket["store"], self._ticket["leader"]["id"])
        self._lease = Lease(self._settings.lease, self._ticket["attempt"], time.monotonic())
        self._guard = guard.Guard()
        self._place = system.place()
        self._findings = Findings()
        self._warnings: list[str] = []
        self._poll = 1.0
        self._state: str | None = None
        self._writing = threading.Lock()
        self._done = threading.Event()
        self._in_job = self._disowned = self._stopped_a_step = False
        self._batch_log = os.dup(2)  # Toil is about to point stderr at a log that it may never keep

    def __enter__(self) -> None:
        global _worker
        if self._ticket["registry"]:
            os.environ.setdefault("CWL_CLEANUP_DIR", self._ticket["registry"])
        runners.install()
        patch()
        _worker = self
        self._guard.interruptible = False  # outside a job's body, Toil is committing
        self._guard.unwinds_within = _UNWINDS_WITHIN
        self._guard.exit_status = lambda cause: cause.signal and -cause.signal
        self._guard.last_words.append(self._acknowledge)
        self._guard.install()
        if hasattr(toil.worker, "WALLTIME_SIGNAL"):
            signal.signal(toil.worker.WALLTIME_SIGNAL, self._on_wall_time)
        self._write(STARTED)
        self._listen()
        if self._guard.cause:
            sys.exit(1)
        threading.Thread(
            target=self._keep_listening, name="cwl-cleanup worker", daemon=True
        ).start()

    def __exit__(self, *_: object) -> None:
        self._acknowledge()
        if self._guard.cause and self._guard.cause.kind == "overlong":
            # Toil's own kill is to follow, and its books go wrong if the job has ended by itself.
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            threading.Event().wait(_UNWINDS_WITHIN)

    def _on_wall_time(self, number: int, frame: object) -> None:
        self._guard.cancel(
            Cause("wall-time", "the scheduler warned that the wall time is running out")
        )

    def run_job(self, job: Any, files: Any, body: Callable[[], Any]) -> Any:
        name = str(job.description.unitName or job.description.jobName)
        scope = Scope._with(self._settings._replace(name=name))
        about = {"name": name, "leader": self._ticket["leader"]["id"]}
        self._in_job = True
        try:
            # It closes before Toil reads the CPU time of its children, or removes a directory.
            with self._guard.running(scope, **about):
                self._insure(scope, files)
                scope._checkpoint()
                result = body()
                scope._checkpoint()
                return result
        except Cancelled:
            is_wall_time = self._guard.cause and self._guard.cause.kind == "wall-time"
            raise SystemExit(toil.worker.WALLTIME_EXIT_CODE if is_wall_time else 1) from None
        finally:
            if scope.report:
                self._findings.add(scope.report.to_json())
                self._stopped_a_step |= scope._stopped_a_step
                self._warnings += scope._warnings
            self._in_job = False
            self._leave_if_disowned()

    def _insure(self, scope: Scope, files: Any) -> None:
        """Have the warden do what this process would, should it die."""
        arguments = [
            _absolute(self._ticket["store"]),
            self._ticket["leader"]["id"],
            str(self._ticket["number"]),
        ]
        argv = [sys.executable, "-m", f"{__package__}.acknowledge", *arguments]
        keys = [scope._register({"kind": "epilogue", "argv": argv})]
        if files and files.jobStore.config.cleanWorkDir in ("always", "onError"):
            own = _worker_directory(files.localTempDir, files.workflow_dir)
            refuge.set(os.path.dirname(files.workflow_dir))
            keys.append(scope._register(scratch(own, exact=True)))

        def release() -> None:
            for key in keys[:1] if self._disowned else keys:
                scope._release(key)

        scope._close_hooks.append(release)

    def _leave_if_disowned(self) -> None:
        """Toil would record the failure, and could overwrite what a new leader's worker wrote."""
        if self._disowned and not self._in_job:
            self._guard.exit(stuck=True)

    def _keep_listening(self) -> None:
        while not self._done.wait(self._poll):
            if self._guard.cause and self._state == STARTED:
                self._write(CANCELLING)
            self._listen()
            self._leave_if_disowned()

    def _listen(self) -> None:
        try:
            notice = self._mailbox.read_notice()
        except Exception:  # each kind of job store has its own errors
            self._lease.unreadable(time.monotonic())
            notice, lost = None, None
        else:
            lost = self._lease.observe(notice, time.monotonic(), self._poll)
        if notice and notice["run"] == self._ticket["leader"]["id"]:
            self._poll = notice["poll"]
            if cancel := notice["cancel"]:
                why = f"the leader is cancelling the workflow: {cancel['cause']['detail']}"
                self._cancel(Cause("leader-request", why), cancel["grace"])
            elif self._ticket["number"] in notice["kill"]:
                self._cancel(Cause("overlong", "Toil is killing this job as overlong or missing"))
        if not lost and store.standing(self._ticket["leader"], self._place) == store.ORPHANED:
            lost = Cause("leader-lost", "the leader died")
        if lost:
            self._disowned = True
            self._cancel(lost)

    def _cancel(self, cause: Cause, grace: float | None = None) -> None:
        scope = self._guard.scope
        if self._guard.cause and scope and grace is not None and grace != scope._grace:
            scope._cancel(self._guard.cause, grace)
        self._guard.cancel(cause, grace)

    def _write(self, state: str) -> None:
        cause, scope = self._guard.cause, self._guard.scope
        status = {"state": state, "host": self._place["host"], "cause": cause and cause._asdict()}
        status["needs"] = scope._longest_grace + _CONFIRMS_WITHIN if scope else None
        status |= {"findings": self._findings.to_json(), "stopped": self._stopped_a_step}
        status["warnings"] = self._warnings  # Toil keeps no log of a job that succeeds
        with self._writing, contextlib.suppress(Exception):  # the leader will name us as silent
            if self._state != ENDED:
                self._state = state
                self._mailbox.write_status(self._ticket["number"], status)

    def _acknowledge(self) -> None:
        if self._done.is_set():
            return
        self._done.set()
        scope = self._guard.scope
        if self._in_job and scope and scope.report:  # the main thread is stuck in the job
            self._findings.add(scope.report.to_json())
        if cause := self._guard.cause:
            line = f"job {self._ticket['name']} on {self._place['host']} was cancelled: {cause}"
            with contextlib.suppress(OSError):
                os.write(self._batch_log, f"cwl-cleanup: {printable(line)}\n".encode())
        self._write(ENDED)


def _absolute(locator: str) -> str:
    kind, place = toil.common.Toil.parseLocator(locator)
    return f"file:{os.path.abspath(place)}" if kind == "file" else locator


def _worker_directory(job_directory: str, workflow_directory: str) -> str:
    first = os.path.relpath(job_directory, workflow_directory).split(os.sep)[0]
    return os.path.join(workflow_directory, first)
