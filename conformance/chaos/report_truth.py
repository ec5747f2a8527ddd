"""Whether what a run said of itself agrees with what is seen from outside."""

import os
import re
from collections.abc import Collection, Iterator
from typing import Any

from .disturbance import Disturbance
from .remains import Remains

Report = dict[str, Any]

_ALL_CLEAR = re.compile(r"nothing is left running|nothing else is left")


def false_verdicts(doubts: list[Report], remains: Remains, provable: bool) -> Iterator[str]:
    """`doubts` are the unconfirmed entries. `provable` says that no fault stood in the way."""
    if remains.running and not doubts:
        yield f"has nothing unconfirmed, although it left {', '.join(remains.running)}"
    if doubts and provable and not remains.running:
        yield f"is needlessly unconfirmed: {_describe(doubts[0])}"


def untruths(report: Report, log: str, remains: Remains, done: Disturbance) -> Iterator[str]:
    doubts = report["unconfirmed"]
    needless = [doubt for doubt in doubts if not _is_beyond_proof(doubt, done)]
    yield from false_verdicts(needless or doubts, remains, provable=bool(needless))
    # Toil copies its workers' lines into the log, and those speak of one job only.
    if doubts and not report["run"]["job_store"] and _ALL_CLEAR.search(log):
        yield "has something unconfirmed, although the log says that nothing is left"
    for path in report["kept"]:
        if not os.path.isdir(path):
            yield f"says that it kept {path}, which is not there"


def false_steps(
    report: Report, status: int | None, finished: set[int], late_causes: Collection[str] = ()
) -> Iterator[str]:
    """`finished` are the steps whose tools wrote their whole output.

    `late_causes` may have cancelled a scope after its function had returned a result.
    """
    if status == 0 and report["cause"]["kind"] not in ("finished", *late_causes):
        yield f"gives the cause {report['cause']['kind']} for a run that succeeded"
    for index in succeeded(report) - finished:
        yield f"says that step{index} succeeded, although it was cut short"


def succeeded(report: Report) -> set[int]:
    rows = (row for row in report["steps"] if row["state"] == "succeeded")
    return {int(match[1]) for row in rows if (match := re.search(r"step(\d)", row["name"]))}


def is_cut_off_teardown(doubt: Report, done: Disturbance) -> bool:
    """Nobody can tell how far the command had come when its keeper was killed, not even `reap`."""
    return doubt["kind"] == "teardown" and done.did("kill-keeper", "kill-all")


def _is_beyond_proof(doubt: Report, done: Disturbance) -> bool:
    if is_cut_off_teardown(doubt, done):
        return True
    if done.did("hung-engine") and doubt["kind"] == "container":
        return True
    # A job answers through the store, and a process that waits for the store cannot be killed.
    if done.did("hung-store") and doubt["kind"] in ("job", "epilogue", "process"):
        return True
    # With the warden gone, only the registry could have said what there was to end.
    return done.did("full-registry") and done.did("kill-warden") and doubt["kind"] in ("run", "job")


def _describe(doubt: Report) -> str:
    return f"{doubt['kind']} {doubt['name']}: {doubt['detail']}"
