"""In the leader: Toil's grid-engine batch systems, whose thread submits one job at a time."""

from __future__ import annotations

import functools
import os
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Callable, Collection
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from ....client import context
from ....client.popen import KeptPopen
from ....client.run import Run
from ....core.errors import Cancelled
from ....core.steps import StepSpec
from ....resources import batch_jobs
from ....resources.schedulers import receipts
from ... import patching, spawning
from ..job import Job
from .interface import Adapter, JobOf

_SUBMITS_WITHIN = 20.0

_submit_with: ContextVar[spawning.Spawn | None] = ContextVar("cwl_cleanup submit", default=None)


def patch(misc: ModuleType) -> None:
    """Toil runs its image pulls and its scheduler's commands through this module."""
    spawning.patch(misc, _spawn)


def _spawn(run: Run, argv: list[str], options: spawning.Options) -> subprocess.Popen[Any]:
    if (spawn := _submit_with.get()) and shutil.which(argv[0]):
        return spawn(run, argv, options)
    if run.cancellation.cause:  # Toil's own shutdown may still have questions for its scheduler.
        return subprocess.Popen(argv, **options)
    return spawning.spawn_helper(run, argv, options)


class GridAdapter(Adapter):
    """Registers each job's id with the scheduler of that name in `resources/schedulers/`."""

    def __init__(self, run: Run, batch: Any, job_of: JobOf, scheduler: str) -> None:
        super().__init__(run, job_of)
        self._scheduler = scheduler
        self._shut_down = threading.Event()
        self._prepared: Job | None = None
        self._in_flight: Job | None = None
        self._submitter: KeptPopen | None = None
        self._thread = patching.require(batch, "background_thread")
        patching.wrap(self._thread, "prepareSubmission")(self._prepare)
        patching.wrap(self._thread, "submitJob")(self._submit)
        for name in ("createJobs", "killJobs", "checkOnJobs"):
            patching.wrap(self._thread, name)(self._unless_stopped)
        patching.wrap(batch, "sleepSeconds")(self._sleep)

    def end(self, jobs: Collection[Job], grace: float) -> None:
        self._limit_submitter()
        # The other jobs need not wait for a slow submit command.
        self._end_registered([job for job in jobs if job is not self._in_flight], grace)
        super().end(jobs, grace)

    def hand_back(self) -> None:
        self._shut_down.set()
        self._thread.runningJobs = set()

    def _limit_submitter(self) -> None:
        """This sends it no signal. It only starts its grace period, in case it hangs."""
        if self._submitter and self._stopped.is_set():
            self._submitter.stop("the workflow is ending")

    def _prepare(self, original: Callable[..., Any], *args: Any) -> Any:
        jobs = (self._job_of(arg) for arg in args if isinstance(arg, str))
        self._prepared = next(filter(None, jobs), None)
        return original(*args)

    def _submit(self, original: Callable[..., Any], *args: Any) -> Any:
        job = self._prepared
        if job is None:
            return original(*args)
        with self._launching:
            if self._stopped.is_set():
                raise Cancelled
            fd, receipt = tempfile.mkstemp(prefix="cwl-cleanup-receipt-")
            os.close(fd)
            self._in_flight = job
            self._register(job, batch_jobs.new_record(self._scheduler, None, receipt))
            context.entered.set(self._run)  # This thread is the batch system's own.
            token = _submit_with.set(functools.partial(self._spawn_submitter, receipt=receipt))
            try:
                number = original(*args)
            except Exception:
                if self._stopped.is_set():  # We may have cut it short. Its receipt will tell.
                    raise Cancelled from None
                self.release(job)  # It was refused, and Toil may try again.
                raise
            finally:
                _submit_with.reset(token)
            self._register(job, batch_jobs.new_record(self._scheduler, str(number).strip()))
            self._in_flight = None
            os.unlink(receipt)
            return number

    def _spawn_submitter(
        self, run: Run, argv: list[str], options: spawning.Options, receipt: str
    ) -> KeptPopen:
        """A submit command is left to finish, and leaves its answer in a file.

        Cut short, it could leave a job whose id nobody knows. And if the leader dies meanwhile,
        that file is the only place where the id can be found.
        """
        spec = StepSpec.helper(run.settings, "submitter")._replace(
            name=os.path.basename(argv[0]), signal=None, grace=_SUBMITS_WITHIN, has_fixed_grace=True
        )
        options.setdefault("stdin", subprocess.DEVNULL)
        self._submitter = run.spawn(spec, receipts.with_receipt(argv, receipt), **options)
        self._limit_submitter()  # `end` may have looked just before we set it.
        return self._submitter

    def _unless_stopped(self, original: Callable[..., Any], *args: Any) -> Any:
        try:
            return False if self._stopped.is_set() else original(*args)
        except Cancelled:
            return False

    def _sleep(self, original: Callable[..., float], sleeptime: float = 1) -> float:
        (self._shut_down if self._stopped.is_set() else self._stopped).wait(sleeptime)
        return sleeptime
