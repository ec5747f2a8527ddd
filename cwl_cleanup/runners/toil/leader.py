"""In the leader: follows its jobs, holds a lease while all is well, and cancels when it is not."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from ...client import signal_handling
from ...client.interrupts import uninterruptible
from ...client.run import Run
from ...core import limits
from ...core.cause import Cause
from ...core.text import printable
from ...system import threads
from .. import patching
from . import batch_systems, restart, worker_config
from .cancel import Cancel
from .job import Job
from .leader_status import StatusWriter
from .lost_workers import send_follow_ups
from .mailbox import Mailbox
from .records import LeaderStatus, WorkerConfig, WorkerStatus

# A scheduler that tracks a job's processes has killed that warden too.
_WARDEN_IS_LOST_AFTER = 3.0
# With a job store that hangs, Toil's own way out would only hang as well.
_UNWINDS_WITHOUT_STORE_WITHIN = 2.0

_UNREADABLE = "its worker's record in the job store could not be read"

Original = Callable[..., Any]


class Leader:
    """Patches one batch system, and follows its jobs until the run closes.

    Toil's main thread runs the patched methods. A thread of ours renews the lease and carries out
    the cancel, so that neither depends on what Toil is doing.
    """

    def __init__(self, run: Run, batch: Any, config: Any) -> None:
        self._run = run
        self._config = config
        self._mailbox = Mailbox(config.jobStore, run.info["id"])
        self._issue_numbers = itertools.count(1)
        self._by_command: dict[str, Job] = {}
        self._by_id: dict[int, tuple[str, Job]] = {}
        self._held: dict[Job, tuple[float, Any]] = {}
        """The updates that Toil does not get yet, and since when."""
        self._status = StatusWriter(
            run, self._mailbox, config.workflowAttemptNumber, self._by_command.__len__
        )
        self._stopping = threading.Event()
        self._adapters = batch_systems.adapters(run, batch, self._by_command.get)

        self._supersede()
        patching.wrap(batch, "issueBatchJob")(self._issue)
        patching.wrap(batch, "getUpdatedBatchJob")(self._next_update)
        patching.wrap(batch, "killBatchJobs")(self._kill_jobs)
        patching.wrap(batch, "shutdown")(self._shut_down)
        self._thread = threads.start_daemon("leader", self._serve)
        run.cancellation.subscribe(self._stop)
        run.on_close(self._finish)
        if signal_handling.active:
            signal_handling.active.waits.append(self._thread.join)

    def _supersede(self) -> None:
        earlier: LeaderStatus | None = None
        if self._config.restart:
            try:
                earlier = self._mailbox.read_leader_status()
            except Exception as error:  # Each kind of job store has its own errors.
                self._run.warn(f"cannot tell whether the earlier attempt has stopped: {error}")
        self._status.write().wait()  # This tells an earlier attempt's workers to stop.
        if earlier:
            try:
                restart.wait_for_superseded(self._run, self._config.jobStore, earlier)
            except Exception as error:
                self._run.check()
                self._run.warn(f"cannot tell whether the earlier attempt has stopped: {error}")
            # A `reap` of that attempt may have read its status before our write, and written it
            # back afterwards.
            self._status.write().wait()

    def _unfinished(self) -> list[Job]:
        return list(self._by_command.values())

    # While the workflow runs.

    def _issue(
        self, original: Original, command: str, description: Any, *args: Any, **kw: Any
    ) -> int:
        self._run.check()
        job = Job(next(self._issue_numbers), str(description.unitName or description.jobName))
        with contextlib.suppress(Exception):  # Only a restart's wait depends on it.
            restart.note_issue(self._mailbox, job.issue_number, self._unfinished)
        if not self._config.debugWorker:  # That runs the job in this process.
            command = worker_config.attach(command, self._worker_config(job))
        self._by_command[command] = job
        job.batch_id = int(original(command, description, *args, **kw))
        self._by_id[job.batch_id] = command, job
        return job.batch_id

    def _worker_config(self, job: Job) -> WorkerConfig:
        info = self._run.info
        limits = (adapter.longest_grace for adapter in self._adapters)
        return {
            "number": job.issue_number,
            "name": job.name,
            "store": self._config.jobStore,
            "attempt": self._config.workflowAttemptNumber,
            "leader": {
                "id": info["id"],
                "host": info["host"],
                "boot": info["boot"],
                "namespace": info["namespace"],
                "owner": info["owner"],
            },
            "settings": self._run.settings._replace(timeout=None, report=None, name=None)._asdict(),
            "registry": os.environ.get("CWL_CLEANUP_DIR"),
            "longest_grace": next(filter(None, limits), None),
        }

    def _next_update(self, original: Original, maxWait: float) -> Any:
        self._run.check()
        for job, (since, update) in self._held.items():
            is_over, waited = self._is_over(job, update), time.monotonic() - since
            patience = max(self._run.settings.grace, job.needs) + limits.EPILOGUE_TAKES_UP_TO
            if is_over or waited > patience:
                del self._held[job]
                return self._pass_on(job, update)
            if waited > _WARDEN_IS_LOST_AFTER:
                self._follow_up(job)
        update = original(min(maxWait, 0.25) if self._held else maxWait)
        self._run.check()  # Or Toil would spend a retry on a job that we cancelled.
        if update is None or update.jobID not in self._by_id:
            return update
        _, job = self._by_id[update.jobID]
        if self._is_over(job, update):
            return self._pass_on(job, update)
        self._held[job] = time.monotonic(), update
        return None

    def _is_over(self, job: Job, update: Any) -> bool:
        """Whether all that its worker started is gone. A retry must not start before that."""
        job.refresh(self._mailbox)
        if job.is_unreadable:
            return False
        if job.status and update.exitStatus == 0:
            job.status["state"] = "ended"  # It exited in good order, even if its write was lost.
        return job.status is None or job.status["state"] == "ended"

    def _pass_on(self, job: Job, update: Any) -> Any:
        self._follow_up(job)
        self._forget(job)
        for adapter in self._adapters:
            adapter.release(job)
        self._run.add_findings(job.findings(_UNREADABLE if job.is_unreadable else None))
        if job.is_unreadable and not job.executions:
            self._run.warn(printable(f"UNCONFIRMED: job {job.name}: {_UNREADABLE}"))
        for status in job.executions:
            self._tell_of(printable(f"{job.name} on {status['host']}"), status)
        return update

    def _tell_of(self, name: str, status: WorkerStatus) -> None:
        if status["state"] != "ended":
            self._run.warn(f"UNCONFIRMED: job {name} ended without a word")
            return
        if status["cause"]:
            self._run.warn(f"job {name} was cancelled: {printable(status['cause']['detail'])}")
        for text in status.get("warnings", ()):
            self._run.warn(f"job {name}: {text}")
        was_stopped = bool(status["cause"] or status.get("stopped"))
        self._run.log.step_ended(name, status["findings"], was_stopped)

    def _follow_up(self, job: Job) -> None:
        if job.unended and self._run.settings.follow_up and not job.is_followed_up:
            job.is_followed_up = True
            self._run.add_findings(send_follow_ups(self._run.info["id"], job.unended))

    def _forget(self, job: Job) -> None:
        if job.batch_id in self._by_id:
            del self._by_command[self._by_id.pop(job.batch_id)[0]]

    def _kill_jobs(self, original: Original, ids: list[int]) -> None:
        jobs = [self._by_id[number][1] for number in ids if number in self._by_id]
        self._cancel(jobs).kill(lambda: original(ids))
        for job in jobs:
            self._held.pop(job, None)
            self._forget(job)

    def _cancel(self, jobs: list[Job]) -> Cancel:
        return Cancel(self._run, self._mailbox, self._status, self._adapters, jobs)

    # When it ends.

    def _stop(self) -> None:
        for adapter in self._adapters:
            adapter.stop()
        self._stopping.set()

    @uninterruptible
    def _shut_down(self, original: Original) -> None:
        error = sys.exc_info()[1]
        if isinstance(error, KeyboardInterrupt):
            self._run.cancellation.request(Cause("request", "`toil kill` was run"))
        elif error and self._by_command:
            failed = type(error).__name__ == "FailedJobsException"
            self._run.note_ending(
                Cause("fail-fast", "a job failed, and the workflow stops at the first failure")
                if failed
                else Cause("exception", f"the leader raised {type(error).__name__}")
            )
        self._finish()
        original()
        self._run.check()

    def _finish(self) -> None:
        self._stop()
        self._thread.join()

    def _serve(self) -> None:
        self._status.renew_until(self._stopping, self._config.jobStore)
        if jobs := self._unfinished():
            self._status.cause = self._run.cancellation.cause or self._run.ending
            cancel = self._cancel(jobs)
            cancel.end_all()
            if cancel.store_problem and signal_handling.active:
                signal_handling.active.unwinds_within = _UNWINDS_WITHOUT_STORE_WITHIN
        # Here and not in Toil's shutdown, which a main thread that is stuck would never reach.
        for adapter in self._adapters:
            adapter.hand_back()
