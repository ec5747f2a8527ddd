"""The leader's side: a lease while all is well, and an acknowledged cancel when it is not."""

from __future__ import annotations

import itertools
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from ...client import guard
from ...client.log import warn
from ...client.scope import Scope
from ...core.cause import Cause
from ...core.report import unconfirmed_outcome
from ...core.text import counted, printable
from ...core.validation import Json
from . import worker_config as ticket
from .acknowledgements import ACKNOWLEDGED, SILENT, Job, call_roll
from .launches import Launches, replace
from .mailbox import Mailbox

_FILE_POLL, _OBJECT_POLL = 0.5, 5.0
_READS_PER_SECOND = 1000
_CONFIRMS_WITHIN = 4.0
# After its worker dies, a job's warden has to end it, import Toil and write to the job store.
_ORPHAN_REPORTS_WITHIN = 20.0
_SCHEDULER_OBEYS_WITHIN = 2.0

Original = Callable[..., Any]


class Leader:
    def __init__(self, scope: Scope, batch: Any, config: Any) -> None:
        self._scope = scope
        self._config = config
        self._mailbox = Mailbox(config.jobStore, scope._run["id"])
        self._tickets = itertools.count(1)
        self._by_command: dict[str, Job] = {}
        self._by_id: dict[int, tuple[str, Job]] = {}
        self._held: list[tuple[float, Job, Any]] = []
        self._beats = itertools.count()
        self._writing = threading.Lock()
        self._cause: Cause | None = None
        self._kill: list[int] = []
        self._slowest_poll = 0.0
        self._stopping = threading.Event()
        self._launches = Launches(scope, batch, self._by_command.get)

        self._write_notice()  # which tells an earlier attempt's workers that they are superseded
        replace(batch, "issueBatchJob", self._issue)
        replace(batch, "getUpdatedBatchJob", self._next_update)
        replace(batch, "killBatchJobs", self._kill_jobs)
        replace(batch, "shutdown", self._shut_down)
        self._thread = threading.Thread(target=self._serve, name="cwl-cleanup leader", daemon=True)
        self._thread.start()
        scope._cancel_hooks.append(self._stop)
        scope._close_hooks.append(self._finish)
        if guard.active:
            guard.active.waits.append(self._thread.join)

    @property
    def _poll(self) -> float:
        """Slower with many jobs, so that their polling stays a load that a file server can bear."""
        if not self._mailbox.is_local:
            return _OBJECT_POLL
        return min(_OBJECT_POLL, max(_FILE_POLL, len(self._by_command) / _READS_PER_SECOND))

    def _write_notice(self) -> bool:
        with self._writing:
            self._slowest_poll = max(self._slowest_poll, self._poll)
            cancel = self._cause and {"cause": self._cause._asdict(), "grace": self._scope._grace}
            notice = {"run": self._scope._run["id"], "attempt": self._config.workflowAttemptNumber}
            notice |= {"beat": next(self._beats), "poll": self._poll}
            try:
                self._mailbox.write_notice({**notice, "cancel": cancel, "kill": self._kill})
            except Exception as error:
                if self._cause:
                    warn(f"cannot reach the workers through the job store: {error}")
                return False
            return True

    # While the workflow runs.

    def _issue(
        self, original: Original, command: str, description: Any, *args: Any, **kw: Any
    ) -> int:
        self._scope._checkpoint()
        job = Job(next(self._tickets), str(description.unitName or description.jobName))
        run = self._scope._run
        settings = self._scope._settings._replace(timeout=None, report=None, name=None)
        if not self._config.debugWorker:  # which runs the job in this process
            command = ticket.attach(
                command,
                {
                    "number": job.ticket,
                    "name": job.name,
                    "store": self._config.jobStore,
                    "attempt": self._config.workflowAttemptNumber,
                    "leader": {k: run[k] for k in ("id", "host", "boot", "namespace", "owner")},
                    "settings": settings._asdict(),
                    "registry": os.environ.get("CWL_CLEANUP_DIR"),
                },
            )
        self._by_command[command] = job
        job.batch_id = int(original(command, description, *args, **kw))
        self._by_id[job.batch_id] = command, job
        return job.batch_id

    def _next_update(self, original: Original, maxWait: float) -> Any:
        self._scope._checkpoint()
        for entry in self._held:
            due, job, update = entry
            job.refresh(self._mailbox)
            if job.has_ended or time.monotonic() > due + job.needs:
                self._held.remove(entry)
                return self._pass_on(job, update)
        update = original(min(maxWait, 0.25) if self._held else maxWait)
        self._scope._checkpoint()  # or Toil would spend a retry on a job that we cancelled
        if update is None or update.jobID not in self._by_id:
            return update
        _, job = self._by_id[update.jobID]
        job.refresh(self._mailbox)
        if update.exitStatus != 0 and job.status and not job.has_ended:
            # Its worker died. The retry must wait until what that worker started is gone.
            due = time.monotonic() + self._scope._settings.grace + _ORPHAN_REPORTS_WITHIN
            self._held.append((due, job, update))
            return None
        return self._pass_on(job, update)

    def _pass_on(self, job: Job, update: Any) -> Any:
        self._forget(job)
        if job.status and job.has_ended:
            self._scope._remote.add(job.status["findings"])
            self._tell_of(job, job.status)
        elif job.status and update.exitStatus != 0:
            self._record_silence(job)
            warn(printable(f"UNCONFIRMED: job {job.name} on {job.host} ended without a word"))
        return update

    def _tell_of(self, job: Job, status: Json) -> None:
        if status["cause"]:
            warn(
                printable(
                    f"job {job.name} on {job.host} was cancelled: {status['cause']['detail']}"
                )
            )
        for text in status.get("warnings", ()):
            warn(f"job {printable(job.name)} on {job.host}: {text}")
        ended = {
            "findings": status["findings"],
            "stopped": status["cause"] or status.get("stopped"),
        }
        if self._scope._announcer:
            self._scope._announcer.step_ended({"name": f"{job.name} on {job.host}"}, ended)

    def _forget(self, job: Job) -> None:
        if job.batch_id in self._by_id:
            del self._by_command[self._by_id.pop(job.batch_id)[0]]
        self._launches.release(job)

    def _kill_jobs(self, original: Original, ids: list[int]) -> None:
        jobs = [self._by_id[number][1] for number in ids if number in self._by_id]
        self._kill = [*self._kill[-1000:], *(job.ticket for job in jobs)]
        if self._write_notice():
            call_roll(self._mailbox, jobs, self._deadline(), lambda queued: None)
        original(ids)
        self._held = [entry for entry in self._held if entry[1] not in jobs]
        for job in jobs:
            self._forget(job)
            self._record(job)

    # When it ends.

    def _stop(self) -> None:
        self._launches.stop()
        self._stopping.set()

    def _shut_down(self, original: Original) -> None:
        self._scope._main_thread_knows = True  # an interrupt now would skip Toil's own clean-up
        error = sys.exc_info()[1]
        if isinstance(error, KeyboardInterrupt):
            self._scope._cancel(Cause("request", "`toil kill` was run"))
        elif error and self._by_command:
            failed = type(error).__name__ == "FailedJobsException"
            self._scope._note_ending(
                Cause("fail-fast", "a job failed, and the workflow stops at the first failure")
                if failed
                else Cause("exception", f"the leader raised {type(error).__name__}")
            )
        self._finish()
        self._launches.hand_back()
        original()
        self._scope._main_thread_knows = False
        self._scope._checkpoint()

    def _finish(self) -> None:
        self._stop()
        self._thread.join()

    def _serve(self) -> None:
        lease = self._scope._settings.lease
        while not self._stopping.wait(min(lease / 5, 60) if lease else 60):
            self._write_notice()
        if jobs := list(self._by_command.values()):
            self._cause = self._scope._cause or self._scope._ending
            self._cancel(jobs)

    def _cancel(self, jobs: list[Job]) -> None:
        grace = self._scope._settings.grace if self._scope._grace is None else self._scope._grace
        if self._scope._announcer:
            limit = f"{grace:g} s" + (", or as a hint says," if self._scope._grace is None else "")
            waiting = f"waiting up to {limit} for {counted(len(jobs), 'job')} to stop"
            self._scope._announcer.say(f"{waiting} and acknowledge")
        withdrawals: list[threading.Thread] = []

        def withdraw(queued: list[Job]) -> None:
            keys = {job.key for job in queued}
            arguments = (keys, _CONFIRMS_WITHIN)
            withdrawals.append(threading.Thread(target=self._launches.end, args=arguments))
            withdrawals[-1].start()

        if self._write_notice():
            call_roll(self._mailbox, jobs, self._deadline(), withdraw)
            self._launches.end(set(self._launches.keys), _SCHEDULER_OBEYS_WITHIN)
        else:  # a signal is a cancel too, though nobody can tell us how it went
            self._launches.end(set(self._launches.keys), grace + _CONFIRMS_WITHIN)
            for job in jobs:
                job.state = SILENT
        for thread in withdrawals:
            thread.join()
        for job in jobs:
            self._record(job)

    def _deadline(self) -> Callable[[Job], bool]:
        """Allows for the time that a worker asks for, unless the user has shortened the grace."""
        began, grace, limit = (
            time.monotonic(),
            self._scope._grace,
            2 * self._slowest_poll + _CONFIRMS_WITHIN,
        )

        def is_overdue(job: Job) -> bool:
            nonlocal began, grace
            if grace != self._scope._grace:  # a second signal
                began, grace = time.monotonic(), self._scope._grace
                self._write_notice()
            allowed = max(self._scope._settings.grace, job.needs) if grace is None else grace
            return time.monotonic() > began + allowed + limit

        return is_overdue

    def _record(self, job: Job) -> None:
        self._scope._acknowledgements.append(
            {"job": job.name, "host": job.host, "state": job.state}
        )
        if job.state == ACKNOWLEDGED and job.status:
            self._scope._remote.add(job.status["findings"])
        elif job.state == SILENT:
            self._record_silence(job)

    def _record_silence(self, job: Job) -> None:
        host = job.host or "an unknown node"
        outcome = unconfirmed_outcome("job", job.name, host, "its worker did not acknowledge")
        self._scope._remote.resources.append(outcome)
