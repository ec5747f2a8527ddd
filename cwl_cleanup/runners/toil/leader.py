"""In the leader: a lease while all is well, and an acknowledged cancel when it is not."""

from __future__ import annotations

import itertools
import os
import sys
import threading
import time
from collections.abc import Callable, Collection
from typing import Any

from ...client import signal_handling
from ...client.interrupts import uninterruptible
from ...client.run import Run
from ...core.cause import Cause
from ...core.records import JobState
from ...core.report import Findings
from ...core.text import counted, printable
from ...core.verdict import unconfirmed_outcome
from .. import patching
from . import batch_systems, worker_config
from .acknowledgements import collect
from .job import Job
from .mailbox import Mailbox
from .records import CancelOrder, WorkerConfig, WorkerStatus

_FILE_POLL, _OBJECT_POLL = 0.5, 5.0
_READS_PER_SECOND = 1000
_CONFIRMS_WITHIN = 4.0
# After its worker dies, a job's warden has to end it, import Toil and write to the job store.
_ORPHAN_REPORTS_WITHIN = 20.0
_SCHEDULER_OBEYS_WITHIN = 2.0
_SILENT = "its worker did not acknowledge"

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
        self._held: list[tuple[float, Job, Any]] = []
        self._beats = itertools.count()
        self._writing = threading.Lock()
        self._cause: Cause | None = None
        self._kill: list[int] = []
        self._slowest_poll = 0.0
        self._stopping = threading.Event()
        self._adapters = batch_systems.adapters(run, batch, self._by_command.get)

        self._write_status()  # This tells an earlier attempt's workers that they are superseded.
        patching.wrap(batch, "issueBatchJob")(self._issue)
        patching.wrap(batch, "getUpdatedBatchJob")(self._next_update)
        patching.wrap(batch, "killBatchJobs")(self._kill_jobs)
        patching.wrap(batch, "shutdown")(self._shut_down)
        self._thread = threading.Thread(target=self._serve, name="cwl-cleanup leader", daemon=True)
        self._thread.start()
        run.cancellation.subscribe(self._stop)
        run.on_close(self._finish)
        if signal_handling.active:
            signal_handling.active.waits.append(self._thread.join)

    @property
    def _poll(self) -> float:
        """Slower with many jobs, so that their polling stays a load that a file server can bear."""
        if not self._mailbox.is_local:
            return _OBJECT_POLL
        return min(_OBJECT_POLL, max(_FILE_POLL, len(self._by_command) / _READS_PER_SECOND))

    def _write_status(self) -> bool:
        with self._writing:
            self._slowest_poll = max(self._slowest_poll, self._poll)
            cancel: CancelOrder | None = None
            if self._cause:
                cancel = {"cause": self._cause.to_record(), "grace": self._run.cancellation.grace}
            try:
                self._mailbox.write_leader_status(
                    {
                        "run": self._run.info["id"],
                        "attempt": self._config.workflowAttemptNumber,
                        "beat": next(self._beats),
                        "poll": self._poll,
                        "cancel": cancel,
                        "kill": self._kill,
                    }
                )
            except Exception as error:  # Each kind of job store has its own errors.
                if self._cause:
                    self._run.warn(f"cannot reach the workers through the job store: {error}")
                return False
            return True

    # While the workflow runs.

    def _issue(
        self, original: Original, command: str, description: Any, *args: Any, **kw: Any
    ) -> int:
        self._run.check()
        job = Job(next(self._issue_numbers), str(description.unitName or description.jobName))
        if not self._config.debugWorker:  # That runs the job in this process.
            command = worker_config.attach(command, self._worker_config(job))
        self._by_command[command] = job
        job.batch_id = int(original(command, description, *args, **kw))
        self._by_id[job.batch_id] = command, job
        return job.batch_id

    def _worker_config(self, job: Job) -> WorkerConfig:
        info = self._run.info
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
        }

    def _next_update(self, original: Original, maxWait: float) -> Any:
        self._run.check()
        for entry in self._held:
            due, job, update = entry
            job.refresh(self._mailbox)
            if job.has_ended or time.monotonic() > due + job.needs:
                self._held.remove(entry)
                return self._pass_on(job, update)
        update = original(min(maxWait, 0.25) if self._held else maxWait)
        self._run.check()  # Or Toil would spend a retry on a job that we cancelled.
        if update is None or update.jobID not in self._by_id:
            return update
        _, job = self._by_id[update.jobID]
        job.refresh(self._mailbox)
        if update.exitStatus != 0 and job.status and not job.has_ended:
            # Its worker died. The retry must wait until what that worker started is gone.
            due = time.monotonic() + self._run.settings.grace + _ORPHAN_REPORTS_WITHIN
            self._held.append((due, job, update))
            return None
        return self._pass_on(job, update)

    def _pass_on(self, job: Job, update: Any) -> Any:
        self._forget(job)
        for adapter in self._adapters:
            adapter.release(job)
        if job.status and job.has_ended:
            self._run.add_findings(job.status["findings"])
            self._tell_of(job, job.status)
        elif job.status and update.exitStatus != 0:
            self._add_doubt(job, _SILENT)
            self._run.warn(
                printable(f"UNCONFIRMED: job {job.name} on {job.host} ended without a word")
            )
        return update

    def _tell_of(self, job: Job, status: WorkerStatus) -> None:
        name = printable(f"{job.name} on {job.host}")
        if status["cause"]:
            self._run.warn(f"job {name} was cancelled: {printable(status['cause']['detail'])}")
        for text in status.get("warnings", ()):
            self._run.warn(f"job {name}: {text}")
        was_stopped = bool(status["cause"] or status.get("stopped"))
        self._run.log.step_ended(name, status["findings"], was_stopped)

    def _forget(self, job: Job) -> None:
        if job.batch_id in self._by_id:
            del self._by_command[self._by_id.pop(job.batch_id)[0]]

    def _kill_jobs(self, original: Original, ids: list[int]) -> None:
        jobs = [self._by_id[number][1] for number in ids if number in self._by_id]
        self._kill = [*self._kill[-1000:], *(job.issue_number for job in jobs)]
        if self._write_status():
            collect(self._mailbox, jobs, self._deadline(), lambda queued: None)
        original(ids)
        for adapter in self._adapters:
            adapter.confirm_killed(jobs, _SCHEDULER_OBEYS_WITHIN)
        self._held = [entry for entry in self._held if entry[1] not in jobs]
        for job in jobs:
            self._forget(job)
            self._report(job)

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
        for adapter in self._adapters:
            adapter.hand_back()
        original()
        self._run.check()

    def _finish(self) -> None:
        self._stop()
        self._thread.join()

    def _serve(self) -> None:
        lease = self._run.settings.lease
        while not self._stopping.wait(min(lease / 5, 60) if lease else 60):
            self._write_status()
        if jobs := list(self._by_command.values()):
            self._cause = self._run.cancellation.cause or self._run.ending
            try:
                self._cancel(jobs)
            except Exception as error:
                for job in jobs:
                    job.doubt = job.doubt or f"the leader's cancel failed: {error!r}"
            for job in jobs:
                self._report(job)

    def _cancel(self, jobs: list[Job]) -> None:
        requested = self._run.cancellation.grace
        grace = self._run.settings.grace if requested is None else requested
        limit = f"{grace:g} s" + (", or as a hint says," if requested is None else "")
        waiting = f"waiting up to {limit} for {counted(len(jobs), 'job')} to stop"
        self._run.log.say(f"{waiting} and acknowledge")
        withdrawals: list[threading.Thread] = []

        def withdraw(queued: list[Job]) -> None:
            withdrawals.append(threading.Thread(target=self._end, args=[queued, _CONFIRMS_WITHIN]))
            withdrawals[-1].start()

        if self._write_status():
            collect(self._mailbox, jobs, self._deadline(), withdraw)
            self._end([job for job in jobs if job.answer != "not started"], _SCHEDULER_OBEYS_WITHIN)
        else:  # The scheduler's signal is a cancel too, though nobody can tell us how it went.
            self._end(jobs, grace + _CONFIRMS_WITHIN)
        for thread in withdrawals:
            thread.join()

    def _end(self, jobs: Collection[Job], grace: float) -> None:
        for adapter in self._adapters:
            try:
                adapter.end(jobs, grace)
            except Exception as error:
                for job in jobs:
                    job.doubt = job.doubt or f"it could not be ended: {error!r}"

    def _deadline(self) -> Callable[[Job], bool]:
        """Allows for the time that a worker asks for, unless the user has shortened the grace."""
        began, grace = time.monotonic(), self._run.cancellation.grace
        limit = 2 * self._slowest_poll + _CONFIRMS_WITHIN

        def is_overdue(job: Job) -> bool:
            nonlocal began, grace
            if grace != self._run.cancellation.grace:  # There has been a second signal.
                began, grace = time.monotonic(), self._run.cancellation.grace
                self._write_status()
            allowed = max(self._run.settings.grace, job.needs) if grace is None else grace
            return time.monotonic() > began + allowed + limit

        return is_overdue

    def _report(self, job: Job) -> None:
        state: JobState = "unacknowledged"
        findings = Findings().to_record()
        if job.answer == "acknowledged" and job.status:
            state, findings = "acknowledged", job.status["findings"]
        elif job.answer != "not started":
            self._add_doubt(job, _SILENT)
        elif job.doubt:
            self._add_doubt(job, job.doubt)
        else:
            state = "withdrawn"
        self._run.add_findings(findings, [{"job": job.name, "host": job.host, "state": state}])

    def _add_doubt(self, job: Job, why: str) -> None:
        findings = Findings()
        host = job.host or "an unknown node"
        findings.resources.append(unconfirmed_outcome("job", job.name, host, why))
        self._run.add_findings(findings.to_record())
