"""A command of its own, which a dead worker's warden runs with the report on stdin.

It tells the leader that the job is over. Registries store this module's name and its arguments,
so every release must keep them.
"""

import os
import sys

from ...core import limits, report
from ...core.cause import Cause
from ...core.records import ReportRecord
from ...core.report import Findings
from ...core.validation import parse
from ...system.background import Background
from .mailbox import Mailbox

MODULE = "cwl_cleanup.runners.toil.acknowledge"


def main(locator: str, leader: str, issue_number: str, execution: str | None = None) -> None:
    """`leader` is the id of the leader's run."""
    data, findings = parse(sys.stdin.buffer.read(), ReportRecord, report.VERSION), Findings()
    findings.add(data)
    opening = Background(lambda: Mailbox(locator, leader))
    # A leader on this host waits for our warden, so a store that hangs must not hold us for long.
    if problem := opening.problem(limits.JOB_STORE_ANSWERS_WITHIN):
        print(f"the job store cannot be opened: {problem}", file=sys.stderr, flush=True)
        os._exit(1)
    opening.result().write_worker_status(
        int(issue_number),
        {
            "state": "ended",
            "host": data["run"]["host"],
            "needs": None,
            "cause": Cause.from_record(data["cause"]).to_record(),
            "findings": findings.to_record(),
        },
        None if execution is None else int(execution),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
