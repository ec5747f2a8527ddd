"""In the leader: Toil's grid-engine batch systems, whose thread submits one job at a time."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import re
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Collection
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from ....client import context, log
from ....client.popen import StepPopen
from ....client.run import Registration, Run
from ....core import limits
from ....core.errors import Cancelled
from ....core.steps import StepSpec
from ....resources.batch import follow_up
from ....resources.batch import records as batch_records
from ....resources.batch.schedulers import SCHEDULERS, labels, receipts
from ....system.background import Background
from ....system.deletion import Proof
from ... import patching, spawning
from ..job import Job
from .interface import JobOf, QueueAdapter

_ANSWERS_WITHIN = 10.0
_TOIL_KILLS_WITHIN = 3.0

_spawn_with: ContextVar[spawning.Spawn | None] = ContextVar("cwl_cleanup submit", default=None)


def patch(misc: ModuleType) -> None:
    """Toil runs its image pulls and its scheduler's commands through this module."""
    spawning.patch(misc, _spawn)


def _spawn(run: Run, argv: list[str], options: spawning.Options) -> subprocess.Popen[Any]:
    if (spawn := _spawn_with.get()) and shutil.which(argv[0]):
        return spawn(run, argv, options)
    if run.cancellation.cause:  # Toil's own shutdown may still have questions for its scheduler.
        return subprocess.Popen(argv, **options)
    return spawning.spawn_helper(run, argv, options)


class GridAdapter(QueueAdapter):
    """Labels and registers each job, for the scheduler of that name in `SCHEDULERS`."""

    def __init__(self, run: Run, batch: Any, job_of: JobOf, scheduler: str) -> None:
        super().__init__(run, batch, job_of)
        self._scheduler = scheduler
        self._shut_down = threading.Event()
        self._prepared: Job | None = None
        self._attempts = itertools.count(1)
        self._failed: dict[Job, list[Registration]] = {}
        """Submissions that gave no id. The scheduler may have taken the job all the same."""
        self._unconfirmed: list[Job] = []
        self._submitter: StepPopen | None = None
        self._thread = batch.background_thread
        self._has_made_room = False
        patching.wrap(self._thread, "prepareSubmission")(self._prepare)
        patching.wrap(self._thread, "submitJob")(self._submit)
        for name in ("createJobs", "killJobs", "checkOnJobs"):
            patching.wrap(self._thread, name)(self._unless_stopped)
        patching.wrap(batch, "sleepSeconds")(self._sleep)

    def end(self, jobs: Collection[Job], grace: float) -> None:
        self._limit_submitter()
        super().end(jobs, grace)
        self._unconfirmed += [job for job in jobs if job.doubt]

    def hand_back(self) -> None:
        ids = [j.batch_id for j in self._unconfirmed if j.batch_id in self._thread.runningJobs]
        if ids:
            self._let_toil_kill(ids)
        self._shut_down.set()
        self._thread.runningJobs = set()  # Toil would wait without limit for their exit codes.

    def _let_toil_kill(self, ids: list[Any]) -> None:
        """Its way may work where ours did not, as at a site whose listing we cannot read."""
        commands: list[subprocess.Popen[Any]] = []
        starting, is_over = threading.Lock(), threading.Event()

        def spawn(run: Run, argv: list[str], options: spawning.Options) -> subprocess.Popen[Any]:
            with starting:
                if is_over.is_set():
                    raise TimeoutError
                commands.append(subprocess.Popen(argv, **options))
                return commands[-1]

        def kill() -> None:
            context.entered.set(self._run)
            _spawn_with.set(spawn)
            for number in ids:
                with contextlib.suppress(Exception):  # The job is in the report either way.
                    self._thread.killJob(number)

        killing, started = Background(kill), 0
        # It goes on for as long as the commands return.
        while not killing.wait(_TOIL_KILLS_WITHIN) and len(commands) > started + 1:
            started = len(commands) - 1
        with starting:
            is_over.set()
        for command in commands[-1:]:
            command.kill()
            command.wait()

    def _take(self, job: Job) -> list[Registration]:
        return [*super()._take(job), *self._failed.pop(job, ())]

    def _limit_submitter(self) -> None:
        """This sends it no signal. It only starts its grace period, in case it hangs."""
        if self._submitter and self._stopped.is_set():
            self._submitter.stop("the workflow is ending")

    def _prepare(self, original: Callable[..., Any], *args: Any) -> Any:
        jobs = (self._job_of(arg) for arg in args if isinstance(arg, str))
        self._prepared = next(filter(None, jobs), None)
        return original(*args)

    def _submit(self, original: Callable[..., Any], request: Any) -> Any:
        job, scheduler = self._prepared, SCHEDULERS[self._scheduler]
        if job is None:
            return original(request)
        context.entered.set(self._run)  # This thread is the batch system's own.
        identity = self._identity
        with self._launching:
            if self._stopped.is_set():
                raise Cancelled
            fd, receipt = tempfile.mkstemp(prefix="cwl-cleanup-receipt-")
            os.close(fd)
            attempt = next(self._attempts)
            label = labels.new(self._run.info["id"], job.issue_number, attempt)
            submission = scheduler.label(request, label)
            record = batch_records.new_record(self._scheduler, None, receipt)
            record["label"] = label if submission.is_labelled else None
            record["name"], record["address"] = submission.name, submission.address
            record["submitted"], record["identity"] = time.time(), identity
            self._in_flight = job
            self._register_job(job, record)
            token = _spawn_with.set(functools.partial(self._spawn_submitter, receipt=receipt))
            number = ""
            try:
                number = original(submission.request)
            except Exception as error:
                if self._stopped.is_set():  # We may have cut it short.
                    raise Cancelled from None
                refusal = str(getattr(error, "stderr", ""))
                record["timed_out"] = bool(re.search(r"time[d ]*out", refusal, re.I))
                self._make_room(refusal, submission.address)
                raise
            finally:
                _spawn_with.reset(token)
                # Where LSF gave no id, Toil makes one up: NOT_SUBMITTED_n.
                if scheduler.is_id(str(number)):
                    record["id"], record["receipt"] = str(number).strip(), None
                    self._register_job(job, record)
                    self._run.delete(receipt, Proof.OWN_FILE)
                else:
                    self._keep_failed(job, record, attempt)
                self._in_flight = None
            return number

    @functools.cached_property
    def _identity(self) -> str | None:
        """What the cluster says that it is. It is asked once, just before the first submission."""
        scheduler = SCHEDULERS[self._scheduler]
        if not scheduler.description_command:
            return None
        return scheduler.identity_in(self._output_of(list(scheduler.description_command)))

    def _make_room(self, refusal: str, address: list[str]) -> None:
        """Under a submit limit, the workflow's jobs come before our follow-up. Toil tries again."""
        commands = follow_up.commands_of(self._scheduler)
        may_have_one = self._run.settings.follow_up and follow_up.place()
        if commands and may_have_one and re.search(commands.submit_limit, refusal):
            name = follow_up.job_name(self._run.info["id"])
            for each in (name, commands.timer_name(name)):
                self._output_of(commands.withdrawal(address, each))
            if not self._has_made_room:
                self._has_made_room = True
                log.warn(
                    "at the submit limit, so this run has no follow-up job. Run `cwl-cleanup reap` "
                    "on this node if this job is killed outright"
                )

    def _output_of(self, argv: list[str]) -> str:
        """That of one of our own commands to the scheduler. It is empty if that does not answer."""
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with contextlib.suppress(OSError), spawning.spawn_helper(self._run, argv, options) as child:
            try:
                return bytes(child.communicate(timeout=_ANSWERS_WITHIN)[0]).decode(errors="replace")
            except subprocess.TimeoutExpired:
                child.kill()
        return ""

    def _keep_failed(self, job: Job, record: batch_records.BatchJobRecord, attempt: int) -> None:
        """Toil may try again under the job's own key. This one is looked for when the run ends."""
        if not self._stopped.is_set():
            record["id"] = receipts.job_id(record["receipt"] or "")
            record["receipt"] = None
            del record["worker"]  # By then the job store may be gone, and its record is the job's.
            registration = self._run.register(record, f"{job.key}-{attempt}")
            self._failed.setdefault(job, []).append(registration)
            self.release(job)

    def _spawn_submitter(
        self, run: Run, argv: list[str], options: spawning.Options, receipt: str
    ) -> StepPopen:
        """A submit command is left to finish, and leaves its answer in a file.

        Cut short, it could leave a job whose id nobody knows. And if the leader dies meanwhile,
        that file is the only place where the id can be found.
        """
        spec = StepSpec.helper(run.settings, "submitter")._replace(
            name=os.path.basename(argv[0]),
            signal=None,
            grace=limits.SUBMISSION_TAKES_UP_TO,
            has_fixed_grace=True,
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
