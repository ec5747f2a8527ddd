"""The short way to end a step whose processes simply die of the notify signal.

Each keeper is a fork that has never run a teardown, so all of that code would run cold, in hundreds
of processes at once. The warden is warm, so it decides which steps can go this way, and it
writes their findings. The keeper only sends the signal, sees its tree empty, and exits.
"""

from __future__ import annotations

import time

from ..core.messages import Died, Ended, StopWithRun
from ..core.records import Outcome, StepRecord
from ..core.report import Findings
from ..core.step_table import measured_row
from ..core.text import listed
from ..resources import handed_over, notice
from ..resources.processes import daemons, roles
from ..system.interface import Process
from . import step_resources

DIE_WITHIN = 0.25
"""If anything is left after that, the keeper goes on to a full teardown."""


def is_enough(step: StepRecord, members: list[Process], outside: str | None) -> bool:
    """In the warden: whether a full teardown would do no more than send the notify signal."""
    name = step["signal"]
    if not (name and members) or step["container"] or step["teardown"] or "daemons" in step:
        return False
    return (
        all(notice.simply_dies(process, name, outside) for process in members)
        and roles.assign(members, step)[roles.PLAIN] == members
        and not any(daemons.is_daemon(process, step) for process in members)
        and not step_resources.describe(step, members)
        and not any(map(handed_over.is_asking, members))
        and not (step.get("handed_over") or handed_over.among(members, step))
    )


def ended(step: StepRecord, order: StopWithRun, died: Died, host: str) -> Ended:
    """In the warden: the message that the keeper would have sent after a full teardown."""
    members = [Process(*fields) for fields in order["doomed"]]
    outcome: Outcome = {
        "kind": "process",
        "name": listed(process.name for process in members),
        "count": len(members),
        "step": step["name"],
        "host": host,
        "state": "gone",
        "ended_by": "notify",
        "detail": None,
        "events": [
            {"at": died["notified_at"], "action": step["signal"] or "SIGTERM"},
            {"at": time.time(), "action": "gone"},
        ],
    }
    findings = Findings()
    findings.resources.append(outcome)
    if step["directory"]:
        findings.keep(step["directory"], step["name"], host)
    if step["role"] == "tool":
        usage = died["cpu"], died["peak_memory"]
        findings.steps.rows.append(measured_row(step, host, died["status"], usage, order["reason"]))
    return {
        "type": "ended",
        "id": step["id"],
        "pid": died["pid"],
        "status": died["status"],
        "stopped": order["reason"],
        "doubt": None,
        "findings": findings.to_record(),
        "left": [],
        "retired": True,
    }
