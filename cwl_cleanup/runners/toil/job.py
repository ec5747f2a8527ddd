"""In the leader, or the helper that stands in for a dead one: what is known of one issued job."""

from __future__ import annotations

from typing import Literal

from ...core.records import FindingsRecord
from ...core.report import Findings
from ...core.verdict import unconfirmed_outcome
from .mailbox import Mailbox
from .records import WorkerStatus

SILENT = "its worker did not acknowledge"


class Job:
    """One issue of one of Toil's jobs. A retry is another `Job`; a requeue is another execution."""

    def __init__(self, issue_number: int, name: str) -> None:
        self.issue_number = issue_number
        self.name = name
        self.key = f"job-{issue_number}"
        """Its key in the registry."""
        self.batch_id: int | None = None
        self.executions: list[WorkerStatus] = []
        self.is_unreadable = self.is_followed_up = False
        self.answer: Literal["awaited", "acknowledged", "not started", "silent"] = "awaited"
        """What its worker made of a cancel."""
        self.doubt: str | None = None
        """Why it may still be in the scheduler's queue, after we tried to end it there."""

    @property
    def status(self) -> WorkerStatus | None:
        """That of its latest execution."""
        return self.executions[-1] if self.executions else None

    @property
    def unended(self) -> list[WorkerStatus]:
        """The executions of which neither the worker nor its warden has said that they are over."""
        return [status for status in self.executions if status["state"] != "ended"]

    @property
    def host(self) -> str | None:
        """Where it may still be running, or else where it last ran."""
        statuses = self.unended or self.executions
        return statuses[-1]["host"] if statuses else None

    @property
    def has_ended(self) -> bool:
        """Whether it has run, and every execution is over."""
        return bool(self.executions) and not self.unended

    @property
    def needs(self) -> float:
        """The time that its workers have asked for, because of a hint or a slow engine."""
        return max((status["needs"] or 0 for status in self.unended), default=0)

    def refresh(self, mailbox: Mailbox) -> None:
        """Read its workers' records again. It blocks, and never raises."""
        try:
            self.executions = mailbox.read_executions(self.issue_number) or self.executions
        except Exception:  # Each kind of job store has its own errors.
            self.is_unreadable = True
        else:
            self.is_unreadable = False

    def findings(self, why: str | None = None) -> FindingsRecord:
        """What its workers found, and a doubt for each that is silent.

        With `why`, the job is in doubt even if no worker is known.
        """
        findings = Findings()
        for status in self.executions:
            if status["state"] == "ended":
                findings.add(status["findings"])
        hosts = [status["host"] for status in self.unended]
        if why and not self.executions:
            hosts = ["an unknown node"]
        findings.resources += (
            unconfirmed_outcome("job", self.name, host, why or SILENT) for host in hosts
        )
        return findings.to_record()
