"""In the leader, or the helper that stands in for a dead one: has `reap` run where workers died."""

from __future__ import annotations

import contextlib
import subprocess
import time
from collections.abc import Iterable

from ...core.records import FindingsRecord
from ...core.report import Findings
from ...resources.batch import follow_up
from ...resources.batch.schedulers import SCHEDULERS
from .records import WorkerStatus

_SUBMITS_WITHIN = 5.0


def send_follow_ups(run: str, lost: Iterable[WorkerStatus], waits: bool = False) -> FindingsRecord:
    """Submit one job for each of their nodes, and return those as spared. It never raises.

    It blocks for a few seconds at most. If it `waits`, each job starts when the worker's has ended.
    """
    findings, due = Findings(), time.monotonic() + _SUBMITS_WITHIN
    by_node = {status["place"]["node"]: status for status in lost if "place" in status}
    name, why = follow_up.job_name(run), "it runs `reap` on the node of a lost worker"
    for status in by_node.values():
        if status["place"]["scheduler"] in SCHEDULERS:
            commands = follow_up.commands(status["place"], name, status["place"]["python"], waits)
            if any(_submit(argv, due) for argv in commands):
                host = status["host"]
                findings.spared.append(
                    {"kind": "batch-job", "name": name, "step": None, "host": host, "why": why}
                )
    return findings.to_record()


def _submit(argv: list[str], due: float) -> bool:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        if (left := due - time.monotonic()) > 0:
            quiet = subprocess.DEVNULL
            env = follow_up.environment()
            return not subprocess.call(
                argv, stdin=quiet, stdout=quiet, stderr=quiet, env=env, timeout=left
            )
    return False
