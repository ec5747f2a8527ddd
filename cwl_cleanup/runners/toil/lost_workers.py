"""In the leader, or the helper that stands in for a dead one: has `reap` run where workers died."""

from __future__ import annotations

import contextlib
import subprocess
import time
from collections.abc import Iterable

from ...core.records import FindingsRecord
from ...core.report import Findings
from ...resources.batch import follow_up
from .records import WorkerStatus

_SUBMITS_WITHIN = 5.0


def send_follow_ups(run: str, lost: Iterable[WorkerStatus], waits: bool = False) -> FindingsRecord:
    """Submit one job for each of their nodes, and return those as spared. It never raises.

    It blocks for a few seconds at most. If it `waits`, each job starts when the worker's has ended.
    """
    findings, due = Findings(), time.monotonic() + _SUBMITS_WITHIN
    by_node = {status["place"]["node"]: status for status in lost if "place" in status}
    name, why = f"{follow_up.job_name(run)}-worker", "it runs `reap` on the node of a lost worker"
    for status in by_node.values():
        place = status["place"]
        if commands := follow_up.commands_of(place["scheduler"]):
            answers = [_output_of(argv, due) or "" for argv in commands.questions(place)]
            ways = commands.ways(place, answers, name, follow_up.script(place["python"]), waits)
            if any(_output_of(way.submit, due) is not None for way in ways):
                host = status["host"]
                findings.spared.append(
                    {"kind": "batch-job", "name": name, "step": None, "host": host, "why": why}
                )
    return findings.to_record()


def _output_of(argv: list[str], due: float) -> str | None:
    """None unless the command succeeds in time."""
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        if argv and (left := due - time.monotonic()) > 0:
            quiet, env = subprocess.DEVNULL, follow_up.environment()
            output = subprocess.check_output(argv, stdin=quiet, stderr=quiet, env=env, timeout=left)
            return output.decode(errors="replace")
    return None
