"""Registers each worker that a batch system starts, and starts none after a cancel."""

from __future__ import annotations

import functools
import os
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Callable
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from ...client import context
from ...client.scope import Scope
from ...core.errors import Cancelled
from ...core.validation import Json
from ...resources import batch_jobs as batch_job
from ...resources import endpoint_fingerprint as site
from ...system import system
from .. import patching as seams
from .. import spawning
from .acknowledgements import Job

_SCHEDULERS = {
    "SlurmBatchSystem": "slurm",
    "GridEngineBatchSystem": "grid_engine",
    "TorqueBatchSystem": "torque",
    "LSFBatchSystem": "lsf",
    "HTCondorBatchSystem": "htcondor",
}
_SUBMITS_WITHIN = 20.0

_receipt: ContextVar[str | None] = ContextVar("cwl_cleanup receipt", default=None)


def patch(misc: ModuleType) -> None:
    """Toil runs its image pulls and its scheduler's commands through this module."""
    spawning.patch(misc, _spawn)


def _spawn(scope: Scope, argv: list[str], options: Json) -> subprocess.Popen[Any]:
    if (receipt := _receipt.get()) and shutil.which(argv[0]):
        return _spawn_submitter(scope, argv, options, receipt)
    if scope._cause:  # Toil's own shutdown may still have questions for its scheduler
        return subprocess.Popen(argv, **options)
    return spawning.spawn_helper(scope, argv, options)


def _spawn_submitter(
    scope: Scope, argv: list[str], options: Json, receipt: str
) -> subprocess.Popen[Any]:
    """A submit command runs under a keeper that lets it finish, and leaves its answer in a file.

    If the leader dies meanwhile, that file is the only place where the job's id can be found.
    """
    step = scope._new_step(argv, role="submitter")
    step.record |= {"signal": None, "grace": _SUBMITS_WITHIN}
    options.setdefault("stdin", subprocess.DEVNULL)
    return scope._popen(step, batch_job.with_receipt(argv, receipt), options)


def replace(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    """On this one object, so that Toil's classes stay as they are."""
    original = seams.require(owner, name)
    setattr(owner, name, functools.wraps(original)(functools.partial(replacement, original)))


class Launches:
    def __init__(self, scope: Scope, batch: Any, job_of: Callable[[str], Job | None]) -> None:
        self.keys: set[str] = set()
        self._scope = scope
        self._job_of = job_of
        self._stopped = threading.Event()
        self._shut_down = threading.Event()
        self._launching = threading.Lock()
        self._thread: Any = None
        self._submitting: Job | None = None
        self._in_flight: str | None = None
        self._running_locally: dict[int, Any] = {}

        local = getattr(batch, "localBatch", batch)
        if hasattr(local, "daddyThread"):
            self._running_locally = seams.require(local, "runningJobs")
            replace(local, "_startChild", self._start_local)
        names = (kind.__name__ for kind in type(batch).__mro__)
        if scheduler := next((_SCHEDULERS[name] for name in names if name in _SCHEDULERS), None):
            self._scheduler = scheduler
            self._thread = seams.require(batch, "background_thread")
            replace(self._thread, "prepareSubmission", self._prepare)
            replace(self._thread, "submitJob", self._submit)
            for name in ("createJobs", "killJobs", "checkOnJobs"):
                replace(self._thread, name, self._unless_stopped)
            replace(batch, "sleepSeconds", self._sleep)

    def stop(self) -> None:
        """From here on we end the jobs. Toil would do it one by one, with no deadline."""
        self._stopped.set()

    def end(self, keys: set[str], grace: float) -> None:
        assert self._scope._link
        for step in list(self._scope._link.steps.values()):
            if step.record["role"] == "submitter":  # which starts the clock, in case it hangs
                self._scope._send({"type": "stop", "id": step.id, "reason": "over", "grace": None})
        self._end({key for key in keys if key != self._in_flight}, grace)
        with self._launching:  # one that is under way will have registered when we get this
            pass
        self._end(keys, grace)

    def _end(self, keys: set[str], grace: float) -> None:
        keys = keys & self.keys
        self.keys -= keys
        for running in list(self._running_locally.values()):
            running.killIntended = True  # or Toil logs each as a failure, with its command line
        if keys and self._scope._link:
            self._scope._link.end(sorted(keys), grace)

    def release(self, job: Job) -> None:
        if job.key in self.keys:
            self.keys.discard(job.key)
            self._scope._release(job.key)

    def hand_back(self) -> None:
        self._shut_down.set()
        if self._thread:
            self._thread.runningJobs = set()

    def _register(self, job: Job, record: Json) -> None:
        self.keys.add(job.key)
        self._scope._register(record, job.key)

    def _start_local(self, original: Callable[..., Any], command: str, *args: Any) -> Any:
        with self._launching:
            if self._stopped.is_set() or self._scope._cause:
                return False
            pid, job = original(command, *args), self._job_of(command)
            # If the leader dies before this is sent, the worker finds that out for itself.
            if pid and job and (process := system.process(pid)):
                self._register(
                    job, {"kind": "worker", "name": job.name, "process": process.identity}
                )
            return pid

    def _prepare(self, original: Callable[..., Any], *args: Any) -> Any:
        jobs = (self._job_of(arg) for arg in args if isinstance(arg, str))
        self._submitting = next(filter(None, jobs), None)
        return original(*args)

    def _submit(self, original: Callable[..., Any], *args: Any) -> Any:
        job = self._submitting
        if job is None:
            return original(*args)
        with self._launching:
            if self._stopped.is_set():
                raise Cancelled
            fd, receipt = tempfile.mkstemp(prefix="cwl-cleanup-receipt-")
            os.close(fd)
            record = {"kind": "batch-job", "scheduler": self._scheduler}
            record["site"] = site.fingerprint(site.SCHEDULER_VARIABLES, None)
            self._in_flight = job.key
            self._register(job, {**record, "id": None, "receipt": receipt})
            context.entered.set(self._scope)  # this thread is the batch system's own
            token = _receipt.set(receipt)
            try:
                number = original(*args)
            except Exception:
                if self._stopped.is_set():  # we may have cut it short: its receipt will tell
                    raise Cancelled from None
                self.release(job)  # refused; Toil may try again
                raise
            finally:
                _receipt.reset(token)
            self._register(job, {**record, "id": str(number).strip(), "receipt": None})
            self._in_flight = None
            os.unlink(receipt)
            return number

    def _unless_stopped(self, original: Callable[..., Any], *args: Any) -> Any:
        try:
            return False if self._stopped.is_set() else original(*args)
        except Cancelled:
            return False

    def _sleep(self, original: Callable[..., float], sleeptime: float = 1) -> float:
        (self._shut_down if self._stopped.is_set() else self._stopped).wait(sleeptime)
        return sleeptime
